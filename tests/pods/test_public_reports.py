"""Stuck GPU pods from public bug reports, rebuilt and labelled by a model. Each is named after its thread on GitHub.

A case has the pod, its Events, the right cause, and words that lead to the true root cause.
"""

import re
from datetime import UTC, datetime

import pytest

from lwsctl.pods import diagnose
from lwsctl.runtime.clock import REAL_CLOCK
from tests.support.manifests import as_pod

NOW = datetime(2026, 6, 15, 12, tzinfo=UTC)
GPU = {"nvidia.com/gpu": "1"}
HOOK = (
    "failed to create containerd task: failed to create shim task: OCI runtime create failed: runc create failed: "
    "unable to start container process: error during container init: error running hook #0: exit status 1, stderr: "
)
NO_GPU = "0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
SANDBOX = "Failed to create pod sandbox: rpc error: code = Unknown desc = "
TEARDOWN = f', failed to clean up sandbox container "{"7" * 64}": error reading cached NetConf in {"7" * 64}-net1]'


def pod(status, limits=GPU, **spec):
    metadata = {"name": "p", "namespace": "ml", "uid": "u", "creationTimestamp": "2026-06-15T11:20:00Z"}
    return {
        "metadata": metadata,
        "spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]} | spec,
        "status": status,
    }


def event(reason, message, kind="Warning", minute=59):
    return {
        "involvedObject": {"uid": "u"},
        "type": kind,
        "reason": reason,
        "message": message,
        "lastTimestamp": f"2026-06-15T11:{minute}:00Z",
    }


def pending(message, *events):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return pod({"phase": "Pending", "conditions": [condition]}), events


def waiting(reason, *events, **status):
    return pod(
        {
            "phase": "Pending",
            "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": reason}}} | status],
        },
        nodeName="n",
    ), events


def creating(reason, message):
    return waiting("ContainerCreating", event(reason, message))


def hook_fails(message):
    end = {"exitCode": 128, "reason": "StartError", "message": f"{HOOK}nvidia-container-cli: {message}: unknown"}
    return waiting("CrashLoopBackOff", lastState={"terminated": end}, restartCount=9)


def ended(reason, message, limits=GPU):
    return pod({"phase": "Failed", "reason": reason, "message": message}, limits, nodeName="n"), ()


def not_allocated(message, **options):
    return ended(
        "UnexpectedAdmissionError",
        f"Pod was rejected: Allocate failed due to {message}, which is unexpected",
        **options,
    )


def karpenter(ending):
    overhead = 'daemonset overhead={"cpu":"185m","memory":"240Mi","pods":"6"}'
    wants = '{"cpu":"185m","memory":"240Mi","nvidia.com/gpu":"2","pods":"7"} and requirements nodepool In [gpu]'
    text = f'Failed to schedule pod, incompatible with nodepool "gpu", {overhead}, no instance type satisfied'
    text += f" resources {wants} ({ending})"
    return pending(NO_GPU, event("FailedScheduling", text))


def network_fails(message):
    setup = f'[failed to set up sandbox container "{"7" * 64}" network for pod "p": error adding it to "sriov": '
    return creating("FailedCreatePodSandBox", SANDBOX + setup + message + TEARDOWN)


