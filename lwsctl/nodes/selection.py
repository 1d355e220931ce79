"""Finds the nodes that a user means."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import ip_address

from lwsctl.errors import InputError
from lwsctl.inputs.names import is_subdomain
from lwsctl.inputs.selectors import parse_selector
from lwsctl.inputs.targets import Kind, parse_target
from lwsctl.inputs.text import is_ip, natural_order
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.kube.types.node import Node

# Up to this many names are read one by one, which beats listing a large cluster.
_FEW = 5


def select_nodes(api: Api, targets: Sequence[str] | None = None, *, selector: str | None = None) -> list[Node]:
    """The nodes with these names or InternalIPs, or else those that match `selector`, or else all.

    Raises InputError if a target is unknown or ambiguous. An empty `targets` is no nodes, not all of them.
    """
    if targets is not None:
        if selector is not None:
            raise InputError("choose nodes by name or by selector, not both")
        return list({node.name: node for node in resolve(api, targets)}.values())
    if selector is not None:
        parse_selector(selector)  # the server would take an empty one for all nodes
    return sorted(api.list_all(WHOLE_NODES, Scope(labels=selector)), key=lambda node: natural_order(node.name))


def resolve(api: Api, targets: Sequence[str]) -> list[Node]:
    """One node for each target, in order. A name wins over another node's address."""
    nodes: list[Node] = []
    targets = [parse_target(target, Kind.NODE).name if "/" in target else target for target in targets]
    if len(targets) <= _FEW and not any(map(is_ip, targets)):
        for name in filter(is_subdomain, set(targets)):
            with suppress(NotFound):
                nodes.append(api.get(WHOLE_NODES, None, name))
    else:
        nodes = api.list_all(WHOLE_NODES)
    by_name = {node.name: node for node in nodes}
    by_address: dict[object, dict[str, Node]] = {}
    for node in nodes:
        for address in filter(is_ip, node.internal_ips):
            by_address.setdefault(ip_address(address), {})[node.name] = node
    found, unknown = [], []
    for target in targets:
        sharing = by_address.get(ip_address(target), {}) if is_ip(target) else {}
        matches = [by_name[target]] if target in by_name else list(sharing.values())
        if len(matches) > 1:
            raise InputError(f"{target} is the address of several nodes ({', '.join(sharing)}); use a name")
        found += matches
        unknown += [] if matches else [target]
    if unknown:
        more = f" and {len(unknown) - 5} more" if len(unknown) > 5 else ""
        raise InputError(f"node not found: {', '.join(map(repr, unknown[:5]))}{more}")
    return found


@dataclass(frozen=True)
class NodeChoice:
    """`left_out` counts the control-plane nodes that a sweep passed over. `fleet` is every node, if all were read."""

    nodes: list[Node]
    left_out: int = 0
    fleet: list[Node] | None = None


def nodes_to_change(api: Api, targets: Sequence[str], selector: str | None, *, allow_protected: bool) -> NodeChoice:
    """A sweep passes over control-plane nodes. One that is named, or all there is, is left for the editor to refuse."""
    nodes = select_nodes(api, targets or None, selector=selector)
    if not nodes:
        raise InputError("no node matches")
    return NodeChoice(nodes) if targets or allow_protected else _without_control_plane(nodes)


def nodes_to_list(api: Api, targets: Sequence[str], selector: str | None, role: str | None) -> NodeChoice:
    """`role` is control-plane, worker or all. Without one, a sweep gives the workers if there are any."""
    nodes = select_nodes(api, targets or None, selector=selector)
    if role in ("control-plane", "worker"):
        choice = NodeChoice([node for node in nodes if node.is_control_plane == (role == "control-plane")])
    else:
        choice = NodeChoice(nodes) if role or targets else _without_control_plane(nodes)
    return choice if targets or selector is not None else replace(choice, fleet=nodes)


def _without_control_plane(nodes: list[Node]) -> NodeChoice:
    workers = [node for node in nodes if not node.is_control_plane]
    return NodeChoice(workers, len(nodes) - len(workers)) if workers else NodeChoice(nodes)
