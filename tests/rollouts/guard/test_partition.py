import os
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lwsctl.rollouts.guard.observe import Group
from lwsctl.rollouts.guard.state import HELD
from tests.support.guard_world import GuardWorld, Leader

both_releases = pytest.mark.parametrize("old_release", [False, True])


def outcome(world):
    return world.state.phase, world.revisions, world.partition


@both_releases
@pytest.mark.parametrize("fate", ["missing", "crash"])
def test_a_bad_version_stops_at_its_canary_and_the_template_is_untouched(fate, old_release):
    world = GuardWorld(old_release=old_release).roll(fate)
    assert outcome(world) == ("Degraded", ["good0"] * 4, HELD)
    assert (world.reached[fate], world.template, world.fewest_ready) == ({3}, fate, 3)
    assert world.state.message.endswith("rolled back to good0")


@both_releases
@pytest.mark.parametrize(("surge", "unavailable"), [(0, 1), (0, 2), (1, 0), (1, 1), (2, 0)])
def test_a_good_version_reaches_all(surge, unavailable, old_release):
    world = GuardWorld(surge=surge, unavailable=unavailable, old_release=old_release).roll("good1")
    assert outcome(world) == ("Healthy", ["good1"] * 4, HELD)
    assert (old_release and surge) or world.fewest_ready >= 4 - unavailable


def test_nothing_but_the_canary_moves_until_it_has_soaked():
    assert GuardWorld(canary="50%").roll("good1", 20).revisions == ["good0", "good0", "good1", "good1"]


@both_releases
@pytest.mark.parametrize(("replicas", "fate"), [(1, "crash"), (3, "late")])
def test_where_the_partition_cannot_go_back_the_template_does_once(replicas, fate, old_release):
    world = GuardWorld(replicas, old_release=old_release).roll(fate)
    assert (outcome(world), world.template) == (("Degraded", ["good0"] * replicas, HELD), "good0")
    assert "Git needs the same revert" in world.state.message

    world.roll(fate)
    assert (outcome(world), world.template, world.reverts) == (("Degraded", ["good0"] * replicas, HELD), fate, 1)
    assert "put the failed template back" in world.state.message


@both_releases
def test_a_change_of_size_goes_back_by_template(old_release):
    world = GuardWorld(old_release=old_release)
    world.sizes["crash"] = 3
    world.roll("crash")
    assert (world.revisions, world.reverts) == (["good0"] * 4, 1)


@both_releases
@pytest.mark.parametrize(("surge", "unavailable"), [(1, 0), (2, 0), (2, 1)])
def test_no_surge_group_is_left_after_a_rollback(surge, unavailable, old_release):
    world = GuardWorld(surge=surge, unavailable=unavailable, old_release=old_release).roll("missing")
    assert (outcome(world), world.template) == (("Degraded", ["good0"] * 4, HELD), "good0")


def test_a_first_deployment_with_surge_is_not_held_until_it_is_up():
    world = GuardWorld(surge=1, unavailable=0)
    world.leaders = {}
    assert (outcome(world.run(30)), world.reached["good0"]) == (("Healthy", ["good0"] * 4, HELD), {0, 1, 2, 3})


def test_a_failure_that_was_written_back_ends_when_git_has_the_revert():
    world = GuardWorld(1).roll("crash")
    assert world.state.phase == "Degraded"
    world.settings = replace(world.settings, was_applied=True)
    assert (world.run(1).state.phase, world.state.failure) == ("Healthy", None)


def waiting_for_approval(replicas):
    world = GuardWorld(replicas)
    world.settings = replace(world.settings, soak=None)
    assert world.roll("good1", 30).state.phase == "Paused"
    return world


def test_groups_that_are_added_while_the_canary_waits_get_the_stable_version():
    world = waiting_for_approval(2)
    world.replicas = 6
    assert (world.run(60).revisions, world.reached["good1"]) == (["good0", "good1", *["good0"] * 4], {1})
    world.settings = replace(world.settings, approved="good1")
    assert outcome(world.run()) == ("Healthy", ["good1"] * 6, HELD)


