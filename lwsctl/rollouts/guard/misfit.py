"""Whether a template that lwsctl places could ever get its nodes. It is pure."""

import msgspec

from lwsctl.capacity.devices import devices_in
from lwsctl.capacity.fit import fit
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import explain, needs_new_nodes
from lwsctl.capacity.usage import Amounts, Held
from lwsctl.gangs.placement.demands import is_placed_by_lwsctl, workload_demand
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.kube.types.meta import Condition
from lwsctl.kube.types.node import Node, NodeStatus
from lwsctl.rollouts.state import Failure
from lwsctl.workloads.model import Workload
from lwsctl.workloads.objects import Objects

DOES_NOT_FIT = "DoesNotFit"


def misfit_of(workload: Workload, revision: str, objects: Objects, accelerators: Accelerators) -> Failure | None:
    """Only for gated pods, since an autoscaler may add a node of any size for the others."""
    roles = (msgspec.structs.replace(workload, shape=shape) for shape in workload.shapes.values() if shape.gangs)
    demands = [workload_demand(role) for role in roles if is_placed_by_lwsctl(role)]
    if not demands:
        return None
    nothing: dict[str, Amounts] = {}
    devices = devices_in(objects)
    room = Room(map(_at_its_best, objects.all(WHOLE_NODES)), Held(nothing, nothing), devices)
    too_large = next((demand for demand in demands if not (fit(room, demand) or needs_new_nodes(room, demand))), None)
    if too_large is None or not room.nodes or devices.tainted:
        return None
    why = explain(room, too_large, accelerators).sentence
    return Failure(DOES_NOT_FIT, f"a group would not fit even with every node empty: {why}", None, revision)


def _at_its_best(node: Node) -> Node:
    """Without whatever may pass: a cordon, a taint, an outage, or devices that are being registered again."""
    status = NodeStatus(node.status.allocatable | node.status.capacity, (Condition("Ready", "True"),))
    return Node(node.metadata, status=status)
