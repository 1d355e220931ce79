"""What each engine calls the things that lwsctl reads. Names vary by version, so every one is optional."""

from enum import StrEnum
from typing import NamedTuple


class Series(NamedTuple):
    """The samples of a metric, or only those whose `label` starts with one of the `values`."""

    name: str
    label: str = ""
    values: tuple[str, ...] = ("",)


class Replies(NamedTuple):
    """A counter of HTTP replies, with the labels that hold the status and the route."""

    name: str
    status: str
    route: str = ""


class StartPhase(StrEnum):
    """Where the time of a start goes. `STARTING` is whatever is left, and the others come in this order."""

    QUEUED = "Queued"
    SCHEDULING = "Scheduling"
    PULLING = "Pulling"
    INITIALIZING = "Initializing"
    RENDEZVOUS = "Rendezvous"
    LOADING = "Loading"
    COMPILING = "Compiling"
    WARMING_UP = "WarmingUp"
    STARTING = "Starting"


class Wording(NamedTuple):
    """Patterns for the log lines with which a phase begins and ends."""

    phase: StartPhase
    begins: str
    ends: str


class Engine(NamedTuple):
    name: str
    progress: tuple[Series, ...]
    """Any change of one of these is progress."""
    work: tuple[str, ...]
    """The requests in hand."""
    cache: tuple[str, ...] = ()
    """A rise is progress too, since a long prompt gives no token for a while."""
    part_label: str = ""
    """Tells its data-parallel parts from each other."""
    awake: Series | None = None
    told_to_rest: Series | None = None
    """Counts the requests that pause it or release its memory."""
    has_health_route: bool = True
    """Whether any version answers GET /health_generate."""
    tells_when_it_rests: bool = False
    """Whether that route does so, and is safe meanwhile."""
    takes_a_completion: bool = False
    """Whether it is known to survive one, in any role. One that can sleep must also show that it is `awake`."""
    least_patience: float = 0.0

    replies: Replies | None = None
    finished_well: Series | None = None
    finished_badly: Series | None = None
    rejected: Series | None = None
    """Requests that it refused as invalid. Where it has `replies`, those tell this."""
    first_token: tuple[str, ...] = ()
    between_tokens: tuple[str, ...] = ()
    """Of each latency's histograms, the first that is there is read."""
    tokens_and_seconds: tuple[str, ...] = ()
    """For one that has neither histograms nor a count of requests."""
    prompt_tokens: tuple[str, ...] = ()
    cached_tokens: tuple[str, ...] = ()

    start: tuple[Wording, ...] = ()


def _counters(*names: str) -> tuple[Series, ...]:
    return tuple(map(Series, names))


_DYNAMO_REQUESTS = "dynamo_frontend_requests_total"
_DYNAMO_FAILURES = ("internal", "overload", "unavailable", "response_timeout", "cancelled")

