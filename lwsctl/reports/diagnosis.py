"""What `lwsctl diagnose` concludes from a snapshot."""

from dataclasses import replace
from datetime import datetime

import msgspec

from lwsctl.errors import ExitCode, InputError
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.inputs.targets import Kind
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.verdict import Cause, Evidence, Severity, root_cause_first
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.survey import Survey, refused_creation, survey
from lwsctl.rollouts.lookup import ROLLING_SERVICES, is_refused_pods, service_views
from lwsctl.rollouts.state import ABORTED, DEADLINE_PASSED
from lwsctl.rollouts.view import RolloutView
from lwsctl.workloads.registry import essential_resources


def examine(snapshot: Snapshot, selection: Selection, now: datetime, accelerators: Accelerators) -> Survey:
    found = survey(snapshot, selection, now, accelerators)
    service = _service_of(snapshot, selection)
    return with_service(found, service, snapshot, now) if service else found


def require_target(snapshot: Snapshot, selection: Selection, found: Survey) -> None:
    """Raises InputError if a target was named and nothing shows that it exists."""
    if selection.target is None:
        return
    missing = InputError(f"{selection.target} was not found{selection.where}")
    if selection.kind is Kind.SERVICE:
        if _service_of(snapshot, selection):
            return
        if snapshot.objects.has_all(ROLLING_SERVICES):
            raise missing
    if not found.is_empty or selection.matchers:
        return
    pod_makers = (obj for resource in essential_resources() for obj in snapshot.objects.all(resource))
    if selection.kind is not Kind.POD and any(selection.names(obj.metadata) for obj in pod_makers):
        return  # it may be scaled to nothing
    for workload in snapshot.workloads.values():
        if workload.target == selection.target and selection.names(workload.metadata):
            raise InputError(f"{workload.target} has no pods: check the {workload.reference.kind} controller")
    raise missing


def _service_of(snapshot: Snapshot, selection: Selection) -> RolloutView | None:
    services = service_views(snapshot.objects) if selection.kind is Kind.SERVICE else ()
    return next((service for service in services if selection.names(service.metadata)), None)


def exit_code(found: Survey, *, partly_unread: bool) -> ExitCode:
    """A file with a part that could not be read gets no clean bill of health."""
    if found.failing:
        return ExitCode.FOUND_PROBLEMS
    return ExitCode.COULD_NOT if partly_unread else ExitCode.FINE


_NEAREST_CAUSE = {DEADLINE_PASSED: Cause.DEADLINE_EXCEEDED}


def with_service(found: Survey, service: RolloutView, snapshot: Snapshot, now: datetime) -> Survey:
    """Adds a verdict for the pod that failed a revision and has been rolled away, or that cannot be created."""
    meta, failure = service.metadata, service.failure
    controller = f"{meta.name}-{service.update_revision}"
    name = failure.pod if failure and failure.pod else controller
    blank = diagnose(Pod(ObjectMeta(name, meta.namespace)), (), now)
    if (
        failure
        and failure.cause != ABORTED
        and not any(verdict.pod == name and verdict.failing for verdict in found.verdicts)
    ):
        known = Cause(failure.cause) if failure.cause in set(Cause) else None
        verdict = msgspec.structs.replace(
            blank,
            cause=known or _NEAREST_CAUSE.get(failure.cause, Cause.ADMISSION_REJECTED),
            severity=Severity.FAILING,
            summary=service.message or failure.message,
            evidence=Evidence(failure.cause, failure.message),
            hint=f"Correct the template, or use lwsctl rollout retry or undo on {meta.name}.",
        )
    elif is_refused_pods(service, snapshot.objects) and (
        refusals := [
            event for event in snapshot.events if event.reason == "FailedCreate" and event.about.name == controller
        ]
    ):
        verdict = refused_creation(blank, max(refusals, key=lambda event: event.last_seen))
    else:
        return found
    others = [verdict for verdict in found.verdicts if verdict.pod != name]
    return replace(found, verdicts=sorted([verdict, *others], key=root_cause_first))
