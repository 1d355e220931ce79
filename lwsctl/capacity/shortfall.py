"""Why a gang does not fit, in one sentence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from lwsctl.capacity.demand import Demand
from lwsctl.capacity.eligibility import Exclusion, Obstruction, exclusion
from lwsctl.capacity.fit import domains_for, fit, repelling
from lwsctl.capacity.marks import MARK
from lwsctl.capacity.needs import PORT, Needs, is_extended
from lwsctl.capacity.room import Domain, Room
from lwsctl.hardware.accelerators import DEVICE_CLASS, Accelerators
from lwsctl.inputs.text import natural_order
from lwsctl.kube.types.node import Node
from lwsctl.wording import counted, some_of


class Shortage(StrEnum):
    NO_SUCH_LABEL = "NoSuchLabel"
    NO_NODE_MATCHES = "NoNodeMatches"
    NOT_OFFERED = "NotOffered"
    TOO_LARGE = "LargerThanAnyNode"
    TAINTED = "Tainted"
    CORDONED = "Cordoned"
    TOO_FEW_NODES = "TooFewNodes"
    FRAGMENTED = "Fragmented"
    FULL = "Full"
    ANTI_AFFINITY = "AntiAffinity"
    QUOTA = "QuotaExceeded"


_OBSTRUCTIONS = {
    Obstruction.CORDON: "cordoned",
    Obstruction.NOT_READY: "not ready",
    Obstruction.ANTI_AFFINITY: "ruled out by other pods' anti-affinity",
    Obstruction.SELECTOR: "ruled out by its nodeSelector or affinity",
}


@dataclass(frozen=True)
class Shortfall:
    """`resource` is the one that is short, if one is. `nodes` are those on which freeing it would help.

    `slots` is how many members have room in the best domain. An autoscaler can mend one that `needs_new_nodes`.
    """

    shortage: Shortage
    sentence: str
    resource: str | None = None
    nodes: tuple[str, ...] = ()
    slots: int = 0
    needs_new_nodes: bool = False


def amount_in_words(resource: str, amount: int, accelerators: Accelerators, *, free: bool = False) -> str:
    adjective = " free" if free else ""
    if resource == "cpu":
        return f"{amount / 1000:g}{adjective} CPUs"
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{amount / 2**30:.4g}Gi of{adjective} {resource}"
    if resource.startswith(PORT):
        return f"host {resource}{adjective}"
    if resource.startswith(DEVICE_CLASS):
        return f"{amount}{adjective} {resource.removeprefix(DEVICE_CLASS)} device{'' if amount == 1 else 's'}"
    noun = (
        "pod slot"
        if resource == "pods"
        else "GPU"
        if resource.endswith("/gpu") and accelerators.includes(resource)
        else None
    )
    return f"{amount}{adjective} {noun}{'' if amount == 1 else 's'}" if noun else f"{amount}{adjective} {resource}"


def needs_new_nodes(room: Room, demand: Demand) -> bool:
    """Whether no node is of a kind that some member can use, as with a pool at zero, and any new ones would do."""
    if demand.exclusive or demand.subgroups or (demand.topology and not demand.preferred):
        return False

    def suits(node: Node, needs: Needs) -> bool:
        devices = (name for name in _amounts(needs) if is_extended(name) or name.startswith(DEVICE_CLASS))
        return exclusion(node, needs) is None and all(room.emptied.free(node, name) > 0 for name in devices)

    kinds = (needs for needs, _ in demand.counted_in(room).kinds)
    return not all(any(suits(node, needs) for node in room.nodes.values()) for needs in kinds)


def explain(room: Room, demand: Demand, accelerators: Accelerators) -> Shortfall:
    """For a demand that `fit` has refused."""
    demand = demand.counted_in(room)
    if demand.preferred:
        demand = replace(demand, topology=(), preferred=False)
    for label in filter(None, (*demand.labels, demand.subgroup_label)):
        if not any(node.metadata.labels.get(label) for node in room.nodes.values()):
            return Shortfall(Shortage.NO_SUCH_LABEL, f"needs one value of the label {label}, which no node has")
    if demand.subgroups:
        together = replace(demand, subgroups=(), subgroup_label=None)
        return _too_few_for_subgroups(room, demand) if fit(room, together) else explain(room, together, accelerators)
    # The kind of member that does not fit by itself, or else the many, whom the few crowd out.
    alone = (
        kind
        for kind in demand.kinds
        if not fit(room, replace(demand, members=tuple((rank, kind[0]) for rank in kind[1])))
    )
    needs, _ = next(alone, demand.kinds[-1])
    # A leader that exists differs from its workers-to-be in little that a reader would count.
    count = sum(len(own) for other, own in demand.kinds if _amounts(other) == _amounts(needs))
    return _Explainer(room, demand, needs, count, accelerators).shortfall()


def _amounts(needs: Needs) -> dict[str, int]:
    return {name: amount for name, amount in needs.footprint if not name.startswith(MARK)}


def _too_few_for_subgroups(room: Room, demand: Demand) -> Shortfall:
    domain, size = (demand.subgroup_label or "").rpartition("/")[2], len(demand.subgroups[-1].ranks)
    sentence = (
        f"needs a {domain} of its own, with room for {counted(size, 'pod')}, for each of "
        f"{counted(len(demand.subgroups), 'subgroup')}; too few are free"
    )
    return Shortfall(Shortage.FULL if fit(room.emptied, demand) else Shortage.TOO_FEW_NODES, sentence)


class _Explainer:
    def __init__(self, room: Room, demand: Demand, needs: Needs, count: int, accelerators: Accelerators) -> None:
        self.room, self.demand, self.needs, self.count, self.accelerators = room, demand, needs, count, accelerators
        self.amounts = _amounts(needs)
        self.exclusions = {node.name: exclusion(node, needs) for node in room.nodes.values()}
        for name in repelling(room, demand, needs)[0]:
            self.exclusions[name] = self.exclusions[name] or Exclusion(Obstruction.ANTI_AFFINITY)

    def words(self, resource: str, amount: int | None = None, *, free: bool = False) -> str:
        return amount_in_words(
            resource, self.amounts[resource] if amount is None else amount, self.accelerators, free=free
        )

    def shortfall(self) -> Shortfall:
        room, empty = self.room, self.room.emptied
        matching = [
            node for node in room.nodes.values() if self.exclusions[node.name] != Exclusion(Obstruction.SELECTOR)
        ]
        if not matching:
            return Shortfall(
                Shortage.NO_NODE_MATCHES,
                "no node matches its nodeSelector and affinity" if room.nodes else "there are no nodes",
            )
        large_enough = {node.name: most for node in matching if (most := empty.fitting(node, self.needs.footprint))}
        if not large_enough:
            return self.too_large(matching)

        slots = {name: count for name, count in room.slots(self.needs).items() if self.exclusions[name] is None}
        open_domains = domains_for(room, self.demand) or {(): []}
        domains = {values: [room.nodes[name] for name in names] for values, names in open_domains.items()}
        best = max(
            sorted(domains),
            key=lambda values: (
                sum(slots.get(node.name, 0) for node in domains[values]),
                sum(node.name in large_enough for node in domains[values]),
            ),
        )
        nodes = [node for node in domains[best] if node.name in large_enough]
        usable = [node for node in nodes if node.name in slots]
        resource = self.scarcest(room, usable)
        have = sum(slots[node.name] for node in usable)
        barred = [node for node in nodes if node.name not in slots and room.fitting(node, self.needs.footprint)]
        shortage, remark = self.shortage(usable, barred, resource, have, large_enough)
        parts = [
            self.want(resource, one_each=max(large_enough.values()) == 1, best=best, have=have),
            *self.bars(barred),
            remark,
        ]
        return Shortfall(shortage, "; ".join(filter(None, parts)), resource, tuple(node.name for node in usable), have)

    def too_large(self, matching: Sequence[Node]) -> Shortfall:
        empty = self.room.emptied
        resource = self.scarcest(empty, matching)
        largest = max(empty.free(node, resource) for node in matching)
        which = "no node" if len(matching) == len(empty.nodes) else "no node that it may use"
        wanted = self.words(resource)
        if largest <= 0:
            return Shortfall(Shortage.NOT_OFFERED, f"needs {wanted}, and {which} offers {resource}", resource)
        sentence = f"needs {wanted} on one node, and {which} has more than {self.words(resource, largest)}"
        spare = self.spare(matching, resource, self.amounts[resource])
        return Shortfall(Shortage.TOO_LARGE, f"{sentence}; {spare}" if spare else sentence, resource)

    def spare(self, nodes: Sequence[Node], resource: str, wanted: int, where: str = "") -> str:
        """How thinly the resource is spread, if as much as is wanted is free on the nodes together."""
        free = [max(0, self.room.free(node, resource)) for node in nodes]
        if sum(free) < wanted:
            return ""
        total, most = self.words(resource, sum(free)), self.words(resource, max(free))
        return f"{total} are free{where}, at most {most} on one node"

    def scarcest(self, room: Room, nodes: Sequence[Node]) -> str:
        """The resource that admits the fewest pods. Among equals an accelerator, since that is what people count in."""

        def admits(resource: str) -> tuple[int, bool, bool]:
            pods = sum(max(0, room.free(node, resource)) // self.amounts[resource] for node in nodes)
            return pods, not self.accelerators.includes(resource), resource == "pods"

        return min(self.amounts, key=admits)

    def want(self, resource: str, *, one_each: bool, best: Domain, have: int) -> str:
        if one_each:
            wanted, there = f"{counted(self.count, 'node')} with {self.words(resource, free=True)}", str(have)
        else:
            wanted, there = f"room for {counted(self.count, 'pod')} of {self.words(resource)}", f"room for {have}"
        if not self.demand.labels:
            return f"needs {wanted}; the cluster has {there}"
        domain = self.demand.labels[-1].rpartition("/")[2]
        if not best:
            return f"needs {wanted} in one {domain} of its own; every one has another group"
        which = "its own" if self.demand.beside else "the best"
        return f"needs {wanted} in one {domain}; {which}, {'/'.join(best)}, has {there}"

    def bars(self, barred: Sequence[Node]) -> Iterator[str]:
        by_reason: dict[str, list[str]] = {}
        for node in barred:
            found = self.exclusions[node.name]
            assert found is not None
            reason = f"tainted {found.taint}" if found.taint else _OBSTRUCTIONS[found.obstruction]
            by_reason.setdefault(reason, []).append(node.name)
        for reason, names in list(by_reason.items())[:3]:
            yield f"{some_of(sorted(names, key=natural_order))} {'is' if len(names) == 1 else 'are'} {reason}"

    def shortage(
        self, usable: Sequence[Node], barred: Sequence[Node], resource: str, have: int, large_enough: Mapping[str, int]
    ) -> tuple[Shortage, str]:
        if have >= self.count:
            return Shortage.FULL, "that leaves none for its other members"
        if barred and have + sum(self.room.fitting(node, self.needs.footprint) for node in barred) >= self.count:
            reasons = {found.obstruction for node in barred if (found := self.exclusions[node.name])}
            if Obstruction.ANTI_AFFINITY in reasons:
                return Shortage.ANTI_AFFINITY, ""
            return Shortage.TAINTED if Obstruction.TAINT in reasons else Shortage.CORDONED, ""
        if not fit(self.room.emptied, self.demand):
            return Shortage.TOO_FEW_NODES, "" if have == sum(
                large_enough[node.name] for node in usable
            ) else "it would not fit with every pod gone"
        where = " there" if self.demand.labels else ""
        spare = self.spare(usable, resource, self.count * self.amounts[resource], where)
        return Shortage.FRAGMENTED if spare else Shortage.FULL, spare
