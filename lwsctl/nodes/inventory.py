"""What each node has, and how much of it is free. It is pure."""

import math
from collections.abc import Iterable
from typing import Literal

import msgspec

from lwsctl.capacity.devices import NO_DEVICES, Devices
from lwsctl.capacity.usage import Amounts, Usage
from lwsctl.hardware.accelerators import DEVICE_CLASS, Accelerators
from lwsctl.hardware.health import lost_accelerators
from lwsctl.hardware.nics import Nic, node_nics
from lwsctl.hardware.site import DEFAULT_HARDWARE, Hardware
from lwsctl.kube.types.node import Cordon, Node, Taint
from lwsctl.kube.types.pod import Pod
from lwsctl.kube.types.quantity import parse_quantity
from lwsctl.workloads.model import Gang

_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "habana.ai/product.name",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "k8s.amazonaws.com/accelerator",
    "accelerator",
)
# One node advertises the same chips under all of these. The first that it has is the unit to count in.
_NEURON = ("aws.amazon.com/neuron", "aws.amazon.com/neurondevice", "aws.amazon.com/neuroncore")


class AcceleratorCount(msgspec.Struct, frozen=True, omit_defaults=True):
    """`used` and `free` are None where pods could not be listed.

    `lost` are in the node's capacity, and not in `total`.
    """

    total: int
    used: int | None
    free: int | None
    lost: int = 0


class NodeSummary(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    internal_ip: str | None = msgspec.field(name="internalIP")
    status: Literal["Ready", "NotReady", "Unknown"]
    roles: list[str]
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    unschedulable: bool
    cordon: Cordon | None
    nics: tuple[Nic, ...]
    accelerator_model: str | None
    accelerators: AcceleratorCount
    gangs: list[str]
    suspect: bool = False

    @property
    def takes_pods(self) -> bool:
        return self.status == "Ready" and not self.unschedulable


def summarise(
    nodes: Iterable[Node],
    pods: Iterable[Pod] | None,
    gangs: Iterable[Gang] = (),
    hardware: Hardware = DEFAULT_HARDWARE,
    dra: Devices = NO_DEVICES,
) -> list[NodeSummary]:
    """With `pods` None, use is unknown. As for the scheduler, a terminating pod still counts and a finished one not."""
    held = Usage(pods or ()).held().total
    gangs_on: dict[str, set[str]] = {}
    for gang in gangs:
        for pod in gang.pods.values():
            gangs_on.setdefault(pod.spec.node_name, set()).add(gang.key)
    summaries, classes = [], dra.accelerator_classes(hardware.accelerators)
    for node in nodes:
        labels, devices = node.metadata.labels, _devices(node, hardware.accelerators)
        used = None if pods is None else dict(held.get(node.name, {}))
        lost = lost_accelerators(node, hardware.accelerators)
        for name in () if any(devices.values()) else classes & {*dra.total[node.name], *dra.tainted[node.name]}:
            devices[name] = dra.total[node.name][name]
            lost += dra.tainted[node.name][name]
            used = (used or {}) | {name: dra.allocated[node.name][name]}
        model = next(
            (labels[key] for key in _MODEL_LABELS if key in labels), ",".join(devices).replace(DEVICE_CLASS, "")
        )
        summary = NodeSummary(
            node.name,
            next(iter(node.internal_ips), None),
            node.readiness,
            node.roles,
            labels,
            node.spec.taints,
            node.spec.unschedulable,
            node.cordon,
            node_nics(node.metadata, hardware.nic_prefixes, []),
            model or None,
            _count(devices, used, lost),
            sorted(gangs_on.get(node.name, ())),
        )
        summaries.append(summary)
    return summaries


def _devices(node: Node, accelerators: Accelerators) -> dict[str, int]:
    allocatable = node.status.allocatable
    return {
        name: int(parse_quantity(allocatable[name]))
        for name in sorted(allocatable)
        if accelerators.counts_devices(name)
    }


def _count(devices: dict[str, int], held: Amounts | None, lost: int) -> AcceleratorCount:
    totals = dict(devices)
    used = {name: (held or {}).get(name, 0) for name in devices}
    unit, *aliases = [name for name in _NEURON if devices.get(name)] or [""]
    for alias in aliases:
        used[unit] += math.ceil(used.pop(alias) * totals[unit] / totals.pop(alias))
    if held is None:
        return AcceleratorCount(sum(totals.values()), None, None, lost)
    # A device that fails leaves `allocatable` while its pod still holds it, so use can exceed the total.
    free = sum(max(0, totals[name] - used[name]) for name in totals)
    return AcceleratorCount(sum(totals.values()), sum(used.values()), free, lost)
