"""What `lwsctl status` shows: a row for each workload, worst first."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.allowance import DROPPED
from lwsctl.incidents.history import restarts_since
from lwsctl.incidents.model import INCIDENTS, by_workload, line_of
from lwsctl.incidents.scope import RECORD_ALL, is_ignored
from lwsctl.inputs.text import natural_order
from lwsctl.kube.listing import Gap
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.objects import Event
from lwsctl.pods.verdict import SEVERITY_ORDER, Cause, Severity
from lwsctl.reports.gang_verdicts import GangVerdict
from lwsctl.reports.holds import why_unattended
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.survey import survey
from lwsctl.rollouts.lookup import guard_views, service_views
from lwsctl.rollouts.state import CANNOT_GUARD, Phase, Reason
from lwsctl.rollouts.view import RolloutView
from lwsctl.runtime.election import DISABLED, LEASES, is_held, listed_on
from lwsctl.runtime.store import Store
from lwsctl.wording import counted, some_of
from lwsctl.workloads.model import Gang, GangPhase, Workload, workload_key

_ON_ITS_WAY = (Cause.STARTING, Cause.TERMINATING, Cause.GANG_INCOMPLETE, Cause.SCHEDULING_GATED)


class RoleStatus(msgspec.Struct, frozen=True):
    name: str
    ready: int
    desired: int


class WorkloadStatus(msgspec.Struct, frozen=True):
    """`ready` and `desired` count groups, or a RollingService's pods. `restarts` are those of the last hour."""

    namespace: str
    workload: str
    ready: int
    desired: int
    revision: str | None
    phase: str
    restarts: int = 0
    cause: str | None = None
    severity: Severity = Severity.OK
    summary: str = ""
    roles: tuple[RoleStatus, ...] = ()


def statuses(snapshot: Snapshot, now: datetime, accelerators: Accelerators) -> list[WorkloadStatus]:
    found = survey(snapshot, Selection(), now, accelerators)
    verdicts: defaultdict[str, list[GangVerdict]] = defaultdict(list)
    for verdict in found.gangs:
        verdicts[workload_key(verdict.namespace, verdict.workload)].append(verdict)
    gangs: defaultdict[str, list[Gang]] = defaultdict(list)
    for gang in snapshot.gangs:
        gangs[gang.workload_key].append(gang)
    replicated = {key: workload for key, workload in snapshot.workloads.items() if workload.replicated}
    guarded = guard_views(snapshot.objects, snapshot.events)
    rollouts = {workload_key(rollout.metadata.namespace, rollout.target): rollout for rollout in guarded}
    recorded = Store.of(incident for own in snapshot.incidents_by_gang.values() for incident in own)
    rows = []
    for key in {*gangs, *replicated}:
        workload = replicated.get(key) or next((gang.workload for gang in gangs[key] if gang.is_lone), None)
        row = _of_gangs(key, workload, gangs[key], verdicts[key])
        if any(gang.role or not gang.keeps_its_name for gang in gangs[key]):  # its failed gangs may be gone
            restarts = restarts_since(recorded.by_index(by_workload, key), now - timedelta(hours=1))
            row = msgspec.structs.replace(row, restarts=restarts)
        rows.append(_with_guard(row, rollouts[key], gangs[key], snapshot, now) if key in rollouts else row)
    rows += map(_of_service, service_views(snapshot.objects))
    if snapshot.asked_for:
        named = {str(gang.workload_name) for gang in snapshot.gangs if gang.name == snapshot.asked_for.name}
        rows = [row for row in rows if row.workload in (str(snapshot.asked_for), *named)]
    return sorted(rows, key=_worst_first)


def _worst_first(row: WorkloadStatus) -> tuple[object, ...]:
    """A workload in which every group serves comes after those in which some do not, whatever befell it earlier."""
    is_due = row.desired and row.severity is not Severity.OK
    serving = min(1.0, row.ready / row.desired) if is_due else 1.0
    urgency = (serving == 1, SEVERITY_ORDER[row.severity], serving, -row.restarts)
    return *urgency, row.namespace, natural_order(row.workload)


def history_notes(snapshot: Snapshot, now: datetime) -> list[str]:
    """Why the rows may know too little of the past."""
    objects = snapshot.objects
    if objects.gap(INCIDENTS) is Gap.NOT_INSTALLED:
        return ["history is missing: the controller is not installed, so restarts are only what LWS's Events show"]
    has_no_controller = objects.has_all(LEASES) and not any(is_held(lease, now) for lease in objects.all(LEASES))
    if snapshot.gangs and has_no_controller and not snapshot.incidents:
        return ["history is missing: no incident is on record, and no controller holds a lease"]
    leader_records_all = not any(RECORD_ALL in listed_on(lease, DISABLED) for lease in objects.all(LEASES))
    unasked = (gang for gang in snapshot.gangs if not (gang.opted_in or is_ignored(gang)))
    outside = {str(gang.workload_name) for gang in unasked if not (leader_records_all and snapshot.is_recorded(gang))}
    notes = [f"history is missing for {some_of(sorted(outside))}: lwsctl enable opts a workload in"] if outside else []
    return notes + dropped_notes(snapshot.events)


def dropped_notes(events: Sequence[Event]) -> list[str]:
    """The latest word from each namespace."""
    dropped = sorted((event for event in events if event.reason == DROPPED), key=lambda event: event.last_seen)
    return list({event.about.namespace: event.text for event in dropped}.values())


