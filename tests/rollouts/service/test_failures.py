import pytest

from lwsctl.kube import Forbidden, Invalid
from lwsctl.kube.resources import PODS
from lwsctl.rollouts.service.model import REPLICATION_CONTROLLERS
from lwsctl.sandbox.scripts import Scene
from tests.support.rollout_world import RolloutWorld


@pytest.fixture
def world():
    return RolloutWorld.healthy()


@pytest.mark.parametrize(
    ("fate", "cause", "after"),
    [
        (Scene("missing"), "ImagePullError", 0),
        (("InvalidImageName", "invalid reference format"), "InvalidImageName", 0),
        (Scene("oom", 3), "OOMKilled", 0),
        (Scene("crash", 3), "ExitedWithError", 0),
        (
            ("ErrImagePull", 'failed to resolve "r.io/authorizer:403": r.io/authorizer:403: not found'),
            "ImagePullError",
            0,
        ),
        (("ErrImagePull", "manifest for credentials:1 not found: manifest unknown"), "ImagePullError", 0),
        (("ErrImagePull", 'Head "https://r.io/v2/notfound-page/manifests/1": i/o timeout'), "ImagePullError", 600),
        (("ErrImagePull", "503 Service Unavailable"), "ImagePullError", 600),
        (
            ("ErrImagePull", "pull access denied, repository not found or may require authorization"),
            "ImagePullError",
            30,
        ),
        (("CreateContainerConfigError", 'secret "s" not found'), "ConfigError", 30),
        (("RunContainerError", "no such file"), "StartError", 30),
        (Scene("crash", 2), "ExitedWithError", 600),
        (Scene("never-ready"), "NotReady", 600),
        (Scene("creating"), "ProgressDeadlineExceeded", 600),
    ],
)
def test_a_bad_revision_is_rolled_back_as_soon_as_it_is_sure(world, fate, cause, after):
    world.fates["bad"] = fate
    world.edit("bad")
    if after:
        assert world.run(after - 1).failure is None
    status = world.run(1 if after else 0)
    assert (status.phase, status.failure.cause, status.failure.pod) == ("Degraded", cause, "p4")
    assert (world.sizes, status.available_replicas) == ({"v1": 4, "bad": 0}, 4)
    assert [each.type for each in status.conditions if each.status == "True"] == ["Stalled"]
    assert [note.reason for note in world.recorder.notes if note.type == "Warning"] == [cause]
    assert world.service.spec.template["spec"]["containers"][0]["image"] == "bad"


def test_a_failing_init_container_counts_too(world):
    world.edit("slow")
    world.run()
    crashed = {"name": "fetch", "restartCount": 3, "state": {"terminated": {"exitCode": 1}}}
    world.show(world.pods("slow")[0], Scene("creating"), initContainerStatuses=[crashed])
    assert "container fetch" in world.run().failure.message


@pytest.mark.parametrize("hiccup", [Scene("crash", 1), ("ErrImagePull", "i/o timeout")])
def test_a_hiccup_followed_by_recovery_fails_nothing(world, hiccup):
    world.fates["v2"] = hiccup
    world.edit("v2")
    for _ in range(4):
        world.run(29)
        world.show(world.pods("v2")[-1], Scene("ready"))
    assert world.settle().phase == "Healthy"


def test_a_failure_in_mid_rollout_brings_every_stable_pod_back(world):
    world.edit("v2")
    world.run(reap=False)
    world.fates["v2"] = Scene("oom", 3)
    assert "rolled back to" in world.settle().message
    assert world.sizes == {"v1": 4, "v2": 0}


def test_flapping_is_not_progress():
    world = RolloutWorld.healthy(minReadySeconds=60)
    world.edit("stuck")
    for _ in range(7):
        world.run(100)
        for pod in world.pods("stuck"):
            world.show(pod, Scene("ready"))
            world.run(10)
            world.show(world.pods("stuck")[0], Scene("never-ready"))
    assert world.status.failure.cause == "NotReady"


