"""Gangs that are down though nothing crashed."""

from datetime import timedelta

import pytest

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.allowance import Allowance
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.evidence import LogEvidence
from lwsctl.incidents.history import restarts_since
from lwsctl.incidents.model import INCIDENTS
from lwsctl.incidents.outages.sweep import Means, OutageSweep
from lwsctl.incidents.scope import EVERY_ACCELERATOR
from lwsctl.inputs.times import parse_time, timestamp
from lwsctl.kube.resources import EVENTS
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.pods.failure_tracker import FailureTracker
from lwsctl.pods.status import PodStatusCache
from lwsctl.runtime.fakes import FakeClock, FakeLister, FakeRecorder, RecordingClient
from lwsctl.runtime.handlers import Change
from lwsctl.workloads.finder import GangFinder
from tests.support.caches import objects_in, pod_cache
from tests.support.manifests import THEN, as_pod, pod_of, statefulset

RUNS = {"running": {"startedAt": THEN}}
NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": THEN}
NO_ROOM["message"] = "0/4 nodes are available: 4 Insufficient nvidia.com/gpu."


def status(state, *, ready=False, since=THEN, phase="Running"):
    conditions = [
        {"type": kind, "status": str(ready), "reason": "x", "lastTransitionTime": since}
        for kind in ("Ready", "ContainersReady")
    ]
    return {
        "phase": phase,
        "conditions": conditions,
        "containerStatuses": [{"name": "main", "ready": ready, "state": state}],
    }


class World:
    def __init__(self, is_held=lambda _: False):
        self.api, self.clock, self.owner, self.pods = (
            RecordingClient(),
            FakeClock(),
            statefulset(labels={}),
            pod_cache(),
        )
        self.archive, self.last_line_at = Archive(self.api, FakeLister(INCIDENTS), self.clock), None
        failures = FailureTracker(
            self.api,
            PodStatusCache(),
            is_managed=bool,
            on_failure=print,
            accelerators=KNOWN_ACCELERATORS,
            clock=self.clock,
        )
        recorder = FakeRecorder()
        means = Means(
            EVERY_ACCELERATOR, self.archive, Allowance(recorder, self.clock), recorder, self.read, True, is_held
        )
        finder = GangFinder(objects_in(FakeLister(STATEFUL_SETS, self.owner), self.pods))
        self.sweep = OutageSweep(finder, failures, means, 300, self.clock)
        self.show(0, status(RUNS, ready=True))

    def read(self, *_):
        return LogEvidence.of(f"{timestamp(self.last_line_at or self.clock.now())} loading")

    def show(self, rank, shown, **spec):
        pod = pod_of(self.owner, rank, gpus=8) | {"status": shown}
        pod["metadata"]["creationTimestamp"] = THEN
        pod["spec"] |= spec
        before = self.pods.get("default", f"train-{rank}")
        self.pods.add(pod)
        self.sweep.on_pod(Change(before, as_pod(pod)))

    def after(self, minutes):
        for _ in range(3 * minutes):
            self.sweep.sweep([pod for pod in self.pods.list() if not pod.ready])
            self.clock.advance(20)
        return [write.result.report for write in self.api.writes]


def test_an_image_that_does_not_exist_is_one_incident_after_five_minutes_and_no_restart():
    world = World()
    world.show(1, status({"waiting": {"reason": "ErrImagePull", "message": "not found"}}, phase="Pending"))
    assert (world.after(5), world.api.actions) == ([], [])
    (report,) = world.after(1)
    assert (report.cause, report.culprit.rank, report.accelerators) == ("ImagePullError", 1, 16)
    assert report.down_since == parse_time(THEN)
    assert restarts_since(world.archive.lister.list(), LONG_AGO) == 0


def test_a_member_that_turned_unready_is_one_though_its_log_moves():
    world = World()
    world.show(1, status(RUNS, since="2026-01-01T00:10:00Z"))
    world.clock.advance(600)
    assert [report.cause for report in world.after(6)] == ["NotReady"]


def test_a_start_is_none_for_as_long_as_its_log_moves():
    world = World()
    world.show(1, status(RUNS))
    assert (world.after(25), world.api.actions) == ([], [])
    assert world.after(95) == []
    world.last_line_at = world.clock.now() - timedelta(minutes=19)
    assert [report.cause for report in world.after(3)] == ["NotReady"]


def test_a_mount_that_fails_shows_only_in_events():
    world = World()
    world.show(1, status({"waiting": {"reason": "ContainerCreating"}}, phase="Pending"))
    about = {"kind": "Pod", "name": "train-1", "namespace": "default", "uid": "uid-train-1"}
    world.api.reply("list", EVENTS, [{"involvedObject": about, "reason": "FailedMount", "lastTimestamp": THEN}])
    assert [report.cause for report in world.after(6)] == ["VolumeMountError"]


@pytest.mark.parametrize(
    ("has_served", "gates", "causes"),
    [(False, [], []), (True, [], ["InsufficientGPU"]), (True, [{"name": "kueue"}], [])],
)
def test_a_wait_for_room_is_one_only_after_serving_and_outside_a_queue(has_served, gates, causes):
    world = World()
    if has_served:
        world.show(1, status(RUNS, ready=True))
    world.show(1, {"phase": "Pending", "conditions": [NO_ROOM]}, nodeName="", schedulingGates=gates)
    assert [report.cause for report in world.after(6)] == causes


@pytest.mark.parametrize(("is_held", "causes"), [(False, ["SchedulingGated"]), (True, [])])
def test_a_wait_at_lwsctls_gate_is_one_unless_it_is_for_a_canary(is_held, causes):
    world = World(lambda _: is_held)
    world.show(1, status(RUNS, ready=True))
    gated = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}
    world.show(
        1, {"phase": "Pending", "conditions": [gated]}, nodeName="", schedulingGates=[{"name": "lwsctl.io/gang"}]
    )
    assert [report.cause for report in world.after(6)] == causes
