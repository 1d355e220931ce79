"""What a gang, or a workload that is not yet running, asks of the nodes. It is pure."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

import msgspec

from lwsctl.capacity.demand import Demand, Subgroup
from lwsctl.capacity.marks import exclusion_term
from lwsctl.capacity.needs import Needs, needs_of
from lwsctl.errors import InputError
from lwsctl.gangs.placement.plan import MOST_MEMBERS, pinned_node
from lwsctl.gangs.settings import PlacementSettings, placement_settings
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER, PodSpec, Present, Volume
from lwsctl.kube.types.scheduling import Affinity, PodAffinity
from lwsctl.workloads.labels import GANG, GROUP, SUBGROUP
from lwsctl.workloads.model import Gang, GangShape, Subgroups, Workload

KUEUE = "Kueue"
GANG_SCHEDULING = "Kubernetes' own gang scheduling"
_KUEUE_PREFIX = "kueue.x-k8s.io/"


def has_node(gang: Gang, rank: int) -> bool:
    pod = gang.pods.get(rank)
    return pod is not None and pod.active and bool(pod.spec.node_name)


def other_placer(gang: Gang) -> str | None:
    """Who else chooses its nodes, if anyone. lwsctl must not narrow such pods as well."""
    for pod in gang.pods.values():
        marks = (*pod.metadata.labels, *(gate.name for gate in pod.spec.scheduling_gates))
        if any(mark.startswith(_KUEUE_PREFIX) for mark in marks):
            return KUEUE
        if pod.spec.is_in_a_scheduling_group:
            return GANG_SCHEDULING
        if pod.spec.scheduler_name != DEFAULT_SCHEDULER:
            return pod.spec.scheduler_name
    return None


def is_placed_by_lwsctl(workload: Workload) -> bool:
    """Whether the gangs of its present template will wait at the gate until they fit."""
    templates = (workload.shape.first, workload.shape.rest)
    labels = (label for obj in (workload, *templates) for label in obj.metadata.labels)
    return (
        workload.shape.size <= MOST_MEMBERS
        and all(
            template.spec.has_gate(GANG) and template.spec.scheduler_name == DEFAULT_SCHEDULER for template in templates
        )
        and not any(template.spec.is_in_a_scheduling_group for template in templates)
        and any(placement_settings(template.metadata.annotations, []).place for template in templates)
        and not any(label.startswith(_KUEUE_PREFIX) for label in labels)
    )


def member_needs(gang: Gang, rank: int, *, afresh: bool = False) -> Needs:
    """Of the pod if it exists, since admission may have added to its template. `afresh` is of its replacement."""
    pod, template = gang.pods.get(rank), gang.blueprint.template_for(rank)
    if pod and pod.active and not afresh:
        return needs_of(pod.spec, pod.metadata)
    spec, labels = (template.spec, template.metadata.labels) if template else (PodSpec(), {})
    if pod and template:
        # The cache keeps no tolerations of a pod that has a node.
        tolerations = pod.spec.tolerations or spec.tolerations
        spec = msgspec.structs.replace(
            pod.spec, affinity=spec.affinity, node_selector=spec.node_selector, tolerations=tolerations
        )
    elif gang.leader and (leaders := gang.blueprint.template_for(0)):
        added = tuple(
            toleration for toleration in gang.leader.spec.tolerations if toleration not in leaders.spec.tolerations
        )
        spec = msgspec.structs.replace(spec, tolerations=spec.tolerations + added)
    shape = gang.workload.shape._replace(size=gang.size) if gang.workload else None
    is_admitted = pod is not None and bool(pod.spec.tolerations)
    return _needs_once_made(spec, labels, gang.namespace, shape, rank, is_admitted=is_admitted)


def _needs_once_made(
    spec: PodSpec,
    labels: Mapping[str, str],
    namespace: str,
    shape: GangShape | None,
    rank: int,
    *,
    is_admitted: bool = False,
) -> Needs:
    """With the labels, the anti-affinity and the volumes that its workload's controller will add."""
    labels, repelled = dict(labels), []
    if shape:
        labels |= shape.labels
        if shape.exclusive_topology and rank == 0:
            repelled.append(exclusion_term(GROUP, shape.exclusive_topology))
        if (subgroups := shape.subgroups) and subgroups.index_of(rank, shape.size) is not None:
            labels[SUBGROUP] = ""
            if subgroups.exclusive_topology:
                repelled.append(exclusion_term(SUBGROUP, subgroups.exclusive_topology))
        if shape.claims_volumes:
            spec = msgspec.structs.replace(spec, volumes=(Volume(persistent_volume_claim=Present()),))
    if repelled:
        affinity = spec.affinity or Affinity()
        terms = PodAffinity((*affinity.pod_anti_affinity.required, *repelled))
        spec = msgspec.structs.replace(spec, affinity=msgspec.structs.replace(affinity, pod_anti_affinity=terms))
    return needs_of(spec, ObjectMeta(namespace=namespace, labels=labels), is_admitted=is_admitted)


def demand_of(gang: Gang, ranks: Iterable[int], settings: PlacementSettings, *, afresh: bool = False) -> Demand:
    """For these ranks, beside those of the others that have a node."""
    members = tuple((rank, member_needs(gang, rank, afresh=afresh)) for rank in islice(ranks, MOST_MEMBERS))
    moving = {rank for rank, _ in members}
    staying = ((rank, pod) for rank, pod in gang.pods.items() if rank not in moving and pod.active)
    settled = {rank: node for rank, pod in staying if (node := pod.spec.node_name or pinned_node(pod))}
    demand = Demand(
        members, settings.topology, settings.preferred, gang.exclusive_topology, next(iter(settled.values()), None)
    )
    return _with_subgroups(demand, gang.workload.shape.subgroups if gang.workload else None, gang.size, settled)


def workload_demand(workload: Workload) -> Demand:
    """Of one of its gangs. Raises InputError for one that is too large to plan."""
    shape, namespace = workload.shape, workload.metadata.namespace
    if shape.size > MOST_MEMBERS:
        raise InputError(f"a gang of {shape.size} is past the limit of {MOST_MEMBERS} members")
    settings = placement_settings(shape.rest.metadata.annotations | shape.first.metadata.annotations, [])
    leading = _needs_once_made(shape.first.spec, shape.first.metadata.labels, namespace, shape, 0)
    following = _needs_once_made(shape.rest.spec, shape.rest.metadata.labels, namespace, shape, 1)
    members = tuple((rank, following if rank else leading) for rank in range(shape.size))
    demand = Demand(members, settings.topology, settings.preferred, shape.exclusive_topology)
    return _with_subgroups(demand, shape.subgroups, shape.size, {})


def _with_subgroups(demand: Demand, subgroups: Subgroups | None, size: int, settled: Mapping[int, str]) -> Demand:
    """Without a topology of their own, they make no difference to where pods may go."""
    if subgroups is None or subgroups.exclusive_topology is None:
        return demand
    ranks: dict[int | None, set[int]] = {}
    for rank, _ in demand.members:
        ranks.setdefault(subgroups.index_of(rank, size), set()).add(rank)
    beside = {subgroups.index_of(rank, size): node for rank, node in settled.items()}
    own = tuple(
        Subgroup(frozenset(members), beside.get(index)) for index, members in ranks.items() if index is not None
    )
    return replace(demand, subgroup_label=subgroups.exclusive_topology, subgroups=own)
