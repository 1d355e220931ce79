"""Which of the waiting gangs get room, and in what order. It is pure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from lwsctl.capacity.demand import Demand, Placement
from lwsctl.capacity.fit import fit, reserve
from lwsctl.capacity.needs import Footprint
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import Shortfall, explain, needs_new_nodes
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.inputs.text import natural_order
from lwsctl.inputs.times import later

_TIMEOUTS_OF_KEEPING = 5

Spot = tuple[str, Footprint]
"""One member's room on a node."""


@dataclass(frozen=True)
class PlacementRequest:
    """`owner` is the UID of its incarnation. A `returning` gang has run before, in this or an earlier revision."""

    key: str
    owner: str
    demand: Demand
    priority: int
    created: datetime
    timeout: float
    returning: bool = False
    may_preempt: bool = False

    def keeping_span(self, came_nearer: datetime | None) -> tuple[datetime, datetime]:
        """From when to when room that comes free is kept for it. It lasts longer each time that it comes nearer."""
        patient_until = later(self.created, self.timeout)
        return patient_until, later(
            max(patient_until, came_nearer or patient_until), _TIMEOUTS_OF_KEEPING * self.timeout
        )


def serve_in_order(
    room: Room,
    requests: Iterable[PlacementRequest],
    now: datetime,
    accelerators: Accelerators,
    *,
    vacated: Mapping[str, Sequence[Spot]] = {},
    came_nearer: Mapping[str, datetime] = {},
    room_by_preemption: Callable[[int], Room | None] = lambda _: None,
) -> dict[str, Placement | Shortfall]:
    """Members of gangs that run already go first, then gangs that ran before, and then the rest by priority and age.

    The room that a gang has `vacated` is its alone. One whose patience has run out keeps, for a while, what comes free
    on the nodes that it is nearest to fitting on. `room_by_preemption` gives what one of a priority could have.
    """
    results: dict[str, Placement | Shortfall] = {}
    refused: dict[Demand, Shortfall] = {}
    keeping: set[Demand] = set()
    impatient: list[Demand] = []
    for spots in vacated.values():
        _take(room, spots, 1)
    for request in sorted(requests, key=_order):
        demand, own = request.demand, vacated.get(request.key, ())
        # Nothing is kept from a gang that has run, not even for another that has.
        while impatient and not request.returning and not demand.beside:
            waiting = impatient.pop(0)
            if eventual := fit(room.emptied, waiting, nearest_to=room):
                reserve(room, waiting, eventual.nodes)
        if own:
            _take(room, own, -1)
            refused.clear()  # otherwise room only shrinks
        if demand not in refused and (placement := fit(room, demand)):
            reserve(room, demand, placement.nodes)
            results[request.key] = placement
            continue
        if demand not in refused:
            shortfall = explain(room, demand, accelerators)
            refused[demand] = replace(shortfall, needs_new_nodes=needs_new_nodes(room, demand))
        cleared = room_by_preemption(request.priority) if request.may_preempt else None
        if cleared and (placement := fit(cleared, demand)):
            reserve(cleared, demand, placement.nodes)
            reserve(room, demand, placement.nodes)
            results[request.key] = replace(placement, exact=False)  # the scheduler chooses the victims
            continue
        results[request.key] = refused[demand]
        _take(room, own, 1)
        starts, ends = request.keeping_span(came_nearer.get(request.key))
        if starts <= now < ends and demand not in keeping:
            keeping.add(demand)
            impatient.append(demand)
    return results


def _order(request: PlacementRequest) -> tuple[bool, bool, int, datetime, tuple[str | int, ...]]:
    is_partly_running = request.demand.beside is not None
    return not is_partly_running, not request.returning, -request.priority, request.created, natural_order(request.key)


def _take(room: Room, spots: Iterable[Spot], times: int) -> None:
    for node, footprint in spots:
        room.take(node, footprint, times)
