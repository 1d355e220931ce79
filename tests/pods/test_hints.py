"""A hint must fit the message that it is given for."""

import json
from datetime import UTC, datetime

import pytest

from lwsctl.pods import diagnose
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.survey import survey
from lwsctl.workloads.objects import SavedObjects
from tests.support import DATA
from tests.support.manifests import as_pod

NOW = datetime(2026, 6, 15, 12, tzinfo=UTC)


def case_of(name):
    return json.loads((DATA / f"inputs/pod-{name}.json").read_text())


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("karpenter-no-capacity", "fail to launch", "Wait for"),
        ("eight-gpus-one-numa-node", "one NUMA node", "delete the pod"),
        ("sidecar-sets-disk-limit", "a sidecar's limit alone", "ran short"),
    ],
)
def test_reported_pods(name, right, wrong):
    case = case_of(name)
    verdict = diagnose(case["pod"], case["events"], NOW)
    assert (verdict.cause, list(verdict.resources), verdict.failing) == (case["cause"], case["resources"], True)
    assert (right in verdict.hint, wrong in verdict.hint) == (True, False)


@pytest.mark.parametrize(
    ("reason", "message", "hint"),
    [
        ("Evicted", "The node was low on resource: memory. Threshold quantity: 100Mi.", "ran short"),
        ("Evicted", 'Usage of EmptyDir volume "shm" exceeds the limit "1Gi". ', "sizeLimit"),
        ("Evicted", 'Container main exceeded its local ephemeral storage limit "5Gi". ', "that container's"),
        ("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ", "when the pod arrived"),
        ("Terminated", "Pod was terminated in response to imminent node shutdown.", "in good order"),
        ("SMTAlignmentError", "Pod was rejected: SMT Alignment Error: requested 3 cpus", "whole cores"),
        ("SysctlForbidden", 'Pod was rejected: forbidden sysctl: "net.core.somaxconn" not allowlisted', "sysctl"),
    ],
)
def test_what_a_kubelet_gives_as_its_reason(reason, message, hint):
    pod = case_of("eight-gpus-one-numa-node")["pod"]
    pod["status"] |= {"reason": reason, "message": message}
    assert hint in diagnose(pod, [], NOW).hint


def test_a_worker_that_crashes_while_its_leader_has_not_started_is_linked_to_it():
    case = case_of("worker-starts-before-leader")
    snapshot = Snapshot(SavedObjects([as_pod(pod) for pod in (case["pod"], *case["other_pods"])]))
    worker = survey(snapshot, Selection(), NOW).verdicts[0]
    assert "its leader vllm-0 has not started" in worker.summary
    assert worker.hint.startswith("It may only be failing to reach vllm-0")
