"""Where a whole gang fits."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from lwsctl.capacity.needs import GROUP_MARK, Footprint, Needs
from lwsctl.capacity.room import Room
from lwsctl.kube.types.node import Node

Domain = tuple[str, ...]
"""A value for each of a Demand's labels. Rack names repeat across blocks, so it is the whole path that counts."""


@dataclass(frozen=True)
class Demand:
    """The members to place, by rank. They go into one value of the `topology` labels, if it is `preferred`
    only where they can.

    Under `exclusive`, a label and a namespace, no other LWS group of that namespace may share its value.
    `beside` is a node of the gang's that is settled already, and `avoid` are nodes to use only if there is no
    other way.
    """

    members: tuple[tuple[int, Needs], ...]
    topology: tuple[str, ...] = ()
    preferred: bool = False
    exclusive: tuple[str, str] | None = None
    beside: str | None = None
    avoid: frozenset[str] = frozenset()

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.topology, *(self.exclusive[:1] if self.exclusive else ()))))

    @cached_property
    def kinds(self) -> list[tuple[Needs, list[int]]]:
        """The ranks of each kind of member, the most numerous last."""
        ranks: dict[Needs, list[int]] = {}
        for rank, needs in self.members:
            ranks.setdefault(needs, []).append(rank)
        return sorted(ranks.items(), key=lambda kind: len(kind[1]))


@dataclass(frozen=True)
class Placement:
    """A node for each rank. With `unknowns` those are a guess, and only the `domain` should be held to."""

    nodes: Mapping[int, str]
    domain: Mapping[str, str]
    unknowns: tuple[str, ...] = ()


def domains_for(room: Room, demand: Demand) -> dict[Domain, list[Node]]:
    """The nodes of each domain that is open to the gang."""
    labels, domains = demand.labels, dict[Domain, list[Node]]()
    for node in room.nodes.values():
        values = tuple(node.metadata.labels.get(label, "") for label in labels)
        if all(values):
            domains.setdefault(values, []).append(node)
    if settled := room.nodes.get(demand.beside or ""):
        own = tuple(settled.metadata.labels.get(label, "") for label in labels)
        return {own: domains[own]} if own in domains else domains
    if demand.exclusive:
        label, mark = demand.exclusive[0], GROUP_MARK + demand.exclusive[1]
        taken = {node.metadata.labels.get(label) for node in room.nodes.values() if mark in room.used(node.name)}
        return {values: nodes for values, nodes in domains.items() if values[labels.index(label)] not in taken}
    return domains


def fit(room: Room, demand: Demand, *, nearest_to: Room | None = None) -> Placement | None:
    """In the tightest domain, on the fewest nodes, with neighbouring ranks together. It takes nothing from the room.

    With `nearest_to`, it chooses instead the nodes that are freest in that other room.
    """
    attempts = [demand, replace(demand, topology=())] if demand.preferred and demand.topology else [demand]
    for avoid in dict.fromkeys((demand.avoid, frozenset[str]())):
        for attempt in attempts:
            if found := _in_one_domain(room, attempt, avoid, nearest_to, near=demand.topology):
                return found
    return None


def reserve(room: Room, demand: Demand, nodes: Mapping[int, str]) -> None:
    for rank, needs in demand.members:
        room.take(nodes[rank], needs.footprint)


def _in_one_domain(
    room: Room, demand: Demand, avoid: Collection[str], nearest_to: Room | None, near: tuple[str, ...]
) -> Placement | None:
    if not demand.members:
        return Placement({}, {})
    main, ranks = demand.kinds[-1]
    slots = room.slots(main)
    guide = nearest_to.slots(main) if nearest_to else None
    candidates = []
    for values, nodes in domains_for(room, demand).items():
        usable = [node for node in nodes if node.name not in avoid] if avoid else nodes
        if (total := sum(slots.get(node.name, 0) for node in usable)) >= len(ranks):
            order = -sum(guide.get(node.name, 0) for node in usable) if guide else total
            candidates.append((order, values, usable))
    for _, values, usable in sorted(candidates, key=lambda each: each[:2]):
        if (placed := _pack(room, demand, _in_order(usable, slots, guide, near))) is not None:
            unknowns = [each for needs, _ in demand.kinds for each in needs.unknowns]
            unknowns += [] if room.sees_all_pods else ["the pods of other namespaces"]
            return Placement(placed, dict(zip(demand.labels, values, strict=True)), tuple(dict.fromkeys(unknowns)))
    return None


def _in_order(
    nodes: list[Node], slots: Mapping[str, int], guide: Mapping[str, int] | None, near: tuple[str, ...]
) -> list[Node]:
    """The roomiest first. A gang that has to span domains fills the roomiest of those before the next."""
    if guide:
        return sorted(nodes, key=lambda node: (-guide.get(node.name, 0), node.name))
    domain_of = {node.name: tuple(node.metadata.labels.get(label, "") for label in near) for node in nodes}
    totals: Counter[Domain] = Counter()
    for name, domain in domain_of.items():
        totals[domain] += slots.get(name, 0)

    def order(node: Node) -> tuple[int, Domain, int, int, str]:
        name = node.metadata.name
        return -totals[domain_of[name]], domain_of[name], -slots.get(name, 0), len(name), name

    return sorted(nodes, key=order)


def _pack(room: Room, demand: Demand, nodes: list[Node]) -> dict[int, str] | None:
    """The few go first, each where it costs the many the least. For one leader and its workers that is exact."""
    *others, (main, main_ranks) = demand.kinds
    placed: dict[int, str] = {}
    taken: list[tuple[str, Footprint]] = []
    try:
        for needs, ranks in others:
            for rank in ranks:
                own, theirs = room.slots(needs), room.slots(main)
                best, least = None, math.inf
                for node in (node for node in nodes if own.get(node.name)):
                    before = theirs.get(node.name, 0)
                    cost = before - room.fitting(node, main.footprint, beside=needs.footprint) if before else 0
                    if cost < least:
                        best, least = node.name, cost
                    if not cost:
                        break
                if best is None:
                    return None
                placed[rank] = best
                taken.append((best, needs.footprint))
                room.take(best, needs.footprint)
        filled = _fill(room.slots(main), [node.name for node in nodes], main_ranks)
        return None if filled is None else dict(sorted((placed | filled).items()))
    finally:
        for name, footprint in taken:
            room.take(name, footprint, -1)


def _fill(slots: Mapping[str, int], order: list[str], ranks: list[int]) -> dict[int, str] | None:
    """Whole nodes while they are needed, and then the tightest one that holds the rest."""
    open_nodes, placed = [name for name in order if slots.get(name)], dict[int, str]()
    for position, name in enumerate(open_nodes):
        left = ranks[len(placed) :]
        if slots[name] >= len(left):
            tightest = min((each for each in open_nodes[position:] if slots[each] >= len(left)), key=slots.__getitem__)
            return placed | dict.fromkeys(left, tightest)
        placed |= dict.fromkeys(left[: slots[name]], name)
    return None
