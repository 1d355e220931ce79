"""Turns a plan into the status to store and the Events to record."""

from collections.abc import Iterator
from datetime import datetime

from lwsctl.kube.types.meta import find_condition
from lwsctl.rollouts.service.counts import ObservedService
from lwsctl.rollouts.service.model import ROLLING_SERVICES, ObservedCondition, RollingService, Status
from lwsctl.rollouts.service.planner import Plan
from lwsctl.rollouts.state import Phase
from lwsctl.runtime.events import Note


def status_after(
    service: RollingService, revision: str, plan: Plan, observed: ObservedService, now: datetime
) -> Status:
    generation, current = service.metadata.generation, observed.find(revision)
    reason = plan.failure.cause if plan.failure and plan.phase == Phase.DEGRADED else plan.phase

    def condition(kind: str, holds: bool) -> ObservedCondition:
        before = find_condition(service.status.conditions, kind)
        since = before.last_transition_time if before and before.status == str(holds) else now.replace(microsecond=0)
        return ObservedCondition(
            kind, str(holds), reason, plan.message if holds or kind == "Ready" else "", since, generation
        )

    return Status(
        observed_generation=generation,
        phase=plan.phase,
        message=plan.message,
        replicas=sum(counted.live for counted in observed.revisions),
        updated_replicas=current.live if current else 0,
        ready_replicas=sum(counted.ready for counted in observed.revisions),
        available_replicas=observed.available,
        selector=service.selector,
        stable_revision=plan.stable,
        update_revision=revision,
        observed_retry_token=service.spec.retry_token or service.status.observed_retry_token,
        failure=plan.failure,
        progress=plan.progress,
        conditions=(
            condition("Ready", plan.ready),
            condition("Reconciling", plan.phase == Phase.PROGRESSING),
            condition("Stalled", plan.phase == Phase.DEGRADED),
        ),
    )


def only_counts_differ(service: RollingService, status: Status) -> bool:
    """Whether losing this status would cost only a moment on a clock, since the rest can be worked out again."""

    def without_counts(stored: Status) -> object:
        progress = stored.progress
        last_step = progress and progress.last_step_time if service.spec.strategy.step_interval_seconds else None
        verdicts = (
            stored.phase,
            stored.failure,
            stored.stable_revision,
            [condition.status for condition in stored.conditions],
        )
        return stored.observed_generation, verdicts, progress and progress.revision, last_step

    return status.phase == Phase.PROGRESSING and without_counts(service.status) == without_counts(status)


def announcements(service: RollingService, status: Status) -> Iterator[Note]:
    """The Events for going from the service's stored status to this one."""
    about, before = ROLLING_SERVICES.reference(service), service.status
    if status.failure and status.failure != before.failure:
        yield Note(about, "Warning", status.failure.cause, status.message or "", essential=True)
    if status.stable_revision != before.stable_revision and not status.failure:
        yield Note(about, "Normal", "RolloutComplete", f"revision {status.stable_revision} is stable", essential=True)
    if status.phase != before.phase and status.phase in (Phase.PAUSED, Phase.STOPPED):
        yield Note(about, "Normal", status.phase, status.message or "", essential=True)
