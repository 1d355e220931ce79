"""The reconciler on fake listers, over two groups that the real LWS controller made."""

import copy
from contextlib import suppress

import msgspec
import pytest

from lwsctl.errors import LwsctlError
from lwsctl.inputs.times import later, timestamp
from lwsctl.kube.decoding import converted
from lwsctl.kube.errors import Conflict, Forbidden, ServerError
from lwsctl.kube.resources import CONTROLLER_REVISIONS
from lwsctl.kube.types.meta import meta_of
from lwsctl.kube.types.objects import Event
from lwsctl.notices.notice import of_lost_guards
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.owners.lws_labels import LWS_NAME, LWS_REVISION
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.pods.diagnosis import diagnose
from lwsctl.rollouts.guard.holds.partition import partition_patch
from lwsctl.rollouts.guard.obstacles import obstacle_of
from lwsctl.rollouts.guard.state import HELD
from lwsctl.rollouts.guard.sync import PATIENCE_SECONDS, GuardReconciler
from lwsctl.runtime.events import event_body
from lwsctl.runtime.fakes import FakeClock, FakeLister, FakeRecorder, RecordingClient
from lwsctl.sandbox import shapes
from lwsctl.workloads.labels import ROLLOUT
from lwsctl.workloads.settings import GUARD, PAUSED
from tests.support.caches import guarded, node_cache, objects_in, pod_cache, state_of
from tests.support.manifests import owned_by, recorded

NOT_FOUND = {"waiting": {"reason": "InvalidImageName"}}


class Server(RecordingClient):
    """Answers reads with the test's objects. `refused` holds the errors for writes, by resource."""

    def __init__(self, world):
        super().__init__()
        self.world, self.refused, self.revisions = world, {}, {}

    def get(self, resource, namespace, name):
        self.reply("get", resource, self.world.lws)
        return super().get(resource, namespace, name)

    def list_all(self, resource, scope):
        found = self.world.of_kind(resource.kind)
        if resource is CONTROLLER_REVISIONS and not (scope.labels or "").startswith(LWS_NAME):
            found = [each for each in self.revisions.values() if bool(each.data) == bool(scope.labels)]
        self.reply("list", resource, found)
        return super().list_all(resource, scope)

    def create(self, resource, body):
        self.reply("create", resource, self.refused.get(resource.plural))
        made = self.revisions[body["metadata"]["name"]] = super().create(resource, body)
        return made

    def patch(self, resource, obj, changes, **options):
        self.reply("patch", resource, self.refused.get(resource.plural))
        if resource is CONTROLLER_REVISIONS:
            self.revisions[obj.metadata.name] = super().patch(resource, obj, changes, **options)
            return self.revisions[obj.metadata.name]
        self.world.lws = super().patch(resource.decoded_as(dict), self.world.lws, changes, **options)
        self.world.lws["metadata"]["generation"] += "spec" in changes or self.world.counts_every_write
        return self.world.lws if resource.view is dict else converted(self.world.lws, LEADER_WORKER_SETS)


