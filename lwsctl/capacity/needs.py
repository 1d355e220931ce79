"""What a pod takes from a node, and which nodes it may use."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from lwsctl.kube.types.pod import PodSpec, Port, Quantities
from lwsctl.kube.types.requests import effective_request, requested_names
from lwsctl.kube.types.scheduling import NodeTerm, Toleration
from lwsctl.lws.labels import LWS_GROUP_KEY

Footprint = tuple[tuple[str, int], ...]
"""Amounts by name: CPU in thousandths, and the rest in whole units.

A host port is a resource of which a node has one.
"""

PORT = "port "
GROUP_MARK = "group of "
"""With a namespace after it: not a resource, but the sign that a member of an LWS group is there."""


class Needs(NamedTuple):
    """`unknowns` names whatever else bears on the pod's place, and cannot be told from nodes and pods."""

    footprint: Footprint
    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    unknowns: tuple[str, ...] = ()


def in_units(resource: str, amount: int | Fraction) -> int:
    return math.ceil(amount * 1000 if resource == "cpu" else amount)


def footprint_of(
    spec: PodSpec, group_namespace: str | None, allocated: Mapping[str, Quantities] | None = None
) -> Footprint:
    amounts = {name: in_units(name, effective_request(spec, name, allocated)) for name in requested_names(spec)}
    amounts |= {f"{PORT}{number}/{port.protocol}": 1 for number, port in _host_ports(spec)}
    amounts |= {"pods": 1} | ({GROUP_MARK + group_namespace: 1} if group_namespace else {})
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount > 0))


def needs_of(spec: PodSpec, group_namespace: str | None = None) -> Needs:
    """`group_namespace` is given for a member of an LWS group."""
    required = spec.affinity.node_affinity.required if spec.affinity else None
    return Needs(
        footprint_of(spec, group_namespace),
        tuple(sorted((spec.node_selector or {}).items())),
        required.node_selector_terms if required else (),
        spec.tolerations,
        tuple(_unknowns(spec)),
    )


def _host_ports(spec: PodSpec) -> Iterator[tuple[int, Port]]:
    for container in (*spec.containers, *(each for each in spec.init_containers if each.is_sidecar)):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield number, port


def _unknowns(spec: PodSpec) -> Iterator[str]:
    if any(volume.persistent_volume_claim is not None or volume.ephemeral is not None for volume in spec.volumes):
        yield "volumes"
    if spec.resource_claims:
        yield "resource claims"
    terms = spec.affinity.pod_affinity.required + spec.affinity.pod_anti_affinity.required if spec.affinity else ()
    # Those on the group key are LWS's exclusive topology, which a Demand states by itself.
    if any({each.key for each in term.label_selector.match_expressions} != {LWS_GROUP_KEY} for term in terms):
        yield "pod affinity"
    if any(each.when_unsatisfiable == "DoNotSchedule" for each in spec.topology_spread_constraints):
        yield "topology spread"
    if any(port.host_ip not in ("", "0.0.0.0") for _, port in _host_ports(spec)):
        yield "ports on one host address"