REPORTS = {
    "NVIDIA/gpu-operator#2168": (
        creating(
            "FailedCreatePodSandBox", f'{SANDBOX}failed to get sandbox runtime: no runtime for "nvidia" is configured'
        ),
        "SandboxError",
        "no runtime for",
    ),
    "NVIDIA/gpu-operator#898": (
        hook_fails("initialization error: nvml error: driver/library version mismatch"),
        "StartError",
        "version mismatch",
    ),
    "NVIDIA/nvidia-docker#1732": (
        hook_fails("device error: no-gpu-has-128MiB-to-run: unknown device"),
        "StartError",
        "scheduler",
    ),
    "Project-HAMi/HAMi#1106": (
        hook_fails("device error: GPU-0a1b2c3d: unknown device"),
        "StartError",
        "unknown device",
    ),
    "Nerogar/OneTrainer#981": (
        hook_fails("requirement error: unsatisfied condition: cuda>=12.8, please update your driver"),
        "StartError",
        "cuda>=12.8",
    ),
    "aws/karpenter-provider-aws#8064": (
        karpenter("no instance type has enough resources"),
        "InsufficientGPU",
        "no instance type has enough",
    ),
    "kubernetes-sigs/karpenter#1212": (
        karpenter(
            "no instance type which had enough resources and the required offering met the scheduling requirements"
        ),
        "InsufficientGPU",
        "out of|sold out",
    ),
    "aws/karpenter-provider-aws#2296": (
        pending(NO_GPU, event("Nominated", "Pod should schedule on: nodeclaim/gpu-x7k2p", "Normal", 25)),
        "InsufficientGPU",
        "device plugin",
    ),
    "NVIDIA/k8s-device-plugin#33": (pending(NO_GPU), "InsufficientGPU", "device plugin"),
    "LMCache/LMCache#1399": (
        ended("Evicted", "The node was low on resource: ephemeral-storage. Threshold quantity: 9Gi, available: 8Gi."),
        "Evicted",
        "ephemeral-storage",
    ),
    "kubernetes/kubernetes#122160": (
        ended("Evicted", "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."),
        "Evicted",
        "limit of containers 1Gi",
    ),
    "v6d-io/v6d#852": (
        creating(
            "FailedMount",
            'MountVolume.SetUp failed for volume "socket" : mkdir /var/lib/kubelet/pods/u: no space left on device',
        ),
        "VolumeMountError",
        "no space left",
    ),
    "Project-HAMi/HAMi#596": (
        not_allocated("requested number of devices unavailable for nvidia.com/gpu. Requested: 1, Available: 0"),
        "AdmissionRejected",
        "device plugin",
    ),
    "Project-HAMi/HAMi#653": (
        not_allocated("rpc error: code = Unknown desc = no binding pod found on node n"),
        "AdmissionRejected",
        "webhook",
    ),
    "Project-HAMi/HAMi#710": (
        not_allocated("rpc error: code = Unknown desc = device number not matched"),
        "AdmissionRejected",
        "number not matched",
    ),
    "Project-HAMi/HAMi#590": (
        not_allocated("rpc error: code = Unknown desc = device request not found"),
        "AdmissionRejected",
        "schedulerName",
    ),
    "Project-HAMi/volcano-vgpu-device-plugin#142": (
        not_allocated("requested number of devices unavailable for volcano.sh/vgpu-cores. Requested: 50, Available: 0"),
        "AdmissionRejected",
        "vgpu-cores",
    ),
    "k8snetworkplumbingwg/ib-sriov-cni#66": (
        network_fails('infiniBand SRI-OV CNI failed to configure VF "VF ib4 GUID is not valid"'),
        "SandboxError",
        "GUID is not valid",
    ),
    "rook/rook#9653": (
        network_fails("SRIOV-CNI failed to load netconf: LoadConf(): VF pci addr is required"),
        "SandboxError",
        "pci addr is required",
    ),
    "k8snetworkplumbingwg/sriov-cni#72": (
        network_fails('netplugin failed but error parsing its diagnostic message "": unexpected end of JSON input'),
        "SandboxError",
        "network plugin",
    ),
}


@pytest.mark.parametrize("thread", REPORTS)
def test_a_public_report_leads_to_its_root_cause(thread):
    (stuck, events), cause, words = REPORTS[thread]
    verdict = diagnose(stuck, events, NOW)
    assert (verdict.cause, verdict.failing) == (cause, True)
    assert re.search(words, f"{verdict.summary} {verdict.hint}")


def test_a_node_that_is_on_its_way_is_no_failure():
    verdict = diagnose(
        *pending(NO_GPU, event("TriggeredScaleUp", "pod triggered scale-up: [{gpu 0->1}]", "Normal")), NOW
    )
    assert (verdict.cause, verdict.failing, "on its way" in verdict.summary) == ("InsufficientGPU", False, True)


def test_where_no_rule_knows_the_newest_warning_is_shown():
    assert "Frobnicated: the flux is low" in diagnose(*creating("Frobnicated", "the flux is low"), NOW).summary


def test_deleting_the_pod_is_not_advised_where_an_init_container_asks_for_a_gpu():
    spec = {"containers": [{"name": "main"}], "initContainers": [{"name": "warm", "resources": {"limits": GPU}}]}
    message = "Pod was rejected: Allocate failed due to requested number of devices unavailable for nvidia.com/gpu"
    status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
    refused = as_pod({"metadata": {"name": "p"}, "spec": spec | {"nodeName": "n"}, "status": status})
    hint = diagnose(refused, (), REAL_CLOCK.now()).hint
    assert ("Init container warm" in hint, "delete the pod" in hint) == (True, False)