class World:
    def __init__(self, *, old_release=False, counts_every_write=False):
        self.objects, self.clock, self.recorder = recorded("lws-two-groups"), FakeClock(), FakeRecorder()
        self.old_release, self.counts_every_write, self.api = old_release, counts_every_write, Server(self)
        self.leaders = self.objects["StatefulSet", "vllm"]
        self.stable = self.revision = self.leaders["metadata"]["labels"][LWS_REVISION]
        self.key = "default/lws/vllm"
        self.lws = shapes.leader_worker_set(meta_of(self.leaders).namespace, "vllm", 3, shapes.pod_template("app:1"))
        self.lws["spec"]["replicas"] = 2
        self.lws["metadata"] |= {
            "uid": "lws",
            "resourceVersion": "1",
            "generation": 1,
            "annotations": {GUARD.key: "true"},
        }
        self.leaders["metadata"]["ownerReferences"] = owned_by("LeaderWorkerSet", self.lws)
        self.sets, self.statefulsets = FakeLister(LEADER_WORKER_SETS), FakeLister(STATEFUL_SETS)
        self.pods, self.nodes = pod_cache(), node_cache()
        caches = objects_in(self.sets, self.statefulsets, self.pods, self.nodes)
        self.guard = GuardReconciler(self.api, self.recorder, caches, self.verdict, clock=self.clock)
        self.settle()

    def verdict(self, pod):
        return diagnose(pod, (), self.clock.now())

    def of_kind(self, kind):
        return [obj for (of, _), obj in self.objects.items() if of == kind]

    @property
    def state(self):
        return state_of(converted(self.lws, LEADER_WORKER_SETS))

    @property
    def partition(self):
        return converted(self.lws, LEADER_WORKER_SETS).rolling_update.partition

    def let_lws_act(self):
        self.leaders["metadata"]["labels"][LWS_REVISION] = self.revision
        self.leaders["spec"]["updateStrategy"]["rollingUpdate"]["partition"] = self.partition
        current = self.leaders["status"]["currentRevision"]
        self.leaders["status"]["updateRevision"] = current if self.revision == self.stable else "next"
        self.lws["status"] = {} if self.old_release else {"observedGeneration": self.lws["metadata"]["generation"]}

    def sync(self):
        self.sets.add(self.lws)
        self.statefulsets.add(*self.of_kind("StatefulSet"))
        self.pods.add(*self.of_kind("Pod"))
        return self.guard.sync_guard(self.key)

    def settle(self):
        for _ in range(4):
            self.let_lws_act()
            with suppress(LwsctlError):
                self.sync()
        return self

    def apply(self, revision, size=3):
        self.lws = copy.deepcopy(self.lws)
        self.lws["spec"]["leaderWorkerTemplate"] = {"size": size, "workerTemplate": shapes.pod_template(revision)}
        self.lws["metadata"]["generation"] += 1
        self.revision = revision
        return self

    def start_canary(self, name="vllm-1", **container):
        for member in ("vllm-1", "vllm-1-1", "vllm-1-2"):
            self.objects["Pod", member]["metadata"]["labels"][LWS_REVISION] = self.revision
        unready = {"type": "Ready", "status": "False", "lastTransitionTime": timestamp(self.clock.now())}
        status = {"conditions": [unready], "containerStatuses": [{"name": "main", **container}]}
        self.objects["Pod", name]["status"] |= status
        return self

    @property
    def deleted(self):
        return {action.key.partition("/")[2] for action in self.api.writes if action.verb == "delete"}


@pytest.mark.parametrize("old_release", [False, True])
def test_at_rest_it_holds_every_group_and_sends_nothing(old_release):
    world = World(old_release=old_release)
    assert (world.state.phase, world.state.stable_revision, world.partition) == ("Healthy", world.stable, HELD)
    world.api.actions.clear()
    assert (world.sync(), world.api.actions) == (None, [])


def test_an_old_release_is_asked_through_the_partition_which_revision_the_spec_is():
    world = World(old_release=True).apply("v2")
    world.sync()
    world.sync()
    assert (world.partition, world.state.update_revision) == (HELD + world.lws["metadata"]["generation"], world.stable)
    assert (world.settle().state.update_revision, world.partition) == ("v2", 1)


@pytest.mark.parametrize("old_release", [False, True])
def test_it_says_so_when_lws_does_not_act(old_release):
    world = World(old_release=old_release).apply("v2")
    assert (world.sync().seconds, world.state.blocked) == (PATIENCE_SECONDS, None)
    world.clock.advance(PATIENCE_SECONDS)
    world.sync()
    assert (obstacle_of(guarded(converted(world.lws, LEADER_WORKER_SETS))).reason, world.recorder.reasons) == (
        "NotSeenByLWS",
        ["CannotGuard"],
    )
    assert (world.settle().state.blocked, world.guard.obstacles()) == (None, {})


