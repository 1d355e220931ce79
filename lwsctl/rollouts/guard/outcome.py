"""What a step of the guard comes to, however it holds: what to record, what to announce, and why it could not act."""

from collections.abc import Iterator

import msgspec

from lwsctl.errors import LwsctlError
from lwsctl.kube.types.meta import ObjectReference
from lwsctl.rollouts.guard.obstacles import Reason
from lwsctl.rollouts.guard.state import HELD, GuardState, Obstacle, lasting_part
from lwsctl.rollouts.state import failure_message
from lwsctl.runtime.events import Note
from lwsctl.wording import brief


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


def without_revert(state: GuardState) -> GuardState:
    message = failure_message(state.failure, "it cannot be rolled back") if state.failure else state.message
    return msgspec.structs.replace(state, reverted=None, awaits_revert=False, message=message)


def is_unrecorded(before: GuardState | None, after: GuardState) -> bool:
    return before is None or not before.recorded or lasting_part(before) != lasting_part(after)


def announcements(about: ObjectReference, before: GuardState | None, after: GuardState) -> Iterator[Note]:
    if after.failure and (before is None or (after.failure, after.reverted) != (before.failure, before.reverted)):
        yield Note(about, "Warning", after.failure.cause, after.message, essential=True)
    if after.unjudged and not (before and before.unjudged):
        message = f"revision {after.update_revision} goes on though its traffic was not judged: {after.traffic}"
        yield Note(about, "Warning", "TooLittleTraffic", message, essential=True)
    if before and before.stable_revision and after.stable_revision != before.stable_revision:
        yield Note(about, "Normal", "RolloutComplete", after.message, essential=True)
    if before and after.partition < min(HELD, before.partition):
        message = f"groups from {after.partition} up go to revision {after.update_revision}"
        yield Note(about, "Normal", "RolloutStep", message, essential=True)
