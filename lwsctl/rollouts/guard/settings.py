"""The annotations by which a user tunes and steers the guard."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

from lwsctl.inputs.amounts import share_of
from lwsctl.inputs.text import whole_number
from lwsctl.inputs.times import parse_duration
from lwsctl.rollouts.guard.subject import Subject
from lwsctl.runtime.config_warnings import AnnotationReader, ConfigWarning
from lwsctl.workloads.labels import GUARD, SOAK

CANARY = "lwsctl.io/canary"
ON_FAILURE = "lwsctl.io/on-failure"
PROGRESS_DEADLINE = "lwsctl.io/progress-deadline"

# Written by `lwsctl rollout`.
PAUSED = "lwsctl.io/paused"
ABORTED_REVISION = "lwsctl.io/aborted-revision"
APPROVED_REVISION = "lwsctl.io/approved-revision"
RETRY_TOKEN = "lwsctl.io/retry-token"
COMMANDS = (PAUSED, ABORTED_REVISION, APPROVED_REVISION, RETRY_TOKEN)

WRITTEN_BACK = "lwsctl.io/written-back"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class GuardSettings:
    """A `soak` of None is manual. While there are `mistakes`, the guard takes no step.

    `was_applied` means that a manifest has been applied since the guard last wrote a template back.
    """

    canary: str = "1"
    soak: float | None = 120.0
    rolls_back: bool = True
    deadline: int = 3600
    paused: bool = False
    aborted: str = ""
    approved: str = ""
    retry_token: str = ""
    mistakes: tuple[ConfigWarning, ...] = ()
    was_applied: bool = False

    def canaries_among(self, replicas: int) -> int:
        return max(1, share_of(whole_number(self.canary) or self.canary, replicas, round_up=True))


def is_guarded(lws: Subject) -> bool:
    return lws.metadata.annotations.get(GUARD) == "true"


def guard_settings(annotations: Mapping[str, str]) -> GuardSettings:
    reader = AnnotationReader(annotations, ", so the guard holds where it is")
    read = reader.read
    reader.choose(GUARD, "true", "false")
    canary = read(CANARY, "1", _is_amount, "a number above 0 or a percentage")
    soak = read(SOAK, "2m", lambda text: text == "manual" or parse_duration(text) is not None, "a duration or manual")
    on_failure = reader.choose(ON_FAILURE, "Rollback", "Pause")
    deadline = read(PROGRESS_DEADLINE, "1h", parse_duration, "a duration above 0")
    paused = reader.choose(PAUSED, "false", "true")
    return GuardSettings(
        canary,
        parse_duration(soak),
        on_failure == "Rollback",
        math.ceil(parse_duration(deadline) or 0),
        paused == "true",
        aborted=annotations.get(ABORTED_REVISION, ""),
        approved=annotations.get(APPROVED_REVISION, ""),
        retry_token=annotations.get(RETRY_TOKEN, ""),
        mistakes=tuple(reader.mistakes),
        was_applied=annotations.get(WRITTEN_BACK) != written_back_mark(annotations),
    )


def written_back_mark(annotations: Mapping[str, str]) -> str:
    """The value of WRITTEN_BACK. A server-side apply removes that annotation, and a client-side one outdates it."""
    return hashlib.sha256(annotations.get(_LAST_APPLIED, "").encode()).hexdigest()[:10]


def _is_amount(text: str) -> bool:
    number = whole_number(text.removesuffix("%")) or 0
    return number > 0 and not (text.endswith("%") and number > 100)
