"""The faults that a node reports of itself."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.types.devices import SliceSpec
from lwsctl.kube.types.meta import Condition
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.quantity import parse_quantity
from lwsctl.wording import brief, counted

# Of NVSentinel, node-problem-detector and OCI's plugins for it.
_BAD_WHEN_TRUE = re.compile(
    r"Gpu\w+Watch|SysLogs(XIDError|SXIDError|GPUFallenOff)|KernelDeadlock|XfsShutdown|CperHardwareErrorFatal"
    r"|ReadonlyFilesystem|Gpu(Count|Ecc|RowRemap|Bus|Xid)|RdmaLink(Flapping)?"
)
# Of EKS's node monitoring agent.
_BAD_WHEN_FALSE = (
    "AcceleratedHardwareReady",
    "KernelReady",
    "NetworkingReady",
    "StorageReady",
    "ContainerRuntimeReady",
)
_BAD_DEVICE_TAINTS = ("gpu.nvidia.com/xid", "gpu.nvidia.com/gpu-lost")
_BAD_LABELS = {
    "dgxc.nvidia.com/nvsentinel-state": re.compile(r"quarantined|draining|drain-\w+|remediating|remediation-failed"),
    "sagemaker.amazonaws.com/node-health-status": re.compile(r"UnschedulablePending\w+"),
    "cloud.google.com/fault-behavior": re.compile(r".+"),
    "autopilot.ibm.com/gpuhealth": re.compile(r"WARN|EVICT"),
}


class NodeFault(NamedTuple):
    """`signal` is the same for every node that reports it in the same way."""

    signal: str
    words: str


def is_faulty(condition: Condition) -> bool:
    if condition.type in _BAD_WHEN_FALSE:
        return condition.status == "False"
    return condition.status == "True" and _BAD_WHEN_TRUE.fullmatch(condition.type) is not None


def lost_accelerators(node: Node, accelerators: Accelerators) -> int:
    """A device plugin takes an unhealthy device out of `allocatable`, and leaves it in `capacity`."""
    capacity, allocatable = node.status.capacity, node.status.allocatable
    differing = (
        name
        for name, amount in capacity.items()
        if amount != allocatable.get(name) and accelerators.counts_devices(name)
    )
    return sum(
        max(0, int(parse_quantity(capacity[name]) - parse_quantity(allocatable.get(name, 0)))) for name in differing
    )


def faults_of(node: Node, accelerators: Accelerators) -> list[NodeFault]:
    faults = [
        NodeFault(condition.type, _in_words(condition)) for condition in node.status.conditions if is_faulty(condition)
    ]
    labels = node.metadata.labels
    faults += [
        NodeFault(key, f"it is labelled {key}={labels[key]}")
        for key, bad in _BAD_LABELS.items()
        if bad.fullmatch(labels.get(key, ""))
    ]
    if lost := lost_accelerators(node, accelerators):
        faults.append(
            NodeFault("lost", f"it has lost {counted(lost, 'accelerator')}: fewer are allocatable than it has")
        )
    return faults


def device_faults(slices: Iterable[SliceSpec]) -> dict[str, list[NodeFault]]:
    """By node, what NVIDIA's DRA driver reports. It gives an Xid that is not fatal the effect None."""
    faults: dict[str, list[NodeFault]] = {}
    for spec in slices:
        for device in spec.devices:
            for taint in device.taints:
                if taint.key in _BAD_DEVICE_TAINTS and taint.effect in ("NoSchedule", "NoExecute"):
                    words = f"its device {device.name} has the taint {taint}"
                    faults.setdefault(spec.node_name, []).append(NodeFault(taint.key, words))
    return faults


def _in_words(condition: Condition) -> str:
    detail = brief(condition.message or condition.reason)
    return f"its condition {condition.type} is {condition.status}" + (f": {detail}" if detail else "")
