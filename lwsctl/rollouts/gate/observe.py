"""Turns the gangs of a workload that is guarded at the gate into what the planner reads."""

from collections.abc import Callable
from datetime import datetime

from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.disaggregated import SET_NAME, SET_REVISION, SET_ROLE, DisaggregatedSet, by_set
from lwsctl.lws.labels import LWS_NAME
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.gate.planner import GateFacts
from lwsctl.rollouts.guard.observe import GuardCaches, Leaders, ObservedSet, with_groups
from lwsctl.rollouts.guard.subject import AtTheGate, Subject, applied_of, replicas_of
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang

_MOST_GROUPS = 10_000


def target_of(subject: Subject) -> TargetName:
    is_set = isinstance(applied_of(subject), DisaggregatedSet)
    return TargetName(Kind.DISAGGREGATED_SET if is_set else Kind.LWS, subject.metadata.name)


def members_selector(subject: Subject) -> str:
    return f"{SET_NAME if isinstance(applied_of(subject), DisaggregatedSet) else LWS_NAME}={subject.metadata.name}"


def led_gangs(subject: AtTheGate, finder: GangFinder) -> dict[int, Gang]:
    """Those that have a leader. Their numbers mean nothing."""
    found = (finder.find(subject.metadata.namespace, name) for name in sorted(finder.names_under(subject.applied)))
    return dict(enumerate(gang for gang in found if gang and gang.leader))


def observe_at_gate(
    subject: AtTheGate,
    revision: str | None,
    finder: GangFinder,
    caches: GuardCaches,
    verdict_of: Callable[[Pod], Verdict],
    now: datetime,
) -> tuple[ObservedSet, GateFacts]:
    gangs, replicas, applied = led_gangs(subject, finder), replicas_of(subject), subject.applied
    outline = ObservedSet(revision, replicas, Leaders(max(replicas, len(gangs)), 0, "", ""), {})
    seen = with_groups(outline, subject.metadata, target_of(subject).kind, gangs, caches, verdict_of, now)
    if isinstance(applied, DisaggregatedSet):
        children = finder.objects.lister(LEADER_WORKER_SETS).by_index(by_set, applied.metadata.key)
        makers = [child for child in children if child.metadata.labels.get(SET_REVISION) == revision]
    else:
        makers = [applied]
    returning = {
        f"{lws.metadata.name}-{index}": lws.metadata.labels.get(SET_ROLE, "")
        for lws in makers
        for index in range(0 if lws.is_hash else min(lws.spec.replicas, _MOST_GROUPS))
    }
    return seen, GateFacts(subject.replicas, returning, subject.is_owned)