def _of_gangs(
    key: str,
    workload: Workload | None,
    gangs: Sequence[Gang],
    verdicts: Sequence[GangVerdict],
) -> WorkloadStatus:
    namespace, _, name = key.partition("/")
    desired = workload.shape.gangs if workload else len(gangs)
    stalled = {
        verdict.gang for verdict in verdicts if verdict.cause is Cause.STALLED and verdict.severity is Severity.FAILING
    }
    ready = sum(gang.ready and not gang.size_is_disputed and gang.name not in stalled for gang in gangs)
    revisions = list(dict.fromkeys(gang.revision for gang in reversed(gangs) if gang.revision))
    row = WorkloadStatus(
        namespace=namespace,
        workload=name,
        ready=ready,
        desired=desired,
        revision=next(iter(revisions), None),
        phase=Phase.HEALTHY,
        restarts=sum(verdict.restarts for verdict in verdicts),
        roles=tuple(
            RoleStatus(role, sum(gang.ready for gang in gangs if gang.role == role), shape.gangs)
            for role, shape in (workload.roles.items() if workload else ())
        ),
    )
    worst = verdicts[0] if verdicts and verdicts[0].severity is not Severity.OK else None
    if worst:
        severity = min((verdict.severity for verdict in verdicts), key=SEVERITY_ORDER.__getitem__)
        phase = Phase.DEGRADED if severity is Severity.FAILING else Phase.PROGRESSING
        summary = f"{worst.gang}: {worst.summary}" if worst.own else worst.summary
        row = msgspec.structs.replace(row, phase=phase, cause=worst.name, severity=severity, summary=summary)
    elif len(gangs) < desired:
        summary = f"{counted(desired - len(gangs), 'group')} yet to be made"
        row = msgspec.structs.replace(
            row, phase=Phase.PROGRESSING, cause=Cause.STARTING, severity=Severity.WAITING, summary=summary
        )
    elif len(revisions) > 1:
        row = msgspec.structs.replace(row, phase=Phase.PROGRESSING, summary=f"runs {len(revisions)} revisions")
    if gangs and all(gang.phase.is_at_rest for gang in gangs):
        newest = max(gangs, key=lambda gang: gang.born or LONG_AGO)
        row = msgspec.structs.replace(row, phase=newest.phase)
        if worst is None:
            why = verdicts[0] if verdicts and newest.phase is GangPhase.FAILED else None
            said = {"cause": why.name, "summary": why.summary} if why else {"cause": None, "summary": ""}
            row = msgspec.structs.replace(row, severity=Severity.OK, **said)
    return row


def _with_guard(
    row: WorkloadStatus, rollout: RolloutView, gangs: Sequence[Gang], snapshot: Snapshot, now: datetime
) -> WorkloadStatus:
    """What is wrong now comes first. A failing group outranks a rollout that is under way, or was rolled back."""

    def saying(phase: str, cause: str | None, severity: Severity, summary: str) -> WorkloadStatus:
        return msgspec.structs.replace(row, phase=phase, cause=cause, severity=severity, summary=summary)

    if obstacle := rollout.obstacle:
        if row.severity is Severity.FAILING:
            return msgspec.structs.replace(row, summary=f"{row.summary}; {obstacle.message}")
        if obstacle.reason == Reason.UNGUARDABLE:
            return saying(row.phase, CANNOT_GUARD, Severity.WAITING, obstacle.message)
        return saying(Phase.PAUSED, CANNOT_GUARD, Severity.FAILING, obstacle.message)
    wanted = rollout.held_revision if gangs else None
    if wanted and wanted != (rollout.update_revision or row.revision):
        why = why_unattended(snapshot.objects.all(LEASES), row.namespace, now)
        way_out = why or f"start the controller, or lwsctl rollout release {row.workload}"
        return saying(Phase.PAUSED, "Unattended", Severity.FAILING, f"nobody is acting on revision {wanted}: {way_out}")
    if failure := rollout.failure:
        is_rolled_back = all(gang.revision != failure.revision for gang in gangs)
        line = line_of(failure.incident, snapshot.incidents)
        story = f"{rollout.message}; its log says: {line}" if line else rollout.message or ""
        if is_rolled_back and row.ready >= row.desired and row.severity is Severity.OK:
            return saying(Phase.DEGRADED, failure.name, Severity.FAILING, f"rolled back, and all groups serve: {story}")
        if is_rolled_back and row.cause not in (None, *_ON_ITS_WAY):
            return saying(Phase.DEGRADED, row.cause, Severity.FAILING, f"{row.summary}; earlier, {story}")
        return saying(Phase.DEGRADED, failure.name, Severity.FAILING, story)
    if rollout.phase and rollout.phase != Phase.HEALTHY and row.severity is not Severity.FAILING:
        return saying(rollout.phase, row.cause, Severity.WAITING, rollout.message or "")
    return row


def _of_service(service: RolloutView) -> WorkloadStatus:
    severity = Severity.FAILING if service.phase == Phase.DEGRADED else Severity.WAITING
    if service.phase in (Phase.HEALTHY, Phase.STOPPED):
        severity = Severity.OK
    return WorkloadStatus(
        namespace=service.metadata.namespace,
        workload=str(service.target),
        ready=service.available,
        desired=service.desired,
        revision=service.update_revision,
        phase=service.phase or Phase.PROGRESSING,
        cause=service.failure.cause if service.failure else None,
        severity=severity,
        summary="" if severity is Severity.OK else service.message or "no controller has answered",
    )
