"""Decides a service's next move from its spec, its status and what was observed. It is pure."""

from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from lwsctl.inputs.times import later
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts import progress as clocks
from lwsctl.rollouts.service.counts import ObservedService, Revision, only_extras_wait
from lwsctl.rollouts.service.model import IMAGE_NOT_ALLOWED, INVALID_TEMPLATE, Spec, Status
from lwsctl.rollouts.service.steps import bounds_of, hold, step_towards
from lwsctl.rollouts.state import ABORTED, Failure, Phase, Progress, failure_message
from lwsctl.rollouts.symptoms import Gravity


@dataclass(frozen=True)
class Wanted:
    """The spec's template: its revision, its deadline in seconds, and why it may not run, if so."""

    revision: str
    deadline: int
    refusal: Failure | None = None


@dataclass
class Plan:
    """The state to record, and the writes to make. Revisions are named by their hash."""

    stable: str | None
    failure: Failure | None
    progress: Progress | None
    phase: Phase = Phase.PROGRESSING
    message: str = ""
    ready: bool = False
    create: bool = False
    scale: dict[str, int] = field(default_factory=dict)
    renumber: dict[str, int] = field(default_factory=dict)
    mark_healthy: str | None = None
    demote: str | None = None
    prune: list[str] = field(default_factory=list)
    delete_pods: list[str] = field(default_factory=list)
    wake_at: list[datetime | None] = field(default_factory=list)

    @property
    def writes(self) -> bool:
        return any(
            (self.create, self.scale, self.renumber, self.mark_healthy, self.demote, self.prune, self.delete_pods)
        )


def plan(spec: Spec, status: Status, wanted: Wanted, observed: ObservedService, now: datetime) -> Plan:
    return _Planner(spec, status, wanted, observed, now).decide()


