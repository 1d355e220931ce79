"""Decides, for someone who is waiting on a guarded rollout, how it stands. The verdicts are the guard's."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from lwsctl.errors import InputError
from lwsctl.inputs.times import later
from lwsctl.kube.types.objects import Event
from lwsctl.pods.verdict import general_hint
from lwsctl.rollouts import progress as clocks
from lwsctl.rollouts.gate.hold import has_started
from lwsctl.rollouts.guard.obstacles import obstacle_of
from lwsctl.rollouts.guard.settings import GuardSettings, guard_settings
from lwsctl.rollouts.guard.state import GuardState, state_of
from lwsctl.rollouts.guard.subject import AtTheGate, Subject, replicas_of
from lwsctl.rollouts.state import Phase, failure_message
from lwsctl.rollouts.waiting import Goal, WaitResult, WaitState
from lwsctl.wording import span
from lwsctl.workloads.model import Gang


class GuardFollower:
    """If `pinned`, it is the template as first seen that has to roll out."""

    def __init__(self, goal: Goal, *, pinned: bool = False, soak: float = 0.0) -> None:
        self._goal = goal
        self._pinned = pinned
        self._soak = soak
        self._revision: str | None = None

    def look(self, lws: Subject, gangs: Mapping[int, Gang], events: Iterable[Event], now: datetime) -> WaitResult:
        """Raises InputError if the awaited revision has been superseded."""
        state, settings = state_of(lws), guard_settings(lws.metadata.annotations)
        retry_is_due = state is not None and settings.retry_token not in ("", state.retry_token)
        if (obstacle := obstacle_of(lws, events)) and not retry_is_due and self._goal is not Goal.PAUSED:
            failed = f"{state.message}; " if state and state.failure else ""
            return WaitResult(WaitState.FAILED, failed + obstacle.message)
        if state is None or not _has_answered(lws, state, settings):
            return WaitResult(WaitState.UNANSWERED, "waiting for the controller")
        failure = state.failure
        self._revision = self._revision or state.update_revision
        if self._pinned and self._revision not in (None, state.update_revision, state.reverted):
            raise InputError(f"someone changed the template again, so revision {self._revision} will not roll out")
        if self._goal is Goal.PAUSED:
            return WaitResult(WaitState.SUCCEEDED, state.message)
        if self._goal is Goal.ROLLED_BACK and failure is None:
            return WaitResult(WaitState.FAILED, f"the abort came too late: {state.message}")
        if failure and self._goal is not Goal.ROLLED_BACK:
            hint = failure.hint or general_hint(failure.cause)
            return WaitResult(WaitState.FAILED, state.message, hint=hint, incident=failure.incident)

        regular = [gang for index, gang in gangs.items() if index < replicas_of(lws) or isinstance(lws, AtTheGate)]
        settled = (state.phase is Phase.HEALTHY or failure is not None) and all(
            each.revision == state.stable_revision for each in gangs.values()
        )
        soaked = [
            gang
            for gang in regular
            if gang.ready_since and (not self._soak or now >= later(gang.ready_since, self._soak))
        ]
        if settled and len(soaked) >= replicas_of(lws):
            return WaitResult(
                WaitState.SUCCEEDED,
                failure_message(failure, f"rolled back to {state.stable_revision}") if failure else state.message,
            )
        return WaitResult(
            WaitState.WAITING,
            f"{state.message}; {len(soaked)} of {replicas_of(lws)} groups ready"
            if settled and not failure
            else state.message,
        )


def _has_answered(lws: Subject, state: GuardState, settings: GuardSettings) -> bool:
    """Commands are annotations, which raise no generation."""
    abort_is_due = settings.aborted == state.update_revision != state.stable_revision and state.failure is None
    pause_is_due = settings.paused and state.phase not in (Phase.PAUSED, Phase.DEGRADED)
    retry_is_due = settings.retry_token not in ("", state.retry_token)
    return state.observed_generation >= lws.metadata.generation and not (abort_is_due or pause_is_due or retry_is_due)


def clock_of(lws: Subject, gang: Gang, now: datetime) -> str:
    """What a group is waiting on, for a person to read."""
    state, settings = state_of(lws), guard_settings(lws.metadata.annotations)
    if state is None or state.failure or gang.revision != state.update_revision:
        return ""
    if isinstance(lws, AtTheGate) and not (has_started(gang) or state.canary_passed or gang.name in state.admitted):
        return "the canary"
    if gang.ready:
        ends = later(state.soak_since, settings.soak or 0) if state.soak_since else None
        return f"soak, {span((ends - now).total_seconds())} left" if ends else ""
    due = clocks.deadline_at(state.progress, settings.deadline) if state.progress else None
    return f"deadline in {span((due - now).total_seconds())}" if due else "clock stopped" if state.progress else ""
