"""A StatefulSet of three, whose rank 1 is on a silent node. Its restart is the one that takes several writes."""

import pytest

from lwsctl.gangs.lost_nodes.replacing import LOST_AT, NOT_REPLACED, PATIENCE_SECONDS, Replacer
from lwsctl.inputs.times import timestamp
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.runtime.fakes import FakeClock, FakeRecorder
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.registry import owner_resources
from lwsctl.workloads.settings import ON_NODE_LOST
from tests.support.manifests import THEN, node, pod_of, statefulset
from tests.support.memory import MemoryCluster

LONG_BEFORE = "2025-12-31T00:00:00Z"


class Killed(Exception):
    pass


class World(MemoryCluster):
    """A pod that is deleted gracefully stays until `kubelets_act`, and is then made anew."""

    def __init__(self, wish="Replace", nodes=8):
        self.owner = statefulset(replicas=3)
        self.owner["metadata"]["annotations"] = {ON_NODE_LOST.key: wish}
        super().__init__({("StatefulSet", "train"): self.owner})
        self.clock, self.recorder, self.writes_left, self.forced = FakeClock(), FakeRecorder(), None, []
        for number in range(nodes):
            self.objects["Node", f"n{number}"] = node(f"n{number}") | {"kind": "Node"}
            self.set_ready(number, "Unknown" if number == 1 else "True")
        for rank in range(3):
            self.make_pod(rank, f"n{rank}", LONG_BEFORE)
        self.restart()

    def restart(self):
        finder = GangFinder(self.caches(PODS, WHOLE_NODES, *owner_resources()))
        self.replacer = Replacer(self, finder, self.recorder, self.clock)

    def set_ready(self, number, status):
        condition = {"type": "Ready", "status": status, "lastTransitionTime": THEN}
        self.objects["Node", f"n{number}"]["status"] = {"conditions": [condition]}

    def make_pod(self, rank, on, at):
        pod = self.objects["Pod", f"train-{rank}"] = pod_of(self.owner, rank, on=on)
        pod["metadata"] |= {"creationTimestamp": at, "uid": f"{rank}-{at}"}

    def pods(self):
        return [self.objects["Pod", f"train-{rank}"] for rank in range(3)]

    def _count_write(self):
        if self.writes_left == 0:
            raise Killed
        self.writes_left = self.writes_left and self.writes_left - 1

    def patch(self, *arguments, **options):
        self._count_write()
        return super().patch(*arguments, **options)

    def delete(self, resource, obj, *, propagation="Background", grace_seconds=None):
        self._count_write()
        if grace_seconds == 0:
            self.forced.append((obj.metadata.name, self.old_pods()))
            self.make_pod(1, "n7", timestamp(self.clock.now()))
        else:
            going = {"deletionTimestamp": timestamp(self.clock.now()), "deletionGracePeriodSeconds": 30}
            self.objects["Pod", obj.metadata.name]["metadata"] |= going

    def kubelets_act(self):
        for rank, pod in enumerate(self.pods()):
            is_alive = self.objects["Node", pod["spec"]["nodeName"]]["status"]["conditions"][0]["status"] == "True"
            if is_alive and "deletionTimestamp" in pod["metadata"]:
                self.make_pod(rank, pod["spec"]["nodeName"], timestamp(self.clock.now()))

    def sync(self, seconds=0):
        self.clock.advance(seconds)
        self.catch_up()
        return self.replacer.sync("default/train-1")

    def settle(self):
        for _ in range(6):
            self.sync(PATIENCE_SECONDS)
            self.kubelets_act()

    def old_pods(self):
        return [pod["metadata"]["name"] for pod in self.pods() if pod["metadata"]["creationTimestamp"] == LONG_BEFORE]

    def is_untouched(self):
        return len(self.old_pods()) == 3 and not any(
            {"deletionTimestamp"} & set(pod["metadata"]) for pod in self.pods()
        )


def test_it_waits_then_stops_the_survivors_and_only_then_forces():
    world = World()
    assert (world.sync(10).seconds, world.actions) == (PATIENCE_SECONDS - 10, [])
    world.sync(20)
    world.actions.clear()
    world.sync(600)
    assert (world.forced, world.actions) == ([], [])
    world.settle()
    assert (world.forced, world.old_pods()) == ([("train-1", ["train-1"])], [])
    assert world.recorder.reasons == ["Replacing", "ForcedOut"]


@pytest.mark.parametrize("comes_back", [False, True])
@pytest.mark.parametrize("writes", range(5))
def test_a_kill_at_any_step_leaves_no_half_gang_whether_or_not_the_node_returns(writes, comes_back):
    world = World()
    world.writes_left = writes
    with pytest.raises(Killed):
        world.settle()
    world.writes_left = None
    if comes_back:
        world.set_ready(1, "True")
    world.kubelets_act()
    world.restart()
    world.settle()
    assert world.is_untouched() if comes_back and not writes else world.old_pods() == []
    assert world.forced == ([] if comes_back else [("train-1", ["train-1"])])


@pytest.mark.parametrize(("wish", "status"), [("Wait", "Unknown"), ("Replace", "True"), ("Replace", "False")])
def test_it_needs_both_the_wish_and_the_silence(wish, status):
    world = World(wish)
    world.set_ready(1, status)
    world.settle()
    assert (world.is_untouched(), world.actions) == (True, [])


@pytest.mark.parametrize(
    "change", [lambda world: world.set_ready(1, "True"), lambda world: world.owner["metadata"].pop("annotations")]
)
def test_a_cache_that_is_behind_deletes_nothing(change):
    world = World()
    world.clock.advance(PATIENCE_SECONDS)
    change(world)
    world.replacer.sync("default/train-1")
    assert (world.is_untouched(), world.writes) == (True, [])


@pytest.mark.parametrize(
    ("source", "mount", "is_held"), [({}, {}, True), ({"readOnly": True}, {}, False), ({}, {"readOnly": True}, False)]
)
def test_a_claim_holds_it_back_only_if_it_is_writable(source, mount, is_held):
    world = World()
    spec = world.pods()[1]["spec"]
    spec["volumes"] = [{"name": "checkpoints", "persistentVolumeClaim": source}]
    spec["containers"][0]["volumeMounts"] = [{"name": "checkpoints"} | mount]
    world.settle()
    assert (world.is_untouched(), world.recorder.reasons.count(NOT_REPLACED)) == (is_held, is_held)


@pytest.mark.parametrize(("nodes", "silent", "is_held"), [(8, 3, False), (8, 4, True), (20, 4, False), (20, 5, True)])
def test_many_silent_nodes_hold_it_back(nodes, silent, is_held):
    world = World(nodes=nodes)
    for number in range(3, 2 + silent):
        world.set_ready(number, "Unknown")
    world.settle()
    assert world.is_untouched() == is_held
    assert LOST_AT not in world.pods()[1]["metadata"]["annotations"]


def test_a_pod_that_is_pinned_to_the_dead_node_is_not_replaced_for_ever():
    world = World()
    world.make_pod(1, "n1", "2026-01-01T00:01:00Z")
    world.settle()
    assert world.actions == []
