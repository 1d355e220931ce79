"""A kind of owner is one module and one line of registration. This file is such a module.

Unlike a StatefulSet's, a Run's pods have random names, finish, and stay beside their replacements.
"""

from functools import partial

import pytest

from lwsctl.errors import InputError
from lwsctl.gangs.admission.gate import belongs_to_no_gang
from lwsctl.gangs.restart import plan_restart
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.upkeep import Upkeep
from lwsctl.inputs.documents import mappings_in
from lwsctl.inputs.targets import Kind, TargetName, parse_target
from lwsctl.install.live_opt_in import WorkloadEdit
from lwsctl.install.manifest_files import changed_manifest
from lwsctl.install.opt_in import enable
from lwsctl.kube.resources import PODS, Resource
from lwsctl.kube.types.meta import Object, Slim, Time
from lwsctl.kube.types.pod import PodTemplate
from lwsctl.reports.names import one_gang
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.status import statuses
from lwsctl.runtime.fakes import FakeLister
from lwsctl.workloads import registry
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang, GangPhase, GangShape, Problem, Workload
from lwsctl.workloads.owner import Editable
from lwsctl.workloads.registry import kind_names
from lwsctl.workloads.settings import PLACE, STALL_AFTER
from tests.support.caches import objects_in
from tests.support.incident_world import IncidentWorld
from tests.support.manifests import THEN, as_pod, owned_by, statefulset
from tests.support.memory import MemoryCluster

NAME, RANK = "example.com/run", "example.com/rank"


class RunSpec(Slim, frozen=True):
    size: int = 1
    template: PodTemplate = PodTemplate()


class RunStatus(Slim, frozen=True):
    phase: GangPhase = GangPhase.ACTIVE
    since: Time | None = None


class Run(Object, frozen=True):
    spec: RunSpec = RunSpec()
    status: RunStatus = RunStatus()


RUNS = Resource("example.com/v1", "runs", "Run", Run)


class Runs(Editable):
    kind, resource, member_label = Kind("run", "runs"), RUNS, NAME

    def read_workload(self, obj):
        shape = GangShape(1, obj.spec.size, obj.spec.template, obj.spec.template)
        target = TargetName(self.kind, obj.metadata.name)
        return Workload(target=target, metadata=obj.metadata, reference=RUNS.reference(obj), shape=shape)

    def read_gang(self, objects, namespace, name, *, with_pods):
        run = objects.get(RUNS, namespace, name.removesuffix(".run")) if name.endswith(".run") else None
        if run is None:
            return None
        workload = self.read_workload(run)
        gang = Gang(
            namespace=namespace,
            name=name,
            slot=name,
            attempt=run.metadata.uid,
            size=run.spec.size,
            owner=workload.reference,
            workload_name=workload.target,
            workload_reference=workload.reference,
            workload=workload,
            opted_in=workload.opts_in,
            phase=run.status.phase,
            phase_since=run.status.since,
            problems=[Problem("ExitedWithError", "it has no retries left")] if run.status.phase == "Failed" else [],
        )
        pods = objects.owned_by(PODS, run.metadata, {NAME: run.metadata.name}) if with_pods else ()
        return gang.with_pods((self.rank_of(pod), pod) for pod in pods)

    def gangs_of(self, obj, objects):
        return [f"{obj.metadata.name}.run"] if isinstance(obj, Run) else []

    def gang_of(self, pod):
        return self.workload_of(pod) and f"{self.workload_of(pod)}.run"

    def workload_of(self, obj):
        return obj.metadata.labels.get(NAME)

    def rank_of(self, pod):
        return int(pod.metadata.labels[RANK])

    def templates_in(self, spec):
        return mappings_in(spec, "template")


@pytest.fixture(autouse=True)
def _registered():
    registry.OWNERS.append(Runs())
    yield
    registry.OWNERS.pop()


RUNNING, CRASHED = {"running": {"startedAt": THEN}}, {"terminated": {"exitCode": 1, "finishedAt": THEN}}
TRAIN = TargetName(Runs.kind, "train")


def run(**status):
    metadata = {"name": "train", "namespace": "default", "uid": "run", "labels": {GANG: "true"}}
    return {"kind": "Run", "metadata": metadata, "spec": {"size": 2, "template": {"spec": {}}}, "status": status}