# A Dynamo worker passes its engine's metrics through, so the engines come before it.
ENGINES = (
    Engine(
        "vLLM",
        progress=_counters("vllm:generation_tokens_total", "vllm:prompt_tokens_total"),
        work=("vllm:num_requests_running", "vllm:num_requests_waiting"),
        cache=("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
        part_label="engine",
        awake=Series("vllm:engine_sleep_state", "sleep_state", ("awake",)),
        told_to_rest=Series("http_requests_total", "handler", ("/pause", "/sleep")),
        tells_when_it_rests=True,
        takes_a_completion=True,
        replies=Replies("http_requests_total", "status", "handler"),
        finished_well=Series("vllm:request_success_total", "finished_reason", ("stop", "length", "repetition")),
        finished_badly=Series("vllm:request_success_total", "finished_reason", ("error", "abort")),
        first_token=("vllm:time_to_first_token_seconds",),
        between_tokens=("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"),
        prompt_tokens=("vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"),
        cached_tokens=("vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"),
        start=(
            Wording(
                StartPhase.RENDEZVOUS,
                r"Waiting for creating a placement group| rank=\d+ local_rank=\d+ distributed_init_method",
                r"is assigned as (?:DP|PP) rank",
            ),
            Wording(
                StartPhase.LOADING,
                r"Loading model from scratch|Starting to load model",
                r"Model loading took|Loading model weights took",
            ),
            Wording(
                StartPhase.COMPILING,
                r"Starting torch\.compile|for vLLM's torch\.compile|Dynamo bytecode transform time",
                r"torch\.compile (?:took|takes)",
            ),
            Wording(
                StartPhase.WARMING_UP,
                r"Available KV cache memory|Memory profiling takes|DeepGEMM warmup|Capturing (?:CUDA graph|cudagraphs)",
                r"init engine \(profile, create kv cache, warmup model\) took",
            ),
        ),
    ),
    Engine(
        "SGLang",
        progress=_counters(
            "sglang:realtime_tokens_total",
            "sglang:generation_tokens_total",
            "sglang:prompt_tokens_total",
        ),
        work=(
            *("sglang:num_running_reqs", "sglang:num_queue_reqs"),
            *("sglang:num_decode_transfer_queue_reqs", "sglang:num_decode_prealloc_queue_reqs"),
            *("sglang:num_prefill_bootstrap_queue_reqs", "sglang:num_prefill_inflight_queue_reqs"),
        ),
        cache=("sglang:token_usage",),
        part_label="dp_rank",
        told_to_rest=Series("sglang:http_responses_total", "endpoint", ("/pause_generation", "/release_memory")),
        replies=Replies("sglang:http_responses_total", "status_code", "endpoint"),
        finished_well=Series("sglang:num_requests_total"),
        first_token=("sglang:time_to_first_token_seconds",),
        between_tokens=("sglang:inter_token_latency_seconds",),
        prompt_tokens=("sglang:prompt_tokens_total",),
        cached_tokens=("sglang:cached_tokens_total",),
        start=(
            Wording(
                StartPhase.RENDEZVOUS,
                r"Init (?:parallel|torch distributed) begin",
                r"Init (?:parallel|torch distributed) ends",
            ),
            Wording(StartPhase.LOADING, r"Load weight begin", r"Load weight end"),
            Wording(StartPhase.COMPILING, r"Entering DeepGEMM JIT Pre-Compile session", r"The server is fired up"),
            Wording(StartPhase.WARMING_UP, r"Capture [\w ]+ begin\.", r"Capture [\w ]+ end\."),
        ),
    ),
    Engine(
        "TensorRT-LLM",
        progress=_counters("trtllm_generation_tokens_total", "trtllm_request_success_total"),
        work=("trtllm_num_requests_running", "trtllm_num_requests_waiting"),
        cache=("trtllm_kv_cache_utilization",),
        # Its metrics move only when a request finishes, and a probe waits behind a batch of long answers.
        least_patience=1800,
        finished_well=Series("trtllm_request_success_total"),
        finished_badly=Series("trtllm_request_error_total"),
        rejected=Series("trtllm_request_error_total", "http_code", ("4",)),
        first_token=("trtllm_time_to_first_token_seconds",),
        between_tokens=("trtllm_time_per_output_token_seconds",),
    ),
    Engine(
        "Dynamo",
        progress=(Series("dynamo_frontend_output_tokens_total"), Series(_DYNAMO_REQUESTS, "status", ("success",))),
        work=("dynamo_frontend_inflight_requests", "dynamo_frontend_queued_requests"),
        has_health_route=False,
        finished_well=Series(_DYNAMO_REQUESTS, "status", ("success",)),
        finished_badly=Series(_DYNAMO_REQUESTS, "error_type", _DYNAMO_FAILURES),
        rejected=Series(_DYNAMO_REQUESTS, "error_type", ("validation", "not_found", "not_implemented")),
        first_token=("dynamo_frontend_time_to_first_token_seconds",),
        between_tokens=("dynamo_frontend_inter_token_latency_seconds",),
    ),
    Engine(
        "llama.cpp",
        progress=_counters("llamacpp:n_decode_total"),
        work=("llamacpp:requests_processing", "llamacpp:requests_deferred"),
        has_health_route=False,
        takes_a_completion=True,
        tokens_and_seconds=("llamacpp:tokens_predicted_total", "llamacpp:tokens_predicted_seconds_total"),
    ),
)

TORCHRUN_START = (Wording(StartPhase.RENDEZVOUS, r"Rendezvous'ing worker group", r"Rendezvous complete for workers"),)
"""It says these only under LOGLEVEL=INFO."""