class _Planner:
    def __init__(self, spec: Spec, status: Status, wanted: Wanted, observed: ObservedService, now: datetime) -> None:
        self.spec, self.wanted, self.observed, self.now = spec, wanted, observed, now
        self.bounds = bounds_of(spec)
        # A status is lost when an object is restored from a backup, but the revisions remember.
        remembered = next((revision.hash for revision in reversed(observed.revisions) if revision.was_healthy), None)
        stable = status.stable_revision or remembered
        self.stable, self.current = observed.find(stable), observed.find(wanted.revision)
        self.fallback = self.stable if stable != wanted.revision else None
        retried = spec.retry_token not in ("", status.observed_retry_token)
        failure, progress = status.failure, status.progress
        if failure and (failure.revision != wanted.revision or failure.cause == IMAGE_NOT_ALLOWED or retried):
            failure = None
        if progress and (progress.revision != wanted.revision or (retried and status.failure)):
            progress = None
        self.plan = Plan(stable, failure, progress, wake_at=[observed.changes_at])

    def decide(self) -> Plan:
        spec, plan, wanted = self.spec, self.plan, self.wanted
        # A rule on images that was tightened later does not take down what already runs.
        if wanted.refusal and not (self.current and self.current is self.stable and self.current.desired):
            plan.failure = wanted.refusal
        if not (spec.stopped or spec.paused):
            self._mind_probation()
        aborted = spec.aborted_revision == wanted.revision != plan.stable
        if aborted and not plan.failure:
            plan.failure = Failure(ABORTED, "the rollout was aborted", None, wanted.revision)
        if spec.stopped:
            self._stop()
        elif plan.failure and (self.fallback or aborted or plan.failure.cause in (IMAGE_NOT_ALLOWED, INVALID_TEMPLATE)):
            self._after_failure(plan.failure, aborted=aborted)
        elif spec.paused:
            self._pause()
        elif self.current is None:
            plan.create, plan.message = True, f"creating revision {wanted.revision}"
        else:
            self._roll(self.current)
        if self.observed.overdue:
            plan.message += f"; {self.observed.overdue}"
        return plan

    def _way_back(self) -> Revision | None:
        """The stable revision's predecessor, for as long as that is on probation: its deadline from its promotion."""
        stable = self.stable
        if stable is None or stable is not self.current or stable.promoted_at is None:
            return None
        if self.now >= later(stable.promoted_at, self.wanted.deadline):
            return None
        others = (revision for revision in reversed(self.observed.revisions) if revision is not stable)
        return next((revision for revision in others if revision.was_healthy), None)

    def _mind_probation(self) -> None:
        """Without a readiness probe, every pod may have been replaced before the first one crashes."""
        predecessor, stable = self._way_back(), self.stable
        if predecessor is None or stable is None:
            return
        if looping := next((symptom for symptom in stable.symptoms if symptom.is_a_crash_loop), None):
            self.plan.failure = Failure(looping.cause.value, looping.message, looping.pod, stable.hash)
            self.plan.stable, self.plan.demote = predecessor.hash, stable.hash
            self.stable = self.fallback = predecessor

    def _stop(self) -> None:
        plan, observed = self.plan, self.observed
        plan.progress = None
        plan.scale = {revision.hash: 0 for revision in observed.revisions if revision.desired}
        plan.delete_pods = list(observed.leftovers)
        if observed.footprint or observed.leftovers or observed.leftovers_leaving or not observed.settled:
            plan.message = "stopping: waiting for the pods to go"
        else:
            plan.phase, plan.message = Phase.STOPPED, "stopped"

    def _pause(self) -> None:
        plan, current = self.plan, self.current
        self._hold()
        if plan.progress and current:
            plan.progress = replace(
                clocks.advance(plan.progress, current.health, self.now, held=True), suspect_pod=None, suspect_since=None
            )
        plan.ready = current is not None and current is self.stable and self._is_whole(current)
        plan.phase, plan.message = Phase.DEGRADED if plan.failure else Phase.PAUSED, f"paused; {self._counts(current)}"

    def _hold(self) -> None:
        running = next((revision for revision in reversed(self.observed.revisions) if revision.desired), None)
        favourite = self.stable or running
        if favourite is self.current and self.plan.failure and self.plan.failure.cause == IMAGE_NOT_ALLOWED:
            favourite = None
        self.plan.scale = hold(favourite, self.observed, self.bounds)

    def _after_failure(self, failure: Failure, *, aborted: bool) -> None:
        plan, stable = self.plan, self.fallback
        refused = failure.cause in (IMAGE_NOT_ALLOWED, INVALID_TEMPLATE)
        plan.phase, plan.progress = Phase.DEGRADED, None
        if stable and (aborted or (self.spec.on_failure == "Rollback" and not refused)):
            plan.scale = step_towards(stable, None, self.observed, self.bounds)
            if self._is_whole(stable):
                outcome = f"rolled back to {stable.hash}"
                self._prune()
            else:
                short = f"{stable.available} of {self.spec.replicas} available"
                outcome = f"rolling back to {stable.hash}: {short}{self._obstacle(stable)}"
        else:
            self._hold()
            outcome = "it was not started" if refused else "its pods are left as they are"
        plan.message = failure_message(failure, outcome)

    def _roll(self, target: Revision) -> None:
        spec, plan, observed, now = self.spec, self.plan, self.observed, self.now
        newest = max((revision.number for revision in observed.revisions if revision is not target), default=0)
        if target.number <= newest:
            plan.renumber[target.hash] = newest + 1
        if self._is_whole(target):
            # With no replicas nothing is proven, so the rollout happens when the service scales up.
            if spec.replicas:
                self._promote(target)
            plan.phase, plan.ready, plan.failure, plan.progress = Phase.HEALTHY, True, None, None
            plan.message = f"{spec.replicas} of {spec.replicas} available"
            self._prune()
            return

        progress = plan.progress or self._begin(target)
        # Pods that an earlier attempt left broken would fail this one before it had begun.
        stale = [symptom.pod for symptom in target.symptoms if symptom.pod and symptom.level is not Gravity.SLOW]
        if plan.progress is None and target is not self.stable and stale:
            plan.delete_pods, plan.progress, plan.message = stale, progress, "replacing the pods that had failed"
            return
        interval = spec.strategy.step_interval_seconds
        rest_ends = progress.last_step_time and later(progress.last_step_time, interval)
        has_old = any(revision.desired for revision in observed.revisions if revision is not target)
        resting = bool(interval and rest_ends and now < rest_ends and has_old)
        progress = clocks.advance(
            progress, target.health, now, held=resting or self._is_waiting_on_others(target, progress)
        )
        failure = clocks.find_failure(progress, target.health, self.wanted.deadline, now)
        if failure and self.fallback:
            plan.failure = failure
            self._after_failure(failure, aborted=False)
            return

        plan.scale = step_towards(target, self.fallback, observed, self.bounds, resting=resting)
        if any(
            revision is not target and revision.ready > plan.scale.get(revision.hash, revision.ready)
            for revision in observed.revisions
        ):
            progress = replace(progress, last_step_time=now)
        plan.progress = progress
        plan.wake_at += [clocks.deadline_at(progress, self.wanted.deadline), clocks.suspicion_ends(progress)]
        plan.wake_at += [rest_ends] if resting else []
        plan.message = self._counts(target) + self._obstacle(target)
        if target is self.stable:
            # Outside a rollout nothing is condemned, but a shortfall that outlasts the deadline is reported.
            due = clocks.deadline_at(progress, self.wanted.deadline)
            plan.phase = Phase.DEGRADED if due and now >= due else Phase.PROGRESSING
        elif observed.footprint == target.footprint and only_extras_wait(progress, target, observed, spec.replicas):
            self._promote(target)
        else:
            self._report_without_fallback(target, failure)

    def _begin(self, target: Revision) -> Progress:
        return replace(
            clocks.begin(target.hash, self.now),
            replicas_at_start=self.spec.replicas,
            placed_at_start=self.observed.placed,
            crowded_at_start=any(revision.without_room for revision in self.observed.revisions),
        )

    def _report_without_fallback(self, target: Revision, found: Failure | None) -> None:
        """A first revision keeps its pods, and its failure is forgotten once they have all come up."""
        plan = self.plan
        plan.failure = (plan.failure or found) if target.available < target.desired else None
        if failure := plan.failure:
            plan.phase = Phase.DEGRADED
            plan.message = failure_message(failure, "there is none to return to")

    def _is_waiting_on_others(self, target: Revision, progress: Progress) -> bool:
        """Whether the time that passes now is not the new revision's doing."""
        missing = target.desired - target.available
        # Room that another of the service's own revisions holds will not come free by waiting.
        alone = not self.observed.others_hold_room(target)
        return (
            missing <= 0
            or target.ready > target.available
            or self.observed.others_leaving(target)
            or (target is self.stable and alone and missing <= target.without_room)
            or only_extras_wait(progress, target, self.observed, self.spec.replicas)
        )

    def _is_whole(self, target: Revision) -> bool:
        """Whether it has all the replicas available, and no other revision has a pod."""
        counts = {target.desired, target.live, target.available, self.spec.replicas}
        return len(counts) == 1 and self.observed.footprint == target.footprint and self.observed.settled

    def _promote(self, target: Revision) -> None:
        self.plan.stable, self.plan.failure = target.hash, None
        self.plan.mark_healthy = None if target.was_healthy else target.hash

    def _prune(self) -> None:
        predecessor = self.stable if self.plan.mark_healthy else self._way_back()
        kept = (self.plan.stable, self.wanted.revision, predecessor and predecessor.hash)
        if predecessor and self.current:
            self.plan.wake_at.append(later(self.current.promoted_at or self.now, self.wanted.deadline))
        spent = [
            revision.hash
            for revision in self.observed.revisions
            if revision.hash not in kept and not revision.footprint
        ]
        self.plan.prune = spent[: max(0, len(spent) - self.spec.revision_history_limit)]

    def _counts(self, target: Revision | None) -> str:
        old = self.observed.footprint - (target.footprint if target else 0)
        counts = f"{target.available if target else 0} of {self.spec.replicas}"
        return f"{counts} updated and available, {old} old left" if old else f"{counts} available"

    def _obstacle(self, target: Revision) -> str:
        symptom = target.symptoms[0] if target.symptoms else None
        if symptom is None or symptom.cause is Cause.STARTING:
            return ""
        return f"; {symptom.cause}: {symptom.message}{self._way_to_room(target)}"

    def _way_to_room(self, target: Revision) -> str:
        if target.without_room and self.observed.others_hold_room(target) and not self.bounds.replace:
            return "; set strategy.whenFull: Replace to make room by giving up an old pod"
        return ""