def test_a_canary_that_is_scaled_away_while_it_waits_is_not_replaced():
    world = waiting_for_approval(4)
    for world.replicas in (2, 5):
        assert (outcome(world.run(60)), world.reached["good1"]) == (("Paused", ["good0"] * world.replicas, HELD), {3})
    world.settings = replace(world.settings, approved="good1")
    assert outcome(world.run()) == ("Healthy", ["good1"] * 5, HELD)


def test_groups_that_are_added_just_as_the_canary_starts_are_sent_back():
    world = GuardWorld(2)
    world.settings = replace(world.settings, soak=None)
    assert world.roll("good1", 1).partition == 1
    world.replicas = 6
    assert world.run(60).revisions.count("good1") == 1


def test_a_group_that_is_added_after_a_rollback_gets_the_stable_version():
    world = GuardWorld().roll("crash")
    world.replicas = 6
    assert (world.run(30).revisions, world.reached["crash"]) == (["good0"] * 6, {3})


def test_a_surge_group_that_finds_no_room_fails_at_the_deadline():
    world = GuardWorld(surge=1, unavailable=0, room=4).roll("good1")
    assert (world.state.failure.cause, world.fewest_ready) == ("ProgressDeadlineExceeded", 4)


@pytest.mark.parametrize(("surge", "phase"), [(1, "Progressing"), (0, "Degraded")])
def test_a_wait_at_the_gate_has_a_deadline_if_it_costs_a_group(surge, phase):
    world = GuardWorld(room=3 + surge, surge=surge, unavailable=1 - surge)
    world.room, top = 99, 3 + surge
    observe = world.run(1).observe

    def with_the_new_group_gated():
        seen = observe()
        gated = Group(f"x-{top}", "good1", top, gated=True)
        is_it = [(group.index, group.revision) == (top, "good1") for group in seen.groups]
        return replace(seen, groups=[gated if it else group for group, it in zip(seen.groups, is_it, strict=True)])

    world.observe = with_the_new_group_gated
    assert world.roll("good1").state.phase == phase


def test_a_node_that_dies_under_two_canaries_fails_no_version():
    world = GuardWorld(unavailable=2, canary="2").roll("good1", 14)
    for index in (0, 2, 3):
        world.lose_node(index)
    assert outcome(world.run()) == ("Healthy", ["good1"] * 4, HELD)


def test_crashes_that_name_no_rank_fail_a_version_once_no_node_has_proved_lost():
    world = GuardWorld().roll("mute", 80)
    assert (world.state.failure, len(world.incidents) > 2) == (None, True)
    assert (outcome(world.run(60)), world.reached["mute"]) == (("Degraded", ["good0"] * 4, HELD), {3})


def test_a_version_whose_canary_is_evicted_without_end_meets_its_deadline():
    world = GuardWorld().roll("good1", 2)
    world.room = 3
    for _ in range(12):
        world.drain(3)
        world.run(30)
    assert world.state.failure.cause == "ProgressDeadlineExceeded"


def test_on_failure_pause_leaves_the_canary_until_an_abort_and_a_retry_starts_afresh():
    world = GuardWorld(rolls_back=False).roll("missing")
    assert outcome(world) == ("Degraded", ["good0"] * 3 + ["missing"], HELD)
    world.settings = replace(world.settings, aborted="missing")
    assert world.run().revisions == ["good0"] * 4
    world.settings = replace(world.settings, aborted="", retry_token="again")
    assert world.run().revisions[3] == "missing"


def test_a_revert_while_the_second_new_group_is_unready_does_not_stick():
    world = GuardWorld().roll("good1", 22)
    assert (world.revisions[2:], world.is_ready(2)) == (["good1"] * 2, False)
    world.template = "good0"
    assert (outcome(world.run()), world.fewest_ready) == (("Healthy", ["good0"] * 4, HELD), 3)


