"""The controller beside real engines, which it must not harm, and whose hangs it must see."""

import signal
import time
from contextlib import nullcontext

import pytest

from lwsctl.incidents.model import INCIDENTS
from lwsctl.sandbox.processes import free_ports
from lwsctl.sandbox.shapes import LEADER_WORKER_SETS
from lwsctl.workloads.settings import ENGINE_PORT, STALL_AFTER
from tests.real_engines.conftest import KEY
from tests.real_engines.kubelet import PORT, llama_command, vllm_command
from tests.support.waiting import eventually

QUICKLY = {ENGINE_PORT.key: str(PORT), STALL_AFTER.key: "3s"}
# With that setting a stall is called after 3 s of quiet and probes of 3 and 6 s.
LONGER_THAN_A_VERDICT = 15
AUTHORIZED = {"Authorization": f"Bearer {KEY}"}


def start(space, size, keyed):
    flags = ["--api-key", KEY] * keyed + ["-tp", str(max(size, 2))]
    if size > 1:
        flags += ["--nnodes", str(size), "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
        flags += ["--distributed-executor-backend=mp"]
    space.start_controller()
    space.apply("m", size, space.running(vllm_command(*flags)), annotations=QUICKLY)
    (gang,) = space.ready("m", 1, 240)
    return [space.server_of(pod) for pod in gang.pods.values()]


def stays_without_a_stall(space):
    time.sleep(LONGER_THAN_A_VERDICT)
    return not space.all(INCIDENTS)


def is_stalled(space):
    return any(incident.report.down_since for incident in space.all(INCIDENTS))


def busy(space):
    return space.clients(lambda _: {"max_tokens": 300})


@pytest.mark.parametrize(("size", "keyed"), [(1, False), (3, True)])
def test_vllm_is_left_alone_while_healthy_and_a_frozen_worker_is_named(space, size, keyed):
    servers = start(space, size, keyed)
    leader, last = servers[0], servers[-1]
    assert stays_without_a_stall(space), "idle"
    with busy(space):
        assert stays_without_a_stall(space), "busy"
    for rest, wake in (("/sleep", "/wake_up"), ("/pause", "/resume"), ("/pause?mode=keep", "/resume")):
        assert leader.ask("POST", rest, headers=AUTHORIZED).status == 200
        with busy(space) if "pause" in rest else nullcontext():
            assert stays_without_a_stall(space), rest
        assert leader.ask("POST", wake, headers=AUTHORIZED).status == 200

    with busy(space):
        eventually(
            lambda: (
                'num_requests_running{engine="0",model_name="m"} 0' not in leader.ask("GET", "/metrics").data.decode()
            )
        )
        last.tell_the_model("hang")
        eventually(lambda: is_stalled(space))
        assert space.json("gang", "stacks", "m", "--yes", "--image=lwsctl")["rank"] == (size - 1 or None)
        last.tell_the_model("")
        eventually(lambda: not is_stalled(space))


@pytest.mark.parametrize(("size", "keyed", "is_busy"), [(3, False, False), (1, True, True)])
def test_by_default_a_stopped_worker_is_a_stall_within_three_minutes(space, size, keyed, is_busy):
    servers = start(space, size, keyed)
    space.patch(LEADER_WORKER_SETS, "m", {"metadata": {"annotations": {STALL_AFTER.key: None}}})
    with busy(space) if is_busy else nullcontext():
        assert stays_without_a_stall(space)
        servers[-1].signal_a_worker(signal.SIGSTOP)
        frozen = time.monotonic()
        eventually(lambda: is_stalled(space), 180)
    print(f"called stalled after {time.monotonic() - frozen:.0f} s")
    assert space.json("gang", "stacks", "m", "--yes", "--image=lwsctl")["rank"] == size - 1


def test_the_timeline_of_a_real_start_shows_the_rendezvous_of_each_rank(space):
    start(space, 3, keyed=False)
    print(space.lwsctl("gang", "timeline", "m").stdout)
    spans = space.json("gang", "timeline", "m")["items"]
    assert {span["rank"] for span in spans if span["phase"] == "Rendezvous"} == {0, 1, 2}
    assert all(span["done"] for span in spans)


def test_llama_server_is_left_alone_while_idle_and_is_stalled_when_stopped(space):
    space.start_controller()
    space.apply("m", 1, space.running(llama_command(1)), annotations=QUICKLY)
    server = space.server_of(space.ready("m", 1)[0].pods[0])
    assert stays_without_a_stall(space)
    server.signal_all(signal.SIGSTOP)
    eventually(lambda: is_stalled(space), 120)
    server.signal_all(signal.SIGCONT)
    eventually(lambda: not is_stalled(space), 60)