def test_under_v0_7_a_write_of_the_state_alone_is_not_taken_for_a_new_spec():
    world = World(old_release=True, counts_every_write=True).apply("v2").settle()
    world.start_canary(state={"waiting": {"reason": "ContainerCreating"}}).settle()
    world.start_canary(state={"waiting": {"reason": "ErrImagePull", "message": "503"}}).let_lws_act()
    world.api.actions.clear()
    world.sync()
    assert "503" in world.state.message
    assert world.state.observed_generation == world.lws["metadata"]["generation"]


@pytest.mark.parametrize("lws_acts", [False, True])
def test_under_v0_7_an_obstacle_stands_and_is_not_written_again_and_again(lws_acts):
    world = World(old_release=True, counts_every_write=True).apply("v2")
    world.api.refused["controllerrevisions"] = Forbidden("exceeded quota")
    if not lws_acts:
        world.let_lws_act = lambda: world.clock.advance(PATIENCE_SECONDS)
    generation = world.settle().lws["metadata"]["generation"]
    assert world.settle().lws["metadata"]["generation"] == generation
    obstacle = obstacle_of(guarded(converted(world.lws, LEADER_WORKER_SETS)))
    assert obstacle.reason == ("RequestFailed" if lws_acts else "NotSeenByLWS")


def test_no_step_is_taken_while_the_stable_template_cannot_be_kept():
    world = World()
    world.api.refused["controllerrevisions"] = Forbidden("exceeded quota")
    assert ("exceeded quota" in world.apply("v2").settle().state.blocked.message, world.partition) == (True, HELD)
    assert world.guard.obstacles()[world.key].reason == "RequestFailed"
    world.api.refused.clear()
    assert (world.settle().state.blocked, world.partition) == (None, 1)


def test_a_failure_is_stored_and_rolled_back_even_if_it_cannot_be_recorded():
    world = World().apply("v2").settle()
    world.api.refused["controllerrevisions"] = Forbidden("exceeded quota")
    state = world.start_canary(state=NOT_FOUND).settle().state
    assert (state.failure.cause, state.blocked.reason, world.deleted) == (
        "InvalidImageName",
        "RequestFailed",
        {"vllm-1"},
    )


def test_a_failure_is_stored_when_the_template_to_go_back_to_is_lost():
    world = World().apply("v2", size=4).settle()
    world.api.revisions.clear()
    state = world.start_canary(state=NOT_FOUND).settle().state
    assert (state.phase, state.blocked.reason, state.reverted) == ("Degraded", "TemplateLost", None)
    assert state.message.endswith("it cannot be rolled back")


@pytest.mark.parametrize(("error", "patience"), [(Forbidden("no"), 0), (ServerError("webhook down"), PATIENCE_SECONDS)])
def test_where_it_cannot_write_its_state_an_event_says_so_until_the_state_changes(error, patience):
    world = World()
    world.api.refused["leaderworkersets"] = error
    world.apply("v2").settle()
    assert bool(world.recorder.notes) == (not patience)
    world.clock.advance(patience)
    note = world.settle().recorder.notes[-1]
    events = [msgspec.convert(event_body(note, "lwsctl", world.clock.now(), 1), Event)]
    assert str(error) in obstacle_of(guarded(converted(world.lws, LEADER_WORKER_SETS)), events).message
    world.api.refused.clear()
    assert obstacle_of(guarded(converted(world.settle().lws, LEADER_WORKER_SETS)), events) is None


def test_a_spec_that_changed_since_it_was_cached_is_not_acted_on():
    world = World().apply("v2")
    world.let_lws_act()
    world.sets.add(world.lws)
    world.lws = world.lws | {"metadata": world.lws["metadata"] | {"resourceVersion": "99999999"}}
    world.api.actions.clear()
    with pytest.raises(Conflict):
        world.guard.sync_guard(world.key)
    assert world.api.writes == []


