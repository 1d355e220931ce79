import json

from lwsctl.capacity.usage import Usage
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.gangs.placement.allocator import Allocator
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.gangs.sync import GangReconciler
from lwsctl.gangs.triggers import GangTriggers
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.hardware.nics import DEFAULT_NIC_PREFIXES
from lwsctl.inputs.selectors import parse_selector
from lwsctl.kube.client import EVERYTHING
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.kube.types.meta import meta_of
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.runtime.fakes import FakeClock, FakeLister, FakeRecorder, RecordingClient
from lwsctl.workloads.finder import GangFinder
from tests.support.caches import node_cache, objects_in, pod_cache
from tests.support.manifests import node, pod_of, statefulset


class CacheBackedClient(RecordingClient):
    """Answers a list from `listers`, as a server would with which the caches are in step."""

    def __init__(self, **listers):
        super().__init__()
        self.listers = listers

    def list_all(self, resource, scope=EVERYTHING):
        name = scope.fields.removeprefix("metadata.name=") if scope.fields else None
        matches = parse_selector(scope.labels) if scope.labels else lambda _: True
        cached = self.listers[resource.plural].list()
        self.reply(
            "list",
            resource,
            [obj for obj in cached if name in (None, meta_of(obj).name) and matches(meta_of(obj).labels)],
        )
        return super().list_all(resource, scope)


class LiveUsage:
    """Counts the lister's pods at each call, as the informer's mirror would have by then."""

    def __init__(self, pods):
        self._pods = pods

    def held(self):
        return Usage(self._pods.list()).held()

    def held_against(self, priority):
        return Usage(self._pods.list()).held_against(priority)


class GangWorld:
    """The gang reconciler on fakes. Each pod's node is made with it, unless the test made it first."""

    def __init__(self, *objects, **options):
        self.recorder, self.clock = FakeRecorder(), FakeClock()
        self.pods, self.statefulsets = pod_cache(), FakeLister(STATEFUL_SETS)
        self.nodes, self.config_maps = node_cache(), FakeLister(CONFIG_MAPS)
        self.sets, self.pod_groups, self.has_crd = FakeLister(LEADER_WORKER_SETS), FakeLister(POD_GROUPS), True
        self.api = CacheBackedClient(pods=self.pods, statefulsets=self.statefulsets, leaderworkersets=self.sets)
        self.listers = {"Pod": self.pods, "StatefulSet": self.statefulsets, "LeaderWorkerSet": self.sets}
        self.caches = objects_in(self.pods, self.statefulsets, self.sets, self.nodes, self.config_maps, self.pod_groups)
        self.finder = GangFinder(self.caches)
        self.triggers = GangTriggers(self.caches, DEFAULT_NIC_PREFIXES)
        self._options = options
        self.restart()
        self.add(*objects)

    @classmethod
    def plain(cls, replicas=2, *, gpus=0, **shape):
        """With StatefulSet `train` as `owner`, and all its pods placed."""
        owner = statefulset(replicas=replicas, **shape)
        start = shape.get("ordinals", {}).get("start", 0)
        world = cls(owner, *(pod_of(owner, start + rank, gpus=gpus) for rank in range(replicas)))
        world.owner = owner
        return world

    def restart(self):
        writer = PodWriter(self.api, self.pods, self.clock)
        self.allocator = Allocator(
            GangFinder(self.caches.with_lister(PODS, writer.lister)),
            self.nodes,
            lambda: LiveUsage(self.pods),
            KNOWN_ACCELERATORS,
            wake_allocator=lambda _: None,
            wake_gang=lambda _: None,
            clock=self.clock,
        )
        self.reconciler = GangReconciler(
            self.api,
            self.recorder,
            self.caches,
            writer,
            self.allocator,
            has_pod_groups=lambda: self.has_crd,
            clock=self.clock,
            **self._options,
        )

    def add(self, *objects):
        for obj in objects:
            if obj["kind"] in self.listers:
                self.listers[obj["kind"]].add(obj)
            if (name := obj["spec"].get("nodeName")) and not self.nodes.get("", name):
                self.nodes.add(node(name))

    def sync(self, name="train", *, seconds_later=5):
        """Syncs once, lets the caches see what was written, and returns the writes."""
        self.clock.advance(seconds_later)
        self.api.actions.clear()
        try:
            self.result = self.reconciler.sync_gang(f"default/{name}")
        finally:
            for write in self.api.writes:
                lister = {"configmaps": self.config_maps, "pods": self.pods, "podgroups": self.pod_groups}[
                    write.resource
                ]
                if write.verb == "delete":
                    lister.remove(*write.key.split("/"))
                elif write.result:
                    lister.add(write.result)
        return self.api.writes

    def data(self, name="train"):
        self.sync(name)
        return self.config_maps.get("default", name).data

    def peers(self, name="train"):
        return json.loads(self.data(name)["peers.json"])
