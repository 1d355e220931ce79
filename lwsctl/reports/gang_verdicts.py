"""Judges gangs as wholes and over time, which the pods of one instant cannot show. It is pure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.lost_nodes.replacing import NOT_REPLACED
from lwsctl.gangs.settings import placement_of
from lwsctl.incidents.history import (
    HEALED_SECONDS,
    is_in_restart_loop,
    restarts_since,
)
from lwsctl.incidents.model import Incident
from lwsctl.incidents.recovery import advice_from
from lwsctl.incidents.stalls.restarts import is_stalled_in
from lwsctl.inputs.text import natural_order
from lwsctl.inputs.times import later
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Json, join_key, split_key
from lwsctl.pods.verdict import PRECEDENCE, SEVERITY_ORDER, Cause, Severity, Verdict
from lwsctl.reports.exit_logs import culprits_first
from lwsctl.reports.gang_pasts import HOUR, Past, pasts_of
from lwsctl.reports.gang_room import RoomJudge, lone_leader_hint, with_room
from lwsctl.reports.selection import Selection
from lwsctl.reports.slow_starts import is_starting, who_holds_up
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.timeline import timeline
from lwsctl.wording import counted, span
from lwsctl.workloads.labels import replaces_lost_pods
from lwsctl.workloads.model import Gang, GangPhase, Problem
from lwsctl.workloads.owner import ObjectOwner, Placeable, Restartable
from lwsctl.workloads.registry import owner_named, split_workload

# As opposed to a node that has rebooted, or is shutting down.
_OF_SILENCE = ("NodeNotReady", "DeletionByTaintManager")
# What the victims of a failure show. The Incident says more than any of these.
_AFTERMATH = (Cause.EXITED_WITH_ERROR, Cause.KILLED, Cause.CRASH_LOOP_BACK_OFF, Cause.NOT_READY)


class GangVerdict(msgspec.Struct, frozen=True):
    """`own` marks a verdict that says more than those of the gang's pods. One that `is_over` tells of the past."""

    namespace: str
    gang: str
    workload: str
    cause: Cause
    severity: Severity
    summary: str
    hint: str = ""
    restarts: int = 0
    own: bool = False
    is_over: bool = False
    signature: str | None = None

    @property
    def name(self) -> str:
        return self.signature or self.cause

    def as_json(self) -> Json:
        return {name: getattr(self, name) for name in self.__struct_fields__ if name not in ("own", "is_over")}


def worst_first(verdict: GangVerdict) -> tuple[object, ...]:
    """A sort key. What is wrong now comes before what was."""
    urgency = (verdict.severity is Severity.OK, verdict.is_over, SEVERITY_ORDER[verdict.severity])
    return *urgency, PRECEDENCE[verdict.cause], verdict.namespace, natural_order(verdict.gang)


@dataclass(frozen=True)
class _Case:
    """All that is known of one gang. `gang` is None between two attempts."""

    namespace: str
    name: str
    workload: str
    gang: Gang | None
    of_pods: Sequence[Verdict]
    past: Past | None
    snapshot: Snapshot
    room: RoomJudge
    now: datetime

    @property
    def incidents(self) -> Sequence[Incident]:
        return self.snapshot.incidents_by_gang.get(join_key(self.namespace, self.name), ())

    @property
    def worst_pod(self) -> Verdict | None:
        """Of those that are not fine."""
        worst = min(self.of_pods, key=culprits_first, default=None)
        return worst if worst and worst.severity is not Severity.OK else None

    def verdict(self, cause: Cause, severity: Severity, summary: str, hint: str = "", **more: Any) -> GangVerdict:
        restarts = self.past.last_hour if self.past else 0
        if self.incidents:
            restarts = restarts_since(self.incidents, self.now - HOUR)
        return GangVerdict(self.namespace, self.name, self.workload, cause, severity, summary, hint, restarts, **more)


def judge_gangs(
    snapshot: Snapshot, selection: Selection, verdicts: Sequence[Verdict], now: datetime, room: RoomJudge
) -> list[GangVerdict]:
    """A verdict for each gang that exists, and for each that is between two attempts of a restart loop."""
    of_pods: defaultdict[str, list[Verdict]] = defaultdict(list)
    replaced = {pod.metadata.uid for gang in snapshot.gangs for _, pod in gang.former}
    for verdict in (verdict for verdict in verdicts if verdict.uid not in replaced):
        of_pods[join_key(verdict.namespace, verdict.gang or "")].append(verdict)
    gangs = {gang.key: gang for gang in snapshot.gangs}
    pasts = pasts_of(snapshot, gangs, now)
    by_uid = {verdict.uid: [verdict] for verdict in verdicts} if any(gang.is_lone for gang in gangs.values()) else {}
    found = []
    for key in gangs.keys() | pasts.keys():
        gang = gangs.get(key)
        namespace, name = split_key(key)
        workload = str(gang.workload_name) if gang else pasts[key].workload
        if selection.includes_gang(namespace, name, workload, gang.pods.values() if gang else ()):
            own = of_pods[key] if gang is None or not gang.is_lone else by_uid.get(gang.attempt, [])
            case = _Case(namespace, name, workload, gang, own, pasts.get(key), snapshot, room, now)
            found.append(_judge(case, gang) if gang else _between_attempts(case))
    return sorted(filter(None, found), key=worst_first)


