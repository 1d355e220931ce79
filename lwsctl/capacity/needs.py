"""What a pod takes from a node, and which nodes it may use."""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from lwsctl.capacity.marks import MARK, Identity, exclusive_key, identity_of, marks_of
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import PodSpec, Port, Quantities, ResourceClaim
from lwsctl.kube.types.requests import effective_request, requested_names
from lwsctl.kube.types.scheduling import NodeTerm, Toleration

Footprint = tuple[tuple[str, int], ...]
"""Amounts by name: CPU in thousandths, and the rest in whole units.

A host port is a resource of which a node has one. A mark is counted in the same way, and has no limit.
"""

PORT = "port "

ADMISSION = "the tolerations that admission may add"

_NO_METADATA = ObjectMeta()


class Needs(NamedTuple):
    """`unknowns` names whatever else bears on the pod's place, and cannot be told from nodes and pods.

    `claims` have yet to be counted into the footprint. `presumed` are tolerations that the pod may or may not get.
    """

    footprint: Footprint
    selector: tuple[tuple[str, str], ...] = ()
    terms: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    unknowns: tuple[str, ...] = ()
    identity: Identity = Identity()
    claims: tuple[ResourceClaim, ...] = ()
    presumed: tuple[Toleration, ...] = ()


def is_extended(resource: str) -> bool:
    return "/" in resource and not resource.startswith((MARK, PORT)) and "kubernetes.io/" not in resource


def in_units(resource: str, amount: int | Fraction) -> int:
    return math.ceil(amount * 1000 if resource == "cpu" else amount)


def footprint_of(spec: PodSpec, meta: ObjectMeta, allocated: Mapping[str, Quantities] | None = None) -> Footprint:
    amounts = {name: in_units(name, effective_request(spec, name, allocated)) for name in requested_names(spec)}
    amounts |= {f"{PORT}{number}/{port.protocol}": 1 for number, port in _host_ports(spec)}
    amounts |= {"pods": 1} | dict.fromkeys(marks_of(spec, meta.namespace, meta.labels), 1)
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount > 0))


def needs_of(spec: PodSpec, meta: ObjectMeta = _NO_METADATA, *, is_admitted: bool = True) -> Needs:
    """A spec that is not admitted yet may gain a toleration for each extended resource, as it does on GKE and EKS."""
    required = spec.affinity.node_affinity.required if spec.affinity else None
    footprint = footprint_of(spec, meta)
    extended = [name for name, _ in footprint if is_extended(name) and not is_admitted]
    return Needs(
        footprint,
        tuple(sorted((spec.node_selector or {}).items())),
        required.node_selector_terms if required else (),
        spec.tolerations,
        tuple(_unknowns(spec)),
        identity_of(meta.namespace, meta.labels),
        spec.resource_claims,
        tuple(Toleration(name, "Exists", effect="NoSchedule") for name in extended),
    )


def _host_ports(spec: PodSpec) -> Iterator[tuple[int, Port]]:
    for container in (*spec.containers, *(container for container in spec.init_containers if container.is_sidecar)):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                yield number, port


def _unknowns(spec: PodSpec) -> Iterator[str]:
    if any(volume.persistent_volume_claim is not None or volume.ephemeral is not None for volume in spec.volumes):
        yield "volumes"
    terms = spec.affinity.pod_affinity.required + spec.affinity.pod_anti_affinity.required if spec.affinity else ()
    # LWS's exclusive topology is something that a Demand states by itself.
    if not all(map(exclusive_key, terms)):
        yield "pod affinity"
    if any(
        spread_constraint.when_unsatisfiable == "DoNotSchedule"
        for spread_constraint in spec.topology_spread_constraints
    ):
        yield "topology spread"
    if any(port.host_ip not in ("", "0.0.0.0") for _, port in _host_ports(spec)):
        yield "ports on one host address"
