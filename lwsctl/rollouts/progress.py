"""The clocks of a rollout, and the verdict that they and the pods add up to."""

from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from lwsctl.inputs.times import later
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts.state import DEADLINE_PASSED, Failure, Progress
from lwsctl.rollouts.symptoms import SUSPECT_SECONDS, Gravity, RevisionSymptom

MOST_DISRUPTIONS = 5
"""So many may start one step's deadline afresh. A version that has its own pods evicted must fail in the end."""


@dataclass(frozen=True)
class RevisionHealth:
    """How a revision's pods or groups stand, whatever kind of workload they belong to.

    `disrupted` means that the cluster is taking one of them away. `symptoms` has the gravest first.
    """

    hash: str
    available: int = 0
    disrupted: bool = False
    symptoms: tuple[RevisionSymptom, ...] = ()


def begin(revision: str, now: datetime) -> Progress:
    """The clock starts out stopped, since no pod has been asked for yet."""
    return Progress(revision, now, held_since=now)


def advance(progress: Progress, target: RevisionHealth, now: datetime, *, held: bool) -> Progress:
    """Brings the clocks up to date. Only a new high-water mark is progress, so that flapping cannot pass for it."""
    since, held_since, disruptions = progress.last_progress_time, progress.held_since, progress.disruptions
    if target.available > progress.high_water_mark:
        since, held_since, disruptions = now, now, 0
    if target.disrupted and not progress.disrupted:
        disruptions += 1
    if target.disrupted and disruptions <= MOST_DISRUPTIONS:
        # Its replacement starts from nothing, so it gets the whole deadline.
        since = held_since = held_since or now
    elif held:
        held_since = held_since or now
    elif held_since:
        since, held_since = later(since, (now - held_since).total_seconds()), None
    # Once a revision has run, what keeps one more of its pods from starting is the node's doing, or may pass.
    has_run = bool(target.available or progress.high_water_mark)
    suspects = [symptom.pod for symptom in target.symptoms if symptom.level is Gravity.SUSPECT and not has_run]
    if progress.suspect_pod not in suspects:
        progress = replace(
            progress, suspect_pod=suspects[0] if suspects else None, suspect_since=now if suspects else None
        )
    return replace(
        progress,
        high_water_mark=max(progress.high_water_mark, target.available),
        last_progress_time=since,
        held_since=held_since,
        disrupted=target.disrupted,
        disruptions=disruptions,
    )


def deadline_at(progress: Progress, seconds: int) -> datetime | None:
    return None if progress.held_since else later(progress.last_progress_time, seconds)


def suspicion_ends(progress: Progress) -> datetime | None:
    return progress.suspect_since and later(progress.suspect_since, SUSPECT_SECONDS)


def find_failure(progress: Progress, target: RevisionHealth, deadline: int, now: datetime) -> Failure | None:
    """Why the revision has failed, if it has."""

    def failure(symptom: RevisionSymptom, prefix: str = "") -> Failure:
        return Failure(symptom.cause.value, prefix + symptom.message, symptom.pod, target.hash)

    suspicion_over = (ends := suspicion_ends(progress)) is not None and now >= ends
    for symptom in target.symptoms:
        if symptom.level is Gravity.FATAL or (suspicion_over and symptom.pod == progress.suspect_pod):
            return failure(symptom)
    if (due := deadline_at(progress, deadline)) is None or now < due:
        return None
    late = f"no progress in {deadline} s"
    if not target.symptoms:
        return Failure(DEADLINE_PASSED, late, None, target.hash)
    found = failure(target.symptoms[0], f"{late}: ")
    return replace(found, cause=DEADLINE_PASSED) if found.cause == Cause.STARTING else found
