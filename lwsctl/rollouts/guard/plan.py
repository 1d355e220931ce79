"""What the guard decides to do next, and the steps that a hold gives it to do that with."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec

from lwsctl.rollouts.guard.observe import Group, Observed
from lwsctl.rollouts.guard.settings import GuardSettings
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.state import Phase


@dataclass
class GuardPlan:
    """The state to store, and what to do besides."""

    settings: GuardSettings
    state: GuardState
    now: datetime
    delete: list[Group] = field(default_factory=list)
    revert: bool = False
    """Whether the stable version is to be written back into the spec."""
    pause: bool | None = None
    """Whether the Deployment that replaces its groups, if it has one, is to be paused. None leaves that as it is."""
    is_too_early: bool = False
    """Nothing is held yet."""
    wake_at: list[datetime | None] = field(default_factory=list)

    def update(self, **changes: object) -> None:
        self.state = msgspec.structs.replace(self.state, **changes)

    def say(self, phase: Phase, message: str) -> None:
        self.update(phase=phase, message=message)

    def write_back(self, failed: str | None) -> None:
        self.revert = True
        self.update(reverted=failed, awaits_revert=True)

    @property
    def holds_for(self) -> float | None:
        """Seconds until time alone may change it. They count from its making, lest a moment pass unseen in a write."""
        ahead = (moment for moment in self.wake_at if moment and moment > self.now)
        return min(((moment - self.now).total_seconds() for moment in ahead), default=None)


class Stage(NamedTuple):
    """The canary, or once that has passed, all the rest.

    `due` groups should serve the new revision now, and `trying` are those of them that exist. `held` are kept from
    starting by the guard itself, and so are no part of the revision's record.
    """

    due: int
    trying: Sequence[Group]
    is_done: bool
    held: Sequence[Group] = ()


class Steps(ABC):
    """How one kind of hold moves the groups that were `seen`. It is pure: each method only changes the plan."""

    def __init__(self, seen: Observed) -> None:
        self.seen = seen

    @property
    @abstractmethod
    def group_count(self) -> int:
        """How many there are meant to be now, with surge groups."""

    @property
    def has_settled(self) -> bool:
        """Whether the workload's controller, too, takes the revision in the spec for the current one."""
        return True

    @abstractmethod
    def take_up(self, plan: GuardPlan) -> bool:
        """Holds the workload, and settles which revision is stable if none is. False if it cannot be judged yet."""

    def make_stable(self, plan: GuardPlan, revision: str) -> None:
        plan.update(stable_revision=revision)

    @abstractmethod
    def rest(self, plan: GuardPlan) -> str | None:
        """For a spec that has the stable revision. Says what is still under way, if anything."""

    @abstractmethod
    def advance(self, plan: GuardPlan) -> Stage:
        """Lets the groups that are due start on the new revision."""

    def clear_strays(self, plan: GuardPlan) -> None:
        """Sends back the groups that should not have the revision that they have, while a rollout goes on."""
        return

    def stop(self, plan: GuardPlan) -> None:
        """Called once, as the revision fails."""
        return

    @abstractmethod
    def return_to_stable(self, plan: GuardPlan) -> str | None:
        """Takes the next step towards every group being on the stable revision. Says what is under way, if anything."""

    def finish(self, plan: GuardPlan) -> None:
        """Adds what follows from the rest of the plan."""
        return


def going_back(state: GuardState, strays: int, ready: int, replicas: int) -> str:
    return f"rolling back to {state.stable_revision}: {strays} left, {min(ready, replicas)} of {replicas} groups ready"
