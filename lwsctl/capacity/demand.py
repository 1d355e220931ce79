"""What a whole gang asks of the nodes, and the answer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from lwsctl.capacity.needs import Needs
from lwsctl.capacity.room import Domain, Room


class Subgroup(NamedTuple):
    """Ranks that need one value of a label to themselves. `beside` is the node of a member that has one already."""

    ranks: frozenset[int]
    beside: str | None = None


@dataclass(frozen=True)
class Demand:
    """The members to place, by rank, in one value of the `topology` labels. A `preferred` one may be left."""

    members: tuple[tuple[int, Needs], ...]
    topology: tuple[str, ...] = ()
    preferred: bool = False
    exclusive: str | None = None
    """A label whose value no other LWS group of its namespace may share."""
    beside: str | None = None
    """A node of the gang's that is settled already."""
    avoid: frozenset[str] = frozenset()
    """Nodes to use only if there is no other way."""
    refused_nodes: frozenset[str] = frozenset()
    refused_domains: frozenset[Domain] = frozenset()
    """Where the scheduler would not take it. These are a last resort, after the nodes to avoid."""
    subgroup_label: str | None = None
    subgroups: tuple[Subgroup, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (*self.topology, self.exclusive))))

    @property
    def namespace(self) -> str:
        return self.members[0][1].identity.namespace if self.members else ""

    @cached_property
    def kinds(self) -> list[tuple[Needs, list[int]]]:
        """The ranks of each kind of member, the most numerous last."""
        ranks: dict[Needs, list[int]] = {}
        for rank, needs in self.members:
            ranks.setdefault(needs, []).append(rank)
        return sorted(ranks.items(), key=lambda kind: len(kind[1]))

    def counted_in(self, room: Room) -> "Demand":
        """With its DRA claims as amounts."""
        counted = {needs: room.counted(needs) for needs, _ in self.kinds}
        if all(needs == same for needs, same in counted.items()):
            return self
        return replace(self, members=tuple((rank, counted[needs]) for rank, needs in self.members))


@dataclass(frozen=True)
class Placement:
    """A node for each rank. `unknowns` names what else bears on that.

    Unless it is `exact`, the nodes are a guess, and only the `domain` should be held to.
    """

    nodes: Mapping[int, str]
    domain: Mapping[str, str]
    unknowns: tuple[str, ...] = ()
    exact: bool = True
