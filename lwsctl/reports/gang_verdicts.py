"""Judges gangs as wholes and over time, which the pods of one instant cannot show. It is pure."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.settings import placement_of
from lwsctl.incidents.history import (
    HEALED_SECONDS,
    LOOP_INCIDENTS,
    count_since,
    is_in_restart_loop,
    of_present_revision,
    restarts_since,
    times_of,
)
from lwsctl.incidents.model import Incident
from lwsctl.incidents.recovery import advice_from
from lwsctl.incidents.stalls.restarts import is_stalled_in
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import natural_order
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import Json, join_key, split_key
from lwsctl.lws.labels import RECREATE_GROUP
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.verdict import PRECEDENCE, SEVERITY_ORDER, Cause, Severity, Verdict
from lwsctl.reports.exit_logs import culprits_first
from lwsctl.reports.gang_room import RoomJudge, lone_leader_hint, with_room
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot
from lwsctl.wording import counted, span
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang
from lwsctl.workloads.registry import split_workload

_HOUR = timedelta(hours=1)
# What the victims of a failure show. The Incident says more than any of these.
_AFTERMATH = (Cause.EXITED_WITH_ERROR, Cause.KILLED, Cause.CRASH_LOOP_BACK_OFF, Cause.NOT_READY)
_RECREATED = re.compile(r"Worker pod (\S+) failed, deleted leader pod (\S+) ")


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


@dataclass
class _Past:
    """A gang's failures: from its Incidents, or failing those from LWS's Events."""

    workload: str
    times: list[datetime]
    last_hour: int
    summary: str
    hint: str
    cause: Cause
    signature: str | None = None
    has_ended: bool = False


def judge_gangs(
    snapshot: Snapshot, selection: Selection, verdicts: Sequence[Verdict], now: datetime, room: RoomJudge
) -> list[GangVerdict]:
    """A verdict for each gang that exists, and for each that is between two incarnations of a restart loop."""
    of_pods: defaultdict[str, list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        of_pods[join_key(verdict.namespace, verdict.gang or "")].append(verdict)
    gangs = {gang.key: gang for gang in snapshot.gangs}
    from_events = {
        key: past for key, past in _from_events(snapshot, now).items() if key not in snapshot.incidents_by_gang
    }
    pasts = from_events | _from_incidents(snapshot, gangs, now)
    found = []
    for key in gangs.keys() | pasts.keys():
        gang, past, (namespace, name) = gangs.get(key), pasts.get(key), split_key(key)
        workload = str(gang.workload) if gang else pasts[key].workload
        if not selection.includes_gang(namespace, name, workload, gang.pods.values() if gang else ()):
            continue
        recorded = snapshot.incidents_by_gang.get(key)
        restarts = restarts_since(recorded, now - _HOUR) if recorded else (past.last_hour if past else 0)
        blank = GangVerdict(namespace, name, workload, Cause.HEALTHY, Severity.OK, "is ready", restarts=restarts)
        stalls = (each for each in snapshot.incidents_by_gang.get(key, ()) if gang and is_stalled_in(each, gang))
        if stall := next(stalls, None):
            quiet = span(stall.report.seconds_down(now) - stall.report.down_seconds)
            summary = f"has made no progress for {quiet}{_what_is_unready(of_pods[key])}"
            hint = f"lwsctl gang stacks {name} names the rank, and lwsctl gang restart {name} restarts it."
            found.append(_saying(blank, Cause.STALLED, Severity.FAILING, summary, hint, own=True))
        elif gang and (stopped := gang.stopped_for_good):
            why = f"{stopped[0]}; {past.summary}" if past else stopped[0]
            found.append(_saying(blank, Cause.RESTART_LOOP, Severity.FAILING, why, stopped[1], own=True))
        elif (
            past
            and is_in_restart_loop(past.times, gang, now)
            and (gang or _is_due(snapshot, namespace, name, workload))
        ):
            summary = f"{past.summary}; {counted(past.last_hour, 'time')} in the last hour"
            summary += _recovery_wait(gang, snapshot.incidents_by_gang.get(key, ()), now)
            summary += _what_is_unready(of_pods[key]) if past.has_ended else ""
            loop = _saying(blank, Cause.RESTART_LOOP, Severity.FAILING, summary, past.hint, own=True)
            found.append(msgspec.structs.replace(loop, is_over=gang is not None and gang.ready))
        elif gang and (misfit := with_room(of_pods[key], room.misfit(gang))):
            hint = f"{misfit.hint} {lone_leader_hint(gang)}".strip()
            found.append(_saying(blank, misfit.cause, Severity.FAILING, misfit.summary, hint, own=True))
        elif gang:
            present = _at_present(blank, gang, of_pods[key], past, now)
            if hint := lone_leader_hint(gang):
                present = msgspec.structs.replace(present, hint=hint, own=True)
            is_said = present.cause is Cause.SCHEDULING_GATED
            wait = "" if is_said else _recovery_wait(gang, snapshot.incidents_by_gang.get(key, ()), now)
            found.append(msgspec.structs.replace(present, summary=present.summary + wait))
    return sorted(found, key=worst_first)


def _saying(
    blank: GangVerdict, cause: Cause, severity: Severity, summary: str, hint: str, *, own: bool = False
) -> GangVerdict:
    return msgspec.structs.replace(blank, cause=cause, severity=severity, summary=summary, hint=hint, own=own)


def _at_present(
    blank: GangVerdict, gang: Gang, verdicts: Sequence[Verdict], past: _Past | None, now: datetime
) -> GangVerdict:
    worst = min(verdicts, key=culprits_first, default=None)
    if past and _explains_the_present(past, gang, worst, now):
        summary = f"{span((now - past.times[-1]).total_seconds())} ago {past.summary}"
        summary += _what_is_unready(verdicts) if worst and worst.cause is Cause.NOT_READY else ""
        severity = Severity.FAILING if worst and worst.failing else Severity.WAITING
        said = _saying(blank, past.cause, severity, summary, past.hint, own=True)
        return msgspec.structs.replace(said, signature=past.signature, is_over=gang.ready)
    if worst and worst.severity is not Severity.OK:
        said = _saying(blank, worst.cause, worst.severity, f"{worst.pod}: {worst.summary}", worst.hint)
        return msgspec.structs.replace(said, signature=worst.signature)
    if gang.size_is_disputed and gang.maker:
        summary = f"has {counted(gang.maker.replicas, 'worker')}, and its leader expects {gang.size - 1}"
        hint = f"LWS up to v0.10 does that to a gang that restarts during a resize: lwsctl gang restart {gang.name}."
        return _saying(blank, Cause.GANG_INCOMPLETE, Severity.FAILING, summary, hint, own=True)
    if (absent := next((rank for rank in range(gang.size) if rank not in gang.pods), None)) is not None:
        return _saying(blank, Cause.GANG_INCOMPLETE, Severity.WAITING, f"{gang.pod_name(absent)} does not exist", "")
    return blank


def _explains_the_present(past: _Past, gang: Gang, worst: Verdict | None, now: datetime) -> bool:
    """Whether the gang has just recovered from its last failure, or still suffers from it."""
    if past.cause is Cause.RESTART_LOOP or now >= later(past.times[-1], HEALED_SECONDS):
        return False
    if gang.ready:
        return True
    return not past.has_ended and (worst is None or not worst.failing or worst.cause in _AFTERMATH)


def _what_is_unready(verdicts: Sequence[Verdict]) -> str:
    worst = min(verdicts, key=culprits_first, default=None)
    return f"; now, {worst.pod}: {worst.summary}" if worst and worst.severity is not Severity.OK else ""


def _recovery_wait(gang: Gang | None, incidents: Sequence[Incident], now: datetime) -> str:
    if gang is None or not (incidents and any(map(is_gated, gang.pods.values())) and placement_of(gang, []).recover):
        return ""
    advice = advice_from(incidents, gang, now)
    if advice.not_before is None:
        return ""
    left = span((advice.not_before - now).total_seconds())
    return f"; it waits at the gate for {left} more, after {advice.failures} failures in a row"


def _is_due(snapshot: Snapshot, namespace: str, name: str, workload: str) -> bool:
    """Whether a gang that has no pod should have one.

    It need not after a scale-down, or once its workload is deleted.
    """
    kind, _ = split_workload(workload)
    if kind is None or not snapshot.lists(kind.resource):
        return True
    applied = snapshot.workloads.get((namespace, workload))
    return applied is not None and kind.wants_gang(applied, name)


def _from_incidents(snapshot: Snapshot, gangs: Mapping[str, Gang], now: datetime) -> dict[str, _Past]:
    pasts = {}
    for key, recorded in snapshot.incidents_by_gang.items():
        if not (incidents := of_present_revision(recorded, gangs.get(key))):
            continue
        report = max((each.report for each in incidents), key=lambda each: each.last_seen)
        cause = Cause(report.cause) if report.cause in set(Cause) else Cause.EXITED_WITH_ERROR
        hint = f"{report.hint} lwsctl gang logs -n {split_key(key)[0]} {report.gang} shows the log.".strip()
        pasts[key] = _Past(
            workload=report.workload,
            times=times_of(incidents),
            last_hour=count_since(incidents, now - _HOUR),
            summary=report.story,
            hint=hint,
            cause=cause,
            signature=report.signature,
            has_ended=report.down_since is None,
        )
    return pasts


def _from_events(snapshot: Snapshot, now: datetime) -> dict[str, _Past]:
    """LWS says the same when a worker is deleted by hand, so these count only once they amount to a loop."""
    current = {each.metadata.key: each.metadata.uid for each in snapshot.all(LEADER_WORKER_SETS)}
    hint = f"To keep the logs and learn which rank starts it, run the controller and label the LWS {GANG}=true."
    pasts: dict[str, _Past] = {}
    recreations = (each for each in snapshot.events if each.reason == RECREATE_GROUP and each.last_seen >= now - _HOUR)
    for event in sorted(recreations, key=lambda each: each.last_seen):
        about, match = event.about, _RECREATED.match(event.text)
        if match and about.uid in ("", current.get(join_key(about.namespace, about.name), about.uid)):
            blank = _Past(str(TargetName(Kind.LWS, about.name)), [], 0, "", hint, Cause.RESTART_LOOP)
            past = pasts.setdefault(join_key(about.namespace, match[2]), blank)
            past.times += [event.last_seen] * min(event.times, LOOP_INCIDENTS)
            past.last_hour += event.times
            past.summary = f"LWS keeps recreating it, most recently for pod {match[1]}"
    return pasts
