import pytest

from lwsctl.kube import ServerError
from lwsctl.kube.resources import PODS
from lwsctl.rollouts.service.model import REPLICATION_CONTROLLERS, ROLLING_SERVICES, Spec, Strategy
from lwsctl.rollouts.service.steps import bounds_of
from lwsctl.sandbox.scripts import Scene
from tests.support.rollout_world import Crash, RolloutWorld, is_ready


@pytest.fixture
def world():
    return RolloutWorld.healthy()


def steps(world):
    names = {each.metadata.name: image for image in world.sizes for each in [world.controller(image)]}
    words = [note.message.split() for note in world.recorder.notes if note.reason.startswith("Scaled")]
    return " ".join(f"{names[each[1]]}={each[-1]}" for each in words)


@pytest.mark.parametrize(
    ("replicas", "surge", "unavailable", "floor", "ceiling"),
    [(4, 1, 0, 4, 5), (3, "25%", "25%", 3, 4), (10, "25%", "25%", 8, 13), (3, 0, "25%", 2, 3), (1, 0, 5, 0, 1)],
)
def test_bounds_round_as_in_a_deployment(replicas, surge, unavailable, floor, ceiling):
    bounds = bounds_of(Spec(replicas=replicas, strategy=Strategy(surge, unavailable)))
    assert (bounds.floor, bounds.ceiling) == (floor, ceiling)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ({}, "v2=1 v1=2 v2=2 v1=1 v2=3 v1=0"),
        ({"maxSurge": 0, "maxUnavailable": 2}, "v1=1 v2=2 v1=0 v2=3"),
        ({"maxSurge": "100%"}, "v2=3 v1=0"),
    ],
)
def test_an_upgrade_goes_step_by_step_with_an_event_for_each(strategy, expected):
    world = RolloutWorld.healthy(replicas=3, strategy=strategy)
    world.edit("v2")
    status = world.settle()
    assert steps(world) == expected
    assert all(note.essential for note in world.recorder.notes)
    assert (status.phase, status.stable_revision) == ("Healthy", status.update_revision)
    assert (status.replicas, status.updated_replicas, status.available_replicas) == (3, 3, 3)
    assert [(each.number, each.was_healthy) for each in world.history] == [(1, True), (2, True)]
    assert [(each.type, each.status) for each in status.conditions] == [
        ("Ready", "True"),
        ("Reconciling", "False"),
        ("Stalled", "False"),
    ]


def test_a_converged_service_costs_no_request_and_no_timer_even_after_a_restart(world):
    world.restart()
    world.sync()
    assert (world.api.actions, world.result) == ([], None)


def test_counts_are_written_at_a_pace_but_a_verdict_at_once():
    world = RolloutWorld("slow", status_pace=1)
    world.run(5)
    for pod in world.pods()[:2]:
        world.show(pod, Scene("ready"))
        world.sync()
    assert (world.status.available_replicas, world.result.seconds) == (1, 1)
    world.show(world.pods()[2], Scene("missing"))
    world.sync()
    assert (world.status.available_replicas, world.status.phase) == (2, "Degraded")


def test_pods_count_once_each_and_only_when_ready():
    world = RolloutWorld("slow", replicas=2)
    assert world.run().phase == "Progressing"
    for _ in range(3):
        world.show(world.pods()[0], Scene("ready"))
        assert (world.run().phase, world.status.available_replicas) == ("Progressing", 1)


def test_a_terminating_pod_holds_its_place_and_is_named_when_overdue(world):
    world.edit("v2")
    assert "still terminating" not in world.run(69, reap=False).message
    assert "pod p0 is still terminating" in world.run(5000, reap=False).message
    assert (world.sizes, world.status.failure) == ({"v1": 3, "v2": 1}, None)
    assert world.settle().phase == "Healthy"


def test_a_pod_counts_only_after_min_ready_seconds():
    world = RolloutWorld.healthy(minReadySeconds=1000)
    world.edit("v2")
    world.run(999)
    assert world.sizes == {"v1": 4, "v2": 1}
    assert world.settle().phase == "Healthy"


