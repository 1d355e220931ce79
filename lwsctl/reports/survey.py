"""Diagnoses many pods at once, with what only their gang and their owners can tell. It is pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS, Accelerators
from lwsctl.incidents.logs.signatures import Signature
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.rules.input import refuses_workers_of
from lwsctl.pods.rules.scheduling import refusal_cause
from lwsctl.pods.verdict import SHORT_OF_ROOM, Cause, Evidence, Finding, Severity, Verdict
from lwsctl.reports.earlier_failures import EarlierFailures, earlier_failures
from lwsctl.reports.exit_logs import culprits_first, with_exit_log
from lwsctl.reports.gang_room import RoomJudge
from lwsctl.reports.gang_verdicts import GangVerdict, judge_gangs
from lwsctl.reports.holds import gated_share_of_quota, hold_of
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot
from lwsctl.wording import brief
from lwsctl.workloads.model import Gang
from lwsctl.workloads.registry import OWNERS

_MAY_LACK_A_PEER = (None, Signature.RENDEZVOUS_FAILED, Signature.PEER_LOST)


@dataclass(frozen=True)
class Survey:
    """`verdicts` has root causes first."""

    verdicts: list[Verdict]
    earlier: list[EarlierFailures] = field(default_factory=list)
    gangs: list[GangVerdict] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.verdicts or self.earlier or any(gang.own for gang in self.gangs))

    @property
    def failing(self) -> bool:
        return any(verdict.failing for verdict in self.verdicts) or any(
            verdict.severity is Severity.FAILING for verdict in self.gangs
        )


def survey(
    snapshot: Snapshot, selection: Selection, now: datetime, accelerators: Accelerators = KNOWN_ACCELERATORS
) -> Survey:
    events: defaultdict[str, list[Event]] = defaultdict(list)
    for event in snapshot.events:
        events[event.about.name].append(event)
    chosen = [pod for pod in snapshot.pods if selection.includes(pod)]
    refusals = [event for event in snapshot.events if event.reason == "FailedCreate"]
    refusals.sort(key=lambda event: event.last_seen, reverse=True)
    for leader, refusal in _refused_workers(snapshot, refusals):
        events[leader.metadata.name].append(refusal)
    verdicts = [diagnose(pod, events.get(pod.metadata.name, ()), now, accelerators=accelerators) for pod in chosen]
    if snapshot.logs:
        verdicts = [with_exit_log(verdict, snapshot.logs) for verdict in verdicts]
    room = RoomJudge(snapshot, accelerators)
    verdicts = [_with_nodes(verdict, pod, room) for pod, verdict in zip(chosen, verdicts, strict=True)]
    verdicts = _with_holds(verdicts, snapshot, now)
    for pod, refusal in (pair for owner in OWNERS for pair in owner.refused_pods(snapshot.objects, refusals)):
        if selection.includes(pod):
            chosen.append(pod)
            verdicts.append(_with_gated_share(refused_creation(diagnose(pod, (), now), refusal), snapshot))
    verdicts = _with_absent_peers(_with_true_ranks(verdicts, snapshot.gangs), chosen)
    names = {(pod.metadata.namespace, pod.metadata.name) for pod in chosen}

    def wanted(namespace: str, name: str) -> bool:
        return (namespace, name) in names or selection.includes_name(namespace, name)

    return Survey(
        sorted(verdicts, key=culprits_first),
        earlier_failures(snapshot, verdicts, wanted, now),
        judge_gangs(snapshot, selection, verdicts, now, room),
    )


def refused_creation(blank: Verdict, refusal: Event) -> Verdict:
    cause = refusal_cause(refusal.text)
    quota = cause is Cause.QUOTA_EXCEEDED
    return msgspec.structs.replace(
        blank,
        cause=cause,
        severity=Severity.FAILING,
        since=refusal.last_seen,
        summary=f"was never created: {brief(refusal.text.rpartition('failed error: ')[2], 300)}",
        evidence=Evidence(refusal.reason, refusal.text),
        hint=f"Raise the quota (kubectl describe quota -n {blank.namespace}), or free some of it."
        if quota
        else "Change the pod template, or the policy that refuses it.",
    )


def _with_nodes(verdict: Verdict, pod: Pod, room: RoomJudge) -> Verdict:
    if not (verdict.cause in SHORT_OF_ROOM and verdict.failing and (found := room.alone(pod))):
        return verdict
    return msgspec.structs.replace(verdict, summary=f"{verdict.summary}; by the nodes: {found.summary}")


def _with_holds(verdicts: list[Verdict], snapshot: Snapshot, now: datetime) -> list[Verdict]:
    """A pod that has another's gate too keeps the verdict that names them both, unless ours can never be lifted."""
    holds = {
        pod.metadata.uid: hold
        for gang in snapshot.gangs
        if (hold := hold_of(gang, snapshot, now))
        for pod in filter(is_gated, gang.pods.values())
        if len(pod.spec.scheduling_gates) == 1 or not hold.passing
    }

    def held(verdict: Verdict, hold: Finding) -> Verdict:
        severity = verdict.severity if hold.passing else Severity.FAILING
        return msgspec.structs.replace(verdict, severity=severity, summary=hold.summary, hint=hold.hint)

    return [held(verdict, holds[verdict.uid]) if verdict.uid in holds else verdict for verdict in verdicts]


