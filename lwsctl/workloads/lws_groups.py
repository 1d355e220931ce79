"""Assembles one group of a LeaderWorkerSet: a leader, the StatefulSet of workers that it owns, and their pods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import whole_number
from lwsctl.kube.resources import PODS
from lwsctl.kube.stored import read_stored
from lwsctl.kube.types.meta import ObjectReference, owner_of
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.disaggregated import SET_NAME
from lwsctl.owners.lws import HASH, LEADER_WORKER_SETS, LeaderWorkerSet
from lwsctl.owners.lws_labels import (
    LWS_BUDGET_EXHAUSTED,
    LWS_EXCLUSIVE_TOPOLOGY,
    LWS_GROUP_IDENTITY,
    LWS_GROUP_INDEX,
    LWS_GROUP_KEY,
    LWS_NAME,
    LWS_RECOVER,
    LWS_RESTART_COUNTS,
    LWS_REVISION,
    LWS_SIZE,
    LWS_SUBGROUP_EXCLUSIVE_TOPOLOGY,
    LWS_WORKER_INDEX,
    is_lws_leader,
)
from lwsctl.owners.statefulsets import STATEFUL_SET_REVISION, STATEFUL_SETS, StatefulSet
from lwsctl.workloads.labels import pod_opts_in, workload_opts_in
from lwsctl.workloads.model import Blueprint, Gang, GangPhase, GangShape, Problem, Start, Subgroups, Workload
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.settings import GUARD
from lwsctl.workloads.statefulsets import pod_set_of, pods_of, position_in, stands_alone, start_of, statefulset_opts_in


def as_workload(lws: LeaderWorkerSet) -> Workload:
    meta, group = lws.metadata, lws.spec.leader_worker_template
    subgroups = None
    if (policy := group.sub_group_policy) and policy.sub_group_size > 0:
        own_topology = meta.annotations.get(LWS_SUBGROUP_EXCLUSIVE_TOPOLOGY) or None
        subgroups = Subgroups(policy.sub_group_size, policy.sub_group_policy_type != "LeaderExcluded", own_topology)
    shape = GangShape(
        gangs=lws.spec.replicas,
        size=group.size,
        first=group.leader_template or group.worker_template,
        rest=group.worker_template,
        exclusive_topology=lws.exclusive_topology,
        subgroups=subgroups,
        labels={LWS_NAME: meta.name, LWS_GROUP_KEY: ""},
        claims_volumes=bool(group.volume_claim_templates),
    )
    return Workload(
        target=TargetName(Kind.LWS, meta.name),
        metadata=meta,
        reference=LEADER_WORKER_SETS.reference(lws),
        shape=shape,
        selector=f"{LWS_NAME}={meta.name}",
        replicated=True,
        max_unavailable=lws.rolling_update.max_unavailable,
        max_surge=lws.rolling_update.max_surge,
        part_of=TargetName(Kind.DISAGGREGATED_SET, meta.labels[SET_NAME]) if SET_NAME in meta.labels else None,
        unknown_setting=lws.spec.unknown_setting,
    )


def index_in(gang_name: str) -> int | None:
    return whole_number(gang_name.rpartition("-")[2])


def leader_of(workers: StatefulSet) -> ObjectReference | None:
    owner = owner_of(workers.metadata)
    return owner if owner and owner.kind == PODS.kind else None


@dataclass
class LwsGroup:
    """The objects of one attempt of a group. Each is None while it is missing, or belongs to another attempt.

    `namesake` is the workers' StatefulSet of whichever attempt, and `leaders` the one that made the leader.
    """

    owner: ObjectReference
    leader: Pod | None
    workers: StatefulSet | None
    namesake: StatefulSet | None
    worker_pods: Sequence[Pod] = ()
    leaders: StatefulSet | None = None
    lws: LeaderWorkerSet | None = None

    @property
    def labels(self) -> Mapping[str, str]:
        labelled = self.leader or self.workers
        return labelled.metadata.labels if labelled else {}

    @property
    def size(self) -> int | None:
        stated = whole_number(self.leader.metadata.annotations.get(LWS_SIZE)) if self.leader else None
        return stated or (self.namesake.spec.replicas + 1 if self.namesake else None)

    @property
    def is_hash(self) -> bool:
        if self.leader:
            return self.leader.metadata.annotations.get(LWS_GROUP_IDENTITY) == HASH
        return self.lws is not None and self.lws.is_hash

    @property
    def opts_in(self) -> bool:
        """LWS copies its labels to the StatefulSets and leaves them there, so those count only if it cannot be read."""
        if self.leader and pod_opts_in(self.leader):
            return True
        statefulsets = filter(None, (self.namesake, self.leaders))
        if self.lws is None:
            return any(map(statefulset_opts_in, statefulsets))
        templates = (statefulset.spec.template for statefulset in statefulsets)
        return workload_opts_in(self.lws.metadata) or any(map(pod_opts_in, templates))

    @property
    def is_lws_known(self) -> bool:
        """An LWS of the same name may be a predecessor that the cache still holds."""
        made_by = self.leader.metadata.controller if self.leader else None
        if self.lws is None or (made_by and made_by.kind == STATEFUL_SETS.kind and self.leaders is None):
            return False
        owner = self.leaders.metadata.controller if self.leaders else None
        return owner is None or owner.uid == self.lws.metadata.uid


def find_group(objects: Objects, namespace: str, name: str, *, with_pods: bool) -> LwsGroup | None:
    workers = objects.get(STATEFUL_SETS, namespace, name)
    if workers and stands_alone(workers):
        return None
    workers = workers or _workers_by_another_name(objects, namespace, name)
    owner = leader_of(workers) if workers else None
    if owner and owner.name != name:
        return None
    # Workers are read before the leader. A dying StatefulSet can still make a fresh worker, but only once its leader
    # is terminating, so in this order such a worker is never seen beside a leader that looks alive.
    worker_pods = pods_of(workers, objects) if workers and owner and with_pods else ()
    leader = objects.get(PODS, namespace, name)
    if owner and (leader is None or leader.metadata.uid == owner.uid):
        group = LwsGroup(owner, leader, workers, namesake=workers, worker_pods=worker_pods)
    elif leader and (owner or is_lws_leader(leader.metadata)):
        group = LwsGroup(PODS.reference(leader), leader, None, namesake=workers if owner else None)
    else:
        return None
    if LWS_NAME not in group.labels or not group.size:
        return None
    group.leaders = _maker_of(leader, objects) if leader and is_lws_leader(leader.metadata) else None
    group.lws = objects.get(LEADER_WORKER_SETS, namespace, group.labels[LWS_NAME])
    return group


def _workers_by_another_name(objects: Objects, namespace: str, leader_name: str) -> StatefulSet | None:
    """Later releases name the workers' StatefulSet after the leader's hostname."""
    leader = objects.get(PODS, namespace, leader_name)
    if leader is None or not is_lws_leader(leader.metadata):
        return None
    labels = {key: leader.metadata.labels[key] for key in (LWS_NAME, LWS_GROUP_INDEX) if key in leader.metadata.labels}
    return next(iter(objects.owned_by(STATEFUL_SETS, leader.metadata, labels)), None)


def _maker_of(leader: Pod, objects: Objects) -> StatefulSet | None:
    made_by = leader.metadata.controller
    leaders = objects.get(STATEFUL_SETS, leader.metadata.namespace, made_by.name) if made_by else None
    return leaders if leaders and made_by and leaders.metadata.uid == made_by.uid else None


def as_gang(group: LwsGroup, *, with_pods: bool) -> Gang:
    owner, lws, leader = group.owner, group.lws, group.leader
    standing = [obj.metadata for obj in (leader, group.workers) if obj]
    target = TargetName(Kind.LWS, group.labels[LWS_NAME])
    workload = as_workload(lws) if lws else None
    return Gang(
        namespace=owner.namespace,
        name=owner.name,
        slot=":".join(target) if group.is_hash else owner.name,
        attempt=owner.uid,
        size=group.size or 1,
        owner=owner,
        workload_name=target,
        workload_reference=_workload_reference(group, workload),
        workload=workload,
        selector=f"{LWS_NAME}={target.name}",
        opted_in=group.opts_in,
        phase=GangPhase.DELETING if any(meta.terminating for meta in standing) else GangPhase.ACTIVE,
        born=standing[0].creation_timestamp,
        pods=_members(group) if with_pods else {},
        problems=_used_up_restarts(lws, leader) if leader else (),
        revision_labels=(LWS_REVISION, STATEFUL_SET_REVISION),
        index=None if group.is_hash else index_in(owner.name),
        is_replica=True,
        has_leader=True,
        is_recreated_whole=lws is None or lws.recreates_groups,  # the default, where it cannot be read
        is_owner_alive=leader is not None and not leader.metadata.terminating,
        owner_backs_off=lws is not None and lws.spec.leader_worker_template.restart_backoff is not None,
        blueprint=_blueprint(group, target),
    )


def _members(group: LwsGroup) -> dict[int, Pod]:
    members = {0: group.leader} if group.leader else {}
    size = group.size or 1
    for pod in group.worker_pods:
        rank = whole_number(pod.metadata.labels.get(LWS_WORKER_INDEX))
        if rank is None and group.workers and (position := position_in(group.workers, pod)) is not None:
            rank = position + 1
        if rank is not None and 1 <= rank < size:
            members[rank] = pod
    return dict(sorted(members.items()))


def _workload_reference(group: LwsGroup, workload: Workload | None) -> ObjectReference:
    if group.leaders and (owner := owner_of(group.leaders.metadata)):
        return owner
    if workload:
        return workload.reference
    nearest = group.leaders or group.workers
    return STATEFUL_SETS.reference(nearest) if nearest else group.owner


def _blueprint(group: LwsGroup, target: TargetName) -> Blueprint:
    lws, workers = group.lws, group.workers
    first = group.leaders.spec.template if group.leaders else None
    if lws and group.is_hash:
        first = lws.spec.templates[0]
    rest = workers.spec.template if workers else None
    # Under exclusive topology, LWS writes this attempt's domain into the StatefulSet.
    if lws and (workers is None or lws.exclusive_topology):
        rest = lws.spec.leader_worker_template.worker_template
    was_guarded = group.leader is not None and GUARD.key in group.leader.metadata.annotations
    return Blueprint(
        start=_start(group),
        pod_set=pod_set_of(workers) if workers else None,
        first=first,
        rest=rest,
        name_prefix=workers.metadata.name if workers else group.owner.name,
        first_ordinal=workers.spec.ordinals.start - 1 if workers else 0,
        leader_commands=lws.spec.templates[0].command_lines if lws and lws.workers_wait_for_ready_leader else (),
        awaited=None if group.is_lws_known else f"LeaderWorkerSet {target.name}",
        unknown_setting=lws.spec.unknown_setting if lws else None,
        gate_is_for_rollouts=group.is_hash or was_guarded,
    )


def _start(group: LwsGroup) -> Start:
    lws = group.lws
    if lws and lws.workers_wait_for_ready_leader:
        return Start.ONCE_LEADER_IS_READY
    is_exclusive = any(LWS_EXCLUSIVE_TOPOLOGY in obj.metadata.annotations for obj in (group.leader, lws) if obj)
    # Under Hash the workers are given the leader's address, so it must have one first.
    if is_exclusive or group.is_hash:
        return Start.ONCE_LEADER_IS_PLACED
    return start_of(group.workers) if group.workers else Start.TOGETHER


def _used_up_restarts(lws: LeaderWorkerSet | None, leader: Pod) -> list[Problem]:
    """LWS ends such a group's pods, and keeps them with finalizers until someone resumes it."""
    meta = leader.metadata
    if meta.annotations.get(LWS_BUDGET_EXHAUSTED) != "true":
        return []
    counts = read_stored(lws.metadata.annotations.get(LWS_RESTART_COUNTS), dict[str, int]) if lws else None
    used = (counts or {}).get(f"{meta.labels.get(LWS_REVISION)}/{meta.labels.get(LWS_GROUP_INDEX)}")
    summary = "LWS restarts it no more, since it has used up maxGroupRestarts" + (f" ({used})" if used else "")
    hint = f"To resume it: kubectl annotate pod -n {meta.namespace} {meta.name} {LWS_RECOVER}=true"
    return [Problem("RestartLoop", summary, hint)]
