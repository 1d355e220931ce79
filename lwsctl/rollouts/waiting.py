"""What someone who waits on a rollout is told, and the judge that they bring with them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import TypeVar

from lwsctl.errors import InputError
from lwsctl.kube.types.meta import MANAGER, meta_of
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import general_hint
from lwsctl.rollouts import progress as clocks
from lwsctl.rollouts.progress import RevisionHealth
from lwsctl.rollouts.state import Failure, Progress
from lwsctl.runtime.mutation_cache import has_reached
from lwsctl.runtime.store import Lister
from lwsctl.workloads.model import Gang

T = TypeVar("T")


class Goal(Enum):
    """What a command that changed a workload waits for."""

    ROLLED_OUT = auto()
    SCALED = auto()
    PAUSED = auto()
    ROLLED_BACK = auto()
    STOPPED = auto()


class WaitState(StrEnum):
    WAITING = "waiting"
    UNANSWERED = "unanswered"
    """A wait that only a running controller can end."""
    SUCCEEDED = "succeeded"
    FAILED = "failed"


@dataclass(frozen=True)
class WaitResult:
    """`culprit` names the pod behind a failure, and `hint` says what to do if that pod can no longer say.

    `incident` is the ID of the one that has the failure's log line.
    """

    state: WaitState
    message: str
    culprit: str | None = None
    hint: str = ""
    incident: str | None = None

    @classmethod
    def failed(cls, failure: Failure | None, message: str | None = None) -> "WaitResult":
        if failure is None:
            return cls(WaitState.FAILED, message or "")
        return cls(
            WaitState.FAILED, message or f"{failure.cause}: {failure.message}", failure.pod, general_hint(failure.cause)
        )

    @property
    def final(self) -> bool:
        return self.state in (WaitState.SUCCEEDED, WaitState.FAILED)


@dataclass(frozen=True)
class Wait:
    """What to wait for. With `image`, nothing counts until the spec has it. If `pinned`, it is the template as first
    seen that has to roll out. With `soak`, every group must have been ready for that long.
    """

    goal: Goal = Goal.ROLLED_OUT
    image: str | None = None
    pinned: bool = False
    soak: float = 0.0
    deadline: float | None = None


class Waiter(ABC):
    """Follows one workload. After each `look`, `pods` are its pods, and `groups` its gangs with what they wait on."""

    controller = MANAGER
    """Who has to answer."""
    pods: Sequence[Pod] = ()
    groups: Sequence[tuple[Gang, str]] | None = None

    @abstractmethod
    def look(self, now: datetime) -> WaitResult:
        """Raises InputError if the workload was deleted, or the awaited revision has been superseded."""


def waiting_for_image(image: str) -> WaitResult:
    return WaitResult(WaitState.WAITING, f"waiting for image {image} to reach the spec")


def newest(start: T, cached: Lister[T]) -> T:
    """The object as it is now. The first list may come from a server that has not yet seen the write of `start`."""
    meta = meta_of(start)
    if not has_reached(cached.resource_version, meta.resource_version):
        return start
    current = cached.get(meta.namespace, meta.name)
    if current is None or meta_of(current).uid != meta.uid:
        raise InputError(f"{meta.name} was deleted")
    return current


class WaitingJudge:
    """The controller's rules for failing a revision, applied by a command to pods that no controller judges."""

    def __init__(self) -> None:
        self._progress: Progress | None = None

    def failure(self, target: RevisionHealth, now: datetime, *, deadline: int | None) -> Failure | None:
        if self._progress is None or self._progress.revision != target.hash:
            self._progress = clocks.begin(target.hash, now)
        self._progress = clocks.advance(self._progress, target, now, held=deadline is None)
        return clocks.find_failure(self._progress, target, deadline or 0, now)
