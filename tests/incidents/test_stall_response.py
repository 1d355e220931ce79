"""The watch and its response, on the recorded cluster, whose gangs never write a log line."""

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.evidence import LogEvidence
from lwsctl.incidents.model import INCIDENTS
from lwsctl.incidents.stalls.response import StallOptions, StallResponse
from lwsctl.incidents.stalls.watching import StallWatch
from lwsctl.kube.resources import PODS
from lwsctl.runtime.config_warnings import WarningReporter
from lwsctl.runtime.fakes import FakeRecorder
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.registry import owner_resources
from lwsctl.workloads.settings import ON_STALL, STALL_AFTER
from tests.support.memory import MemoryCluster


class World:
    def __init__(self, on_stall):
        self.cluster, self.recorder = MemoryCluster.recorded(), FakeRecorder()
        self.clock, self.last_line = self.cluster.clock, self.cluster.clock.now()
        self.annotations = self.cluster.objects["LeaderWorkerSet", "soaking"]["metadata"]["annotations"]
        self.annotations |= {STALL_AFTER.key: "1m", ON_STALL.key: on_stall}
        caches = self.cluster.caches(PODS, INCIDENTS, *owner_resources())
        archive = Archive(self.cluster, caches.lister(INCIDENTS), self.clock)
        options = StallOptions(KNOWN_ACCELERATORS)
        response = StallResponse(
            self.cluster, archive, self.recorder, lambda *_: LogEvidence.of("step 7"), options, self.clock
        )
        self.watch = StallWatch(
            GangFinder(caches),
            response,
            WarningReporter(self.recorder),
            lambda _pod: self.last_line,
            lambda _key, _seconds: None,
            self.clock,
            start=lambda work: work(),
        )

    def run(self, seconds, *names):
        for _ in range(seconds // 10):
            self.clock.advance(10)
            for name in names or ["soaking-0"]:
                self.watch.sync_stall(f"team/{name}")
        return self.cluster.written("delete", PODS)


def test_a_stall_is_recorded_once_and_by_default_nothing_is_deleted():
    world = World("Report")
    assert (world.run(50), world.recorder.reasons) == ([], [])
    assert (world.run(200), world.recorder.reasons) == ([], ["Stalled"])
    assert len(world.cluster.written("create", INCIDENTS)) == 1


def test_of_two_stalled_gangs_one_is_restarted_until_it_serves():
    world = World("Restart")
    assert world.run(200, "soaking-0", "soaking-1") == ["soaking-0"]
    assert "NotRestarted" in world.recorder.reasons


def test_a_gang_that_the_server_shows_to_have_been_replaced_is_left_alone():
    world = World("Restart")
    world.cluster.objects["Pod", "soaking-0-1"]["metadata"]["uid"] = "its successor"
    assert (world.run(200), world.cluster.writes) == ([], [])


def test_a_new_line_ends_the_stall():
    world = World("Report")
    world.run(100)
    world.last_line = world.clock.now()
    world.run(20)
    assert world.recorder.reasons == ["Stalled", "Serving"]
