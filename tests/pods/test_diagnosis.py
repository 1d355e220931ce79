import copy
import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.pods import Cause, diagnose
from tests.support import DATA, ROOT

NOW = datetime(2026, 6, 15, 12, tzinfo=UTC)
CASES = {path.stem: json.loads(path.read_text()) for path in sorted((DATA / "diagnosis-cases").glob("*.json"))}


def at(clock):
    return f"2026-06-15T{clock}Z"


def pod(*containers, init=(), sidecars=(), phase="Running", ready_since="11:00:00", conditions=(), **status):
    ready = {"type": "Ready", "status": "False", "reason": "ContainersNotReady", "lastTransitionTime": at(ready_since)}
    spec = {
        "nodeName": "n",
        "containers": [{"name": each["name"], "image": "app:1"} for each in containers],
        "initContainers": [{"name": each["name"]} for each in init]
        + [{"name": each["name"], "restartPolicy": "Always"} for each in sidecars],
    }
    status |= {"containerStatuses": list(containers), "initContainerStatuses": [*init, *sidecars]}
    metadata = {"name": "p", "namespace": "ml", "uid": "u", "creationTimestamp": at("11:00:00")}
    return {"metadata": metadata, "spec": spec, "status": status | {"phase": phase, "conditions": [*conditions, ready]}}


def waiting(reason, message="", name="main", **more):
    return {"name": name, "state": {"waiting": {"reason": reason, "message": message}}, **more}


def exit_of(code, reason="Error"):
    return {
        "terminated": {"exitCode": code, "reason": reason, "startedAt": at("11:57:00"), "finishedAt": at("11:58:00")}
    }


def ended(code, reason="Error", name="main"):
    return {"name": name, "state": exit_of(code, reason)}


def running(since="11:00:00", name="main", **more):
    return {"name": name, "state": {"running": {"startedAt": at(since)}}, **more}


def event(reason, message="", when="11:59:00"):
    return {"involvedObject": {"uid": "u"}, "reason": reason, "message": message, "lastTimestamp": at(when)}


def refused(message, reason="Unschedulable", **spec):
    condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
    return {"metadata": pod()["metadata"], "spec": spec, "status": {"phase": "Pending", "conditions": [condition]}}


def verdict(manifest, *events):
    return diagnose(manifest, events, NOW)


@pytest.mark.parametrize("name", CASES)
def test_each_labelled_case(name):
    case = CASES[name]
    found = verdict(case["pod"], *case["events"])
    assert (found.cause, found.container, list(found.resources)) == (
        case["cause"],
        case["container"],
        case["resources"],
    )
    assert found.hint or not found.failing
    assert found == verdict(case["pod"], *reversed(case["events"]))


def test_the_manual_lists_every_cause():
    manual = (ROOT / "docs/diagnosis.md").read_text()
    assert [cause for cause in Cause if f"| `{cause}` |" not in manual] == []


PREEMPTION = " preemption: 0/9 nodes are available: 4 Insufficient memory, 5 node(s) didn't have free ports.."
GPU = "nvidia.com/gpu"


