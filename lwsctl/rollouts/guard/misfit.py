"""Whether a template that lwsctl places could ever get its nodes. It is pure."""

from collections.abc import Iterable

from lwsctl.capacity.devices import Devices
from lwsctl.capacity.fit import fit
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import explain
from lwsctl.capacity.usage import Amounts, Held
from lwsctl.gangs.placement.demands import is_placed_by_lwsctl, workload_demand
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.types.meta import Condition
from lwsctl.kube.types.node import Node, NodeStatus
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.rollouts.state import Failure
from lwsctl.workloads.lws import as_workload

DOES_NOT_FIT = "DoesNotFit"


def misfit_of(
    lws: LeaderWorkerSet, revision: str, nodes: Iterable[Node], devices: Devices, accelerators: Accelerators
) -> Failure | None:
    """Only for gated pods, since an autoscaler may add a node of any size for the others."""
    workload = as_workload(lws)
    if not is_placed_by_lwsctl(workload):
        return None
    nothing: dict[str, Amounts] = {}
    room, demand = Room(map(_at_its_best, nodes), Held(nothing, nothing), devices), workload_demand(workload)
    if not room.nodes or devices.tainted or fit(room, demand):
        return None
    why = explain(room, demand, accelerators).sentence
    return Failure(DOES_NOT_FIT, f"a group would not fit even with every node empty: {why}", None, revision)


def _at_its_best(node: Node) -> Node:
    """Without whatever may pass: a cordon, a taint, an outage, or devices that are being registered again."""
    status = NodeStatus(node.status.allocatable | node.status.capacity, (Condition("Ready", "True"),))
    return Node(node.metadata, status=status)
