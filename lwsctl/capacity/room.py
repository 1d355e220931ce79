"""What is free on each node, and how many pods of one kind that is."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cached_property

from lwsctl.capacity.devices import NO_DEVICES, Devices
from lwsctl.capacity.eligibility import exclusion, is_repelled
from lwsctl.capacity.marks import MARK, Identity, repulsion_in
from lwsctl.capacity.needs import PORT, Footprint, Needs, in_units
from lwsctl.capacity.usage import Amounts, Held, held_by_pod, plus
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.kube.types.quantity import parse_quantity

Domain = tuple[str, ...]
"""A value for each of some node labels. Rack names repeat across blocks, so it is the whole path that counts."""

_NOTHING: Amounts = {}


class Room:
    """A working copy, from which plans take. Unless it `sees_all_pods`, what it calls free may not be."""

    def __init__(
        self, nodes: Iterable[Node], held: Held, devices: Devices = NO_DEVICES, *, sees_all_pods: bool = True
    ) -> None:
        self.nodes = {node.metadata.name: node for node in nodes}
        self.sees_all_pods = sees_all_pods
        self._held, self._devices = held, devices
        self._used = dict(held.total)
        if held.total is not held.lasting:
            for name, allocated in devices.allocated.items():
                self._used[name] = {**self.used(name), **allocated}
        self._tables: dict[Hashable, tuple[dict[str, int], Callable[[Node], int]]] = {}
        self._allocatable: dict[int, Amounts] = {}
        self._domains: dict[tuple[str, ...], dict[Domain, list[str]]] = {}
        self._counted: dict[Needs, Needs] = {}

    @cached_property
    def emptied(self) -> "Room":
        """As it would be if every pod that can end had ended. Nothing may be taken from it."""
        lasting = self._held.lasting
        return Room(self.nodes.values(), Held(lasting, lasting), self._devices, sees_all_pods=self.sees_all_pods)

    def counted(self, needs: Needs) -> Needs:
        """With its DRA claims in its footprint. The methods that take Needs want them so."""
        if needs not in self._counted:
            self._counted[needs] = self._devices.counted(needs, self._is_on_any_node)
        return self._counted[needs]

    def allocatable(self, node: Node) -> Amounts:
        listed = node.status.allocatable
        if (amounts := self._allocatable.get(id(listed))) is None:  # cached nodes of one pool share the dict
            amounts = self._allocatable[id(listed)] = {
                name: in_units(name, parse_quantity(amount)) for name, amount in listed.items()
            }
        devices = self._devices.total.get(node.metadata.name)
        return {**amounts, **devices} if devices else amounts

    def used(self, node_name: str) -> Amounts:
        return self._used.get(node_name, _NOTHING)

    def free(self, node: Node, resource: str) -> int:
        ((resource, _),) = self._as_served_on(node, ((resource, 1),))
        total = 1 if resource.startswith(PORT) else self.allocatable(node).get(resource, 0)
        return total - self.used(node.name).get(resource, 0)

    def fitting(self, node: Node, footprint: Footprint, *, beside: Footprint = ()) -> int:
        """How many more such pods the node has room for, whether or not they may use it."""
        allocatable, used = self.allocatable(node), self.used(node.metadata.name)
        used = plus(used, self._as_served_on(node, beside)) if beside else used
        most = sys.maxsize
        for name, amount in self._as_served_on(node, footprint):
            if (total := allocatable.get(name)) is None:
                if name.startswith(MARK):
                    continue
                total = 1 if name.startswith(PORT) else 0
            most = min(most, (total - used.get(name, 0)) // amount)
        return max(0, most)

    def slots(self, needs: Needs) -> Mapping[str, int]:
        """How many more such pods each node can take, for those that they may use, other pods' anti-affinity aside."""
        key = (needs.footprint, needs.selector, needs.terms, needs.tolerations, needs.presumed)
        if key not in self._tables:
            usable = (node for node in self.nodes.values() if exclusion(node, needs) is None)
            self._keep_table(key, usable, lambda node: self.fitting(node, needs.footprint))
        return self._tables[key][0]

    def cost_to(self, many: Needs, one: Needs) -> Mapping[str, int]:
        """For each node that the `many` may use, how many fewer of them it holds once it has `one`."""
        slots = self.slots(many)

        def cost(node: Node) -> int:
            before = slots[node.metadata.name]
            return before - self.fitting(node, many.footprint, beside=one.footprint) if before else 0

        if (many, one) not in self._tables:
            self._keep_table((many, one), map(self.nodes.__getitem__, slots), cost)
        return self._tables[many, one][0]

    def domains(self, labels: tuple[str, ...]) -> Mapping[Domain, list[str]]:
        """The names of the nodes that have all these labels, by their values, in natural order."""
        if labels not in self._domains:
            found = self._domains[labels] = {}
            for name in self._names_in_order:
                own = self.nodes[name].metadata.labels
                if None not in (values := tuple(map(own.get, labels))):
                    found.setdefault(values, []).append(name)  # type: ignore[arg-type]
        return self._domains[labels]

    def beside_mark(self, mark: str, label: str) -> set[str]:
        """The nodes that share their value of the label with one that has the mark."""
        marked = (self.nodes[name] for name, count in self._marks.get(mark, {}).items() if count > 0)
        values = {node.metadata.labels[label] for node in marked if label in node.metadata.labels}
        return set().union(*(self.domains((label,))[value,] for value in values))

    def repelling(self, identity: Identity, ignored: Collection[str | None] = ()) -> tuple[set[str], set[str]]:
        """The nodes from which other pods' anti-affinity keeps such a pod, and those from which it may.

        LWS's own terms for the keys in `ignored` are left out, for a pod that may be their owner's peer.
        """
        surely, perhaps = set[str](), set[str]()
        for mark in self._marks:
            repulsion = repulsion_in(mark)
            if repulsion is None or repulsion.exclusive in ignored:
                continue
            if (matches := is_repelled(identity, repulsion)) is not False:
                (surely if matches else perhaps).update(self.beside_mark(mark, repulsion.term.topology_key))
        return surely, perhaps

    def take(self, node_name: str, footprint: Footprint, times: int = 1) -> None:
        """With `times` below 0, it gives back."""
        if (node := self.nodes.get(node_name)) is None:
            return
        for name, amount in footprint:
            if name.startswith(MARK):
                self._marks[name][node_name] += times * amount
        self._used[node_name] = plus(self.used(node_name), self._as_served_on(node, footprint), times)
        for table, compute in self._tables.values():  # in the order made, so slots come before the costs from them
            if node_name in table:
                table[node_name] = compute(node)

    def release(self, pod: Pod) -> None:
        """Gives back what a pod that has a node holds, the devices of its own claims included."""
        held = Needs(held_by_pod(pod), identity=Identity(pod.metadata.namespace), claims=pod.spec.resource_claims)
        self.take(pod.spec.node_name, self.counted(held).footprint, -1)

    def _keep_table(self, key: Hashable, nodes: Iterable[Node], compute: Callable[[Node], int]) -> None:
        self._tables[key] = ({node.metadata.name: compute(node) for node in nodes}, compute)

    def _as_served_on(self, node: Node, footprint: Footprint) -> Footprint:
        """A node without a device plugin for an extended resource may serve it from a DRA class."""
        classes = self._devices.classes_by_extended_name
        if not classes:
            return footprint
        allocatable, served = self.allocatable(node), Counter[str]()
        for name, amount in footprint:
            served[name if allocatable.get(name) else classes.get(name, name)] += amount
        return tuple(served.items())

    def _is_on_any_node(self, resource: str) -> bool:
        return any(resource in node.status.allocatable for node in self.nodes.values())

    @cached_property
    def _names_in_order(self) -> list[str]:
        return sorted(sorted(self.nodes), key=len)

    @cached_property
    def _marks(self) -> defaultdict[str, Counter[str]]:
        marks: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for node_name, used in self._used.items():
            for name, count in used.items():
                if name[0] == MARK and node_name in self.nodes:
                    marks[name][node_name] = count
        return marks