def _with_absent_peers(verdicts: list[Verdict], pods: list[Pod]) -> list[Verdict]:
    """A rank that crashes while a peer has not started is probably only looking for it."""
    unstarted = {pod.metadata.uid for pod in pods if pod.status.phase == "Pending" and not pod.restart_count}
    waiting = (verdict for verdict in verdicts if verdict.gang and verdict.uid in unstarted)
    absent = {(peer.namespace, peer.gang): peer for peer in sorted(waiting, key=lambda peer: -(peer.rank or 0))}

    def linked(verdict: Verdict) -> Verdict:
        # A pod that was saved without its owner still has its leader's name in its own.
        peer = absent.get((verdict.namespace, verdict.gang or verdict.pod.rpartition("-")[0]))
        has_crashed = verdict.cause is Cause.EXITED_WITH_ERROR and verdict.uid not in unstarted
        if peer is None or not has_crashed or verdict.signature not in _MAY_LACK_A_PEER:
            return verdict
        who = f"its {'leader' if peer.rank == 0 else 'peer'} {peer.pod}"
        hint = f"It may only be failing to reach {peer.pod}, so look there first. If not: {verdict.hint}"
        summary = f"{verdict.summary}; {who} has not started: {peer.summary}"
        return msgspec.structs.replace(verdict, summary=summary, hint=hint)

    return list(map(linked, verdicts)) if absent else verdicts


def _with_gated_share(verdict: Verdict, snapshot: Snapshot) -> Verdict:
    if verdict.cause is not Cause.QUOTA_EXCEEDED:
        return verdict
    hint = f"{verdict.hint} {gated_share_of_quota(snapshot, verdict.namespace)}".strip()
    return msgspec.structs.replace(verdict, hint=hint)


def _refused_workers(snapshot: Snapshot, refusals: Iterable[Event]) -> Iterator[tuple[Pod, Event]]:
    """The leaders that still have no workers, with what their owner said of that."""
    for refusal in refusals:
        for gang in snapshot.gangs:
            is_alone = gang.blueprint.pod_set is None and len(gang.pods) == 1
            if gang.leader and is_alone and refuses_workers_of(refusal, gang.leader):
                yield gang.leader, refusal


def _with_true_ranks(verdicts: list[Verdict], gangs: list[Gang]) -> list[Verdict]:
    places = {pod.metadata.uid: (gang.name, rank) for gang in gangs for rank, pod in gang.pods.items()}
    return [
        msgspec.structs.replace(verdict, gang=place[0], rank=place[1])
        if (place := places.get(verdict.uid))
        else verdict
        for verdict in verdicts
    ]
