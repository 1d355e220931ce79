"""What each engine calls the things that lwsctl reads. Names vary by version, so every one is optional."""

from typing import NamedTuple


class Series(NamedTuple):
    """The samples of a metric, or only those whose `label` starts with one of the `values`."""

    name: str
    label: str = ""
    values: tuple[str, ...] = ("",)


class Engine(NamedTuple):
    """Any change of a `progress` counter is progress, and so is a rise of the `cache` in use.

    `finished` counts the requests that ended, with the `failed` among them. `rejected` ones got a 5xx instead.
    Of each latency's histograms, the first that is there is read.
    """

    name: str
    progress: tuple[str, ...]
    work: tuple[str, ...]
    cache: tuple[str, ...] = ()
    awake: Series | None = None
    finished: Series | None = None
    failed: Series | None = None
    rejected: Series | None = None
    first_token: tuple[str, ...] = ()
    between_tokens: tuple[str, ...] = ()


# A Dynamo worker passes its engine's metrics through, so the engines come before it.
ENGINES = (
    Engine(
        "vLLM",
        progress=("vllm:generation_tokens_total", "vllm:prompt_tokens_total"),
        work=("vllm:num_requests_running", "vllm:num_requests_waiting"),
        cache=("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
        awake=Series("vllm:engine_sleep_state", "sleep_state", ("awake",)),
        finished=Series("vllm:request_success_total"),
        failed=Series("vllm:request_success_total", "finished_reason", ("error",)),
        rejected=Series("http_requests_total", "status", ("5",)),
        first_token=("vllm:time_to_first_token_seconds",),
        between_tokens=("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"),
    ),
    Engine(
        "SGLang",
        progress=("sglang:realtime_tokens_total", "sglang:generation_tokens_total", "sglang:prompt_tokens_total"),
        work=("sglang:num_running_reqs", "sglang:num_queue_reqs"),
        cache=("sglang:token_usage",),
        finished=Series("sglang:num_requests_total"),
        rejected=Series("sglang:http_responses_total", "status_code", ("5",)),
        first_token=("sglang:time_to_first_token_seconds",),
        between_tokens=("sglang:inter_token_latency_seconds",),
    ),
    Engine(
        "TensorRT-LLM",
        progress=("trtllm_generation_tokens_total", "trtllm_request_success_total"),
        work=("trtllm_num_requests_running", "trtllm_num_requests_waiting"),
        cache=("trtllm_kv_cache_utilization",),
        finished=Series("trtllm_request_success_total"),
        rejected=Series("trtllm_request_error_total"),
        first_token=("trtllm_time_to_first_token_seconds",),
        between_tokens=("trtllm_time_per_output_token_seconds",),
    ),
    Engine(
        "Dynamo",
        progress=("dynamo_frontend_output_tokens_total",),
        work=("dynamo_frontend_inflight_requests", "dynamo_frontend_queued_requests"),
        finished=Series("dynamo_frontend_requests_total"),
        failed=Series("dynamo_frontend_requests_total", "error_type", ("internal", "overload", "unavailable")),
        first_token=("dynamo_frontend_time_to_first_token_seconds",),
        between_tokens=("dynamo_frontend_inter_token_latency_seconds",),
    ),
    Engine(
        "llama.cpp",
        progress=("llamacpp:n_decode_total",),
        work=("llamacpp:requests_processing", "llamacpp:requests_deferred"),
    ),
)