@pytest.mark.parametrize("suffix", ["", PREEMPTION, " no new claims to deallocate," + PREEMPTION])
@pytest.mark.parametrize(
    ("nodes", "reasons", "cause", "resources"),
    [
        (1, "1 Insufficient nvidia.com/mig-1g.10gb", "InsufficientGPU", ["nvidia.com/mig-1g.10gb"]),
        (1, "1 Insufficient a.io/x, 1 Insufficient hugepages-2Mi", "InsufficientResource", ["a.io/x", "hugepages-2Mi"]),
        (6, "1 Insufficient cpu, 5 Insufficient hygon.com/dcu", "InsufficientCPU", ["cpu"]),
        (2, f"1 Insufficient cpu, 2 Insufficient {GPU}", "InsufficientGPU", [GPU]),
        (41, "2 Insufficient pods, 35 Insufficient cpu, 4 Insufficient memory", "InsufficientCPU", ["cpu"]),
        (3, "1 node(s) had volume node affinity conflict, 2 Insufficient cpu", "VolumeUnbound", []),
        (4, f"1 node(s) didn't match pod affinity rules, 3 Insufficient {GPU}", "PodAffinityConflict", []),
        (4, f"1 node(s) had untolerated taint {{{GPU}: }}, 3 Insufficient {GPU}", "UntoleratedTaint", []),
        (1, "1 Insufficient tencent.com/vcuda-memory", "InsufficientGPU", ["tencent.com/vcuda-memory"]),
        (1, "1 Insufficient example.com/volume-quota", "InsufficientResource", ["example.com/volume-quota"]),
        (1, "1 Too many pods", "InsufficientResource", ["pods"]),
        (
            1,
            "1 node(s) had taint {node-role.kubernetes.io/master: }, that the pod didn't tolerate",
            "UntoleratedTaint",
            [],
        ),
        (1, "1 node(s) had untolerated taint {example.com/quota: volume}", "UntoleratedTaint", []),
        (1, "1 node(s) didn't satisfy plugin(s) [NodeAffinity]", "NodeAffinityMismatch", []),
        (1, "1 node(s) didn't have free ports for the requested pod ports", "PortConflict", []),
        (
            1,
            "1 node(s) didn't match pod topology spread constraints (missing required label)",
            "PodAffinityConflict",
            [],
        ),
        (1, "1 node(s) didn't satisfy existing pods anti-affinity rules", "PodAffinityConflict", []),
        (1, "1 optimistic rejection in PostFilter", "GangIncomplete", []),
        (1, "waiting for minCount pods from a gang to be scheduled", "GangIncomplete", []),
        (1, "1 pre-filter pod quota-volume-0 cannot find enough sibling pods", "GangIncomplete", []),
        (2, "1 node(s) had untolerated taint {node-role.kubernetes.io/master: }, 1 too warm", "Unschedulable", []),
    ],
)
def test_scheduler_reasons_are_ranked_and_all_are_shown(nodes, reasons, cause, resources, suffix):
    found = verdict(refused(f"0/{nodes} nodes are available: {reasons}.{suffix}"))
    assert (found.cause, list(found.resources)) == (cause, resources)
    assert sorted(found.summary.replace(";", ",").split(", ")) == sorted(reasons.split(", "))


@pytest.mark.parametrize("count", ["", "3 "])
@pytest.mark.parametrize(
    "wording",
    [
        "node(s) had volume node affinity conflict",
        "node(s) didn't match PersistentVolume's node affinity",
        "node(s) didn't find available persistent volumes to bind",
        "node(s) did not have enough free storage",
        "pod has unbound immediate PersistentVolumeClaims",
        'persistentvolumeclaim "gang-quota" not found',
        'persistentvolumeclaim "x" is being deleted',
        'persistentvolumeclaim "x" bound to non-existent persistentvolume "y"',
        "node(s) had no available volume zone",
        "node(s) exceed max volume count",
    ],
)
def test_every_volume_wording_is_known(wording, count):
    assert verdict(refused(f"0/3 nodes are available: {count}{wording}.")).cause == "VolumeUnbound"
    assert verdict(refused(wording)).cause == "VolumeUnbound"


@pytest.mark.parametrize(
    ("message", "reason", "cause"),
    [
        ("all nodes are unavailable: 2 node(s) resource fit failed.", "Unschedulable", "InsufficientResource"),
        (
            "pod group is not ready, 2 Pending, 2 minAvailable; Pending: 2 Undetermined",
            "Undetermined",
            "GangIncomplete",
        ),
        ("Pod ml/a-0 can possibly be assigned to node1", "Unschedulable", "GangIncomplete"),
        ("queue resource quota insufficient", "Unschedulable", "QuotaExceeded"),
        ("no nodes available to schedule pods", "Unschedulable", "Unschedulable"),
        ("", "SchedulerError", "Unschedulable"),
        ("Scheduling is blocked due to non-empty scheduling gates", "SchedulingGated", "NoScheduler"),
    ],
)
def test_other_schedulers_and_reasons(message, reason, cause):
    assert verdict(refused(message, reason)).cause == cause


@given(
    st.lists(
        st.sampled_from(["0/3 nodes are available: ", "3 ", "Insufficient ", "cpu", ", ", ".", "taint {", "\n", "gang"])
    )
)
def test_any_message_gives_a_verdict_that_is_not_healthy(pieces):
    assert verdict(refused("".join(pieces))).severity != "ok"


def test_a_sites_own_accelerator_is_a_gpu_shortage():
    manifest = refused("0/1 nodes are available: 1 Insufficient acme.io/chip.")
    assert diagnose(manifest, [], NOW, accelerators=Accelerators(["acme.io/chip"])).cause == "InsufficientGPU"


LOOP = "CrashLoopBackOff"
KILL = event("Killing", "Container main failed startup probe, will be restarted", "11:57:59")
MOUNT = event("FailedMount", 'MountVolume.SetUp failed for volume "c" : configmap "conf" not found')
EVICTING = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}


