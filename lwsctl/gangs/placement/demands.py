"""What a gang, or a workload that is not yet running, asks of the nodes. It is pure."""

from collections.abc import Iterable
from itertools import islice

import msgspec

from lwsctl.capacity.fit import Demand
from lwsctl.capacity.needs import Needs, needs_of
from lwsctl.errors import InputError
from lwsctl.gangs.placement.plan import MOST_MEMBERS, pinned_node
from lwsctl.gangs.settings import PlacementSettings, placement_settings
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER, PodSpec
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang, Workload

KUEUE = "Kueue"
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
        if pod.spec.scheduler_name != DEFAULT_SCHEDULER:
            return pod.spec.scheduler_name
    return None


def is_placed_by_lwsctl(workload: Workload) -> bool:
    """Whether the gangs of its present template will wait at the gate until they fit."""
    templates = (workload.shape.first, workload.shape.rest)
    labels = (label for obj in (workload, *templates) for label in obj.metadata.labels)
    return (
        workload.shape.size <= MOST_MEMBERS
        and all(each.spec.has_gate(GANG) and each.spec.scheduler_name == DEFAULT_SCHEDULER for each in templates)
        and any(placement_settings(each.metadata.annotations, []).place for each in templates)
        and not any(label.startswith(_KUEUE_PREFIX) for label in labels)
    )


def member_needs(gang: Gang, rank: int, *, afresh: bool = False) -> Needs:
    """Of the pod if it exists, since admission may have added to its template. `afresh` is of its replacement."""
    pod, template = gang.pods.get(rank), gang.template_for(rank)
    spec = template.spec if template else PodSpec()
    if pod and pod.active and not afresh:
        spec = pod.spec
    elif pod and template:
        spec = msgspec.structs.replace(
            pod.spec,
            affinity=spec.affinity,
            node_selector=spec.node_selector,
            tolerations=pod.spec.tolerations or spec.tolerations,
        )
    elif gang.leader and (leaders := gang.template_for(0)):
        own = leaders.spec.tolerations
        added = tuple(each for each in gang.leader.spec.tolerations if each not in own)
        spec = msgspec.structs.replace(spec, tolerations=spec.tolerations + added)
    return needs_of(spec, gang.namespace if gang.is_replica else None)


def demand_of(gang: Gang, ranks: Iterable[int], settings: PlacementSettings, *, afresh: bool = False) -> Demand:
    """For these ranks, beside those of the others that have a node."""
    members = tuple((rank, member_needs(gang, rank, afresh=afresh)) for rank in islice(ranks, MOST_MEMBERS))
    moving = {rank for rank, _ in members}
    settled = (
        pod.spec.node_name or pinned_node(pod) for rank, pod in gang.pods.items() if rank not in moving and pod.active
    )
    label = gang.exclusive_topology
    exclusive = (label, gang.namespace) if label else None
    return Demand(members, settings.topology, settings.preferred, exclusive, next(filter(None, settled), None))


def workload_demand(workload: Workload) -> Demand:
    """Of one of its gangs. Raises InputError for one that is too large to plan."""
    namespace, (_, size, first, rest, label) = workload.metadata.namespace, workload.shape
    exclusive, group_namespace = (label, namespace) if label else None, namespace if workload.replicated else None
    if size > MOST_MEMBERS:
        raise InputError(f"a gang of {size} is past the limit of {MOST_MEMBERS} members")
    settings = placement_settings(rest.metadata.annotations | first.metadata.annotations, [])
    leading, following = (needs_of(each.spec, group_namespace) for each in (first, rest))
    members = tuple((rank, following if rank else leading) for rank in range(size))
    return Demand(members, settings.topology, settings.preferred, exclusive)
