"""What `lwsctl diagnose` concludes from a snapshot."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

import msgspec

from lwsctl.errors import ExitCode, InputError
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.inputs.targets import Kind
from lwsctl.kube.client import Client
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.types.meta import ObjectMeta, meta_of
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.verdict import Cause, Evidence, Severity, root_cause_first
from lwsctl.reports.fit import room_wants
from lwsctl.reports.gang_room import waits_for_nodes
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import LiveSource, Snapshot
from lwsctl.reports.survey import Survey, refused_creation, survey
from lwsctl.rollouts.service.model import ROLLING_SERVICES, RollingService
from lwsctl.rollouts.state import ABORTED, DEADLINE_PASSED

T = TypeVar("T")


def examine(snapshot: Snapshot, selection: Selection, now: datetime, accelerators: Accelerators) -> Survey:
    found = survey(snapshot, selection, now, accelerators)
    service = _named(snapshot.services, selection) if selection.kind is Kind.SERVICE else None
    return with_service(found, service, snapshot, now) if service else found


def require_target(snapshot: Snapshot, selection: Selection, found: Survey) -> None:
    """Raises InputError if a target was named and nothing shows that it exists."""
    if selection.target is None:
        return
    missing = InputError(f"{selection.target} was not found{selection.where}")
    if selection.kind is Kind.SERVICE:
        if _named(snapshot.services, selection):
            return
        if snapshot.lists(ROLLING_SERVICES):
            raise missing
    if not found.is_empty or selection.matchers:
        return
    if selection.kind is not Kind.POD and _named(snapshot.all(STATEFUL_SETS), selection) is not None:
        return
    if (selection.namespace, str(selection.target)) in snapshot.workloads and selection.kind is Kind.DISAGGREGATED_SET:
        raise InputError(f"{selection.target} has no pods: check the LeaderWorkerSet controller")
    if selection.kind is Kind.LWS and _named(snapshot.all(LEADER_WORKER_SETS), selection) is not None:
        raise InputError(f"{selection.target} has no StatefulSet and no pods: check the LeaderWorkerSet controller")
    raise missing


def exit_code(found: Survey, *, partly_unread: bool) -> ExitCode:
    """A file with a part that could not be read gets no clean bill of health."""
    if found.failing:
        return ExitCode.FOUND_PROBLEMS
    return ExitCode.COULD_NOT if partly_unread else ExitCode.FINE


def _named(objects: Iterable[T], selection: Selection) -> T | None:
    return next((obj for obj in objects if selection.names(meta_of(obj))), None)


def read_for_diagnosis(client: Client, source: LiveSource) -> Snapshot:
    """Reads the nodes, and every namespace's pods, only if a pod waits for a node."""
    snapshot = source.read()
    if waits_for_nodes(snapshot):
        wants = [want for want in room_wants() if not (want.field and snapshot.all_pods is not None)]
        LiveSource(client, wants).read_into(snapshot)
    return snapshot


_NEAREST_CAUSE = {DEADLINE_PASSED: Cause.DEADLINE_EXCEEDED}


def with_service(found: Survey, service: RollingService, snapshot: Snapshot, now: datetime) -> Survey:
    """Adds a verdict for the pod that failed a revision and has been rolled away, or that cannot be created."""
    meta, status, failure = service.metadata, service.status, service.status.failure
    controller = f"{meta.name}-{status.update_revision}"
    name = failure.pod if failure and failure.pod else controller
    blank = diagnose(Pod(ObjectMeta(name, meta.namespace)), (), now)
    if failure and failure.cause != ABORTED and not any(each.pod == name and each.failing for each in found.verdicts):
        known = Cause(failure.cause) if failure.cause in set(Cause) else None
        verdict = msgspec.structs.replace(
            blank,
            cause=known or _NEAREST_CAUSE.get(failure.cause, Cause.ADMISSION_REJECTED),
            severity=Severity.FAILING,
            summary=status.message or failure.message,
            evidence=Evidence(failure.cause, failure.message),
            hint=f"Correct the template, or use lwsctl rollout retry or undo on {meta.name}.",
        )
    elif any(each.metadata.name == controller and each.refusal for each in snapshot.controllers) and (
        refusals := [
            each for each in snapshot.events if each.reason == "FailedCreate" and each.about.name == controller
        ]
    ):
        verdict = refused_creation(blank, max(refusals, key=lambda each: each.last_seen))
    else:
        return found
    others = [each for each in found.verdicts if each.pod != name]
    return replace(found, verdicts=sorted([verdict, *others], key=root_cause_first))
