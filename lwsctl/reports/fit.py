"""Whether gangs fit, for `lwsctl gang fit` and for a diagnosis. It is pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from lwsctl.capacity.demand import Demand
from lwsctl.capacity.fit import OTHER_NAMESPACES, fit, reserve
from lwsctl.capacity.marks import MARK
from lwsctl.capacity.quota import QuotaLedger, is_scoped
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import Shortage, Shortfall, amount_in_words, explain
from lwsctl.capacity.usage import Usage, held_by_pod, holds_room
from lwsctl.errors import InputError
from lwsctl.gangs.placement.demands import workload_demand
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.resources import PODS, QUOTAS, WHOLE_NODES
from lwsctl.kube.types.pod import Pod, PodSpec
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot, read_cluster
from lwsctl.wording import some_of
from lwsctl.workloads.model import Gang, GangShape, Workload
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import essential_resources, kinds_in_words, workload_of

_MOST_GROUPS = 10_000


class GroupFit(msgspec.Struct, frozen=True):
    """`placed` means that it has these nodes already."""

    group: int
    nodes: list[str]
    domain: dict[str, str]
    placed: bool = False
    role: str = ""


class Holder(msgspec.Struct, frozen=True):
    namespace: str
    workload: str
    amount: int


class WorkloadFit(msgspec.Struct, frozen=True):
    """`fits` of `desired` groups. `unknown` names what bears on that and cannot be seen."""

    namespace: str
    workload: str
    desired: int
    fits: int
    groups: list[GroupFit]
    shortage: Shortage | None = None
    summary: str = ""
    resource: str | None = None
    holders: list[Holder] = []
    unknown: list[str] = []


def room_of(snapshot: Snapshot) -> Room:
    sees_all = snapshot.all_pods is not None
    held = Usage(snapshot.all_pods or snapshot.pods).held()
    return Room(snapshot.nodes, held, snapshot.devices, sees_all_pods=sees_all)


def holders_of(snapshot: Snapshot, shortfall: Shortfall) -> list[Holder]:
    """Who holds what is short, the most first."""
    amounts, nodes = Counter[tuple[str, str]](), set(shortfall.nodes)
    for pod in snapshot.all_pods or snapshot.pods:
        if shortfall.resource and pod.spec.node_name in nodes and holds_room(pod):
            amounts[pod.metadata.namespace, _workload_of(pod)] += dict(held_by_pod(pod)).get(shortfall.resource, 0)
    return [Holder(*who, amount) for who, amount in amounts.most_common() if amount]


def held_in_words(holders: Sequence[Holder], resource: str | None, accelerators: Accelerators) -> str:
    named_ones = [
        f"{holder.workload} in {holder.namespace} ({amount_in_words(resource or '', holder.amount, accelerators)})"
        for holder in holders
    ]
    return f"Held by {some_of(named_ones)}." if holders else ""


def _workload_of(pod: Pod) -> str:
    meta, owner = pod.metadata, pod.metadata.controller
    if (workload := workload_of(pod)) and workload.kind is not Kind.STATEFUL_SET:
        return str(workload)
    return f"{owner.kind.lower()}/{owner.name}" if owner else str(TargetName(Kind.POD, meta.name))


def workload_fit(snapshot: Snapshot, room: Room, workload: Workload, accelerators: Accelerators) -> WorkloadFit:
    """Takes the room for the groups that fit. Those that run as the workload asks stay; the rest are planned afresh.

    Roles take turns, since one is of no use without the others.
    """
    meta, target, desired = workload.metadata, workload.target, workload.shape.gangs
    if desired > _MOST_GROUPS:
        raise InputError(f"{target} has more groups than the limit of {_MOST_GROUPS}")
    shapes, gangs = workload.shapes, _gangs_of(snapshot, workload)
    demands = {role: workload_demand(msgspec.structs.replace(workload, shape=shape)) for role, shape in shapes.items()}
    groups: dict[tuple[str, int], GroupFit] = {}
    replaced: list[PodSpec] = []
    for role, shape in shapes.items():
        kept, released = _keep_or_release(room, [gang for gang in gangs if gang.role == role], shape, demands[role])
        groups |= {(role, group.group): group for group in kept}
        replaced += released
    unknown = [
        unknown for demand in demands.values() for needs, _ in demand.kinds for unknown in room.counted(needs).unknowns
    ]
    unknown += [] if room.sees_all_pods else [OTHER_NAMESPACES]
    quotas = [quota for quota in snapshot.objects.all(QUOTAS) if quota.metadata.namespace in ("", meta.namespace)]
    unknown += ["quotas with scopes"] if any(map(is_scoped, quotas)) else []
    ledger, short = QuotaLedger(quotas, replaced), None
    due = [
        (role, index) for role, shape in shapes.items() for index in range(shape.gangs) if (role, index) not in groups
    ]
    for role, index in sorted(due, key=lambda place: place[1] / shapes[place[0]].gangs):
        demand, shape = demands[role], shapes[role]
        if refusal := ledger.charge([(shape.first.spec, 1), (shape.rest.spec, shape.size - 1)]):
            short = Shortfall(Shortage.QUOTA, refusal)
        elif placement := fit(room, demand):
            reserve(room, demand, placement.nodes)
            unknown += placement.unknowns
            nodes = list(dict.fromkeys(placement.nodes.values()))
            groups[role, index] = GroupFit(index, nodes, dict(placement.domain), role=role)
            continue
        short = short or explain(room, demand, accelerators)
        short = replace(short, sentence=f"{role}: {short.sentence}") if role else short
        break
    fitting = [groups[place] for place in sorted(groups)]
    report = WorkloadFit(
        meta.namespace, str(target), desired, len(groups), fitting, unknown=list(dict.fromkeys(unknown))
    )
    if short is None:
        return report
    return msgspec.structs.replace(
        report,
        shortage=short.shortage,
        summary=short.sentence,
        resource=short.resource,
        holders=holders_of(snapshot, short),
    )


def _gangs_of(snapshot: Snapshot, workload: Workload) -> list[Gang]:
    namespace, target = workload.metadata.namespace, workload.target
    gangs = snapshot.gangs if workload.replicated else snapshot.finder.gangs_of(namespace, str(target))
    return [gang for gang in gangs if (gang.namespace, gang.workload_name) == (namespace, target)]


def _keep_or_release(
    room: Room, gangs: Sequence[Gang], shape: GangShape, demand: Demand
) -> tuple[list[GroupFit], list[PodSpec]]:
    """The groups that stay, and the pods of the others, which quota charges even while they are gated."""
    wanted = {rank: dict(needs.footprint) for rank, needs in demand.members}
    kept: list[GroupFit] = []
    released: list[PodSpec] = []
    for gang in gangs:
        index = len(kept) if gang.role or gang.index is None else gang.index
        bound = {rank: pod for rank, pod in gang.pods.items() if holds_room(pod)}
        held = {rank: dict(held_by_pod(pod)) for rank, pod in bound.items()}
        is_as_asked = held.keys() == wanted.keys() and all(
            held[rank].get(name, 0) >= amount
            for rank in held
            for name, amount in wanted[rank].items()
            if not name.startswith(MARK)
        )
        nodes = list(dict.fromkeys(pod.spec.node_name for pod in bound.values()))
        domains = {
            tuple(room.nodes[name].metadata.labels.get(label, "") for label in demand.labels)
            for name in nodes
            if name in room.nodes
        }
        is_in_one_domain = len(domains) == 1 and all(next(iter(domains)))
        if is_as_asked and index < shape.gangs and (is_in_one_domain or demand.preferred):
            domain = dict(zip(demand.labels, *domains, strict=True)) if is_in_one_domain else {}
            kept.append(GroupFit(index, nodes, domain, placed=True, role=gang.role))
        else:
            released += [pod.spec for pod in gang.pods.values() if not pod.finished]
            for pod in bound.values():
                room.release(pod)
    return kept, released


def fits_of(
    saved: Snapshot, client: Client | None, target: TargetName | None, namespace: str | None, accelerators: Accelerators
) -> list[WorkloadFit]:
    """Of the target, or else of each workload in the files, one after another.

    With a client, the room is the cluster's.
    """
    snapshot = saved
    if client:
        snapshot = read_cluster(client, namespace, required=(PODS, *essential_resources()))
        if snapshot.objects.gap(WHOLE_NODES):
            raise InputError("listing nodes is forbidden, so it cannot be known what fits")
    workloads = _workloads_in(saved, target, namespace) or (
        _workloads_in(snapshot, target, namespace) if target else []
    )
    if not workloads:
        raise InputError(
            f"{target} was not found{Selection(namespace).where}"
            if target
            else f"the files hold no {kinds_in_words(Placeable)}"
        )
    room = room_of(snapshot)
    return [workload_fit(snapshot, room, workload, accelerators) for workload in workloads]


def _workloads_in(snapshot: Snapshot, target: TargetName | None, namespace: str | None) -> list[Workload]:
    """A manifest may leave its namespace out."""
    found = []
    for workload in snapshot.workloads.values():
        meta = workload.metadata
        if target is None or (target == workload.target and (not namespace or meta.namespace in ("", namespace))):
            settled = msgspec.structs.replace(meta, namespace=meta.namespace or namespace or "default")
            found.append(msgspec.structs.replace(workload, metadata=settled))
    return found
