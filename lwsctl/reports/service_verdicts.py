"""What a diagnosis of a RollingService adds to that of its pods."""

from dataclasses import replace
from datetime import datetime

import msgspec

from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.verdict import Cause, Evidence, Severity, root_cause_first
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.survey import Survey, refused_creation
from lwsctl.rollouts.service.model import RollingService
from lwsctl.rollouts.state import ABORTED, DEADLINE_PASSED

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
