"""What a gang, or a workload that is not yet running, asks of the nodes. It is pure."""

from collections.abc import Iterable
from itertools import islice

import msgspec

from lwsctl.capacity.fit import Demand
from lwsctl.capacity.needs import Needs, needs_of
from lwsctl.errors import InputError
from lwsctl.gangs.membership import Gang
from lwsctl.gangs.placement.plan import MOST_MEMBERS, pinned_node
from lwsctl.gangs.settings import PlacementSettings, placement_settings
from lwsctl.kube.types.objects import StatefulSet
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER, PodSpec, PodTemplate
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.pods.labels import GANG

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


def is_placed_by_lwsctl(lws: LeaderWorkerSet) -> bool:
    """Whether the groups of its present template will wait at the gate until they fit."""
    group = lws.spec.leader_worker_template
    templates = (group.leader_template or group.worker_template, group.worker_template)
    labels = (label for obj in (lws, *templates) for label in obj.metadata.labels)
    return (
        group.size <= MOST_MEMBERS
        and all(each.spec.has_gate(GANG) and each.spec.scheduler_name == DEFAULT_SCHEDULER for each in templates)
        and any(placement_settings(each.metadata.annotations, []).place for each in templates)
        and not any(label.startswith(_KUEUE_PREFIX) for label in labels)
    )


def template_for(gang: Gang, rank: int) -> PodTemplate | None:
    """From which the member is made, without what LWS adds for one incarnation."""
    if gang.led and rank == 0:
        return gang.leaders.spec.template if gang.leaders else None
    if gang.lws and (gang.statefulset is None or gang.lws.exclusive_topology):
        return gang.lws.spec.leader_worker_template.worker_template
    return gang.statefulset.spec.template if gang.statefulset else None


def member_needs(gang: Gang, rank: int, *, afresh: bool = False) -> Needs:
    """Of the pod if it exists, since admission may have added to its template. `afresh` is of its replacement."""
    pod, template = gang.pods.get(rank), template_for(gang, rank)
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
    elif gang.leader and gang.leaders:
        own = gang.leaders.spec.template.spec.tolerations
        added = tuple(each for each in gang.leader.spec.tolerations if each not in own)
        spec = msgspec.structs.replace(spec, tolerations=spec.tolerations + added)
    return needs_of(spec, gang.namespace if gang.lws_name else None)


def demand_of(gang: Gang, ranks: Iterable[int], settings: PlacementSettings, *, afresh: bool = False) -> Demand:
    """For these ranks, beside those of the others that have a node."""
    members = tuple((rank, member_needs(gang, rank, afresh=afresh)) for rank in islice(ranks, MOST_MEMBERS))
    moving = {rank for rank, _ in members}
    settled = (
        pod.spec.node_name or pinned_node(pod) for rank, pod in gang.pods.items() if rank not in moving and pod.active
    )
    label = gang.lws.exclusive_topology if gang.lws else None
    exclusive = (label, gang.namespace) if label else None
    return Demand(members, settings.topology, settings.preferred, exclusive, next(filter(None, settled), None))


def workload_demand(workload: LeaderWorkerSet | StatefulSet) -> Demand:
    """Of one of its gangs. Raises InputError for one that is too large to plan."""
    namespace = workload.metadata.namespace
    if isinstance(workload, StatefulSet):
        first = rest = workload.spec.template
        size, exclusive, group_namespace = workload.spec.replicas, None, None
    else:
        group = workload.spec.leader_worker_template
        first, rest, size, group_namespace = (
            group.leader_template or group.worker_template,
            group.worker_template,
            group.size,
            namespace,
        )
        exclusive = (workload.exclusive_topology, namespace) if workload.exclusive_topology else None
    if size > MOST_MEMBERS:
        raise InputError(f"a gang of {size} is past the limit of {MOST_MEMBERS} members")
    settings = placement_settings(rest.metadata.annotations | first.metadata.annotations, [])
    leading, following = (needs_of(each.spec, group_namespace) for each in (first, rest))
    members = tuple((rank, following if rank else leading) for rank in range(size))
    return Demand(members, settings.topology, settings.preferred, exclusive)
