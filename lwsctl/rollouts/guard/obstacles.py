"""Why the guard cannot act on a workload, from wherever it could leave word of that."""

import hashlib
from collections.abc import Iterable

from lwsctl.errors import LwsctlError
from lwsctl.kube.types.objects import Event
from lwsctl.rollouts.guard.holds.choice import hold_on
from lwsctl.rollouts.guard.workload import GuardedWorkload
from lwsctl.rollouts.state import CANNOT_GUARD, Obstacle, Reason
from lwsctl.runtime.events import Note
from lwsctl.wording import brief
from lwsctl.workloads.labels import ROLLOUT

_ABOUT_STATE = "lwsctl.io/about-state"


def why_unguardable(guarded: GuardedWorkload) -> str | None:
    if guarded.is_state_unreadable:
        return f"annotation {ROLLOUT} cannot be read; remove it"
    return hold_on(guarded).why_unusable()


def evident_obstacle(guarded: GuardedWorkload) -> Obstacle | None:
    """One that the object itself shows, with or without a controller."""
    if guarded.has_opted_out:
        return None
    if why := why_unguardable(guarded):
        return Obstacle(Reason.UNGUARDABLE, f"it is not guarded: {why}", guarded.metadata.generation)
    if errors := guarded.settings.errors:
        return Obstacle(Reason.INVALID_ANNOTATION, errors[0].message, guarded.metadata.generation)
    return None


def obstacle_of(guarded: GuardedWorkload, events: Iterable[Event] = ()) -> Obstacle | None:
    """The present one. `events` matter where the guard may not write to the workload at all."""
    if evident := evident_obstacle(guarded):
        return evident
    state = guarded.state
    stored = state.blocked if state else None
    # An edit of an annotation ends the evident ones without raising the generation.
    is_evident_kind = stored is not None and stored.reason in (Reason.UNGUARDABLE, Reason.INVALID_ANNOTATION)
    if stored and stored.generation >= guarded.metadata.generation and not is_evident_kind:
        return stored
    for event in events:
        if event.reason == CANNOT_GUARD and event.metadata.annotations.get(_ABOUT_STATE) == _state_digest(guarded):
            return Obstacle(Reason.REQUEST_FAILED, event.text, guarded.metadata.generation)
    return None


def event_instead_of_state(guarded: GuardedWorkload, obstacle: Obstacle) -> Note:
    """The Event for an obstacle that could not be stored. It counts until the spec or the state next changes."""
    facts = ((_ABOUT_STATE, _state_digest(guarded)),)
    return Note(guarded.workload.reference, "Warning", CANNOT_GUARD, obstacle.message, facts=facts, standing=True)


def _state_digest(guarded: GuardedWorkload) -> str:
    meta = guarded.metadata
    return hashlib.sha256(f"{meta.uid} {meta.generation} {guarded.annotations.get(ROLLOUT)}".encode()).hexdigest()[:16]


class TemplateLost(LwsctlError):
    """The stable template has to be written back, and its copy is gone."""


def obstacle_from(error: Exception) -> Obstacle:
    if isinstance(error, TemplateLost):
        return Obstacle(Reason.TEMPLATE_LOST, f"the guard cannot go back, since {error}; apply that version yourself")
    if isinstance(error, LwsctlError):
        return Obstacle(
            Reason.REQUEST_FAILED, f"the guard cannot act, since a request failed: {brief(str(error), 500)}"
        )
    return Obstacle(Reason.REQUEST_FAILED, f"the guard cannot act, since it crashes with {type(error).__name__}")
