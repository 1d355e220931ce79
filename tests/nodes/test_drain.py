"""Drains of the recorded cluster's lws/soaking, both of whose groups are put on one node."""

import pytest

from lwsctl.inputs.times import later
from lwsctl.kube.errors import Forbidden, TooManyRequests
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.stored import read_stored
from lwsctl.nodes.drain import drain
from lwsctl.nodes.drain_plan import plan_drain
from lwsctl.nodes.editor import NodeEditor
from lwsctl.nodes.turns import TURNS, Turns
from lwsctl.runtime.fakes import FakeClock
from tests.support.memory import MemoryCluster

NODE, SPARE = "team-a-0", "team-a-1"


class World:
    def __init__(self):
        self.cluster = MemoryCluster.recorded()
        self.clock, self.told = FakeClock(self.cluster.clock.now(), auto_advance=True), []
        self.clock.advance(60)
        objects = self.cluster.objects
        for place in [place for place in objects if place[0] == "Pod" and not place[1].startswith("soaking")]:
            del objects[place]
        for (kind, name), obj in objects.items():
            if kind == "Pod":
                obj["spec"]["nodeName"] = NODE if name.count("-") == 1 else SPARE

    def comes_back(self, **status):
        def move(evicted):
            pod = self.cluster.objects["Pod", evicted.metadata.name]
            pod["spec"]["nodeName"] = SPARE
            pod["status"] |= status

        self.cluster.on_evict = move

    def drain(self, **options):
        plan = plan_drain(self.cluster, [self.cluster.get(WHOLE_NODES, None, NODE)])
        editor = NodeEditor(self.cluster)
        (result,) = drain(editor, plan, timeout=60, tell=self.told.append, clock=self.clock, **options)
        return result


def test_the_second_group_goes_only_once_the_first_has_been_ready_for_a_while():
    world = World()
    world.comes_back()
    assert world.drain().drained
    gangs = [line.removeprefix("gang team/").partition(";")[0] for line in world.told if line.startswith("gang")]
    assert gangs == [
        "soaking-0 is moving",
        "soaking-0 is ready again",
        "soaking-1 is moving",
        "soaking-1 is ready again",
    ]
    assert read_stored(world.cluster.objects["Lease", "lwsctl-drain"]["metadata"]["annotations"][TURNS], list) == []


def test_if_the_first_does_not_come_up_the_second_is_left_running():
    world = World()
    world.comes_back(
        conditions=[], containerStatuses=[{"name": "main", "state": {"waiting": {"reason": "InvalidImageName"}}}]
    )
    result = world.drain()
    assert (world.cluster.evicted, list(result.not_back)) == (["soaking-0"], ["team/soaking-0"])
    assert "left running" in result.remaining["team/soaking-1"]


def test_a_group_that_another_drain_moves_counts_as_down():
    world = World()
    world.comes_back()
    other = Turns(world.cluster, FakeClock(later(world.clock.now(), 3600)))
    other.refresh()
    assert other.claim("team/soaking-0", [])
    assert (world.drain().drained, world.cluster.evicted) == (False, [])


@pytest.mark.parametrize(
    ("error", "state"), [(TooManyRequests("a budget"), "waiting"), (Forbidden("no"), "cannot be evicted")]
)
def test_a_refused_eviction_is_never_turned_into_a_deletion(error, state):
    world = World()
    world.cluster.refused["evict", "Pod"] = error
    assert world.drain().remaining["team/soaking-0"].startswith(state)
    assert (world.cluster.written("delete", PODS), world.clock.monotonic() < 70) == ([], state != "waiting")


def test_of_two_drains_that_read_the_same_turns_only_one_gets_its_claim():
    world = World()
    first, second = (Turns(world.cluster, world.clock) for _ in range(2))
    first.refresh()
    second.refresh()
    assert (first.claim("team/a", []), second.claim("team/b", [])) == (True, False)


@pytest.mark.parametrize(("without_lease", "evicted"), [(False, []), (True, ["soaking-0", "soaking-1"])])
def test_without_the_lease_a_group_that_serves_moves_only_if_told_to(without_lease, evicted):
    world = World()
    world.comes_back()
    world.cluster.refused["create", "Lease"] = Forbidden("no")
    result = world.drain(without_lease=without_lease)
    assert (world.cluster.evicted, result.drained) == (evicted, without_lease)
