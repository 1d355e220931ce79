"""What becomes of the recorded incident of lws/failed."""

from datetime import timedelta

import msgspec
import pytest

from lwsctl.incidents.archive import Archive
from lwsctl.incidents.history import TEXT_SECONDS
from lwsctl.incidents.model import INCIDENTS, WholeReport
from lwsctl.incidents.upkeep import GONE_SECONDS, Upkeep
from lwsctl.inputs.times import parse_time, timestamp
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.types.meta import ObjectReference
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.registry import owner_resources
from lwsctl.workloads.settings import KEEP_LOGS
from tests.support.manifests import node
from tests.support.memory import MemoryCluster


class World:
    def __init__(self):
        self.cluster = MemoryCluster.recorded()
        self.clock = self.cluster.clock
        self.place = next(
            place for place, obj in self.cluster.objects.items() if obj.get("report", {}).get("gang") == "failed-1"
        )
        caches = self.cluster.caches(PODS, WHOLE_NODES, INCIDENTS, *owner_resources())
        archive = self.archive = Archive(self.cluster, caches.lister(INCIDENTS), self.clock)
        self.upkeep = Upkeep(self.cluster, GangFinder(caches), archive, self.clock)

    @property
    def report(self):
        return self.cluster.objects[self.place]["report"]

    def reopen(self):
        self.report["downSince"] = self.report["lastSeen"]

    def remove(self, *names):
        for place in [place for place in self.cluster.objects if place[1] in names]:
            del self.cluster.objects[place]

    def update(self, seconds=0):
        self.clock.advance(seconds)
        self.cluster.catch_up()
        return self.upkeep.update("team/failed-1")


def test_an_incident_that_is_over_costs_nothing_until_its_text_expires():
    world = World()
    assert (world.update(TEXT_SECONDS - 60), world.cluster.actions) == (None, [])
    world.update(60)
    assert (world.report["textDropped"], "CUDA" in str(world.report["members"])) == (True, False)


def test_text_goes_as_soon_as_it_is_unwanted():
    world = World()
    world.cluster.objects["LeaderWorkerSet", "failed"]["metadata"]["annotations"][KEEP_LOGS.key] = "false"
    world.update()
    assert world.report["textDropped"]


def test_an_outage_ends_when_the_gang_was_ready_again_and_not_when_that_is_noticed():
    world = World()
    world.reopen()
    before = world.report["downSeconds"]
    world.update(3600)
    assert ("downSince" in world.report, world.report["downSeconds"] - before < 10) == (False, True)


def test_a_gang_that_is_between_attempts_is_waited_for():
    world = World()
    world.reopen()
    world.remove("failed-1", "failed-1-1")
    assert (world.update(), "downSince" in world.report) == (GONE_SECONDS, True)
    world.update(GONE_SECONDS)
    assert "downSince" not in world.report


@pytest.mark.parametrize(("error", "is_over"), [(None, True), (Forbidden("no"), False)])
def test_only_the_server_can_show_that_the_workload_is_gone(error, is_over):
    world = World()
    world.reopen()
    world.remove("failed", "failed-1", "failed-1-1")
    world.cluster.refused["list", "LeaderWorkerSet"] = error
    world.update()
    assert ("downSince" not in world.report) == is_over


@pytest.mark.parametrize(
    ("signature", "exit_code", "marked_after", "cause"),
    [
        ("PeerLost", None, 50, "NodeLost"),
        ("PeerLost", 1, 50, "ExitedWithError"),
        ("PeerLost", None, 3600, "ExitedWithError"),
        ("GPUFault", None, 50, "ExitedWithError"),
    ],
)
def test_only_a_crash_of_victims_is_put_down_to_a_node_that_was_not_heard_from(
    signature, exit_code, marked_after, cause
):
    world = World()
    report, (lost, *_) = world.report, world.report["members"]
    report |= {"signature": signature, "size": 2}
    lost["exitCode"] = exit_code
    marked = timestamp(parse_time(report["lastSeen"]) + timedelta(seconds=marked_after))
    silent = {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": marked}]}
    world.cluster.objects["Node", lost["node"]] = node(lost["node"]) | {"kind": "Node", "status": silent}
    for other in report["members"][1:]:
        other["exitCode"] = 1
    del world.cluster.objects[world.place]
    world.cluster.catch_up()
    world.archive.store(
        ObjectReference(namespace="team", uid=report["workloadUid"]), msgspec.convert(report, WholeReport)
    )
    world.update()
    (now,) = (
        obj["report"] for obj in world.cluster.objects.values() if obj.get("report", {}).get("gang") == "failed-1"
    )
    assert (now["cause"], now["count"], now["culprit"]["rank"]) == (cause, report["count"], lost["rank"])
