"""The annotations by which a user tunes and steers the guard."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from lwsctl.inputs.amounts import share_of
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.labels import ABORTED_REVISION, APPROVED_REVISION, RETRY_TOKEN, WRITTEN_BACK
from lwsctl.workloads.settings import CANARY, GUARD, ON_FAILURE, PAUSED, PROGRESS_DEADLINE, SOAK

COMMANDS = (PAUSED.key, ABORTED_REVISION, APPROVED_REVISION, RETRY_TOKEN)
"""What `lwsctl rollout` writes."""

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class GuardSettings:
    """A workload's wishes and commands. A `soak` of None is manual. While there are `errors`, the guard takes no step.

    `was_applied` means that a manifest has been applied since the guard last wrote a template back.
    """

    canary: int | str = CANARY.default
    soak: float | None = SOAK.default
    rolls_back: bool = True
    deadline: int = PROGRESS_DEADLINE.default
    paused: bool = False
    aborted: str = ""
    approved: str = ""
    retry_token: str = ""
    errors: tuple[ConfigWarning, ...] = ()
    was_applied: bool = False

    def canaries_among(self, replicas: int) -> int:
        return max(1, share_of(self.canary, replicas, round_up=True))

    def asks_for_a_retry(self, state: GuardState) -> bool:
        return self.retry_token not in ("", state.retry_token)


def guard_settings(annotations: Mapping[str, str]) -> GuardSettings:
    errors: list[ConfigWarning] = []
    GUARD.read(annotations, errors)
    return GuardSettings(
        canary=CANARY.read(annotations, errors),
        soak=SOAK.read(annotations, errors),
        rolls_back=ON_FAILURE.read(annotations, errors) == "Rollback",
        deadline=PROGRESS_DEADLINE.read(annotations, errors),
        paused=PAUSED.read(annotations, errors),
        aborted=annotations.get(ABORTED_REVISION, ""),
        approved=annotations.get(APPROVED_REVISION, ""),
        retry_token=annotations.get(RETRY_TOKEN, ""),
        errors=tuple(errors),
        was_applied=annotations.get(WRITTEN_BACK) != written_back_mark(annotations),
    )


def written_back_mark(annotations: Mapping[str, str]) -> str:
    """The value of WRITTEN_BACK. A server-side apply removes that annotation, and a client-side one outdates it."""
    return hashlib.sha256(annotations.get(_LAST_APPLIED, "").encode()).hexdigest()[:10]