def test_each_new_pod_gets_the_same_deadline_whatever_the_replicas():
    world = RolloutWorld.healthy(replicas=8, progressDeadlineSeconds=100)
    world.edit("slow")
    for _ in range(7):
        assert world.run(99).failure is None
        world.show(world.pods("slow")[-1], Scene("ready"))
    assert world.run(101).failure.message.startswith("no progress in 100 s")


def test_a_controller_that_was_down_does_not_blame_the_revision_for_it(world):
    world.edit("v2")
    world.tick()
    world.clock.advance(5000)
    world.restart()
    assert world.settle().phase == "Healthy"


@pytest.mark.parametrize("reason", ["EvictionByEvictionAPI", "PreemptionByScheduler", "DeletionByPodGC"])
def test_what_the_cluster_does_to_a_new_pod_is_not_held_against_the_revision(world, reason):
    world.edit("slow")
    world.run(599)
    world.show(
        world.pods("slow")[0],
        Scene("crash", 3),
        conditions=[{"type": "DisruptionTarget", "status": "True", "reason": reason}],
    )
    assert world.run(5).failure is None
    world.terminate(world.pods("slow")[0])
    assert world.run(599).failure is None
    assert world.run(2).failure.cause == "ProgressDeadlineExceeded"


def test_nothing_is_rolled_back_outside_a_rollout(world):
    world.edit("v2")
    world.settle()
    world.show(world.pods()[0], Scene("oom", 9))
    assert (world.run().phase, "OOMKilled" in world.status.message) == ("Progressing", True)
    assert (world.settle().phase, world.status.failure, world.sizes) == ("Degraded", None, {"v1": 0, "v2": 4})


@pytest.mark.parametrize(("strategy", "replicas"), [({}, 9), ({}, 5), ({"maxUnavailable": "25%"}, 6)])
def test_an_autoscalers_extra_replicas_do_not_condemn_a_revision(strategy, replicas):
    world = RolloutWorld.healthy(room=5, strategy=strategy)
    world.edit("v2")
    world.tick()
    world.edit(replicas=replicas)
    assert (world.settle().failure, "InsufficientGPU" in world.status.message) == (None, True)
    world.room = 99
    assert (world.settle().phase, world.sizes) == ("Healthy", {"v1": 0, "v2": replicas})


def test_extra_replicas_that_were_waiting_before_the_rollout_do_not_either():
    world = RolloutWorld.healthy(room=4)
    world.edit(replicas=6)
    assert world.settle().phase == "Progressing"
    world.edit("v2")
    assert world.settle().failure is None


def test_a_pod_that_was_being_replaced_at_the_start_is_no_extra_replica():
    world = RolloutWorld.healthy(room=4, strategy={"maxSurge": 2})
    world.edit("v2")
    world.terminate(world.pods()[0])
    world.tick()
    world.terminate(world.pods()[0])
    assert world.settle().failure.cause == "InsufficientGPU"


def test_a_revision_that_fits_nowhere_is_condemned_even_if_replicas_rose_with_it(world):
    world.edit("huge", replicas=6)
    assert (world.settle().failure.cause, world.sizes) == ("InsufficientGPU", {"v1": 6, "huge": 0})


def test_a_first_revision_keeps_its_pods_and_recovers_if_they_do():
    world = RolloutWorld("missing", replicas=2)
    assert (world.settle().phase, world.status.failure.cause, len(world.pods())) == ("Degraded", "ImagePullError", 2)
    for pod in world.pods():
        world.show(pod, Scene("ready"))
    assert (world.run().phase, world.status.failure) == ("Healthy", None)


