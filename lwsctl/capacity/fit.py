"""Where a whole gang fits."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import repeat

from lwsctl.capacity.demand import Demand, Placement, Subgroup
from lwsctl.capacity.eligibility import exclusion
from lwsctl.capacity.marks import presence_mark
from lwsctl.capacity.needs import ADMISSION, Needs
from lwsctl.capacity.room import Domain, Room
from lwsctl.workloads.labels import GROUP, SUBGROUP

OTHER_NAMESPACES = "the pods of other namespaces"
_OTHERS_ANTI_AFFINITY = "other pods' anti-affinity"

_Kinds = Sequence[tuple[Needs, list[int]]]


def domains_for(room: Room, demand: Demand) -> Mapping[Domain, list[str]]:
    """The names of the nodes of each domain that is open to the gang."""
    labels = demand.labels
    domains = room.domains(labels)
    if settled := room.nodes.get(demand.beside or ""):
        own = tuple(settled.metadata.labels.get(label, "") for label in labels)
        return {own: domains[own]} if own in domains else domains
    if demand.exclusive:
        taken = room.beside_mark(presence_mark(GROUP, demand.namespace), demand.exclusive)
        return {values: names for values, names in domains.items() if names[0] not in taken}
    return domains


def repelling(room: Room, demand: Demand, needs: Needs) -> tuple[set[str], set[str]]:
    """As Room.repelling. The terms of a gang's own members, which are for other groups, do not keep it away."""
    ignored = [GROUP] if demand.exclusive and demand.beside else []
    if demand.subgroups and demand.beside:
        ignored.append(SUBGROUP)
    return room.repelling(needs.identity, ignored)


def fit(room: Room, demand: Demand, *, nearest_to: Room | None = None) -> Placement | None:
    """In the tightest domain, on the fewest nodes, with neighbouring ranks together. It takes nothing from the room.

    With `nearest_to`, it chooses instead the nodes that are freest in that other room.
    """
    if not demand.members:
        return Placement({}, {})
    search = _Search(room, demand := demand.counted_in(room), nearest_to)
    spans = [demand, replace(demand, topology=())] if demand.preferred and demand.topology else [demand]
    refused, none = (demand.refused_nodes, demand.refused_domains), frozenset[Domain]()
    shunned = [(demand.avoid | refused[0], refused[1]), refused, (demand.avoid, none), (frozenset[str](), none)]
    for nodes, domains in dict.fromkeys(shunned):
        for span in spans:
            if found := search.in_one_domain(span, nodes, domains):
                return found
    return None


def reserve(room: Room, demand: Demand, nodes: Mapping[int, str], times: int = 1) -> None:
    for rank, needs in demand.members:
        room.take(nodes[rank], room.counted(needs).footprint, times)


