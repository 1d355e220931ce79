"""The rollout reconciler on fakes, with a model of what happens to pods around it.

Every write is checked against the bounds, on the true state and not on the reconciler's caches.
"""

import itertools
import math
from contextlib import suppress
from datetime import timedelta

import msgspec

from lwsctl.kube import Conflict, NotFound
from lwsctl.kube.patches import difference
from lwsctl.kube.resources import PODS
from lwsctl.pods import diagnose
from lwsctl.pods.status import PodStatusCache
from lwsctl.rollouts.service.model import REPLICATION_CONTROLLERS, ROLLING_SERVICES, history_of
from lwsctl.rollouts.service.revisions import stored_template
from lwsctl.rollouts.service.sync import RolloutReconciler
from lwsctl.rollouts.templates import images_of
from lwsctl.runtime.fakes import FakeClock, FakeLister, FakeRecorder, RecordingClient
from lwsctl.sandbox.scripts import Scene, pod_status

RESOURCES = (ROLLING_SERVICES, REPLICATION_CONTROLLERS, PODS)
NO_ROOM = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
FATES = {"missing": Scene("missing"), "oom": Scene("oom", 3), "stuck": Scene("never-ready"), "slow": Scene("creating")}


def template(image):
    return {"spec": {"containers": [{"name": "main", "image": image}]}}


class Crash(Exception):
    """The controller was killed before this write."""


class _Api(RecordingClient):
    def __init__(self, world):
        super().__init__()
        self.world, self.writes_left = world, math.inf

    def get(self, resource, namespace, name):
        return self.world.truth[resource].get(namespace, name)

    def list_all(self, resource, scope=None):
        super().list_all(resource, scope)
        return list(self.world.truth[resource].list())

    def _may_write(self, resource, obj=None):
        self.writes_left -= 1
        if self.writes_left < 0:
            raise Crash
        if obj and (stored := self.get(resource, "ns", obj.metadata.name)) != obj:
            raise Conflict() if stored else NotFound()

    def create(self, resource, body):
        self._may_write(resource)
        self.world.truth[resource].add(made := super().create(resource, body))
        return made

    def patch(self, resource, obj, changes, **options):
        assert options["if_unchanged"]
        self._may_write(resource, obj)
        before = self.world.assured()
        bump = {"generation": obj.metadata.generation + ("spec" in changes)}
        made = super().patch(resource, obj, changes | {"metadata": changes.get("metadata", {}) | bump}, **options)
        self.world.truth[resource].add(made)
        if "spec" in changes:
            self.world.check_bounds(before, grew=made.spec.replicas > obj.spec.replicas)
        return made

    def delete(self, resource, obj, **options):
        self._may_write(resource)
        before = self.world.assured()
        super().delete(resource, obj, **options)
        if resource is PODS:
            self.world.terminate(obj)
        else:
            self.world.truth[resource].remove("ns", obj.metadata.name)
        self.world.check_bounds(before, grew=False)


