"""What is free on each node, and how many pods of one kind that is."""

import sys
from collections.abc import Iterable, Mapping
from functools import cached_property

from lwsctl.capacity.eligibility import exclusion
from lwsctl.capacity.needs import GROUP_MARK, PORT, Footprint, Needs, in_units
from lwsctl.capacity.usage import Amounts, Held, plus
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.quantity import parse_quantity

_NOTHING: Amounts = {}


class Room:
    """A working copy, from which plans take. Unless it `sees_all_pods`, what it calls free may not be."""

    def __init__(self, nodes: Iterable[Node], held: Held, *, sees_all_pods: bool = True) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.sees_all_pods = sees_all_pods
        self._used = dict(held.total)
        self._lasting = held.lasting
        self._slots: dict[Needs, dict[str, int]] = {}
        self._allocatable: dict[int, Amounts] = {}

    @cached_property
    def emptied(self) -> "Room":
        """As it would be if every pod that can end had ended. Nothing may be taken from it."""
        return Room(self.nodes.values(), Held(self._lasting, self._lasting), sees_all_pods=self.sees_all_pods)

    def allocatable(self, node: Node) -> Amounts:
        listed = node.status.allocatable
        if (amounts := self._allocatable.get(id(listed))) is None:  # cached nodes of one pool share the dict
            amounts = self._allocatable[id(listed)] = {
                name: in_units(name, parse_quantity(each)) for name, each in listed.items()
            }
        return amounts

    def used(self, node_name: str) -> Amounts:
        return self._used.get(node_name, _NOTHING)

    def free(self, node: Node, resource: str) -> int:
        total = 1 if resource.startswith(PORT) else self.allocatable(node).get(resource, 0)
        return total - self.used(node.name).get(resource, 0)

    def fitting(self, node: Node, footprint: Footprint, *, beside: Footprint = ()) -> int:
        """How many more such pods the node has room for, whether or not they may use it."""
        allocatable, used = self.allocatable(node), self.used(node.name)
        used = plus(used, beside) if beside else used
        most = sys.maxsize
        for name, amount in footprint:
            if (total := allocatable.get(name)) is None:
                if name.startswith(GROUP_MARK):
                    continue
                total = 1 if name.startswith(PORT) else 0
            most = min(most, (total - used.get(name, 0)) // amount)
        return max(0, most)

    def slots(self, needs: Needs) -> Mapping[str, int]:
        """How many more such pods each node can take, for the nodes that they may use."""
        if needs not in self._slots:
            usable = (node for node in self.nodes.values() if exclusion(node, needs) is None)
            self._slots[needs] = {node.name: self.fitting(node, needs.footprint) for node in usable}
        return self._slots[needs]

    def take(self, node_name: str, footprint: Footprint, times: int = 1) -> None:
        """With `times` below 0, it gives back."""
        self._used[node_name] = plus(self.used(node_name), footprint, times)
        for needs, slots in self._slots.items():
            if node_name in slots:
                slots[node_name] = self.fitting(self.nodes[node_name], needs.footprint)