@pytest.mark.parametrize(("surge", "after_first"), [(1, {"v1": 3, "v2": 1}), (0, {"v1": 3, "v2": 1})])
def test_steps_keep_their_interval_which_no_deadline_counts(surge, after_first):
    world = RolloutWorld.healthy(strategy={"stepIntervalSeconds": 1000, "maxSurge": surge, "maxUnavailable": 1 - surge})
    world.edit("v2")
    world.run(999)
    assert world.sizes == after_first
    assert world.run(2002).phase == "Healthy"


@pytest.mark.parametrize(("before", "after"), [(10, 2), (2, 10), (4, 0)])
def test_scaling_in_mid_rollout_never_grows_the_old_revision(before, after):
    world = RolloutWorld.healthy(replicas=before)
    world.edit("v2")
    world.tick()
    world.edit(replicas=after)
    assert world.settle().phase == "Healthy"
    assert world.sizes == {"v1": 0, "v2": after}
    old = [int(step[3:]) for step in steps(world).split() if step.startswith("v1")]
    assert [before, *old] == sorted([before, *old], reverse=True)


def test_a_template_changed_at_zero_replicas_is_still_rolled_back_later(world):
    world.edit("oom", replicas=0)
    assert world.settle().phase == "Healthy"
    world.edit(replicas=2)
    assert (world.settle().failure.cause, world.sizes) == ("OOMKilled", {"v1": 2, "oom": 0})


def test_a_further_template_drains_both_old_revisions_even_if_one_is_deleted(world):
    world.edit("v2")
    world.run(reap=False)
    world.edit("v3")
    world.tick()
    world.truth[REPLICATION_CONTROLLERS].remove("ns", world.controller("v2").metadata.name)
    world.run()
    assert len(world.pods()) == 5
    world.terminate(world.pods("v2")[0])
    assert (world.settle().phase, world.sizes) == ("Healthy", {"v1": 0, "v3": 4})


@pytest.mark.parametrize("room", [4, 99])
def test_a_broken_stable_revision_never_blocks_its_fix(room):
    world = RolloutWorld.healthy(room=room)
    for pod in world.pods():
        world.show(pod, Scene("crash", 5))
    world.edit("v2")
    assert (world.settle().phase, world.sizes) == ("Healthy", {"v1": 0, "v2": 4})


def test_pause_holds_the_rollout_and_its_clock_but_not_scaling(world):
    world.edit("slow")
    world.run(500)
    world.edit(paused=True, replicas=6)
    assert (world.settle().phase, world.sizes) == ("Paused", {"v1": 5, "slow": 1})
    world.edit(paused=False)
    assert world.run(99).failure is None
    assert world.run(2).failure.cause == "ProgressDeadlineExceeded"


def test_stop_removes_every_pod_and_keeps_the_history(world):
    world.edit("v2")
    world.run(reap=False)
    world.change(PODS, world.pods("v2")[0], {"status": {"phase": "Failed", "reason": "Evicted"}})
    world.edit(stopped=True)
    world.api.reply("delete", PODS, ServerError())
    with pytest.raises(ServerError):
        world.sync()
    assert world.run(reap=False).phase == "Progressing"
    assert (world.run().phase, world.pods(), world.sizes) == ("Stopped", [], {"v1": 0, "v2": 0})
    world.edit(stopped=False)
    assert (world.settle().phase, world.sizes) == ("Healthy", {"v1": 0, "v2": 4})


def test_history_is_pruned_with_a_propagation_policy_and_a_failed_delete_is_retried():
    world = RolloutWorld.healthy(revisionHistoryLimit=1)
    world.edit("v2")
    world.settle()
    world.edit("v3")
    world.api.reply("delete", REPLICATION_CONTROLLERS, ServerError())
    with pytest.raises(ServerError):
        world.settle()
    assert [write.body["propagation"] for write in world.sync() if write.verb == "delete"] == ["Background"]
    assert world.sizes == {"v2": 0, "v3": 4}