def pod(suffix, rank, state, born="2025-12-31T00:00:00Z"):
    name = f"train-{suffix}"
    metadata = {"name": name, "namespace": "default", "uid": name, "creationTimestamp": born}
    phase = "Running" if "running" in state else "Failed" if state["terminated"]["exitCode"] else "Succeeded"
    return {
        "kind": "Pod",
        "metadata": metadata | {"labels": {NAME: "train", RANK: str(rank)}, "ownerReferences": owned_by("Run", run())},
        "spec": {"nodeName": f"gpu-{suffix}", "restartPolicy": "Never", "containers": [{"name": "main"}]},
        "status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]},
    }


class World(IncidentWorld):
    def __init__(self):
        self.runs = FakeLister(RUNS, run())
        super().__init__(more=[self.runs])
        self.logs["train-b"] = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
        self.see(pod("a", 0, RUNNING))
        self.see(pod("b", 1, RUNNING))

    @property
    def objects(self):
        return objects_in(self.pods, self.runs, self.statefulsets, self.incidents)

    def rows(self):
        return {row.workload: row for row in statuses(Snapshot(self.objects), self.clock.now(), KNOWN_ACCELERATORS)}


@pytest.mark.parametrize("replacement_first", [False, True])
def test_a_failure_is_recorded_whether_or_not_its_replacement_is_seen_first(replacement_first):
    world = World()
    changes = [pod("b", 1, CRASHED), pod("c", 1, RUNNING, born=THEN)]
    for change in changes[::-1] if replacement_first else changes:
        world.see(change)
    (report,) = world.work(1)
    assert (report.workload, report.signature, report.culprit.node) == ("run/train", "GPUFault", "gpu-b")
    assert "rank 1" in world.rows()["run/train"].summary


@pytest.mark.parametrize("phase", ["Succeeded", "Suspended"])
def test_one_that_is_at_rest_is_no_incident_and_is_not_incomplete(phase):
    world = World()
    world.runs.add(run(phase=phase))
    world.see(pod("a", 0, {"terminated": {"exitCode": 0, "finishedAt": THEN}}))
    world.see(pod("b", 1, RUNNING), gone=True)
    row = world.rows()["run/train"]
    assert (world.work(60), row.phase, row.severity) == ([], phase, "ok")


def test_one_that_has_failed_for_good_says_why_and_its_outage_ends_there():
    world = World()
    world.see(pod("b", 1, CRASHED))
    world.work(1)
    world.runs.add(run(phase="Failed", since="2026-01-01T00:00:30Z"))
    assert "no retries left; rank 1" in world.rows()["run/train"].summary

    world.clock.advance(86_400)
    archive = Archive(world.api, world.incidents, world.clock)
    Upkeep(world.api, GangFinder(world.objects), archive, world.clock).update("default/train.run")
    assert [incident.report.seconds_down(world.clock.now()) for incident in archive.lister.list()] == [30]


def test_a_statefulset_of_the_same_name_is_another_workload():
    world = World()
    world.statefulsets.add(statefulset("train"))
    assert world.rows().keys() == {"run/train", "sts/train"}

    cluster = MemoryCluster({("Run", "train"): run(), ("StatefulSet", "train"): statefulset("train")})
    WorkloadEdit(cluster, "default", TRAIN, partial(enable, values={STALL_AFTER: "5m"})).write(cluster)
    assert [write.resource for write in cluster.writes] == ["runs"]


def test_its_manifest_can_be_changed_and_its_name_finds_its_gang():
    text, _ = changed_manifest("kind: Run\nspec: {template: {}}\n", None, partial(enable, values={}))
    assert GANG in text
    cluster = MemoryCluster({("Run", "train"): run()})
    assert one_gang(cluster, "default", parse_target("runs.example.com/train", *kind_names())).name == "train.run"


def test_what_it_does_not_offer_is_refused_in_words():
    with pytest.raises(InputError, match="cannot restart run/train"):
        plan_restart(MemoryCluster({("Run", "train"): run()}), "default", "train.run")
    with pytest.raises(InputError, match="cannot place a Run"):
        enable(run(), {PLACE: "true"})
    assert belongs_to_no_gang(as_pod(pod("a", 0, RUNNING)))  # so a gate on its pods is lifted