def test_opting_in_during_a_rollout_takes_what_ran_before_as_stable():
    world = GuardWorld(old_release=True)
    guard, world.guard = world.guard, lambda: None
    world.roll("crash", 9)
    assert len(world.reached["crash"]) > 1
    world.guard = guard
    assert outcome(world.run()) == ("Degraded", ["good0"] * 4, HELD)


def test_a_workload_that_is_broken_when_it_opts_in_can_be_mended():
    world = GuardWorld()
    world.template = world.seen = world.current = "missing"
    world.leaders = {index: Leader("missing", 0) for index in range(4)}
    assert outcome(world.roll("good1")) == ("Healthy", ["good1"] * 4, HELD)


FATES = st.sampled_from(["good", "missing", "crash", "late"])
CHANGES = st.tuples(st.integers(0, 60), FATES | st.integers(0, 6))


@settings(max_examples=int(os.environ.get("LWSCTL_EXAMPLES", "50")))
@given(
    replicas=st.integers(0, 6),
    strategy=st.sampled_from([(0, 1), (0, 2), (1, 1), (1, 0), (2, 0)]),
    old_release=st.booleans(),
    first=FATES,
    changes=st.lists(CHANGES, max_size=2),
    seed=st.integers(0, 1000),
)
def test_every_rollout_ends_within_its_bounds(replicas, strategy, old_release, first, changes, seed):
    """The world itself asserts that no stable group is deleted, and no ready one beyond the strategy."""
    surge, unavailable = strategy
    # With one group, v0.8 makes no surge group, and so cannot roll without any unavailability, guarded or not.
    unavailable = max(
        unavailable, old_release and min(replicas, *[each for _, each in changes if isinstance(each, int)], 9) < 2
    )
    world = GuardWorld(replicas, surge=surge, unavailable=unavailable, old_release=old_release, seed=seed)
    world.loses_writes = True
    world.roll(f"{first}1", 0)
    for number, (seconds, change) in enumerate(changes, 2):
        world.run(seconds)
        if isinstance(change, int):
            world.replicas = change
        else:
            world.template = f"{change}{number}"
    world.run(250)

    state = world.state
    assert state.phase in ("Healthy", "Degraded")
    assert set(world.revisions) <= {state.stable_revision}, state.message
    assert not state.stable_revision.startswith(("missing", "crash"))
    if not changes and first in ("missing", "crash"):
        assert len(world.reached[f"{first}1"]) <= 1
    if not changes and first != "late" and not (old_release and surge):
        assert world.fewest_ready >= replicas - unavailable


MISHAPS = st.tuples(st.integers(0, 40), st.sampled_from(["lose_node", "drain", "scale", "replace"]), st.integers(1, 5))


@settings(max_examples=int(os.environ.get("LWSCTL_EXAMPLES", "40")))
@given(
    replicas=st.integers(1, 5),
    strategy=st.sampled_from([(0, 1), (0, 2), (1, 1), (1, 0)]),
    fate=st.sampled_from(["good", "missing", "crash", "mute", "kernel"]),
    mishaps=st.lists(MISHAPS, max_size=4),
    seed=st.integers(0, 1000),
)
def test_whatever_the_cluster_does_no_good_version_fails_and_every_bad_one_does(
    replicas, strategy, fate, mishaps, seed
):
    world = GuardWorld(replicas, surge=strategy[0], unavailable=strategy[1], seed=seed)
    world.loses_writes = True
    world.run(5).roll(revision := f"{fate}1", 0)
    for seconds, mishap, number in mishaps:
        world.run(seconds)
        if mishap == "scale":
            world.replicas = number
        elif mishap == "replace":
            world.replace()
        else:
            getattr(world, mishap)(world.count - number)
    state = world.run(400).state

    stable = revision if fate == "good" else "good0"
    assert (state.phase, world.revisions) == ("Healthy" if fate == "good" else "Degraded", [stable] * world.replicas)