def test_deploying_an_earlier_template_again_reuses_its_revision(world):
    for image in ("v2", "v1"):
        world.edit(image)
        world.settle()
    assert [(each.number, each.spec.replicas) for each in world.history] == [(2, 0), (3, 4)]


@pytest.mark.parametrize("writes", [1, 2])
@pytest.mark.parametrize(("image", "phase", "sizes"), [("v2", "Healthy", (0, 4)), ("oom", "Degraded", (4, 0))])
def test_a_crash_between_any_two_writes_loses_nothing(world, writes, image, phase, sizes):
    world.edit(image)
    for turn in range(80):
        world.restart()
        world.api.writes_left = writes if turn % 2 else 9
        try:
            world.tick()
        except Crash:
            world.replicate()
    assert (world.status.phase, tuple(world.sizes.values())) == (phase, sizes)


def test_a_stale_pod_cache_causes_no_step(world):
    world.edit("v2")
    world.tick()
    world.refresh()
    world.show(world.pods("v1")[0], Scene("never-ready"))
    world.show(world.pods("v2")[0], Scene("never-ready"))
    world.sync(refresh=False)
    assert world.sizes == {"v1": 4, "v2": 1}


def test_a_successor_whose_cache_lacks_the_last_step_does_not_take_it_again(world):
    world.edit("v2")
    world.tick()
    world.sync()
    world.restart()
    world.refresh(ROLLING_SERVICES)
    world.sync(refresh=False)
    assert [write.resource for write in world.api.writes if write.resource != "rollingservices"] == []
    assert world.sizes == {"v1": 3, "v2": 1}


def test_a_stale_spec_causes_no_step(world):
    world.edit("v2")
    world.tick()
    world.refresh()
    world.edit(paused=True)
    world.refresh(PODS)
    world.sync(refresh=False)
    assert world.sizes == {"v1": 4, "v2": 1}


def test_a_lost_status_is_rebuilt_from_the_revisions(world):
    world.edit("oom")
    world.change(ROLLING_SERVICES, world.service, {"status": None})
    assert (world.settle().failure.cause, world.sizes) == ("OOMKilled", {"v1": 4, "oom": 0})


def test_a_full_cluster_names_the_way_out_and_fails_by_the_clock():
    world = RolloutWorld.healthy(room=4)
    world.edit("v2")
    assert "whenFull: Replace" in world.run(599).message
    failure = world.run(2).failure
    assert (failure.cause, "1 Insufficient nvidia.com/gpu" in failure.message) == ("InsufficientGPU", True)
    assert world.sizes == {"v1": 4, "v2": 0}


@pytest.mark.parametrize(("image", "sizes"), [("v2", (0, 4)), ("oom", (4, 0)), ("huge", (4, 0))])
def test_replace_gives_up_one_pod_at_a_time_and_a_rollback_restores_them(image, sizes):
    world = RolloutWorld.healthy(room=4, strategy={"whenFull": "Replace"})
    world.edit(image)
    for _ in range(60):
        world.tick()
        assert sum(map(is_ready, world.pods())) >= 3
    assert (world.settle().available_replicas, tuple(world.sizes.values())) == (4, sizes)


def test_a_rollback_that_finds_the_room_taken_reports_the_shortfall():
    world = RolloutWorld.healthy(room=4, strategy={"whenFull": "Replace"})
    world.edit("huge")
    world.run()
    world.room = 3
    assert "3 of 4 available; InsufficientGPU" in world.settle().message


def test_a_return_to_the_stable_revision_that_has_no_room_is_reported_by_the_clock():
    world = RolloutWorld.healthy(room=5)
    world.edit("v2")
    world.tick()
    world.edit("v1", replicas=5)
    status = world.settle()
    assert (status.phase, status.available_replicas, world.sizes) == ("Degraded", 5, {"v1": 5, "v2": 1})
    assert "whenFull: Replace" in status.message
    world.edit(strategy={"whenFull": "Replace"})
    assert (world.settle().phase, world.sizes) == ("Healthy", {"v1": 5, "v2": 0})