class RolloutWorld:
    """A pod's fate is its image's tag, if that is in FATES or in `fates`. There is room for `room` pods."""

    def __init__(self, image="v1", *, room=math.inf, allowed=(), status_pace=0, **spec):
        self.clock, self.recorder, self.api = FakeClock(), FakeRecorder(), _Api(self)
        self.truth = {resource: FakeLister(resource) for resource in RESOURCES}
        self.caches = {resource: FakeLister(resource) for resource in RESOURCES}
        self.status_pace = status_pace
        self.room, self.allowed, self.fates = room, allowed, dict(FATES)
        self.statuses, self.serials, self.editor = PodStatusCache(), itertools.count(), RecordingClient()
        metadata = {"name": "svc", "namespace": "ns", "uid": "svc-uid", "generation": 1, "resourceVersion": "1"}
        self.truth[ROLLING_SERVICES].add(
            {"metadata": metadata, "spec": {"template": template(image), "replicas": 4} | spec}
        )
        self.restart()

    @classmethod
    def healthy(cls, **options):
        world = cls(**options)
        world.settle()
        assert world.status.phase == "Healthy"
        world.recorder.notes.clear()
        return world

    def restart(self):
        self.api.writes_left = math.inf
        self.reconciler = RolloutReconciler(
            self.api,
            self.recorder,
            services=self.caches[ROLLING_SERVICES],
            controllers=self.caches[REPLICATION_CONTROLLERS],
            pods=self.caches[PODS],
            statuses=self.statuses,
            verdict_of=lambda pod: diagnose(pod, (), self.clock.now()),
            allowed_image_prefixes=self.allowed,
            status_pace=self.status_pace,
            clock=self.clock,
        )

    @property
    def service(self):
        return self.truth[ROLLING_SERVICES].get("ns", "svc")

    @property
    def status(self):
        return self.service.status

    @property
    def history(self):
        return history_of(self.service, self.truth[REPLICATION_CONTROLLERS].list())

    @property
    def sizes(self):
        return {image_of(each): each.spec.replicas for each in self.history}

    def controller(self, image):
        return next(each for each in self.history if image_of(each) == image)

    def pods(self, image=None):
        pods = sorted(self.truth[PODS].list(), key=lambda pod: int(pod.metadata.uid))
        return [pod for pod in pods if image in (None, pod.spec.containers[0].image)]

    def change(self, resource, obj, changes):
        self.truth[resource].add(self.editor.patch(resource, obj, changes))

    def edit(self, image=None, **spec):
        spec |= {"template": template(image)} if image else {}
        self.change(
            ROLLING_SERVICES,
            self.service,
            {"metadata": {"generation": self.service.metadata.generation + 1}, "spec": spec},
        )

    def refresh(self, *resources):
        for resource in resources or RESOURCES:
            truth = self.truth[resource]
            former = self.caches[resource].replace(truth.list(), truth.resource_version)
            for pod in former.values() if resource is PODS else ():
                self.statuses.forget(pod)
            for pod in truth.list() if resource is PODS else ():
                self.statuses.observe(pod)

    def sync(self, *, refresh=True):
        if refresh:
            self.refresh()
        self.api.actions.clear()
        self.result = None
        with suppress(Conflict):
            self.result = self.reconciler.sync_rolling_service("ns/svc")
        return self.api.writes

    def tick(self, *, reap=True):
        """Everyone acts once. Returns whether anything changed."""
        before = [lister.resource_version for lister in self.truth.values()]
        self.sync()
        self.replicate()
        if reap:
            self.reap()
        self.start_pods()
        return before != [lister.resource_version for lister in self.truth.values()]

    def run(self, seconds=0, **options):
        """Until nothing moves, and on through the wake-ups that the reconciler asks for within `seconds`."""
        end = self.clock.monotonic() + seconds
        for _ in range(2000):
            if not self.tick(**options):
                if self.result is None or self.clock.monotonic() + self.result.seconds > end:
                    self.clock.advance(end - self.clock.monotonic())
                    return self.status
                self.clock.advance(self.result.seconds)
        raise AssertionError("it never came to rest")

    def settle(self):
        return self.run(100_000)

    def live(self, controller):
        """In the order in which its own controller removes them, at its most harmful: warming pods are kept."""
        mine = [pod for pod in self.pods() if pod.active and pod.metadata.controller.uid == controller.metadata.uid]
        return sorted(mine, key=lambda pod: (bool(pod.spec.node_name), is_ready(pod), not self.is_available(pod)))

    def replicate(self):
        for controller in self.truth[REPLICATION_CONTROLLERS].list():
            live, meta = self.live(controller), controller.metadata
            for pod in live[: max(0, len(live) - controller.spec.replicas)]:
                self.terminate(pod)
            for _ in range(controller.spec.replicas - len(live)):
                serial = str(next(self.serials))
                owner = {"kind": "ReplicationController", "name": meta.name, "uid": meta.uid, "controller": True}
                metadata = {"name": f"p{serial}", "namespace": "ns", "uid": serial, "labels": meta.labels}
                metadata |= {"ownerReferences": [owner], "creationTimestamp": self.clock.now()}
                self.truth[PODS].add(self.editor.create(PODS, {"metadata": metadata} | template(image_of(controller))))
                self.change(PODS, self.truth[PODS].get("ns", f"p{serial}"), {"metadata": {"uid": serial}})
            if controller.status.observed_generation != meta.generation:
                self.change(REPLICATION_CONTROLLERS, controller, {"status": {"observedGeneration": meta.generation}})

    def terminate(self, pod):
        self.change(PODS, pod, {"metadata": {"deletionTimestamp": self.clock.now() + timedelta(seconds=30)}})

    def reap(self):
        for pod in self.pods():
            if pod.metadata.terminating:
                self.truth[PODS].remove("ns", pod.metadata.name)

    def start_pods(self):
        for pod in self.pods():
            if pod.spec.node_name or not pod.active:
                continue
            image = pod.spec.containers[0].image
            if (
                image != "huge"
                and sum(bool(each.spec.node_name) and not each.finished for each in self.pods()) < self.room
            ):
                self.show(pod, self.fates.get(image, Scene("ready")))
            elif not pod.status.conditions:
                refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": NO_ROOM}
                self.change(PODS, pod, {"status": {"conditions": [refusal]}})

    def show(self, pod, scene, **status):
        """`scene` is a Scene, or the reason and message of a waiting container."""
        plain = isinstance(scene, Scene)
        shown = pod_status(pod, scene if plain else Scene("creating"), ["198.18.0.1"], self.clock.now())
        if not plain:
            shown["containerStatuses"][0]["state"] = {"waiting": {"reason": scene[0], "message": scene[1]}}
        changes = difference(msgspec.to_builtins(pod.status), shown | status)
        self.change(PODS, pod, {"spec": {"nodeName": "node"}, "status": changes})

    def is_available(self, pod):
        warm_up = timedelta(seconds=self.service.spec.min_ready_seconds)
        return is_ready(pod) and pod.condition("Ready").last_transition_time + warm_up <= self.clock.now()

    def assured(self):
        """The available pods that will be left once every controller has reached its size."""
        return sum(
            self.is_available(pod) for each in self.history for pod in self.live(each)[::-1][: each.spec.replicas]
        )

    def check_bounds(self, assured_before, *, grew):
        spec = self.service.spec
        surge, unavailable = (
            amount if isinstance(amount, int) else rounding(int(amount[:-1]) * spec.replicas / 100)
            for amount, rounding in ((spec.strategy.max_surge, math.ceil), (spec.strategy.max_unavailable, math.floor))
        )
        floor = spec.replicas - (unavailable or not surge) - (spec.strategy.when_full == "Replace")
        assert spec.stopped or self.assured() >= min(assured_before, floor)
        to_come = sum(max(0, each.spec.replicas - len(self.live(each))) for each in self.history)
        assert not grew or sum(not pod.finished for pod in self.pods()) + to_come <= spec.replicas + surge


def is_ready(pod):
    return pod.active and bool(ready := pod.condition("Ready")) and ready.status == "True"


def image_of(controller):
    return images_of(stored_template(controller))[0]