def test_a_failed_version_stays_failed_however_often_its_manifest_replaces_the_object():
    world = World().apply("v2").settle().start_canary(state=NOT_FOUND).settle()
    failure = world.state.failure
    for _ in range(4):
        del world.lws["metadata"]["annotations"][ROLLOUT]
        world.lws["spec"] |= partition_patch(0)
        world.lws["metadata"]["generation"] += 1
        assert (world.settle().state.failure, world.state.stable_revision, world.partition) == (
            failure,
            world.stable,
            HELD,
        )


RESTARTING = {"restartCount": 3, "state": {"terminated": {"exitCode": 1, "finishedAt": "2026-12-25T09:00:00Z"}}}


def test_restarts_in_place_for_want_of_a_drained_worker_fail_no_version():
    world = World().apply("v2").settle().start_canary(**RESTARTING)
    worker = world.objects.pop(("Pod", "vllm-1-2"))
    world.pods.remove(meta_of(worker).namespace, "vllm-1-2")
    world.clock.advance(200)
    assert world.settle().state.failure is None

    worker["metadata"]["creationTimestamp"] = timestamp(later(meta_of(worker).creation_timestamp, 300))
    world.objects["Pod", "vllm-1-2"] = worker
    assert world.settle().state.failure is None


@pytest.mark.parametrize("state", [{"waiting": {}}, {"running": {"startedAt": "2026-12-25T09:00:05Z"}}])
def test_nor_do_they_if_that_worker_was_replaced_at_once_and_is_slow_to_start(state):
    world = World().apply("v2").settle().start_canary(**RESTARTING).start_canary("vllm-1-2", state=state)
    world.clock.advance(200)
    assert world.settle().state.failure is None


def test_a_pause_outlasts_a_manifest_that_replaces_the_object():
    world = World()
    world.lws["metadata"]["annotations"][PAUSED.key] = "true"
    world.apply("v2").settle()
    world.lws["metadata"]["annotations"] = {GUARD.key: "true"}
    world.lws["spec"] |= partition_patch(0)
    assert (world.apply("v2").settle().state.phase, world.partition) == ("Paused", HELD)


@pytest.mark.parametrize(("changes", "told"), [(True, ["GuardRemoved"]), (False, [])])
def test_losing_the_guard_along_with_a_new_template_is_told(changes, told):
    world = World()
    world.lws["metadata"]["annotations"] = {}
    world.lws["spec"] |= partition_patch(0)
    (world.apply("v2") if changes else world).sync()
    assert world.recorder.reasons == told
    assert [notice.kind for notice in of_lost_guards(world.guard.removals.recent())] == told


@pytest.mark.parametrize(("ready", "phase"), [("True", "Degraded"), ("Unknown", "Progressing")])
def test_restarts_beside_a_silent_worker_wait_for_word_of_its_node(ready, phase):
    world = World().apply("v2").settle().start_canary(**RESTARTING)
    assert world.settle().state.failure is None
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    world.nodes.add(
        *({"metadata": {"name": pod["spec"]["nodeName"]}, "status": status} for pod in world.of_kind("Pod"))
    )
    world.clock.advance(90)
    state = world.settle().state
    assert state.phase == phase
    assert state.failure is None or "vllm-1" not in state.failure.hint


def test_a_deadline_that_passes_during_a_write_still_brings_the_key_round(monkeypatch):
    world = World().apply("app:2").settle().start_canary(state={"waiting": {"reason": "ContainerCreating"}})
    world.lws["metadata"]["generation"] += 1
    world.let_lws_act()
    patch = world.api.patch

    def slow_patch(*arguments, **options):
        world.clock.advance(86_400)
        return patch(*arguments, **options)

    monkeypatch.setattr(world.api, "patch", slow_patch)
    began = world.clock.now()
    due = world.sync()
    assert world.clock.now() > began
    assert due is not None
