"""Where the groups on drained nodes will go, and in what order. It is pure."""

from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

import msgspec

from lwsctl.capacity.devices import NO_DEVICES, Devices
from lwsctl.capacity.fit import fit, reserve
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import explain
from lwsctl.capacity.usage import Usage, holds_room
from lwsctl.gangs.placement.demands import demand_of
from lwsctl.gangs.placement.order import Spot
from lwsctl.gangs.settings import placement_of
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.inputs.amounts import share_of
from lwsctl.inputs.text import natural_order
from lwsctl.kube.types.node import Node, NodeSpec
from lwsctl.kube.types.pod import Pod
from lwsctl.wording import some_of
from lwsctl.workloads.model import Gang


class Prospect(StrEnum):
    MOVES = "moves"
    NOWHERE = "has nowhere to go"
    UNKNOWN = "unknown"


class Move(NamedTuple):
    """`where` names the nodes, or says what is short."""

    prospect: Prospect
    where: str = ""
    spots: tuple[Spot, ...] = ()


def ranks_on(gang: Gang, nodes: Collection[str]) -> list[int]:
    return [rank for rank, pod in gang.pods.items() if pod.active and pod.spec.node_name in nodes]


def in_wave_order(gangs: Iterable[Gang]) -> list[Gang]:
    """Groups that are down already go first, since moving them costs nothing."""
    return sorted(gangs, key=lambda gang: (gang.ready, natural_order(gang.key)))


def predict_moves(
    gangs: Iterable[Gang],
    drained: Collection[str],
    nodes: Sequence[Node],
    pods: Iterable[Pod],
    devices: Devices = NO_DEVICES,
    promised: Iterable[Spot] = (),
) -> dict[str, Move]:
    """By gang key. `nodes` and `pods` are all that the cluster has, and `promised` room is not free."""
    cordoned = (
        msgspec.structs.replace(node, spec=NodeSpec(True, node.spec.taints)) if node.name in drained else node
        for node in nodes
    )
    room, moves = Room(cordoned, Usage(pods).held(), devices), {}
    for node_name, footprint in promised:
        room.take(node_name, footprint)
    for gang in in_wave_order(gangs):
        here = ranks_on(gang, drained)
        moving = range(gang.size) if gang.restarts_whole(here) else here
        for pod in (pod for rank, pod in gang.pods.items() if rank in moving and holds_room(pod)):
            room.release(pod)
        demand = demand_of(gang, moving, placement_of(gang, []), afresh=True)
        if placement := fit(room, demand):
            reserve(room, demand, placement.nodes)
            where = some_of(list(dict.fromkeys(placement.nodes.values())))
            unsure = f" (not counting {', '.join(placement.unknowns)})" if placement.unknowns else ""
            spots = tuple((placement.nodes[rank], room.counted(needs).footprint) for rank, needs in demand.members)
            moves[gang.key] = Move(Prospect.MOVES, where + unsure, spots)
        else:
            moves[gang.key] = Move(Prospect.NOWHERE, explain(room, demand, KNOWN_ACCELERATORS).sentence)
    return moves


def groups_at_once(gang: Gang, max_unavailable: int | str | None) -> int:
    """How many of its workload's groups may be down together."""
    replicas = gang.workload.shape.gangs if gang.workload else 1
    own = gang.workload.max_unavailable if gang.workload else 1
    return max(1, share_of(own if max_unavailable is None else max_unavailable, replicas, round_up=False))
