"""What `lwsctl status` shows: a row for each workload, worst first."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

import msgspec

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.history import restarts_since
from lwsctl.incidents.model import INCIDENTS, Incident, line_of
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import natural_order
from lwsctl.kube.client import Scope, named
from lwsctl.kube.listing import Gap
from lwsctl.kube.resources import CONFIG_MAPS, STATEFUL_SETS
from lwsctl.kube.types.meta import MANAGER
from lwsctl.lws.disaggregated import DISAGGREGATED_SETS
from lwsctl.lws.labels import LWS_REVISION
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.verdict import SEVERITY_ORDER, Cause, Severity
from lwsctl.reports.gang_verdicts import GangVerdict
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot, Want
from lwsctl.reports.survey import survey
from lwsctl.rollouts.gate.observe import target_of
from lwsctl.rollouts.guard.obstacles import CANNOT_GUARD, Reason, obstacle_of, why_unattended
from lwsctl.rollouts.guard.state import holds_partition, state_of
from lwsctl.rollouts.guard.subject import Subject, subjects_of
from lwsctl.rollouts.service.model import ROLLING_SERVICES, RollingService
from lwsctl.rollouts.state import Phase
from lwsctl.runtime.election import LEASES, is_held
from lwsctl.runtime.store import Store
from lwsctl.wording import counted, some_of
from lwsctl.workloads.model import Gang, Workload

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


def status_wants(namespace: str | None) -> list[Want]:
    return [
        *Selection(namespace).wants(members_only=True),
        Want(ROLLING_SERVICES, Scope(namespace), "RollingServices are left out"),
        Want(LEASES, named(None, MANAGER)),
    ]


def statuses(snapshot: Snapshot, now: datetime, accelerators: Accelerators) -> list[WorkloadStatus]:
    found = survey(snapshot, Selection(), now, accelerators)
    verdicts: defaultdict[tuple[str, str], list[GangVerdict]] = defaultdict(list)
    for verdict in found.gangs:
        verdicts[verdict.namespace, verdict.workload].append(verdict)
    gangs: defaultdict[tuple[str, str], list[Gang]] = defaultdict(list)
    for gang in snapshot.gangs:
        gangs[gang.namespace, str(gang.workload)].append(gang)
    replicated = {place: workload for place, workload in snapshot.workloads.items() if workload.replicated}
    config_maps = Store.of(snapshot.all(CONFIG_MAPS))
    subjects = subjects_of(snapshot.all(LEADER_WORKER_SETS), snapshot.all(DISAGGREGATED_SETS), config_maps)
    sets = {(each.metadata.namespace, str(target_of(each))): each for each in subjects}
    recorded: defaultdict[tuple[str, str], dict[str, Incident]] = defaultdict(dict)
    for incident in (incident for own in snapshot.incidents_by_gang.values() for incident in own):
        recorded[incident.metadata.namespace, incident.report.workload][incident.metadata.name] = incident
    rows = []
    for place in {*gangs, *replicated}:
        row = _of_gangs(*place, replicated.get(place), gangs[place], verdicts[place])
        if any(gang.lineage or gang.role for gang in gangs[place]):  # its failed gangs may be gone
            row = msgspec.structs.replace(
                row, restarts=restarts_since(recorded[place].values(), now - timedelta(hours=1))
            )
        rows.append(_with_guard(row, sets[place], gangs[place], snapshot, now) if place in sets else row)
    rows += [_of_service(each) for each in snapshot.services]
    return sorted(rows, key=_worst_first)


def _worst_first(row: WorkloadStatus) -> tuple[object, ...]:
    """A workload in which every group serves comes after those in which some do not, whatever befell it earlier."""
    serving = min(1.0, row.ready / row.desired) if row.desired else 1.0
    urgency = (serving == 1, SEVERITY_ORDER[row.severity], serving, -row.restarts)
    return *urgency, row.namespace, natural_order(row.workload)


def history_notes(snapshot: Snapshot, now: datetime) -> list[str]:
    """Why the rows may know too little of the past."""
    if snapshot.gaps.get(INCIDENTS.kind) is Gap.NOT_INSTALLED:
        return ["history is missing: the controller is not installed, so restarts are only what LWS's Events show"]
    if not snapshot.incidents and not any(is_held(lease, now) for lease in snapshot.leases) and snapshot.lists(LEASES):
        return (
            ["history is missing: no incident is on record, and no controller holds a lease"] if snapshot.gangs else []
        )
    outside = sorted({str(gang.workload) for gang in snapshot.gangs if not gang.opted_in})
    return [f"history is missing for {some_of(outside)}: lwsctl enable opts a workload in"] if outside else []


def _of_gangs(
    namespace: str,
    workload: str,
    applied: Workload | None,
    gangs: Sequence[Gang],
    verdicts: Sequence[GangVerdict],
) -> WorkloadStatus:
    desired = applied.shape.gangs if applied else len(gangs)
    stalled = {each.gang for each in verdicts if each.cause is Cause.STALLED and each.severity is Severity.FAILING}
    ready = sum(gang.ready and not gang.size_is_disputed and gang.name not in stalled for gang in gangs)
    revisions = list(dict.fromkeys(gang.revision for gang in reversed(gangs) if gang.revision))
    row = WorkloadStatus(
        namespace,
        workload,
        ready,
        desired,
        next(iter(revisions), None),
        Phase.HEALTHY,
        sum(each.restarts for each in verdicts),
        roles=tuple(
            RoleStatus(role, sum(gang.ready for gang in gangs if gang.role == role), shape.gangs)
            for role, shape in (applied.roles.items() if applied else ())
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
    return row


def _with_guard(
    row: WorkloadStatus, lws: Subject, gangs: Sequence[Gang], snapshot: Snapshot, now: datetime
) -> WorkloadStatus:
    """What is wrong now comes first. A failing group outranks a rollout that is under way, or was rolled back."""

    def saying(phase: str, cause: str | None, severity: Severity, summary: str) -> WorkloadStatus:
        return msgspec.structs.replace(row, phase=phase, cause=cause, severity=severity, summary=summary)

    state = state_of(lws)
    if obstacle := obstacle_of(lws, snapshot.events):
        if row.severity is Severity.FAILING:
            return msgspec.structs.replace(row, summary=f"{row.summary}; {obstacle.message}")
        if obstacle.reason == Reason.UNGUARDABLE:
            return saying(row.phase, CANNOT_GUARD, Severity.WAITING, obstacle.message)
        return saying(Phase.PAUSED, CANNOT_GUARD, Severity.FAILING, obstacle.message)
    leaders = snapshot.finder.objects.get(STATEFUL_SETS, lws.metadata.namespace, lws.metadata.name) if gangs else None
    wanted = leaders.metadata.labels.get(LWS_REVISION) if leaders else None
    if holds_partition(lws) and wanted and wanted != ((state and state.update_revision) or row.revision):
        why = why_unattended(snapshot.leases, row.namespace, now)
        way_out = why or f"start the controller, or lwsctl rollout release {row.workload}"
        return saying(Phase.PAUSED, "Unattended", Severity.FAILING, f"nobody is acting on revision {wanted}: {way_out}")
    if state and (failure := state.failure):
        is_rolled_back = all(gang.revision != failure.revision for gang in gangs)
        line = line_of(failure.incident, snapshot.incidents)
        story = f"{state.message}; its log says: {line}" if line else state.message
        if is_rolled_back and row.ready >= row.desired and row.severity is Severity.OK:
            return saying(Phase.DEGRADED, failure.name, Severity.FAILING, f"rolled back, and all groups serve: {story}")
        if is_rolled_back and row.cause not in (None, *_ON_ITS_WAY):
            return saying(Phase.DEGRADED, row.cause, Severity.FAILING, f"{row.summary}; earlier, {story}")
        return saying(Phase.DEGRADED, failure.name, Severity.FAILING, story)
    if state and state.phase is not Phase.HEALTHY and row.severity is not Severity.FAILING:
        return saying(state.phase, row.cause, Severity.WAITING, state.message)
    return row


def _of_service(service: RollingService) -> WorkloadStatus:
    meta, status = service.metadata, service.status
    severities = {
        Phase.DEGRADED.value: Severity.FAILING,
        Phase.HEALTHY.value: Severity.OK,
        Phase.STOPPED.value: Severity.OK,
    }
    severity = severities.get(status.phase or "", Severity.WAITING)
    return WorkloadStatus(
        meta.namespace,
        str(TargetName(Kind.SERVICE, meta.name)),
        status.available_replicas or 0,
        service.spec.replicas,
        status.update_revision,
        status.phase or Phase.PROGRESSING,
        cause=status.failure.cause if status.failure else None,
        severity=severity,
        summary="" if severity is Severity.OK else status.message or "no controller has answered",
    )
