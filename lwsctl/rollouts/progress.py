"""The clocks of a rollout, and the verdict that they and the pods add up to."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from lwsctl.rollouts.revisions import Observed, Revision
from lwsctl.rollouts.service.model import DEADLINE_PASSED, Failure, Progress
from lwsctl.rollouts.signals import SUSPECT_SECONDS, Gravity, Trouble


def begin(revision: str, observed: Observed, replicas: int, now: datetime) -> Progress:
    """The clock starts out stopped, since no pod has been asked for yet."""
    crowded = any(each.without_room for each in observed.revisions)
    return Progress(
        revision,
        now,
        held_since=now,
        replicas_at_start=replicas,
        placed_at_start=observed.placed,
        crowded_at_start=crowded,
    )


def only_extras_wait(progress: Progress, target: Revision, observed: Observed, replicas: int) -> bool:
    """Whether all that is missing is room for replicas that the service never had room for."""
    missing = target.desired - target.available
    fits = progress.high_water_mark > 0 or progress.crowded_at_start
    kept_its_room = observed.placed >= progress.placed_at_start
    # With every replica placed, it is the surge that waits. That is excused only if added replicas took its room.
    has_extras = replicas > progress.placed_at_start > 0 and (
        observed.placed < replicas or replicas > progress.replicas_at_start
    )
    return 0 < missing <= target.without_room and fits and kept_its_room and has_extras


def advance(progress: Progress, target: Revision, now: datetime, *, held: bool) -> Progress:
    """Brings the clocks up to date. Only a new high-water mark is progress, so that flapping cannot pass for it."""
    since, held_since = progress.last_progress_time, progress.held_since
    if target.available > progress.high_water_mark:
        since, held_since = now, now
    if target.disrupted:
        # Its replacement starts from nothing, so it gets the whole deadline.
        since = held_since = held_since or now
    if held or target.disrupted:
        held_since = held_since or now
    elif held_since:
        since, held_since = since + (now - held_since), None
    suspects = [each.pod for each in target.troubles if each.gravity is Gravity.SUSPECT]
    if progress.suspect_pod not in suspects:
        progress = replace(
            progress, suspect_pod=suspects[0] if suspects else None, suspect_since=now if suspects else None
        )
    mark = max(progress.high_water_mark, target.available)
    return replace(progress, high_water_mark=mark, last_progress_time=since, held_since=held_since)


def deadline_at(progress: Progress, seconds: int) -> datetime | None:
    return None if progress.held_since else progress.last_progress_time + timedelta(seconds=seconds)


def suspicion_ends(progress: Progress) -> datetime | None:
    return progress.suspect_since and progress.suspect_since + timedelta(seconds=SUSPECT_SECONDS)


def condemn(progress: Progress, target: Revision, deadline: int, now: datetime) -> Failure | None:
    """Why the revision has failed, if it has."""

    def failure(trouble: Trouble, prefix: str = "") -> Failure:
        return Failure(trouble.cause.value, prefix + trouble.message, trouble.pod, target.hash)

    suspicion_over = (ends := suspicion_ends(progress)) is not None and now >= ends
    for trouble in target.troubles:
        if trouble.gravity is Gravity.FATAL or (suspicion_over and trouble.pod == progress.suspect_pod):
            return failure(trouble)
    if (due := deadline_at(progress, deadline)) is None or now < due:
        return None
    late = f"no progress in {deadline} s"
    if not target.troubles:
        return Failure(DEADLINE_PASSED, late, None, target.hash)
    found = failure(target.troubles[0], f"{late}: ")
    return replace(found, cause=DEADLINE_PASSED) if found.cause == "Starting" else found
