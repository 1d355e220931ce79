"""What the guard promises however it holds."""

from dataclasses import replace

import pytest

from lwsctl.rollouts.guard.settings import guard_settings
from lwsctl.rollouts.state import Failure
from lwsctl.workloads.settings import CANARY, ON_FAILURE, PROGRESS_DEADLINE, SOAK
from tests.support.gate_worlds import HashWorld, OwnedWorld
from tests.support.guard_world import GuardWorld


@pytest.fixture(params=[GuardWorld, HashWorld, OwnedWorld])
def held(request):
    return request.param


@pytest.fixture(params=[GuardWorld, HashWorld])
def reversible(request):
    """lwsctl may not change a workload that has an owner, so it cannot take that back."""
    return request.param


def serving(world):
    return sorted(leader.revision for index, leader in world.leaders.items() if world.is_ready(index))


def canary(world, revision="good1"):
    return max(index for index, leader in world.leaders.items() if leader.revision == revision and not leader.gated)


def test_a_good_version_reaches_all(held):
    world = held().roll("good1", 120)
    assert (world.state.phase, serving(world), world.fewest_ready) == ("Healthy", ["good1"] * 4, 3)


@pytest.mark.parametrize("fate", ["missing", "crash"])
def test_a_bad_version_stops_at_its_canary(held, fate):
    world = held().roll(fate, 120)
    assert (world.state.phase, world.state.stable_revision) == ("Degraded", "good0")
    assert serving(world).count("good0") >= 2


@pytest.mark.parametrize("fate", ["missing", "crash", "late"])
def test_a_bad_version_is_rolled_back(reversible, fate):
    world = reversible().roll(fate, 150)
    assert (serving(world), "rolled back to good0" in world.state.message) == (["good0"] * 4, True)


def test_the_failure_has_the_rank_and_the_incident_and_no_log_text(held):
    failure = held().roll("crash", 60).state.failure
    assert (failure.rank, failure.incident in failure.message, "boom" in repr(failure)) == (2, True, False)


def test_what_can_never_fit_fails_before_any_group_starts_on_it(held):
    world = held()
    observe = world.observe
    world.observe = lambda: replace(observe(), misfit=Failure("DoesNotFit", "needs 16 GPUs", None, "good1"))
    assert (world.roll("good1", 30).state.failure.cause, world.reached["good1"]) == ("DoesNotFit", set())
    assert world.fewest_ready == 4 or world.uses_the_gate


def test_a_template_at_no_replicas_is_judged_when_there_are_some(reversible):
    world = reversible(0).roll("crash", 20)
    assert (world.state.phase, world.state.stable_revision) == ("Healthy", "good0")
    world.replicas = 2
    assert (world.run(90).state.phase, serving(world)) == ("Degraded", ["good0"] * 2)


def test_gpu_faults_are_excused_only_so_often(reversible):
    world = reversible().roll("kernel", 120)
    assert (world.state.failure.signature, len(world.incidents)) == ("GPUFault", 5)


def test_a_gpu_fault_on_three_nodes_is_the_versions(held):
    world = held().roll("good1", 8)
    for node in "abc":
        assert world.state.failure is None
        world.fail(canary(world), signature="GPUFault", node=node)
        world.run(8)
    assert world.state.failure.signature == "GPUFault"


@pytest.mark.parametrize(
    ("cause", "signature"), [("Preempted", None), ("NodeLost", None), ("ExitedWithError", "GPUFault")]
)
def test_what_the_cluster_did_is_not_held_against_a_revision(held, cause, signature):
    world = held().roll("good1", 8)
    for _ in range(3):
        world.fail(canary(world), cause, signature)
        world.run(8)
    assert (world.run(120).state.phase, serving(world)) == ("Healthy", ["good1"] * 4)


def test_a_manual_soak_waits_for_approval_and_a_pause_holds(held):
    world = held()
    world.settings = replace(world.settings, soak=None)
    assert (world.roll("good1", 60).state.phase, serving(world).count("good1")) == ("Paused", 1)
    world.settings = replace(world.settings, approved="good1", paused=True)
    assert (world.run(60).state.phase, serving(world).count("good1")) == ("Paused", 1)
    world.settings = replace(world.settings, paused=False)
    assert (world.run(60).state.phase, serving(world)) == ("Healthy", ["good1"] * 4)


def test_an_abort_goes_back(reversible):
    world = reversible().roll("good1", 10)
    world.settings = replace(world.settings, aborted="good1")
    assert (world.run(60).state.failure.cause, serving(world)) == ("Aborted", ["good0"] * 4)


@pytest.mark.parametrize(
    ("setting", "text"),
    [(CANARY, "0"), (CANARY, "101%"), (SOAK, "soon"), (ON_FAILURE, "rollback"), (PROGRESS_DEADLINE, "0")],
)
def test_a_bad_value_is_named_and_holds_the_rollout(held, setting, text):
    world = held()
    world.settings = guard_settings({setting.key: text})
    assert (world.roll("good1", 20).state.phase, world.reached["good1"]) == ("Paused", set())
    assert setting.key in world.state.message


@pytest.mark.parametrize(
    ("crash", "fails"),
    [
        ({"signature": "GPUOutOfMemory"}, True),
        ({"signature": "NativeCrash"}, True),
        ({"cause": "OOMKilled"}, True),
        ({"exception": "KeyError"}, True),
        ({"signature": "RendezvousFailed"}, False),
        ({"exception": "ConnectionRefusedError"}, False),
        ({}, False),
    ],
)
def test_one_crash_fails_a_version_only_if_it_is_its_own(held, crash, fails):
    world = held().roll("good1", 12)
    world.fail(canary(world), **crash)
    assert world.run(120).state.phase == ("Degraded" if fails else "Healthy")
    assert len(world.reached["good1"]) <= 2 or not fails


@pytest.mark.parametrize(("of_stable", "phase"), [("RedisError", "Healthy"), ("KeyError", "Degraded")])
def test_a_crash_that_stable_groups_share_is_not_the_canarys(held, of_stable, phase):
    world = held().roll("good1", 12)
    for _ in range(3):
        if not world.state.failure:
            world.fail(canary(world), exception="RedisError")
            world.run(4).fail(canary(world, "good0"), exception=of_stable)
            world.run(8)
    assert world.run(120).state.phase == phase


def test_an_added_group_that_has_no_room_fails_no_version():
    world = GuardWorld(room=4).roll("good1", 1)
    while serving(world).count("good1") < 4:
        world.run(1)
    world.replicas = 5
    assert (world.run(400).state.failure, serving(world)) == (None, ["good1"] * 4)
    world.replicas = 4
    assert world.run(60).state.stable_revision == "good1"
