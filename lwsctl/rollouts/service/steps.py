"""The arithmetic of one step: the next size of each revision, within the bounds."""

from dataclasses import dataclass

from lwsctl.inputs.amounts import share_of
from lwsctl.rollouts.service.counts import ObservedService, Revision
from lwsctl.rollouts.service.model import Spec


@dataclass(frozen=True)
class Bounds:
    """No step takes available pods below `floor` (one lower with `replace`), or all pods above `ceiling`."""

    replicas: int
    floor: int
    ceiling: int
    replace: bool


def bounds_of(spec: Spec) -> Bounds:
    """Rounds as a Deployment does."""
    surge = share_of(spec.strategy.max_surge, spec.replicas, round_up=True)
    unavailable = share_of(spec.strategy.max_unavailable, spec.replicas, round_up=False)
    if surge == 0 and unavailable == 0:
        unavailable = 1
    floor = max(0, spec.replicas - unavailable)
    return Bounds(spec.replicas, floor, spec.replicas + surge, spec.strategy.when_full == "Replace")


class _Sizes:
    """The sizes being decided, and how many available pods can still be spared."""

    def __init__(self, observed: ObservedService, floor: int) -> None:
        self._observed = observed
        self.of = {revision.hash: revision.desired for revision in observed.revisions}
        self.spare = sum(revision.available_at(revision.desired) for revision in observed.revisions) - floor

    @property
    def total(self) -> int:
        return sum(self.of.values())

    def shrink(self, revision: Revision, by: int) -> None:
        """By up to `by`, and only as far as the pods that this costs can be spared."""
        size = self.of[revision.hash]
        kept = revision.available_at(size)
        must_keep = kept - max(0, self.spare)
        smallest = revision.ready - revision.available + must_keep if must_keep > 0 else 0
        self.of[revision.hash] = min(size, max(smallest, size - by))
        self.spare -= kept - revision.available_at(self.of[revision.hash])

    def grow(self, revision: Revision, by: int, ceiling: int) -> None:
        """Room that this very step frees is not counted: those pods have yet to go."""
        if self._observed.settled:
            self.of[revision.hash] += max(0, min(by, ceiling - self._observed.footprint))

    def changes(self) -> dict[str, int]:
        return {
            revision.hash: self.of[revision.hash]
            for revision in self._observed.revisions
            if self.of[revision.hash] != revision.desired
        }


def step_towards(
    target: Revision, stable: Revision | None, observed: ObservedService, bounds: Bounds, *, resting: bool = False
) -> dict[str, int]:
    """The sizes that change on the way to `target` having all the pods. No other revision ever grows.

    While `resting` between steps, no pod is added beyond `replicas` and none that is available is replaced.
    """
    sizes = _Sizes(observed, max(bounds.floor, bounds.replicas if resting else 0))
    old = sorted(
        (revision for revision in observed.revisions if revision is not target), key=lambda revision: revision is stable
    )
    sizes.shrink(target, max(0, target.desired - bounds.replicas))
    for revision in old:
        by = revision.desired
        if revision is stable:
            # Its unready pods may only be starting, so they go no faster than new ones prove themselves.
            unproven = sizes.of[target.hash] - target.available_at(sizes.of[target.hash])
            by = max(0, sizes.total - unproven - (bounds.replicas if resting else bounds.floor))
        sizes.shrink(revision, by)
    if target.without_room and not (resting or sizes.changes() or observed.others_leaving(target)):
        _make_room(sizes, old, replace=bounds.replace)
    sizes.grow(target, bounds.replicas - target.desired, bounds.replicas if resting else bounds.ceiling)
    return sizes.changes()


def _make_room(sizes: _Sizes, old: list[Revision], *, replace: bool) -> None:
    """Gives up one pod: an unready one if there is any, so that a broken version cannot block its own fix."""
    for extra in (0, 1) if replace else (0,):
        sizes.spare += extra
        for revision in old:
            sizes.shrink(revision, 1)
            if sizes.changes():
                return


def hold(favourite: Revision | None, observed: ObservedService, bounds: Bounds) -> dict[str, int]:
    """Follows `replicas` without moving the rollout on. `favourite` gets any pods that are added, and is cut last."""
    sizes = _Sizes(observed, bounds.floor)
    running = [revision for revision in observed.revisions if revision.desired]
    limit = bounds.ceiling if len(running) > 1 and bounds.replicas else bounds.replicas
    for revision in sorted(running, key=lambda revision: revision is favourite):
        sizes.shrink(revision, max(0, sizes.total - limit))
    if favourite:
        sizes.grow(favourite, bounds.replicas - sizes.total, bounds.ceiling)
    return sizes.changes()
