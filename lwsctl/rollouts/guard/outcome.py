"""What a change of the guard's state comes to: what to confirm, what to record, and what to announce."""

from collections.abc import Iterator

import msgspec

from lwsctl.kube.types.meta import ObjectReference
from lwsctl.rollouts.guard.state import HELD, GuardState, lasting_part
from lwsctl.rollouts.state import failure_message
from lwsctl.runtime.events import Note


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


def lets_more_through(before: GuardState, after: GuardState) -> bool:
    has_passed = after.canary_passed and not before.canary_passed
    return has_passed or after.partition < before.partition or not set(after.admitted) <= set(before.admitted)
