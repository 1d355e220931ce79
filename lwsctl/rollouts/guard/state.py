"""What the guard stores on a workload.

It is written in one patch with the partition, so the two never differ.
"""

from datetime import datetime
from functools import lru_cache

import msgspec

from lwsctl.inputs.times import later
from lwsctl.kube.stored import read_stored
from lwsctl.kube.types.meta import Slim, Time
from lwsctl.rollouts.state import GuardFailure, Obstacle, Phase, Progress

STATE_VERSION = 1

HELD = 1_000_000
"""A partition that holds every group, also one that is added later. At the gate, the stored one is always this."""

MOST_RESETS = 3
_RESETS_COUNT_FOR_SECONDS = 600


class GuardState(Slim, frozen=True, kw_only=True, omit_defaults=True):
    """The fields up to `blocked` are public. The rest are the guard's own."""

    version: int
    uid: str
    observed_generation: int
    phase: Phase
    stable_revision: str | None = None
    update_revision: str | None = None
    failure: GuardFailure | None = None
    message: str = ""
    blocked: Obstacle | None = None
    partition: int = HELD
    stable_leaders: str = ""
    """The leader StatefulSet's own name for the stable revision."""
    stable_size: int = 0
    stable_layout: str = ""
    started: Time | None = None
    progress: Progress | None = None
    canaries: tuple[int, ...] | None = None
    """The indexes of the groups that try the new revision, once they are chosen."""
    admitted: tuple[str, ...] = ()
    """At the gate, the names of the groups that may start on it."""
    superseded: tuple[str, ...] = ()
    """Earlier revisions that had passed their canary. Their groups may restart until they are replaced."""
    paused: bool = False
    """A copy of the annotation, which `kubectl replace` wipes."""
    awaits_approval: bool = False
    canary_passed: bool = False
    soak_since: Time | None = None
    traffic: str = ""
    """The canary's figures beside the stable groups'."""
    unjudged: bool = False
    """The canary passed with too little traffic."""
    excused: dict[str, Time] = {}
    """By gang, the latest failure that came with the loss of a member. The evidence for that does not last."""
    reverted: str | None = None
    """The failed revision for which the stable template was written back."""
    awaits_revert: bool = False
    """That write left a mark, which the next apply of a manifest takes away."""
    retry_token: str = ""
    resets: tuple[Time, ...] = ()
    """The recent times at which something else cleared the partition."""
    reset_generation: int = 0
    """Of the latest, so that a sync that has to start again does not count it twice."""
    unsupported: bool = False
    """The API server drops the partition."""
    recorded: bool = False
    """What must last of this state has a copy beside the revisions."""

    @property
    def is_at_rest(self) -> bool:
        return self.phase is Phase.HEALTHY and self.partition == HELD


def recent_resets(state: GuardState, now: datetime) -> tuple[datetime, ...]:
    return tuple(moment for moment in state.resets if now < later(moment, _RESETS_COUNT_FOR_SECONDS))


def lasting_part(state: GuardState) -> GuardState:
    """Without what can be worked out again, and changes with every pod."""
    return msgspec.structs.replace(
        state,
        observed_generation=0,
        phase=Phase.PROGRESSING,
        message="",
        blocked=None,
        partition=HELD,
        progress=None,
        soak_since=None,
        traffic="",
        unsupported=False,
        recorded=False,
    )


@lru_cache(maxsize=1024)
def decode_state(text: str | None) -> GuardState | None:
    state = read_stored(text, GuardState)
    return state if state and state.version == STATE_VERSION else None


def carried_over(state: GuardState, generation: int, same_spec: int) -> GuardState:
    """What held for one generation holds for a later one with the same spec."""
    if state.observed_generation == generation:
        state = msgspec.structs.replace(state, observed_generation=same_spec)
    if state.blocked and state.blocked.generation == generation:
        state = msgspec.structs.replace(state, blocked=msgspec.structs.replace(state.blocked, generation=same_spec))
    return state
