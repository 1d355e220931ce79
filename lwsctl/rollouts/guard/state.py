"""What the guard stores on a LeaderWorkerSet.

It is written in one patch with the partition, so the two never differ.
"""

from functools import lru_cache

import msgspec

from lwsctl.kube.decoding import UNDECODABLE
from lwsctl.kube.types.meta import Json, Slim, Time
from lwsctl.lws.revisions import ABOVE_EVERY_GROUP
from lwsctl.rollouts.guard.settings import COMMANDS, RETRY_TOKEN, WRITTEN_BACK
from lwsctl.rollouts.guard.subject import AtTheGate, Subject
from lwsctl.rollouts.state import Failure, Phase, Progress
from lwsctl.workloads.labels import ROLLOUT

STATE_VERSION = 1

HELD = ABOVE_EVERY_GROUP

MOST_RESETS = 3


class GuardFailure(Failure, frozen=True, omit_defaults=True):
    rank: int | None = None
    signature: str | None = None
    hint: str = ""
    incident: str | None = None
    """The ID of the Incident that has the log text."""

    @property
    def name(self) -> str:
        return self.signature or self.cause


class Obstacle(Slim, frozen=True):
    """Why the guard cannot act, as of one `generation` of the LeaderWorkerSet."""

    reason: str
    message: str
    generation: int = 0


class GuardState(Slim, frozen=True, kw_only=True, omit_defaults=True):
    """The fields up to `blocked` are public. The rest are the guard's own notes."""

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
    """At the gate, the names of the groups that may try it."""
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


def first_state(lws: Subject) -> GuardState:
    token = lws.metadata.annotations.get(RETRY_TOKEN, "")
    return GuardState(
        version=STATE_VERSION,
        uid=lws.metadata.uid,
        observed_generation=0,
        phase=Phase.PROGRESSING,
        partition=0,
        retry_token=token,
        reset_generation=lws.metadata.generation,
    )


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
def decode_state(text: str) -> GuardState | None:
    try:
        state = msgspec.json.decode(text, type=GuardState)
    except UNDECODABLE:
        return None
    return state if state.version == STATE_VERSION else None


def stored_state(lws: Subject) -> GuardState | None:
    """Even one that was copied from a predecessor, as a restore from a backup does."""
    text = lws.metadata.annotations.get(ROLLOUT)
    return None if text is None else decode_state(text)


def state_of(lws: Subject) -> GuardState | None:
    state = stored_state(lws)
    return state if state and state.uid == lws.metadata.uid else None


def holds_partition(lws: Subject) -> bool:
    """Whether the partition is above 0 by the guard's doing."""
    if isinstance(lws, AtTheGate):
        return False
    partition, state = lws.rolling_update.partition, stored_state(lws)
    return partition == HELD or (partition > 0 and state is not None and partition == state.partition)


def why_unguardable(lws: Subject) -> str | None:
    if ROLLOUT in lws.metadata.annotations and stored_state(lws) is None:
        return f"annotation {ROLLOUT} cannot be read; remove it"
    if isinstance(lws, AtTheGate):
        return lws.flaw
    owner, state, partition = lws.metadata.controller, state_of(lws), lws.rolling_update.partition
    if owner and owner.kind == "DisaggregatedSet":
        return f"DisaggregatedSet {owner.name} rolls it, and allows no partition; guard disaggregatedset/{owner.name}"
    if partition and not holds_partition(lws):
        return f"someone else set its partition to {partition}; remove that from the manifest"
    if state is None or lws.metadata.annotations.get(RETRY_TOKEN, "") not in ("", state.retry_token):
        return None
    if state.unsupported:
        return "its CRD has no partition, which came with LWS v0.7; upgrade LWS, then use lwsctl rollout retry"
    if len(state.resets) >= MOST_RESETS:
        return "something keeps resetting its partition; take that out of Git, then use lwsctl rollout retry"
    return None


def partition_patch(partition: int | None) -> Json:
    return {"rolloutStrategy": {"rollingUpdateConfiguration": {"partition": partition}}}


def release_patch(lws: Subject) -> Json:
    """Removes every trace of the guard but its settings and history. Empty if there is none."""
    annotations = dict.fromkeys(lws.metadata.annotations.keys() & {ROLLOUT, WRITTEN_BACK, *COMMANDS})
    patch: Json = {"metadata": {"annotations": annotations}} if annotations else {}
    return patch | ({"spec": partition_patch(0)} if holds_partition(lws) else {})