@pytest.mark.parametrize(
    ("manifest", "events", "cause", "container"),
    [
        (pod(waiting("PodInitializing"), init=[ended(2, name="fetch")]), [], "ExitedWithError", "fetch"),
        (pod(running(ready=True), sidecars=[waiting("ErrImagePull", name="s")]), [], "ImagePullError", "s"),
        (pod(ended(1), sidecars=[ended(137, name="s")], phase="Failed"), [], "ExitedWithError", "main"),
        (pod(ended(0, "Completed"), sidecars=[ended(137, name="s")], phase="Succeeded"), [], "Completed", None),
        (pod(running(name="first"), ended(1)), [], "ExitedWithError", "main"),
        (pod(ended(143, name="first"), ended(1), phase="Failed"), [], "ExitedWithError", "main"),
        (pod(ended(143)), [], "Killed", "main"),
        (pod(ended(128, "StartError")), [], "StartError", "main"),
        (pod(ended(137, "ContainerStatusUnknown"), phase="Failed"), [], "NodeLost", "main"),
        (pod(running("11:58:01", lastState=exit_of(137, "OOMKilled"))), [], "OOMKilled", "main"),
        (pod(running("11:00:00", lastState=exit_of(137, "OOMKilled")), ready_since="11:59:00"), [], "NotReady", "main"),
        (pod(waiting(LOOP, lastState=exit_of(0, "Completed"))), [KILL], "LivenessProbeFailed", "main"),
        (
            pod(waiting(LOOP, lastState=exit_of(1))),
            [KILL | {"lastTimestamp": at("11:10:00")}],
            "ExitedWithError",
            "main",
        ),
        (pod(waiting(LOOP, lastState=exit_of(137))), [event("FailedPostStartHook")], "StartError", "main"),
        (pod(waiting("RunContainerError", "container init was OOM-killed")), [], "OOMKilled", "main"),
        (pod(running(), init=[ended(0, "OOMKilled", name="fetch") | {"ready": True}]), [], "NotReady", "main"),
        (pod(waiting(LOOP)), [], "CrashLoopBackOff", "main"),
        (pod(waiting("PodInitializing"), phase="Pending"), [MOUNT], "VolumeMountError", None),
        (
            pod(waiting("ContainerCreating"), phase="Pending"),
            [MOUNT, event("Pulling", when="11:59:30")],
            "Starting",
            None,
        ),
        (pod(waiting("PodInitializing"), init=[running(name="fetch")], phase="Pending"), [MOUNT], "Starting", None),
        (pod(running("11:59:45")), [], "Starting", None),
        (pod(running("11:59:45"), ready_since="11:59:55"), [], "NotReady", "main"),
        (pod(running(ready=True)), [], "NotReady", None),
        (pod(running(ready=True), conditions=[{"type": "Ready", "status": "False"}]), [], "NodeLost", None),
        (pod(ended(143), phase="Failed", conditions=[EVICTING]), [], "Evicted", None),
        (pod(phase="Failed", reason="OutOfnvidia.com/gpu"), [], "AdmissionRejected", None),
        (pod(phase="Failed", reason="Preempting"), [], "Preempted", None),
    ],
)
def test_states_of_a_placed_pod(manifest, events, cause, container):
    found = verdict(manifest, *events)
    assert (found.cause, found.container) == (cause, container)


@pytest.mark.parametrize("phase", ["Pending", "Running"])
@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("ErrImageNeverPull", "ImagePullError"),
        ("ImageInspectError", "ImagePullError"),
        ("InvalidImageName", "InvalidImageName"),
        ("CreateContainerConfigError", "ConfigError"),
        ("CreateContainerError", "CreateContainerError"),
        ("RunContainerError", "StartError"),
        ("PostStartHookError", "StartError"),
        ("SomethingNew", "StartError"),
    ],
)
def test_a_waiting_reason_is_passed_through_with_the_containers_own_message(reason, cause, phase):
    found = verdict(pod(waiting(reason, "its own words"), phase=phase))
    assert (found.cause, found.evidence.reason, found.evidence.message) == (cause, reason, "its own words")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("oom-exit-zero", "memory limit of 16Gi"),
        ("config-secret-missing", "Create Secret hub-token in namespace ml"),
        ("image-backoff-auth", "imagePullSecrets"),
        ("taint-hides-gpu-nodes", "toleration for nvidia.com/gpu"),
        ("terminating-finalizer", "finalizer"),
    ],
)
def test_hints_are_specific(name, words):
    assert words in verdict(CASES[name]["pod"], *CASES[name]["events"]).hint


def test_events_of_the_newer_api_count_too():
    case = copy.deepcopy(CASES["mount-multi-attach"])
    old = case["events"][0]
    new = {
        "regarding": old["involvedObject"],
        "note": old["message"],
        "reason": old["reason"],
        "eventTime": at("11:16:00"),
    }
    assert verdict(case["pod"], new) == verdict(case["pod"], old)
