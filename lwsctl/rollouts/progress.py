"""The clocks of a rollout, and the verdict that they and the pods add up to."""

from datetime import datetime

from msgspec.structs import replace

from lwsctl.inputs.times import later
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts.revisions import Observed, Revision
from lwsctl.rollouts.signals import SUSPECT_SECONDS, RolloutSignal, SignalLevel
from lwsctl.rollouts.state import DEADLINE_PASSED, Failure, Progress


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
        since, held_since = later(since, (now - held_since).total_seconds()), None
    suspects = [each.pod for each in target.signals if each.level is SignalLevel.SUSPECT]
    if progress.suspect_pod not in suspects:
        progress = replace(
            progress, suspect_pod=suspects[0] if suspects else None, suspect_since=now if suspects else None
        )
    mark = max(progress.high_water_mark, target.available)
    return replace(progress, high_water_mark=mark, last_progress_time=since, held_since=held_since)


def deadline_at(progress: Progress, seconds: int) -> datetime | None:
    return None if progress.held_since else later(progress.last_progress_time, seconds)


def suspicion_ends(progress: Progress) -> datetime | None:
    return progress.suspect_since and later(progress.suspect_since, SUSPECT_SECONDS)


def find_failure(progress: Progress, target: Revision, deadline: int, now: datetime) -> Failure | None:
    """Why the revision has failed, if it has."""

    def failure(signal: RolloutSignal, prefix: str = "") -> Failure:
        return Failure(signal.cause.value, prefix + signal.message, signal.pod, target.hash)

    suspicion_over = (ends := suspicion_ends(progress)) is not None and now >= ends
    for signal in target.signals:
        if signal.level is SignalLevel.FATAL or (suspicion_over and signal.pod == progress.suspect_pod):
            return failure(signal)
    if (due := deadline_at(progress, deadline)) is None or now < due:
        return None
    late = f"no progress in {deadline} s"
    if not target.signals:
        return Failure(DEADLINE_PASSED, late, None, target.hash)
    found = failure(target.signals[0], f"{late}: ")
    return replace(found, cause=DEADLINE_PASSED) if found.cause == Cause.STARTING else found