def _judge(case: _Case, gang: Gang) -> GangVerdict:
    """The first rule that has something to say decides."""
    for rule in (_at_rest, _on_a_lost_node, _stalled, _given_up, _looping, _without_room):
        if verdict := rule(case, gang):
            return verdict
    of_the_moment = (rule(case, gang) for rule in (_slow_start, _after_a_failure, _held_up_by_a_pod, _incomplete))
    verdict = next(filter(None, of_the_moment), None) or case.verdict(Cause.HEALTHY, Severity.OK, "is ready")
    if hint := lone_leader_hint(gang):
        verdict = msgspec.structs.replace(verdict, hint=hint, own=True)
    if verdict.cause is not Cause.SCHEDULING_GATED:  # otherwise its pods say that
        verdict = msgspec.structs.replace(verdict, summary=verdict.summary + _recovery_wait(case, gang))
    return verdict


def _between_attempts(case: _Case) -> GangVerdict | None:
    """A gang need not come back after a scale-down, or once its workload is deleted."""
    owner, _ = split_workload(case.workload)
    is_known = isinstance(owner, ObjectOwner) and case.snapshot.objects.has_all(owner.resource)
    is_due = (not is_known and isinstance(owner, Placeable)) or case.snapshot.finder.is_wanted(
        case.namespace, case.workload, case.name
    )
    return _looping(case, None) if is_due else None


def _at_rest(case: _Case, gang: Gang) -> GangVerdict | None:
    """Its pods are missing or have ended because that is what its owner wants."""
    if gang.phase not in (GangPhase.SUCCEEDED, GangPhase.SUSPENDED):
        return None
    return case.verdict(
        Cause.HEALTHY, Severity.OK, "has succeeded" if gang.phase is GangPhase.SUCCEEDED else "is suspended"
    )


def _on_a_lost_node(case: _Case, gang: Gang) -> GangVerdict | None:
    """Nothing else that is wrong with it can mend until that pod is gone."""

    def is_held_there(verdict: Verdict) -> bool:
        pod = case.snapshot.objects.get(PODS, verdict.namespace, verdict.pod)
        return pod is not None and not pod.finished and verdict.evidence.reason in _OF_SILENCE

    lost = next(
        (verdict for verdict in case.of_pods if verdict.cause is Cause.NODE_LOST and is_held_there(verdict)), None
    )
    if lost is None:
        return None
    rank, name, node = lost.rank or 0, lost.pod, lost.node
    prospect = f"once the machine is known to be off, lwsctl node fence {node} frees it"
    hint = (
        f"lwsctl enable {gang.workload_name} --on-node-lost Replace has that done by itself."
        if _can_restart(gang)
        else ""
    )
    if gang.workload and replaces_lost_pods(gang.workload.metadata):
        events = case.snapshot.events_by_uid.get(gang.workload_reference.uid, ())
        holds = (event for event in events if event.reason == NOT_REPLACED and event.text.startswith(f"{name} "))
        held = max(holds, key=lambda event: event.last_seen, default=None)
        prospect, hint = f"{held.text}; {prospect}" if held else "lwsctl is to replace it", ""
    summary = f"rank {rank} ({name}) is on {node}, which is silent; {prospect}"
    return case.verdict(Cause.NODE_LOST, Severity.FAILING, summary, hint, own=True)


def _can_restart(gang: Gang) -> bool:
    return isinstance(owner_named(gang.workload_name.kind), Restartable)


def _slow_start(case: _Case, gang: Gang) -> GangVerdict | None:
    worst, snapshot = case.worst_pod, case.snapshot
    if worst is None or worst.cause not in (Cause.STARTING, Cause.NOT_READY) or not is_starting(gang):
        return None
    spans = timeline(gang, snapshot.events_by_uid, snapshot.start_logs, case.now)
    if (summary := who_holds_up(gang, spans, snapshot.start_logs)) is None:
        return None
    hint = f"lwsctl gang timeline -n {gang.namespace} {gang.name} shows where each rank's time went."
    return case.verdict(worst.cause, worst.severity, summary, hint, own=True)


def _stalled(case: _Case, gang: Gang) -> GangVerdict | None:
    stall = next((incident.report for incident in case.incidents if is_stalled_in(incident, gang)), None)
    if stall is None:
        return None
    summary = f"has made no progress for {span(stall.seconds_down(case.now) - stall.down_seconds)}"
    hint = f"lwsctl gang stacks {gang.name} names the rank, and lwsctl gang restart {gang.name} restarts it."
    return case.verdict(Cause.STALLED, Severity.FAILING, summary + _what_is_unready(case), hint, own=True)


