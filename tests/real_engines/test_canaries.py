"""Canaries of real engines under load, beside a stable group."""

import pytest

from lwsctl.workloads.settings import ENGINE_PORT, GUARD, SOAK
from tests.real_engines.conftest import KEY
from tests.real_engines.kubelet import PORT, llama_command, vllm_command
from tests.support.waiting import eventually

GUARDED = {GUARD.key: "true", SOAK.key: "16s", ENGINE_PORT.key: str(PORT)}
# The fake model gives no logprobs, and vLLM then fails after it has generated. Only broken versions are asked for them.
BREAKS = {"engine:errors": {"logprobs": 1}, "engine:streams": {"logprobs": 1, "stream": True}}


def outcome_of(space, template):
    space.apply("m", 1, template, replicas=2, annotations=GUARDED)
    follower = space.spawn_lwsctl("rollout", "status", "lws/m", "--timeout=5m")
    eventually(lambda: follower.popen.poll() is not None, 300)
    print(follower.stdout.splitlines()[-2:])
    return follower.wait(), follower.stdout


def is_stopped(space, template, words):
    code, said = outcome_of(space, template)
    space.wait_for_versions("m", "1", "1", timeout=120)
    return code == 3 and words in said


@pytest.mark.parametrize("keyed", [False, True])
def test_a_broken_vllm_is_stopped_and_an_equal_one_passes(space, keyed):
    flags = ["--api-key", KEY] * keyed
    vllm = vllm_command(*flags)
    space.start_controller()
    assert outcome_of(space, space.running(vllm))[0] == 0
    with space.clients(lambda pod: BREAKS.get(pod.spec.containers[0].image, {})):
        assert is_stopped(space, space.running(vllm, "errors"), "requests failed")
        assert is_stopped(space, space.running(vllm, "streams"), "requests failed")
        assert is_stopped(space, space.running(vllm_command(*flags, model_name="renamed"), "2"), "requests got a 4xx")
        assert is_stopped(space, space.running(vllm, "3", order="0.2"), "Slower")
        assert outcome_of(space, space.running(vllm, "4"))[0] == 0
    assert not space.events("TooLittleTraffic")


def test_a_slower_llama_server_is_stopped_and_an_equal_one_passes(space):
    space.start_controller()
    assert outcome_of(space, space.running(llama_command(1)))[0] == 0
    with space.clients(lambda _: {"max_tokens": 50}, each=1):
        assert is_stopped(space, space.running(llama_command(64), "2"), "Slower: mean time between tokens")
        assert outcome_of(space, space.running(llama_command(1), "3"))[0] == 0
