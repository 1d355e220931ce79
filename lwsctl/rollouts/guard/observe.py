"""Turns a workload's gangs and incidents into what the guard's judge reads."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.incidents.blame import NODE_GRACE_SECONDS
from lwsctl.incidents.history import crashes_among
from lwsctl.incidents.model import INCIDENTS, Incident, by_workload, latest_of
from lwsctl.inputs.times import later
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import TAKEN_AWAY, Verdict
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.guard.traffic import CanaryAnalyses, CanaryTraffic
from lwsctl.rollouts.guard.workload import GuardedWorkload
from lwsctl.rollouts.state import Failure
from lwsctl.rollouts.symptoms import RevisionSymptom, awaits_a_replacement, is_any_member_silent, symptoms_of_gang
from lwsctl.runtime.store import Lister
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects


@dataclass(frozen=True)
class Group:
    """One gang of the workload. `ready_since` is set while every member is ready.

    It `has_started` once its leader is through the gate, and is `gated` while any member is not. A `misshapen` group
    has more or fewer workers than its leader expects, and an `unplaced` one a member that the scheduler has refused.
    """

    name: str
    revision: str
    index: int | None = None
    role: str = ""
    born: datetime = LONG_AGO
    ready_since: datetime | None = None
    terminating: bool = False
    has_started: bool = True
    gated: bool = False
    disrupted: bool = False
    misshapen: bool = False
    unplaced: bool = False
    symptoms: tuple[RevisionSymptom, ...] = ()
    gang: Gang | None = None

    @property
    def ready(self) -> bool:
        return self.ready_since is not None

    @property
    def lacks_room(self) -> bool:
        return self.unplaced or self.gated

    def serves(self, revision: str | None) -> bool:
        return self.ready and self.revision == revision


@dataclass(frozen=True)
class Observed:
    """A workload at one moment. `revision` is that of the spec, or None until its controller has acted on that.

    `lost_gangs` had a member taken away, or a node lost, at their latest incident or since. The attempts in `silent`
    still stand, with a member that has not been heard from. `misfit` says why the spec can never be placed. `traffic`
    is set where engines judge the canary.
    """

    revision: str | None
    replicas: int
    groups: Sequence[Group]
    incidents: Sequence[Incident] = ()
    lost_gangs: Collection[str] = ()
    silent: Collection[str] = ()
    misfit: Failure | None = None
    traffic: CanaryTraffic | None = None

    @property
    def ready(self) -> int:
        return sum(group.ready for group in self.groups)

    @property
    def new(self) -> list[Group]:
        """Those of the revision in the spec."""
        return [group for group in self.groups if group.revision == self.revision]


def observe(
    guarded: GuardedWorkload,
    revision: str | None,
    objects: Objects,
    verdict_of: Callable[[Pod], Verdict],
    now: datetime,
) -> Observed:
    nodes, gangs = objects.lister(WHOLE_NODES), guarded.gangs(objects)
    recorded = crashes_among(objects.lister(INCIDENTS).by_index(by_workload, guarded.workload.key))
    incidents = [incident for incident in recorded if incident.is_of(guarded.metadata.uid)]
    groups = [_group(gang, incidents, nodes, verdict_of, now) for gang in gangs]
    lost_gangs = {group.name for group in groups if group.disrupted}
    lost_gangs |= {gang.name for gang in gangs if awaits_a_replacement(gang)}
    lost_gangs |= {incident.report.gang for incident in incidents if _was_on_a_lost_node(incident, nodes, now)}
    failed = {incident.report.incarnation for incident in incidents}
    return Observed(
        revision=revision,
        replicas=guarded.workload.shape.gangs,
        groups=groups,
        incidents=incidents,
        lost_gangs=lost_gangs,
        silent={gang.attempt for gang in gangs if gang.attempt in failed and is_any_member_silent(gang, now)},
    )


def traffic_of(
    guarded: GuardedWorkload, seen: Observed, state: GuardState, analyses: CanaryAnalyses, now: datetime
) -> CanaryTraffic | None:
    stable = state.stable_revision
    is_trying = seen.revision not in (None, stable) and not (state.canary_passed or state.failure)
    return analyses.look(
        uid=guarded.metadata.uid,
        attempt=(state.started, state.retry_token),
        canaries=[group.gang for group in seen.new if is_trying and group.gang],
        stable=stable,
        stable_roles={group.role for group in seen.groups if group.revision == stable},
        soak=guarded.settings.soak,
        now=now,
    )


def has_started(gang: Gang) -> bool:
    """Once its leader is through the gate, holding the workers would only waste the leader's node."""
    return gang.leader is None or not is_gated(gang.leader)


def _group(
    gang: Gang,
    incidents: Sequence[Incident],
    nodes: Lister[Node],
    verdict_of: Callable[[Pod], Verdict],
    now: datetime,
) -> Group:
    verdicts = {rank: verdict_of(pod) for rank, pod in gang.pods.items() if not pod.ready}
    own = (incident for incident in incidents if incident.report.incarnation == gang.attempt)
    latest = latest_of(own) if verdicts else None
    causes: set[str] = {verdict.cause for verdict in verdicts.values()}
    if latest:
        causes.add(latest.report.cause)
    on_a_lost_node = bool(verdicts) and any(_is_lost(pod.spec.node_name, nodes) for pod in gang.pods.values())
    symptoms = symptoms_of_gang(gang, verdicts, now, signature=latest.report.signature if latest else None)
    return Group(
        name=gang.name,
        revision=gang.revision,
        index=gang.index,
        role=gang.role,
        born=gang.born or LONG_AGO,
        ready_since=gang.ready_since,
        terminating=gang.terminating,
        has_started=has_started(gang),
        gated=any(pod.spec.scheduling_gates for pod in gang.pods.values()),
        disrupted=on_a_lost_node or not causes.isdisjoint(TAKEN_AWAY),
        misshapen=gang.size_is_disputed,
        unplaced=any(verdict.failing and verdict.node is None for verdict in verdicts.values()),
        symptoms=() if on_a_lost_node else tuple(symptoms),
        gang=gang,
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