class _Search:
    def __init__(self, room: Room, demand: Demand, nearest_to: Room | None) -> None:
        self._room, self._demand = room, demand
        self._main = demand.kinds[-1][0]
        self._guide = nearest_to.slots(self._main) if nearest_to else None
        # Worked out before any member is tried on a node, since its marks would then count against its own peers.
        self._repelling = {needs: repelling(room, demand, needs) for needs, _ in demand.kinds}

    def in_one_domain(
        self, span: Demand, shunned: Collection[str], shunned_domains: Collection[Domain]
    ) -> Placement | None:
        candidates = []
        for values, names in domains_for(self._room, span).items():
            usable = [name for name in names if name not in shunned] if shunned else names
            total = self._slots_on(usable, self._main)
            if total >= len(span.kinds[-1][1]) and values not in shunned_domains:
                order = -_sum_over(self._guide, usable) if self._guide else total
                candidates.append((order, values, usable))
        for _, values, usable in sorted(candidates):
            names = self._in_order(usable, is_spanning=span.topology != self._demand.topology)
            if placed := self._pack_subgroups(names) if span.subgroups else self._pack(span.kinds, names):
                return self._placement(placed, dict(zip(span.labels, values, strict=True)))
        return None

    def _placement(self, placed: dict[int, str], domain: dict[str, str]) -> Placement:
        unknowns: list[str] = []
        presumes = False
        for needs, ranks in self._demand.kinds:
            names = {placed[rank] for rank in ranks}
            unknowns += needs.unknowns
            if not names.isdisjoint(self._repelling[needs][1]):
                unknowns.append(_OTHERS_ANTI_AFFINITY)
            presumes |= any(exclusion(self._room.nodes[name], needs._replace(presumed=())) for name in names)
        if not self._room.sees_all_pods:
            unknowns.append(OTHER_NAMESPACES)
        # A presumed toleration needs no looser hold: the pod itself is checked before it is pinned.
        named = tuple(dict.fromkeys([*unknowns, ADMISSION] if presumes else unknowns))
        return Placement(dict(sorted(placed.items())), domain, named, exact=not unknowns)

    def _open_to(self, needs: Needs, names: Sequence[str]) -> list[str]:
        """Those with room for one, in the same order."""
        with_room, barred = filter(self._room.slots(needs).get, names), self._repelling[needs][0]
        return [name for name in with_room if name not in barred] if barred else list(with_room)

    def _slots_on(self, names: Sequence[str], needs: Needs) -> int:
        return _sum_over(self._room.slots(needs), self._open_to(needs, names) if self._repelling[needs][0] else names)

    def _in_order(self, names: list[str], *, is_spanning: bool) -> list[str]:
        """The roomiest first. A gang that has to span domains fills the roomiest of those before the next."""
        slots = self._guide or self._room.slots(self._main)
        roomy = sorted(filter(slots.get, names), key=slots.__getitem__, reverse=True)
        if is_spanning and not self._guide:
            domains = self._room.domains(self._demand.topology)
            place: dict[str, tuple[int, Domain]] = {}
            for values, own in domains.items():
                place |= dict.fromkeys(own, (-_sum_over(slots, own), values))
            roomy.sort(key=lambda name: place.get(name, (0, ())))
        return roomy + [name for name in names if not slots.get(name)]

    def _pack(self, kinds: _Kinds, names: Sequence[str]) -> dict[int, str] | None:
        """The few go first, each where it costs the many the least. For one leader and its workers that is exact."""
        *others, (main, main_ranks) = kinds
        placed: dict[int, str] = {}
        with self._trying() as taken:
            for needs, ranks in others:
                costs, barred = self._room.cost_to(main, needs), self._repelling[main][0]
                for rank in ranks:
                    if not (candidates := self._open_to(needs, names)):
                        return None
                    own_costs = {**costs, **dict.fromkeys(barred, 0)} if barred else costs
                    listed = list(map(own_costs.get, candidates, repeat(0)))
                    placed[rank] = candidates[listed.index(min(listed))]
                    self._take(taken, placed[rank], needs)
            filled = _fill(self._room.slots(main), self._open_to(main, names), main_ranks)
        return None if filled is None else placed | filled

    def _pack_subgroups(self, names: list[str]) -> dict[int, str] | None:
        """A leader that is in no subgroup goes first or last, whichever leaves room for all."""
        demand = self._demand
        grouped = frozenset[int]().union(*(subgroup.ranks for subgroup in demand.subgroups))
        apart = Subgroup(frozenset(rank for rank, _ in demand.members) - grouped)
        orders = [(*demand.subgroups, apart), (apart, *demand.subgroups)] if apart.ranks else [demand.subgroups]
        return next(filter(None, (self._pack_in_turn(order, apart, names) for order in orders)), None)

    def _pack_in_turn(self, order: Sequence[Subgroup], apart: Subgroup, names: list[str]) -> dict[int, str] | None:
        needs_of, placed = dict(self._demand.members), dict[int, str]()
        with self._trying() as taken:
            for subgroup in order:
                kinds = Demand(tuple((rank, needs_of[rank]) for rank in sorted(subgroup.ranks))).kinds
                choices = [names] if subgroup is apart else self._domains_for_subgroup(subgroup, names)
                if (own := next(filter(None, (self._pack(kinds, choice) for choice in choices)), None)) is None:
                    return None
                for rank, name in own.items():
                    self._take(taken, name, needs_of[rank])
                placed |= own
        return placed

    def _domains_for_subgroup(self, subgroup: Subgroup, names: list[str]) -> list[list[str]]:
        """The tightest first, so that a subgroup with a small leader leaves the roomy ones to the others."""
        label, nodes = self._demand.subgroup_label or "", self._room.nodes
        by_value: dict[str | None, list[str]] = {}
        for name in names:
            by_value.setdefault(nodes[name].metadata.labels.get(label), []).append(name)
        by_value.pop(None, None)
        if settled := nodes.get(subgroup.beside or ""):
            return [by_value.get(settled.metadata.labels.get(label), [])]
        taken = self._room.beside_mark(presence_mark(SUBGROUP, self._demand.namespace), label)
        free = [own for own in by_value.values() if own[0] not in taken]
        return sorted(free, key=lambda own: self._slots_on(own, self._main))

    @contextmanager
    def _trying(self) -> Iterator[list[tuple[str, Needs]]]:
        """Whatever `_take` adds to the list is given back at the end."""
        taken: list[tuple[str, Needs]] = []
        try:
            yield taken
        finally:
            for name, needs in taken:
                self._room.take(name, needs.footprint, -1)

    def _take(self, taken: list[tuple[str, Needs]], name: str, needs: Needs) -> None:
        taken.append((name, needs))
        self._room.take(name, needs.footprint)


def _sum_over(slots: Mapping[str, int], names: Sequence[str]) -> int:
    return sum(map(slots.get, names, repeat(0)))


def _fill(slots: Mapping[str, int], open_nodes: list[str], ranks: list[int]) -> dict[int, str] | None:
    """Whole nodes while they are needed, and then the tightest one that holds the rest."""
    placed: dict[int, str] = {}
    for position, name in enumerate(open_nodes):
        left = ranks[len(placed) :]
        if slots[name] == len(left):
            return placed | dict.fromkeys(left, name)
        if slots[name] > len(left):
            holding = (other for other in open_nodes[position:] if slots[other] >= len(left))
            return placed | dict.fromkeys(left, min(holding, key=slots.__getitem__))
        placed |= dict.fromkeys(left[: slots[name]], name)
    return None
