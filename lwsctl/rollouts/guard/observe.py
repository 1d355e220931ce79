"""Turns a LeaderWorkerSet's StatefulSets, pods and incidents into what the guard's planner reads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from lwsctl.gangs.membership import Gang, GangFinder
from lwsctl.incidents.logs.signatures import Signature
from lwsctl.incidents.model import Incident, Report, latest_of
from lwsctl.inputs.text import whole_number
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.objects import STATEFUL_SET_REVISION, StatefulSet
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import LWS_REVISION, leaders_by_lws
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.pods.verdict import TAKEN_AWAY, Verdict
from lwsctl.rollouts.amounts import share_of
from lwsctl.rollouts.signals import RolloutSignal, signal_of
from lwsctl.runtime.store import Lister, Store, by_owner_uid

_CLUSTERS_DOING = {*TAKEN_AWAY, Signature.GPU_FAULT}


@dataclass(frozen=True)
class Group:
    """`ready_since` is set while every member is ready.

    `leaders_revision` is the leader StatefulSet's name for its version.
    """

    revision: str
    leaders_revision: str = ""
    ready_since: datetime | None = None
    terminating: bool = False
    gated: bool = False
    disrupted: bool = False
    signals: tuple[RolloutSignal, ...] = ()
    gang: Gang | None = None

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
    """`revision` is the hash of the template in the spec, or None until LWS has seen that. `count` includes surge."""

    revision: str | None
    replicas: int
    leaders: Leaders
    groups: Mapping[int, Group]
    max_unavailable: int = 1
    max_surge: int = 0
    size: int = 1
    old_release: bool = False
    incidents: Sequence[Incident] = ()

    @property
    def ready(self) -> int:
        return sum(group.ready for index, group in self.groups.items() if index < self.leaders.count)

    def is_done(self, index: int, revision: str | None) -> bool:
        group = self.groups.get(index)
        return group is not None and group.ready and group.revision == revision


def is_excused(report: Report) -> bool:
    """Whether the cluster caused it, so that it says nothing of the revision."""
    return report.cause in _CLUSTERS_DOING or report.signature in _CLUSTERS_DOING


def gangs_of(lws: LeaderWorkerSet, statefulsets: Lister[StatefulSet], pods: Lister[Pod]) -> dict[int, Gang]:
    """By group index, without the groups of a predecessor of the same name."""
    finder, gangs = GangFinder(statefulsets, pods, Store.of([lws])), {}
    for leader in pods.by_index(leaders_by_lws, lws.metadata.key):
        gang, index = (
            finder.find(lws.metadata.namespace, leader.metadata.name),
            whole_number(leader.metadata.name.rpartition("-")[2]),
        )
        owner = gang.leaders.metadata.controller if gang and gang.leaders else None
        if (
            gang
            and gang.leader
            and gang.leaders
            and index is not None
            and (owner is None or owner.uid == lws.metadata.uid)
        ):
            gangs[index] = gang
    return dict(sorted(gangs.items()))


def observe_set(
    lws: LeaderWorkerSet,
    revision: str | None,
    statefulsets: Lister[StatefulSet],
    pods: Lister[Pod],
    incidents: Sequence[Incident],
    verdict_of: Callable[[Pod], Verdict],
) -> ObservedSet:
    replicas, config = lws.spec.replicas, lws.rolling_update
    leaders = statefulsets.get(lws.metadata.namespace, lws.metadata.name) or StatefulSet(ObjectMeta(generation=1))
    spec, status = leaders.spec, leaders.status
    settled = (
        status.observed_generation >= leaders.metadata.generation
        and leaders.metadata.labels.get(LWS_REVISION) == revision
    )
    incidents = [each for each in incidents if lws.metadata.uid in by_owner_uid(each)]
    return ObservedSet(
        revision,
        replicas,
        Leaders(
            spec.replicas,
            spec.update_strategy.rolling_update.partition,
            status.current_revision,
            status.update_revision,
            settled,
        ),
        {index: _group(gang, incidents, verdict_of) for index, gang in gangs_of(lws, statefulsets, pods).items()},
        share_of(config.max_unavailable, replicas, round_up=False),
        min(replicas, share_of(config.max_surge, replicas, round_up=True)),
        lws.spec.leader_worker_template.size,
        lws.is_old_release,
        incidents,
    )


def _group(gang: Gang, incidents: Sequence[Incident], verdict_of: Callable[[Pod], Verdict]) -> Group:
    verdicts = [(pod, verdict_of(pod)) for pod in gang.pods.values() if not pod.ready]
    latest = latest_of(each for each in incidents if each.report.incarnation == gang.owner.uid) if verdicts else None
    excused = latest is not None and is_excused(latest.report)
    signals = [] if excused or gang.terminating else filter(None, (signal_of(*pair) for pair in verdicts))
    return Group(
        gang.revision,
        gang.pods[0].metadata.labels.get(STATEFUL_SET_REVISION, ""),
        gang.ready_since,
        gang.terminating,
        gated=any(pod.spec.scheduling_gates for pod, _ in verdicts),
        disrupted=excused or any(verdict.cause in TAKEN_AWAY for _, verdict in verdicts),
        signals=tuple(sorted(signals, key=RolloutSignal.order)),
        gang=gang,
    )
