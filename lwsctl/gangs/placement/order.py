"""Which of the waiting gangs get room, and in what order. It is pure, and preempts nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from lwsctl.capacity.fit import Demand, Placement, fit, reserve
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import Shortfall, explain
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.inputs.text import natural_order


@dataclass(frozen=True)
class PlacementRequest:
    """Others may pass it until `patient_until`. `owner` is the UID of its incarnation."""

    key: str
    owner: str
    demand: Demand
    priority: int
    created: datetime
    patient_until: datetime


def serve_in_order(
    room: Room, requests: Iterable[PlacementRequest], now: datetime, accelerators: Accelerators
) -> dict[str, Placement | Shortfall]:
    """Members of gangs that run already go first, and then gangs by priority and age.

    A gang whose patience has run out keeps what comes free on the nodes that it is nearest to fitting on.
    """
    results: dict[str, Placement | Shortfall] = {}
    refused: dict[Demand, Shortfall] = {}  # room only shrinks from here on
    keeping: set[Demand] = set()
    for request in sorted(
        requests, key=lambda each: (each.demand.beside is None, -each.priority, each.created, natural_order(each.key))
    ):
        demand = request.demand
        if demand not in refused and (placement := fit(room, demand)):
            reserve(room, demand, placement.nodes)
            results[request.key] = placement
            continue
        results[request.key] = refused[demand] = refused.get(demand) or explain(room, demand, accelerators)
        if now >= request.patient_until and demand not in keeping:
            keeping.add(demand)
            if eventual := fit(room.emptied, demand, nearest_to=room):
                reserve(room, demand, eventual.nodes)
    return results
