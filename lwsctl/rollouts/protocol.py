"""What the `rollout` commands ask of a workload, with the caller's credentials."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from lwsctl.errors import InputError
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.view import HistoryEntry, RolloutView
from lwsctl.rollouts.waiting import Goal, Wait, Waiter
from lwsctl.runtime.follower import Follower


class Verb(Enum):
    """A change, with the word for having made it and what is then waited for."""

    START = "started", Goal.ROLLED_OUT
    UPGRADE = "updated", Goal.ROLLED_OUT
    UNDO = "rolled back", Goal.ROLLED_OUT
    RETRY = "retried", Goal.ROLLED_OUT
    RESUME = "resumed", Goal.ROLLED_OUT
    PAUSE = "paused", Goal.PAUSED
    ABORT = "aborted", Goal.ROLLED_BACK
    SCALE = "scaled", Goal.SCALED
    STOP = "stopped", Goal.STOPPED

    def __init__(self, done: str, goal: Goal) -> None:
        self.done = done
        self.goal = goal


@dataclass(frozen=True)
class Edit:
    """`images` are `[CONTAINER=]REF`, and `to_revision` is a revision's number, hash or name."""

    verb: Verb
    images: Sequence[str] = ()
    to_revision: str | None = None
    replicas: int | None = None


class Rollout(ABC):
    """One workload, as it was read from the server."""

    resource: Resource[Json]

    @abstractmethod
    def view(self) -> RolloutView: ...

    @abstractmethod
    def history(self) -> list[HistoryEntry]:
        """Oldest first."""

    @abstractmethod
    def patch_for(self, edit: Edit) -> Json:
        """Empty if there is nothing to do. Raises InputError if it makes no sense now."""

    @abstractmethod
    def write(self, patch: Json, *, dry_run: bool) -> "Rollout":
        """Raises Conflict if the workload has changed since it was read."""

    @abstractmethod
    def waiter(self, wait: Wait, follower: Follower) -> Waiter: ...


def revision_to_undo_to(history: Sequence[HistoryEntry], wanted: str | None) -> HistoryEntry:
    """By default the last healthy one that is not the spec's."""
    if wanted is not None:
        for entry in history:
            if wanted in (str(entry.number), entry.revision, entry.name):
                return entry
        numbers = ", ".join(str(entry.number) for entry in history)
        raise InputError(f"there is no revision {wanted} (it has {numbers or 'none'})")
    healthy = [entry for entry in history if entry.was_healthy and not entry.current]
    if not healthy:
        raise InputError("no earlier revision was ever healthy; choose one with --to-revision")
    return max(healthy, key=lambda entry: (entry.stable, entry.number))
