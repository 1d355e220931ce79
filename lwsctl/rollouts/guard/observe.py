"""Turns a LeaderWorkerSet's StatefulSets, pods and incidents into what the guard's planner reads."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from lwsctl.capacity.devices import NO_DEVICES, Devices
from lwsctl.incidents.blame import NODE_GRACE_SECONDS
from lwsctl.incidents.model import Incident, by_workload, latest_of
from lwsctl.inputs.amounts import share_of
from lwsctl.inputs.targets import Kind
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.objects import STATEFUL_SET_REVISION, StatefulSet
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import LWS_REVISION
from lwsctl.lws.revisions import ABOVE_EVERY_GROUP, partition_for_asking
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.pods.verdict import TAKEN_AWAY, Verdict
from lwsctl.rollouts.guard.settings import guard_settings
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.guard.subject import Subject
from lwsctl.rollouts.guard.traffic import CanaryTraffic, Trials
from lwsctl.rollouts.state import Failure
from lwsctl.rollouts.symptoms import RevisionSymptom, is_any_member_silent, symptoms_of_gang
from lwsctl.runtime.store import Lister
from lwsctl.workloads.lws import groups_of
from lwsctl.workloads.model import Gang


@dataclass(frozen=True)
class Group:
    """`ready_since` is set while every member is ready.

    `leaders_revision` is the leader StatefulSet's name for its version. A `misshapen` group has more or fewer workers
    than its leader expects, and one that is `unplaced` has a member that the scheduler has refused.
    """

    revision: str
    leaders_revision: str = ""
    ready_since: datetime | None = None
    terminating: bool = False
    gated: bool = False
    disrupted: bool = False
    symptoms: tuple[RevisionSymptom, ...] = ()
    gang: Gang | None = None
    misshapen: bool = False
    unplaced: bool = False

    @property
    def ready(self) -> bool:
        return self.ready_since is not None


@dataclass(frozen=True)
class Leaders:
    """The leader StatefulSet. Below `partition` it makes leaders of `current`, and from there on of `update`.

    `current` moves on to `update` once every leader is updated and ready, whatever the workers do.
    """

    count: int
    partition: int
    current: str
    update: str
    settled: bool = True


@dataclass(frozen=True)
class ObservedSet:
    """`revision` is the hash of the template in the spec, or None until LWS has seen that.

    Meanwhile the partition is to be `asking_partition`. `lost_gangs` had a member taken away, or a node lost, at their
    latest incident or since. The incarnations in `silent` still stand, with a member that has not been heard from.
    `misfit` says why the template in the spec can never be placed. `traffic` is set where engines judge the canary.
    """

    revision: str | None
    replicas: int
    leaders: Leaders
    groups: Mapping[int, Group]
    max_unavailable: int = 1
    max_surge: int = 0
    size: int = 1
    old_release: bool = False
    incidents: Sequence[Incident] = ()
    layout: str = ""
    asking_partition: int = ABOVE_EVERY_GROUP
    lost_gangs: Collection[str] = ()
    silent: Collection[str] = ()
    misfit: Failure | None = None
    traffic: CanaryTraffic | None = None

    @property
    def ready(self) -> int:
        return sum(group.ready for index, group in self.groups.items() if index < self.leaders.count)

    @property
    def updated(self) -> set[int]:
        """The indexes of the groups that have the template in the spec, and are not on their way out."""
        standing = (
            index for index, group in self.groups.items() if index < self.leaders.count and not group.terminating
        )
        return {index for index in standing if self.groups[index].revision == self.revision}

    def is_done(self, index: int, revision: str | None) -> bool:
        group = self.groups.get(index)
        return group is not None and group.ready and group.revision == revision


@dataclass(frozen=True)
class GuardCaches:
    sets: Lister[LeaderWorkerSet]
    statefulsets: Lister[StatefulSet]
    pods: Lister[Pod]
    incidents: Lister[Incident]
    nodes: Lister[Node]
    devices: Callable[[], Devices] = lambda: NO_DEVICES
    trials: Trials | None = None


def observe_set(
    lws: LeaderWorkerSet,
    revision: str | None,
    caches: GuardCaches,
    verdict_of: Callable[[Pod], Verdict],
    now: datetime,
) -> ObservedSet:
    replicas, config = lws.spec.replicas, lws.rolling_update
    leaders = caches.statefulsets.get(lws.metadata.namespace, lws.metadata.name) or StatefulSet(
        ObjectMeta(generation=1)
    )
    spec, status = leaders.spec, leaders.status
    settled = (
        status.observed_generation >= leaders.metadata.generation
        and leaders.metadata.labels.get(LWS_REVISION) == revision
    )
    gangs = groups_of(lws, caches.statefulsets, caches.pods)
    partition = spec.update_strategy.rolling_update.partition
    outline = ObservedSet(
        revision,
        replicas,
        Leaders(spec.replicas, partition, status.current_revision, status.update_revision, settled),
        {},
        share_of(config.max_unavailable, replicas, round_up=False),
        min(replicas, share_of(config.max_surge, replicas, round_up=True)),
        lws.spec.leader_worker_template.size,
        lws.is_old_release,
        layout=lws.layout,
        asking_partition=partition_for_asking(lws),
    )
    return with_groups(outline, lws.metadata, Kind.LWS, gangs, caches, verdict_of, now)


def with_groups(
    outline: ObservedSet,
    workload: ObjectMeta,
    kind: Kind,
    gangs: Mapping[int, Gang],
    caches: GuardCaches,
    verdict_of: Callable[[Pod], Verdict],
    now: datetime,
) -> ObservedSet:
    """Each of the `gangs` must have its leader."""
    recorded = caches.incidents.by_index(by_workload, f"{workload.namespace}/{kind}/{workload.name}")
    incidents = [each for each in recorded if each.is_of(workload.uid)]
    groups = {index: _group(gang, incidents, caches.nodes, verdict_of, now) for index, gang in gangs.items()}
    lost_gangs = {gangs[index].name for index, group in groups.items() if group.disrupted}
    lost_gangs |= {each.report.gang for each in incidents if _was_on_a_lost_node(each, caches.nodes, now)}
    failed = {each.report.incarnation for each in incidents}
    silent = {gang.owner.uid for gang in gangs.values() if gang.owner.uid in failed and is_any_member_silent(gang, now)}
    return replace(outline, groups=groups, incidents=incidents, lost_gangs=lost_gangs, silent=silent)


def with_traffic(
    seen: ObservedSet, subject: Subject, state: GuardState, caches: GuardCaches, now: datetime
) -> ObservedSet:
    if caches.trials is None:
        return seen
    is_trying = seen.revision not in (None, state.stable_revision) and not (state.canary_passed or state.failure)
    canaries = [
        each.gang for each in seen.groups.values() if is_trying and each.gang and each.revision == seen.revision
    ]
    soak = guard_settings(subject.metadata.annotations).soak
    attempt = (state.started, state.retry_token)
    stable = state.stable_revision
    stable_roles = {group.gang.role for group in seen.groups.values() if group.gang and group.revision == stable}
    traffic = caches.trials.look(subject.metadata.uid, attempt, canaries, stable, stable_roles, soak, now)
    return replace(seen, traffic=traffic)


def _group(
    gang: Gang,
    incidents: Sequence[Incident],
    nodes: Lister[Node],
    verdict_of: Callable[[Pod], Verdict],
    now: datetime,
) -> Group:
    verdicts = {rank: verdict_of(pod) for rank, pod in gang.pods.items() if not pod.ready}
    latest = latest_of(each for each in incidents if each.report.incarnation == gang.owner.uid) if verdicts else None
    causes: set[str] = {verdict.cause for verdict in verdicts.values()}
    if latest:
        causes.add(latest.report.cause)
    on_a_lost_node = bool(verdicts) and any(_is_lost(pod.spec.node_name, nodes) for pod in gang.pods.values())
    symptoms = symptoms_of_gang(gang, verdicts, now, signature=latest.report.signature if latest else None)
    return Group(
        gang.revision,
        gang.pods[0].metadata.labels.get(STATEFUL_SET_REVISION, ""),
        gang.ready_since,
        gang.terminating,
        gated=any(pod.spec.scheduling_gates for pod in gang.pods.values()),
        disrupted=on_a_lost_node or not causes.isdisjoint(TAKEN_AWAY),
        symptoms=() if on_a_lost_node else tuple(symptoms),
        gang=gang,
        misshapen=gang.size_is_disputed,
        unplaced=any(verdict.failing and verdict.node is None for verdict in verdicts.values()),
    )


def _was_on_a_lost_node(incident: Incident, nodes: Lister[Node], now: datetime) -> bool:
    """Only a recent one counts, or a node that left last week would excuse every later failure of that gang."""
    is_recent = now < later(incident.report.last_seen, 2 * NODE_GRACE_SECONDS)
    return is_recent and any(_is_lost(name, nodes) for name in incident.report.nodes)


def _is_lost(node_name: str, nodes: Lister[Node]) -> bool:
    if not node_name:
        return False
    node = nodes.get("", node_name)
    # With no node at all in the cache, the controller may not list them.
    return node.readiness != "Ready" if node else bool(nodes.list())
