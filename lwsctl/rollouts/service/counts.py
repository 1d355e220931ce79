"""What the planner knows of a workload: revisions and their counts, and nothing of ReplicationControllers."""

from dataclasses import dataclass
from datetime import datetime

from lwsctl.rollouts.progress import RevisionHealth
from lwsctl.rollouts.state import Progress
from lwsctl.rollouts.symptoms import RevisionSymptom


@dataclass(frozen=True)
class Revision:
    """`live` pods are neither terminating nor finished; `placed`, `ready` and `available` are ever fewer of those.

    Until it is `settled`, its own controller may still be acting on an earlier `desired`.
    `disrupted` means that the cluster is taking one of its pods away. `symptoms` has the gravest first.
    """

    hash: str
    number: int
    desired: int
    settled: bool = True
    was_healthy: bool = False
    promoted_at: datetime | None = None
    live: int = 0
    placed: int = 0
    ready: int = 0
    available: int = 0
    terminating: int = 0
    without_room: int = 0
    disrupted: bool = False
    symptoms: tuple[RevisionSymptom, ...] = ()

    @property
    def health(self) -> RevisionHealth:
        return RevisionHealth(self.hash, self.available, self.disrupted, self.symptoms)

    @property
    def footprint(self) -> int:
        """The most pods that it has or is about to have. Terminating ones count, as they still hold their GPUs."""
        return max(self.desired, self.live) + self.terminating

    @property
    def leaving(self) -> bool:
        return self.terminating > 0 or self.live > self.desired

    def available_at(self, size: int) -> int:
        """The available pods that are sure to be left at this size.

        Unready pods are removed first, but among ready ones an available pod may go before one that is warming up.
        """
        return max(0, self.available - max(0, self.ready - size))


@dataclass(frozen=True)
class ObservedService:
    """`strays` are pods of a revision that was deleted. `leftovers` are finished or ownerless pods.

    `overdue` describes a pod that outstays its grace period. `changes_at` is when time alone next changes a count.
    """

    revisions: tuple[Revision, ...] = ()
    strays: int = 0
    leftovers: tuple[str, ...] = ()
    overdue: str | None = None
    changes_at: datetime | None = None
    leftovers_leaving: int = 0

    def find(self, revision: str | None) -> Revision | None:
        return next((other for other in self.revisions if other.hash == revision), None)

    @property
    def footprint(self) -> int:
        return self.strays + sum(revision.footprint for revision in self.revisions)

    @property
    def available(self) -> int:
        return sum(revision.available for revision in self.revisions)

    @property
    def placed(self) -> int:
        return sum(revision.placed for revision in self.revisions)

    @property
    def settled(self) -> bool:
        return all(revision.settled for revision in self.revisions)

    def others_hold_room(self, target: Revision) -> bool:
        return any(revision.placed for revision in self.revisions if revision is not target)

    def others_leaving(self, target: Revision) -> bool:
        return self.strays > 0 or any(revision.leaving for revision in self.revisions if revision is not target)


def only_extras_wait(progress: Progress, target: Revision, observed: ObservedService, replicas: int) -> bool:
    """Whether all that is missing is room for replicas that the service never had room for."""
    missing = target.desired - target.available
    fits = progress.high_water_mark > 0 or progress.crowded_at_start
    kept_its_room = observed.placed >= progress.placed_at_start
    # With every replica placed, it is the surge that waits. That is excused only if added replicas took its room.
    has_extras = replicas > progress.placed_at_start > 0 and (
        observed.placed < replicas or replicas > progress.replicas_at_start
    )
    return 0 < missing <= target.without_room and fits and kept_its_room and has_extras
