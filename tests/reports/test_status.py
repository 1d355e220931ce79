"""What is wrong now comes first."""

from datetime import UTC, datetime, timedelta

import msgspec

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.model import Culprit, Incident, Report
from lwsctl.inputs.times import timestamp
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.owners.statefulsets import StatefulSet
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.status import statuses
from lwsctl.workloads.objects import SavedObjects
from tests.support.manifests import as_pod, pod_of, statefulset

NOW = datetime(2026, 6, 15, 12, tzinfo=UTC)


def ago(seconds):
    return NOW - timedelta(seconds=seconds)


def member(owner, rank, *, ready):
    pod = pod_of(owner, rank, on=f"node-{rank}")
    condition = {"type": "Ready", "status": str(ready), "reason": "Probe", "lastTransitionTime": timestamp(ago(30))}
    container = {"name": "main", "ready": ready, "state": {"running": {"startedAt": timestamp(ago(200))}}}
    pod["status"] |= {"phase": "Running", "conditions": [condition], "containerStatuses": [container]}
    return as_pod(pod)


def incident(name, *times, cause="ExitedWithError", **fields):
    recent = tuple(map(ago, times))
    report = Report(f"sts/{name}", name, "", len(recent), recent[0], recent[-1], cause, recent=recent, **fields)
    return Incident(ObjectMeta(f"{name}-1", "default"), report)


def rows(incidents, **is_last_rank_ready):
    owners = {name: statefulset(name, replicas=2) for name in is_last_rank_ready}
    pods = [
        member(owners[name], rank, ready=ready or not rank)
        for name, ready in is_last_rank_ready.items()
        for rank in (0, 1)
    ]
    sets = [msgspec.convert(owner, StatefulSet) for owner in owners.values()]
    return statuses(Snapshot(SavedObjects([*pods, *sets, *incidents])), NOW, KNOWN_ACCELERATORS)


def test_the_rank_that_is_unready_now_comes_before_an_incident_that_has_ended():
    (row,) = rows([incident("a", 240, down_seconds=40, culprit=Culprit(0, "a-0"))], a=False)
    assert (row.cause, row.summary.startswith("a-1: container main runs but is not ready")) == ("NotReady", True)


def test_a_workload_that_serves_comes_after_one_that_does_not_whatever_befell_it():
    found = rows([incident("a", 300, 200, 100, down_seconds=40)], a=True, b=False)
    assert [(row.workload, row.cause) for row in found] == [("sts/b", "NotReady"), ("sts/a", "RestartLoop")]


def test_a_stall_is_a_restart_only_if_lwsctl_made_one():
    stalls = [incident("a", 100, cause="Stalled"), incident("b", 100, cause="Stalled", restarts=(ago(90),))]
    assert {row.workload: row.restarts for row in rows(stalls, a=True, b=True)} == {"sts/a": 0, "sts/b": 1}


def test_a_failure_has_the_name_that_its_notice_has():
    (row,) = rows([incident("a", 20, signature="GPUFault", down_since=ago(20))], a=False)
    assert row.cause == "GPUFault"
