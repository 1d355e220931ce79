"""With the guard, no fewer groups serve than without, beyond the canary and the workload's own maxUnavailable."""

import os
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.gate_worlds import HashWorld, OwnedHashWorld, OwnedWorld
from tests.support.guard_world import GuardWorld

EVERY_HOLD = [GuardWorld, HashWorld, OwnedWorld, OwnedHashWorld]


def steer(world, **changes):
    world.settings = replace(world.settings, **changes)
    return world


def running(world, revision=None):
    leaders = world.leaders.items()
    return [index for index, leader in leaders if world.is_ready(index) and revision in (None, leader.revision)]


def crash_twice(world, revision="good1"):
    for _ in range(2):
        world.fail(running(world, revision)[0])
        world.run(8)


@pytest.mark.parametrize("kind", [OwnedWorld, OwnedHashWorld])
def test_a_group_that_had_started_may_start_again_where_there_is_no_way_back(kind):
    world = steer(kind(2), soak=None).roll("good1", 20)
    crash_twice(world)
    assert (world.state.phase, len(running(world, "good1"))) == ("Degraded", 1)
    crash_twice(world)
    assert len(running(world, "good1")) == 1


def test_after_the_canary_a_pause_lets_groups_restart():
    world = HashWorld(3).roll("good1", 1)
    while len(running(world, "good1")) < 3:
        world.run(1)
    steer(world, paused=True).run(1)
    for index in running(world):
        world.drain(index)
    assert (world.run(15).state.phase, world.serving) == ("Paused", 3)


@pytest.mark.parametrize(("kind", "serving"), [(GuardWorld, 12), (HashWorld, 12), (OwnedWorld, 11)])
def test_groups_that_are_added_during_the_soak_start(kind, serving):
    world = steer(kind(4), soak=None).roll("good1", 20)
    world.replicas = 12
    assert (world.run(60).state.phase, world.serving) == ("Paused", serving)
    assert len(running(world, "good0")) >= 2


@pytest.mark.parametrize("kind", [OwnedWorld, OwnedHashWorld])
def test_a_version_that_has_failed_gets_no_added_groups(kind):
    world = steer(kind(4), soak=None).roll("good1", 20)
    crash_twice(world)
    world.replicas = 8
    assert len(running(world.run(60), "good1")) == 1


def test_groups_of_a_version_that_was_superseded_halfway_may_restart():
    world = HashWorld(4).roll("good1", 1)
    while len(running(world, "good1")) < 3:
        world.run(1)
    steer(world, soak=None).roll("good2", 20)
    for index in running(world, "good1"):
        world.drain(index)
    assert world.run(20).serving == 4


def happen(world, mishap, number):
    chosen = sorted(world.leaders)[-number:][:1] if number % 2 else list(world.leaders)[:number]
    if mishap == "scale":
        world.replicas = number
    elif mishap == "apply":
        world.template = f"good{number}"
    elif mishap == "abort":
        steer(world, aborted=world.template)
    elif mishap == "approve":
        steer(world, approved=world.template)
    elif mishap == "pause":
        steer(world, paused=not world.settings.paused)
    else:
        for index in chosen:
            getattr(world, mishap)(index)


MISHAPS = st.sampled_from(["fail", "drain", "scale", "pause", "abort", "approve", "apply"])
RECOVERS_IN = 40
ONE_GROUP = {"replicas": 1, "strategy": (0, 1), "soak": None, "rolls_back": False}


@pytest.mark.parametrize("kind", EVERY_HOLD)
@settings(max_examples=int(os.environ.get("LWSCTL_EXAMPLES", "40")))
@given(
    replicas=st.integers(1, 6),
    strategy=st.sampled_from([(0, 1), (0, 2), (1, 1), (1, 0)]),
    soak=st.sampled_from([12, None]),
    rolls_back=st.booleans(),
    mishaps=st.lists(st.tuples(st.integers(0, 30), MISHAPS, st.integers(1, 8)), max_size=5),
    seed=st.integers(0, 1000),
)
@example(**ONE_GROUP, mishaps=[(1, "apply", 2), (0, "scale", 4)], seed=1)
@example(**ONE_GROUP, mishaps=[(1, "scale", 5), (0, "apply", 2)], seed=0)
def test_whatever_happens_the_groups_come_back(kind, replicas, strategy, soak, rolls_back, mishaps, seed):
    """Every version here works, so without the guard all the groups would serve in the end."""
    world = kind(replicas, surge=strategy[0], unavailable=strategy[1], seed=seed, rolls_back=rolls_back)
    steer(world, soak=soak).run(5).roll("good1", 0)
    world.loses_writes = True
    fewest_wanted = replicas
    for seconds, mishap, number in mishaps:
        world.run(seconds)
        happen(world, mishap, number)
        fewest_wanted = min(fewest_wanted, world.replicas)
    world.run(RECOVERS_IN)

    # Groups that are added do not start on a version that has failed.
    wanted = fewest_wanted if world.state.failure and world.uses_the_gate else world.replicas
    assert world.serving >= wanted - 1 - world.unavailable, world.state.message
