import pytest

from lwsctl.engines.sample import TooManySeries, read_sample
from lwsctl.engines.trial import traffic_between
from tests.support import DATA

METRICS = DATA / "vllm/metrics"


def recorded(prefix):
    (path,) = METRICS.glob(f"{prefix}*.prom")
    return read_sample(path.read_bytes(), with_traffic=True)


def test_llama_server_s_own_scrapes_show_progress_and_speed():
    texts = ((DATA / "llama-server" / f"{name}.prom").read_bytes() for name in ("load-1", "load-2", "idle"))
    first, second, idle = (read_sample(text, with_traffic=True) for text in texts)
    assert (first.engine.name, first.work, second.progress > first.progress, idle.work) == ("llama.cpp", 3, True, 0)
    assert (first.traffic.between_tokens.count, first.traffic.between_tokens.total) == (8, 0.449)


@pytest.mark.parametrize(
    ("text", "engine"),
    [
        (b'sglang:realtime_tokens_total{mode="decode"} 7.0\n', "SGLang"),
        (b"trtllm_generation_tokens_total 7\n", "TensorRT-LLM"),
        (b'dynamo_frontend_output_tokens_total{model="m"} 7\n', "Dynamo"),
        (b'dynamo_frontend_requests_total{endpoint="embeddings",status="success"} 7\n', "Dynamo"),
        (b'vllm:generation_tokens_total{engine="0"} 3\nvllm:generation_tokens_total{engine="1"} 4\n', "vLLM"),
    ],
)
def test_an_engine_is_known_by_its_metrics(text, engine):
    sample = read_sample(text)
    assert (sample.engine.name, sample.progress) == (engine, 7)


def test_sglang_s_transfer_queues_are_work_in_hand():
    assert read_sample(b"sglang:num_running_reqs 0\nsglang:num_decode_transfer_queue_reqs 5\n").work == 5


@pytest.mark.parametrize(
    ("before", "after", "requests", "failures", "rejected"),
    [
        ("01", "03", 10, 0, 0),
        ("03", "04", 5, 0, 5),
        ("04", "05", 10, 10, 0),
        ("05", "06", 10, 10, 0),
        ("06", "07", 5, 5, 0),
        ("09", "10", 11, 11, 0),
        ("01", "rust", 10, 5, 0),
    ],
    ids=["well", "4xx", "500s", "broken streams", "gave up", "refused streams", "Rust server"],
)
def test_each_of_vllm_s_requests_is_counted_once(before, after, requests, failures, rejected):
    change = traffic_between(recorded(before), recorded(after), 10, 0)
    assert (change.requests, change.failures, change.rejected) == (requests, failures, rejected)


def test_lwsctl_s_own_probe_is_no_traffic():
    change = traffic_between(recorded("07"), recorded("08"), 10, own_probes=1)
    assert (change.requests, change.first_token.count, change.seconds) == (0, 0, 10)


@pytest.mark.parametrize(
    ("text", "requests", "failures", "rejected"),
    [
        (
            b"""sglang:num_running_reqs 0
sglang:num_requests_total 90
sglang:http_responses_total{endpoint="/generate",method="POST",status_code="200"} 90
sglang:http_responses_total{endpoint="/health_generate",method="GET",status_code="503"} 20
""",
            90,
            0,
            0,
        ),
        (
            b"""trtllm_request_success_total 90
trtllm_request_error_total{http_code="400"} 7
trtllm_request_error_total{http_code="500"} 3
""",
            100,
            3,
            7,
        ),
        (
            b"""dynamo_frontend_requests_total{status="success",error_type=""} 90
dynamo_frontend_requests_total{status="error",error_type="response_timeout"} 10
""",
            100,
            10,
            0,
        ),
    ],
    ids=["SGLang", "TensorRT-LLM", "Dynamo"],
)
def test_what_counts_as_a_failure(text, requests, failures, rejected):
    traffic = read_sample(text, with_traffic=True).traffic
    assert (traffic.requests, traffic.failures, traffic.rejected) == (requests, failures, rejected)


def data_parallel(count):
    whole = (METRICS / "whole-load.prom").read_bytes()
    own = b"".join(line for line in whole.splitlines(keepends=True) if b'engine="0"' in line)
    return whole + b"".join(own.replace(b'engine="0"', b'engine="%d"' % number) for number in range(1, count))


def test_128_data_parallel_parts_are_read_whole_and_too_many_are_refused():
    sample = read_sample(data_parallel(128), with_traffic=True)
    assert (len(sample.parts), sample.work, sample.traffic.first_token.count) == (128, 128 * 8, 128 * 9)
    with pytest.raises(TooManySeries):
        read_sample(data_parallel(600), with_traffic=True)
