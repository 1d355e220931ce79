"""The reconciler on a recorded Hash LeaderWorkerSet and DisaggregatedSet, each with a canary that awaits approval."""

import copy

import pytest

from lwsctl.install.opt_in import templates_of
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.resources import CONFIG_MAPS, DEPLOYMENTS, PODS, WHOLE_NODES
from lwsctl.kube.types.meta import meta_of
from lwsctl.owners.disaggregated import SET_REVISION
from lwsctl.owners.lws_labels import GROUP_REPLACEMENT, LWS_REVISION, is_lws_leader
from lwsctl.pods.diagnosis import diagnose
from lwsctl.rollouts.guard.state import decode_state
from lwsctl.rollouts.guard.sync import PATIENCE_SECONDS, GuardReconciler
from lwsctl.runtime.fakes import FakeRecorder
from lwsctl.workloads.labels import ABORTED_REVISION, APPROVED_REVISION, ROLLOUT
from lwsctl.workloads.registry import owner_resources
from lwsctl.workloads.settings import GUARD, PLACE, SOAK
from tests.support.memory import MemoryCluster

HASH, SET = ("LeaderWorkerSet", "m"), ("DisaggregatedSet", "llm")
KEYS = {HASH: "team/lws/m", SET: "team/disaggregatedset/llm"}
both = pytest.mark.parametrize("place", [HASH, SET], ids=["hash", "set"])


class World:
    def __init__(self, place):
        self.cluster, self.recorder, self.place = MemoryCluster.recorded(), FakeRecorder(), place
        self.caches = self.cluster.caches(PODS, WHOLE_NODES, CONFIG_MAPS, DEPLOYMENTS, *owner_resources())
        clock = self.cluster.clock
        self.guard = GuardReconciler(
            self.cluster, self.recorder, self.caches, lambda pod: diagnose(pod, (), clock.now()), clock=clock
        )

    @property
    def raw(self):
        return self.cluster.objects[self.place]

    @property
    def state(self):
        return decode_state(self.raw["metadata"]["annotations"][ROLLOUT])

    @property
    def templates(self):
        return templates_of(self.raw)

    def sync(self):
        self.cluster.catch_up()
        return self.guard.sync_guard(KEYS[self.place])

    def annotate(self, annotations):
        self.raw["metadata"]["annotations"] |= annotations

    def apply(self, image, *, seen_as=None):
        """With `seen_as`, its controller has acted on that, and calls it so."""
        for template in self.templates:
            template["spec"]["containers"][0]["image"] = image
        self.raw["metadata"]["generation"] += 1
        if seen_as is None:
            return
        self.raw["status"]["observedGeneration"] = self.raw["metadata"]["generation"]
        self.cluster.objects["Deployment", "m"]["metadata"]["labels"][LWS_REVISION] = seen_as
        if self.place == SET:
            child = copy.deepcopy(self.cluster.objects["LeaderWorkerSet", f"llm-0-{self.state.update_revision}-decode"])
            child["metadata"]["labels"][SET_REVISION] = child["metadata"]["name"] = seen_as
            child["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"][0]["image"] = image
            self.cluster.objects["LeaderWorkerSet", seen_as] = child


@both
def test_a_state_that_an_earlier_release_stored_goes_on_where_it_was(place):
    world = World(place)
    before = world.state
    world.sync()
    assert (world.state.phase, world.state.admitted) == ("Paused", before.admitted)
    world.sync()
    world.cluster.actions.clear()
    world.sync()
    assert world.cluster.actions == []


@both
def test_a_bad_setting_is_written_to_blocked(place):
    world = World(place)
    world.annotate({SOAK.key: "soon"})
    world.sync()
    assert (world.state.blocked.reason, world.recorder.reasons) == ("InvalidAnnotation", ["InvalidAnnotation"])


@both
def test_a_refused_request_is_written_to_blocked_and_lets_nothing_more_through(place):
    world = World(place)
    world.annotate({APPROVED_REVISION: world.state.update_revision})
    world.cluster.refused["patch", "ControllerRevision"] = Forbidden("exceeded quota")
    with pytest.raises(Forbidden):
        world.sync()
    assert (world.state.blocked.reason, world.state.canary_passed) == ("RequestFailed", False)


@both
def test_it_notices_that_lws_is_down(place):
    world = World(place)
    world.apply("app:3")
    assert (world.sync().seconds, world.state.blocked) == (PATIENCE_SECONDS, None)
    world.cluster.clock.advance(PATIENCE_SECONDS)
    world.sync()
    assert (world.state.blocked.reason, world.guard.obstacles().keys()) == ("NotSeenByLWS", {KEYS[place]})


@both
def test_a_version_that_cannot_fit_fails_and_the_stable_one_is_written_back(place):
    world = World(place)
    for template in world.templates:
        template["metadata"]["annotations"] = {PLACE.key: "true"}
        template["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "16"}}
    world.apply("app:3", seen_as="huge")
    world.sync()
    assert (world.state.failure.cause, world.state.reverted) == ("DoesNotFit", "huge")
    assert {template["spec"]["containers"][0]["image"] for template in world.templates} == {"app:1"}


def test_approval_ends_the_pause_of_the_deployment_once_that_is_stored():
    world = World(HASH)
    assert world.cluster.objects["Deployment", "m"]["spec"]["paused"]
    world.annotate({APPROVED_REVISION: world.state.update_revision})
    world.sync()
    assert [write.resource for write in world.cluster.writes][-2:] == ["leaderworkersets", "deployments"]
    assert "paused" not in world.cluster.objects["Deployment", "m"]["spec"]


def test_opting_out_lets_everything_go():
    world = World(HASH)
    del world.raw["metadata"]["annotations"][GUARD.key]
    world.sync()
    assert ROLLOUT not in world.raw["metadata"]["annotations"]
    assert "paused" not in world.cluster.objects["Deployment", "m"]["spec"]


@pytest.mark.parametrize("another_is_leaving", [False, True])
def test_a_stable_leader_that_lws_defers_during_the_pause_is_let_through(another_is_leaving):
    world = World(HASH)
    pods = [obj for (kind, name), obj in world.cluster.objects.items() if kind == "Pod" and name.startswith("m-")]
    leaders = [pod for pod in pods if is_lws_leader(meta_of(pod))]
    deferred = next(pod for pod in leaders if pod["metadata"]["labels"][LWS_REVISION] == world.state.stable_revision)
    deferred["spec"]["schedulingGates"] = [{"name": GROUP_REPLACEMENT}]
    if another_is_leaving:
        other = next(pod for pod in leaders if pod is not deferred)
        other["metadata"]["deletionTimestamp"] = other["metadata"]["creationTimestamp"]
    world.sync()
    assert ("schedulingGates" in world.cluster.objects["Pod", meta_of(deferred).name]["spec"]) == another_is_leaving


@pytest.mark.parametrize("rolls_out", [True, False], ids=["v0.11", "v0.10"])
def test_a_roles_labels_are_a_new_revision_where_lws_takes_them_for_one(rolls_out):
    world = World(SET)
    before = world.state.update_revision
    world.raw["spec"]["roles"][0]["metadata"] = {"labels": {"queue": "b"}}
    world.apply("app:2", seen_as="relabelled" if rolls_out else None)
    world.raw["status"]["observedGeneration"] = world.raw["metadata"]["generation"]
    world.sync()
    assert world.state.update_revision == ("relabelled" if rolls_out else before)
    world.annotate({ABORTED_REVISION: world.state.update_revision})
    world.sync()
    assert "labels" not in world.raw["spec"]["roles"][0].get("metadata", {})