def _given_up(case: _Case, gang: Gang) -> GangVerdict | None:
    """By its owner. One that has failed for good is news for an hour."""
    has_failed, past, worst = gang.phase is GangPhase.FAILED, case.past, case.worst_pod
    if not (gang.problems or has_failed):
        return None
    problem = (
        gang.problems[0]
        if gang.problems
        else Problem(worst.cause if worst else Cause.EXITED_WITH_ERROR, "it has failed")
    )
    is_one_crash = past is not None and len(past.times) == 1
    summary = (is_one_crash and problem.if_one_crash) or problem.summary
    summary += f"; {past.summary}" if past else _what_is_unready(case) if has_failed else ""
    if not has_failed:
        return case.verdict(Cause(problem.cause), Severity.FAILING, summary, problem.hint, own=True)
    is_old = case.now >= (gang.phase_since or case.now) + HOUR
    return case.verdict(
        past.cause if past and problem.cause == Cause.EXITED_WITH_ERROR else Cause(problem.cause),
        Severity.OK if is_old else Severity.FAILING,
        summary,
        f"{past.hint if past else ''} {problem.hint}".strip(),
        own=True,
        is_over=is_old,
        signature=past.signature if past else None,
    )


def _looping(case: _Case, gang: Gang | None) -> GangVerdict | None:
    past = case.past
    if past is None or not is_in_restart_loop(past.times, gang, case.now):
        return None
    summary = f"{past.summary}; {counted(past.last_hour, 'time')} in the last hour"
    summary += _recovery_wait(case, gang) if gang else ""
    summary += _what_is_unready(case) if past.has_ended else ""
    is_over = gang is not None and gang.ready
    return case.verdict(Cause.RESTART_LOOP, Severity.FAILING, summary, past.hint, own=True, is_over=is_over)


def _without_room(case: _Case, gang: Gang) -> GangVerdict | None:
    misfit = with_room(case.of_pods, case.room.misfit(gang))
    if misfit is None:
        return None
    hint = f"{misfit.hint} {lone_leader_hint(gang)}".strip()
    return case.verdict(misfit.cause, Severity.FAILING, misfit.summary, hint, own=True)


def _after_a_failure(case: _Case, gang: Gang) -> GangVerdict | None:
    """It has just recovered from its last failure, or still suffers from it."""
    past, worst = case.past, case.worst_pod
    if past is None or past.cause is Cause.RESTART_LOOP or case.now >= later(past.times[-1], HEALED_SECONDS):
        return None
    has_other_trouble = worst is not None and worst.failing and worst.cause not in _AFTERMATH
    if not gang.ready and (past.has_ended or has_other_trouble):
        return None
    summary = f"{span((case.now - past.times[-1]).total_seconds())} ago {past.summary}"
    summary += _what_is_unready(case) if worst and worst.cause is Cause.NOT_READY else ""
    severity = Severity.FAILING if worst and worst.failing else Severity.WAITING
    return case.verdict(
        past.cause, severity, summary, past.hint, own=True, is_over=gang.ready, signature=past.signature
    )


def _held_up_by_a_pod(case: _Case, _gang: Gang) -> GangVerdict | None:
    if (worst := case.worst_pod) is None:
        return None
    return case.verdict(
        worst.cause, worst.severity, f"{worst.pod}: {worst.summary}", worst.hint, signature=worst.signature
    )


def _incomplete(case: _Case, gang: Gang) -> GangVerdict | None:
    if gang.size_is_disputed and (workers := gang.blueprint.pod_set):
        summary = f"has {counted(workers.replicas, 'worker')}, and its leader expects {gang.size - 1}"
        hint = f"LWS up to v0.10 does that to a gang that restarts during a resize: lwsctl gang restart {gang.name}."
        return case.verdict(Cause.GANG_INCOMPLETE, Severity.FAILING, summary, hint, own=True)
    absent = next((rank for rank in range(gang.size) if rank not in gang.pods), None)
    if absent is None:
        return None
    return case.verdict(Cause.GANG_INCOMPLETE, Severity.WAITING, f"{gang.pod_name(absent)} does not exist")


def _what_is_unready(case: _Case) -> str:
    worst = case.worst_pod
    return f"; now, {worst.pod}: {worst.summary}" if worst else ""


def _recovery_wait(case: _Case, gang: Gang) -> str:
    if not (case.incidents and any(map(is_gated, gang.pods.values())) and placement_of(gang, []).recover):
        return ""
    advice = advice_from(case.incidents, gang, case.now)
    if advice.not_before is None:
        return ""
    left = span((advice.not_before - case.now).total_seconds())
    return f"; it waits at the gate for {left} more, after {advice.failures} failures in a row"