@pytest.mark.parametrize(("on_failure", "left"), [("Rollback", 0), ("Pause", 1)])
def test_a_failed_revision_is_tried_again_only_on_request(on_failure, left):
    world = RolloutWorld.healthy(onFailure=on_failure)
    world.edit("oom")
    world.settle()
    del world.fates["oom"]
    world.restart()
    world.edit(minReadySeconds=1)
    assert (world.settle().phase, world.sizes) == ("Degraded", {"v1": 4, "oom": left})
    world.edit(retryToken="again")
    assert (world.settle().phase, world.sizes) == ("Healthy", {"v1": 0, "oom": 4})


@pytest.mark.parametrize("paused", [False, True])
def test_an_abort_takes_effect_at_once_and_has_its_own_outcome(world, paused):
    world.edit("slow")
    world.edit(abortedRevision=world.run().update_revision, paused=paused)
    assert (world.run().failure.cause, world.sizes) == ("Aborted", {"v1": 4, "slow": 0})


def test_a_refused_image_creates_nothing_on_start_or_on_upgrade():
    fresh = RolloutWorld("evil.io/reg.io/app", allowed=["reg.io"])
    assert (fresh.settle().failure.cause, fresh.history) == ("ImageNotAllowed", [])
    fresh.edit("reg.io/app")
    assert fresh.settle().phase == "Healthy"
    fresh.edit("reg.io.evil/app")
    assert (fresh.settle().failure.cause, fresh.sizes) == ("ImageNotAllowed", {"reg.io/app": 4})


def test_a_rule_that_came_later_spares_what_runs_but_not_a_new_start(world):
    world.allowed = ["reg.io"]
    world.restart()
    assert world.settle().phase == "Healthy"
    for stopped in (True, False):
        world.edit(stopped=stopped)
        world.settle()
    assert (world.status.failure.cause, world.pods()) == ("ImageNotAllowed", [])


def test_a_template_that_the_server_rejects_is_reported_and_not_sent_again(world):
    world.edit("v2")
    world.api.reply("create", REPLICATION_CONTROLLERS, Invalid("spec.containers[0].name: Invalid value"))
    assert (world.settle().failure.cause, world.sizes) == ("InvalidTemplate", {"v1": 4})
    world.edit(template={"spec": {"containers": "none"}})
    assert "Expected `array`" in world.settle().failure.message


def test_a_revision_that_may_not_be_created_is_named_and_tried_again(world):
    world.edit("v2")
    world.api.reply("create", REPLICATION_CONTROLLERS, Forbidden("exceeded quota"))
    world.sync()
    assert ("exceeded quota" in world.status.message, world.result.seconds) == (True, 5)
    assert world.settle().phase == "Healthy"


def test_an_old_pod_that_fails_is_no_reason_to_roll_back(world):
    world.edit("v2")
    world.tick()
    world.show(world.pods("v1")[0], Scene("oom", 9))
    world.change(PODS, world.pods("v1")[1], {"status": {"phase": "Failed", "reason": "Evicted"}})
    assert world.settle().phase == "Healthy"


def test_what_keeps_a_later_pod_from_starting_is_given_the_whole_deadline(world):
    world.edit("v2")
    while not any(pod.ready for pod in world.pods("v2")):
        world.tick()
    world.fates["v2"] = ("ErrImagePull", "403 Forbidden")
    assert world.run(599).failure is None
    assert world.run(1).failure.cause == "ImagePullError"


@pytest.mark.parametrize(("after", "sizes"), [(30, {"v1": 4, "v2": 0}), (601, {"v2": 4})])
def test_a_crash_loop_within_the_deadline_is_rolled_back_though_every_pod_was_replaced(world, after, sizes):
    world.edit("v2", revisionHistoryLimit=0)
    assert world.run(after).phase == "Healthy"
    for pod in world.pods("v2"):
        world.show(pod, Scene("crash", 3))
    status = world.run(5)
    assert (world.sizes, status.failure is not None) == (sizes, "v1" in sizes)
    assert world.controller("v2").was_healthy == ("v1" not in sizes)
