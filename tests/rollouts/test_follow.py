from datetime import UTC, datetime

import msgspec
import pytest

from lwsctl.kube.types.objects import StatefulSet
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.rollouts.lws_follow import LwsFollower
from lwsctl.rollouts.service.follow import ServiceFollower
from lwsctl.rollouts.waiting import Goal
from lwsctl.sandbox.scripts import Scene
from tests.support.manifests import as_pod, recorded
from tests.support.rollout_world import RolloutWorld

NOW = datetime(2026, 12, 25, 9, tzinfo=UTC)


def state(world, goal=Goal.ROLLED_OUT, image=None):
    return ServiceFollower(goal, image).look(world.service, world.pods(), world.clock.now()).state


def test_an_old_success_never_passes_for_a_new_one():
    world = RolloutWorld.healthy()
    assert (state(world), state(world, image="v2")) == ("succeeded", "waiting")
    world.edit("v2")
    assert state(world, image="v2") == "unanswered"
    world.settle()
    assert state(world, image="v2") == "succeeded"
    world.terminate(world.pods()[0])
    assert state(world) == "unanswered"


def test_an_old_failure_does_not_fail_a_wait_for_the_next_image_or_a_scale():
    world = RolloutWorld.healthy()
    world.edit("oom")
    world.settle()
    assert (state(world), state(world, image="v2"), state(world, Goal.SCALED)) == ("failed", "waiting", "succeeded")


def test_a_stable_revision_that_cannot_come_up_fails_the_wait():
    world = RolloutWorld.healthy()
    world.fates["v1"] = Scene("missing")
    world.edit(replicas=5)
    world.run()
    assert state(world, Goal.SCALED) == "failed"


class Lws:
    def __init__(self):
        self.objects, self.follower = recorded("lws-two-groups"), LwsFollower()
        leader, worker = (
            recorded("lws-two-groups")["StatefulSet", name]["spec"]["template"] for name in ("vllm", "vllm-0")
        )
        self.spec = {"replicas": 2, "leaderWorkerTemplate": {"leaderTemplate": leader, "workerTemplate": worker}}

    def look(self, ready=2, updated=2):
        status = {"replicas": 2, "readyReplicas": ready, "updatedReplicas": updated}
        lws = msgspec.convert({"metadata": {"name": "vllm"}, "spec": self.spec, "status": status}, LeaderWorkerSet)
        sets = [msgspec.convert(obj, StatefulSet) for (kind, _), obj in self.objects.items() if kind == "StatefulSet"]
        return self.follower.look(
            lws, sets, [as_pod(obj) for (kind, _), obj in self.objects.items() if kind == "Pod"], NOW
        )

    def break_pod(self, uid, **container):
        pod = self.objects["Pod", "vllm-1-1"]
        pod["metadata"]["uid"] = uid
        pod["status"] |= {"conditions": [], "containerStatuses": [{"name": "worker", **container}]}


@pytest.mark.parametrize("role", ["leaderTemplate", "workerTemplate"])
def test_an_lws_whose_controller_has_not_seen_the_change_is_not_done(role):
    lws = Lws()
    assert (lws.look().state, lws.look(updated=1).state) == ("succeeded", "waiting")
    lws.spec["leaderWorkerTemplate"][role]["spec"]["containers"][0]["image"] = "next"
    assert lws.look().state == "unanswered"


def test_an_lws_fails_fast_on_a_new_pod_but_not_on_an_old_one():
    lws = Lws()
    lws.break_pod("u", state={"waiting": {"reason": "InvalidImageName"}})
    assert (lws.look(ready=1).state, lws.look(ready=1).culprit) == ("failed", "vllm-1-1")
    lws.objects["Pod", "vllm-1-1"]["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/template-revision-hash"] = "old"
    assert lws.look(ready=1).state == "waiting"


def test_an_lws_group_that_is_replaced_after_each_crash_counts_as_a_crash_loop():
    lws, seen = Lws(), []
    for uid in ("a", "a", "b", "c"):
        lws.break_pod(uid, state={"terminated": {"reason": "OOMKilled", "exitCode": 137}})
        seen.append(lws.look(ready=1))
    assert [each.state for each in seen] == ["waiting", "waiting", "waiting", "failed"]
    assert seen[-1].message.startswith("OOMKilled")
