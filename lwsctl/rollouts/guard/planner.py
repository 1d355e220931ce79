"""Decides the guard's next move from its settings, its stored state and what was observed. It is pure."""

from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from lwsctl.inputs.times import later, timestamp
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts import progress as clocks
from lwsctl.rollouts.guard.observe import Group, ObservedSet
from lwsctl.rollouts.guard.settings import GuardSettings
from lwsctl.rollouts.guard.state import HELD, GuardFailure, GuardState
from lwsctl.rollouts.guard.steps import leaders_to_delete, lowered_partition
from lwsctl.rollouts.guard.verdict import failure_by_incidents, failure_by_pods
from lwsctl.rollouts.revisions import Observed, Revision
from lwsctl.rollouts.signals import RolloutSignal
from lwsctl.rollouts.state import ABORTED, Phase, failure_message


@dataclass
class GuardPlan:
    """The state to store, with its partition. `delete` has group indexes; `revert` writes the stable template back."""

    state: GuardState
    delete: list[int] = field(default_factory=list)
    revert: bool = False
    wake_at: list[datetime | None] = field(default_factory=list)


def plan_guard(settings: GuardSettings, state: GuardState, seen: ObservedSet, now: datetime) -> GuardPlan:
    return _Planner(settings, state, seen, now).decide()


class _Planner:
    def __init__(self, settings: GuardSettings, state: GuardState, seen: ObservedSet, now: datetime) -> None:
        self.settings, self.seen, self.now = settings, seen, now
        self.plan = GuardPlan(state)

    @property
    def state(self) -> GuardState:
        return self.plan.state

    def set(self, **changes: object) -> None:
        self.plan.state = msgspec.structs.replace(self.state, **changes)

    def decide(self) -> GuardPlan:
        seen, settings = self.seen, self.settings
        if seen.revision is None or (self.state.stable_revision is None and not seen.leaders.settled):
            self.set(partition=HELD)  # whatever is coming has not been judged
            return self.plan
        if self.state.stable_revision is None:
            self._adopt(seen.revision)
        if settings.retry_token not in ("", self.state.retry_token):
            self.set(retry_token=settings.retry_token, resets=(), unsupported=False)
            if self.state.failure:
                self._begin(failure=None, reverted=None)
        if seen.revision != self.state.update_revision:
            self._take_new_template(seen.revision)
        if settings.aborted == seen.revision != self.state.stable_revision and not self.state.failure:
            self.set(failure=GuardFailure(ABORTED, "the rollout was aborted", None, seen.revision))

        if self.state.failure:
            self._after_failure(self.state.failure)
        elif settings.paused or settings.mistakes:
            self._pause()
        elif seen.revision == self.state.stable_revision:
            under_way = self._return_to_stable()
            self.set(
                phase=Phase.PROGRESSING if under_way else Phase.HEALTHY,
                message=under_way or f"revision {seen.revision} is stable",
            )
        elif not seen.replicas:
            # With no group nothing is proven, so the template is judged when there are some.
            self._begin(phase=Phase.HEALTHY, message=f"revision {seen.revision} waits for replicas", started=None)
        else:
            self._roll(seen.revision)
        return self.plan

    def _adopt(self, revision: str) -> None:
        """What ran before counts as stable, also if a rollout is under way or it is broken."""
        leaders = self.seen.leaders
        old = next((group for group in self.seen.groups.values() if group.leaders_revision == leaders.current), None)
        if old is None:
            self.set(stable_revision=revision, stable_leaders=leaders.update, stable_size=self.seen.size)
        else:
            size = old.gang.size if old.gang else self.seen.size
            self.set(stable_revision=old.revision, stable_leaders=leaders.current, stable_size=size)

    def _begin(self, **changes: object) -> None:
        started = self.now.replace(microsecond=0)
        self.set(partition=HELD, started=started, progress=None, canary_passed=False, soak_since=None)
        self.set(**changes)

    def _take_new_template(self, revision: str) -> None:
        # The guard's own revert, or a GitOps tool's undoing of it, is the same story going on.
        if self.state.reverted and revision in (self.state.reverted, self.state.stable_revision):
            self._begin(update_revision=revision)
        else:
            self._begin(update_revision=revision, failure=None, reverted=None)

    def _pause(self) -> None:
        progress = self.state.progress
        if progress and not progress.held_since:
            self.set(
                progress=msgspec.structs.replace(progress, held_since=self.now, suspect_pod=None, suspect_since=None)
            )
        why = self.settings.mistakes[0].message if self.settings.mistakes else "paused"
        self.set(phase=Phase.PAUSED, soak_since=None, message=f"{why}; {self._counts()}")

    def _roll(self, revision: str) -> None:
        seen, settings, now = self.seen, self.settings, self.now
        count = seen.leaders.count
        if self.state.started is None:
            self._begin()
        floor = 0 if self.state.canary_passed else max(0, count - settings.canaries_among(seen.replicas))
        if seen.leaders.settled and count >= seen.replicas:
            partition = lowered_partition(seen, self.state.partition, floor, lambda group: group.revision == revision)
            self.set(partition=partition if partition < count else HELD)
        due = range(min(self.state.partition, count), count)
        if failure := self._judge(revision, due):
            self.set(failure=failure)
            self._after_failure(failure)
            return
        self._clear_broken_leftovers(revision)

        done = sum(index in due and seen.is_done(index, revision) for index in seen.groups)
        if self.state.partition > floor or done < len(due) or count < seen.replicas:
            self.set(phase=Phase.PROGRESSING, soak_since=None, message=self._counts() + self._obstacle(revision, due))
        elif settings.soak is None and not self.state.canary_passed and settings.approved != revision:
            self.set(
                phase=Phase.PAUSED,
                message=f"the canary is ready, and waits for lwsctl rollout resume; {self._counts()}",
            )
        elif (ends := self._soak(revision)) > now:
            self.plan.wake_at.append(ends)
            self.set(phase=Phase.PROGRESSING, message=f"{self._counts()}; soaking until {timestamp(ends)}")
        elif floor:
            self.set(canary_passed=True, soak_since=None)
            self._roll(revision)
        elif seen.leaders.settled and seen.leaders.current == seen.leaders.update:
            self._begin(
                stable_revision=revision, stable_leaders=seen.leaders.update, stable_size=seen.size, started=None
            )
            self.set(phase=Phase.HEALTHY, message=f"revision {revision} is stable")
        else:
            self.set(phase=Phase.PROGRESSING, message=self._counts())

    def _soak(self, revision: str) -> datetime:
        """When it ends. A group that was unready while nobody looked starts it afresh too."""
        ready_since = (group.ready_since for group in self.seen.groups.values() if group.revision == revision)
        since = max([self.state.soak_since or self.now, *(min(each, self.now) for each in ready_since if each)])
        self.set(soak_since=since)
        return later(since, self.settings.soak or 0)

    def _judge(self, revision: str, due: range) -> GuardFailure | None:
        seen, now, deadline = self.seen, self.now, self.settings.deadline
        new = [group for group in seen.groups.values() if group.revision == revision]
        signals = sorted((each for group in new for each in group.signals), key=RolloutSignal.order)
        available = sum(group.ready for group in new)
        target = Revision(
            revision,
            0,
            len(due),
            available=available,
            disrupted=any(each.disrupted for each in new),
            signals=tuple(signals),
        )
        unready = [group for group in new if not group.ready]
        is_awaited = len(due) > available or unready
        held = not is_awaited or any(group.gated for group in unready)
        progress = self.state.progress or clocks.begin(revision, Observed(), seen.replicas, now)
        self.set(progress=(progress := clocks.advance(progress, target, now, held=held)))
        self.plan.wake_at += [clocks.deadline_at(progress, deadline), clocks.suspicion_ends(progress)]
        by_incidents = failure_by_incidents(seen.incidents, revision, self.state.started or now)
        return by_incidents or failure_by_pods(progress, target, new, deadline, now)

    def _clear_broken_leftovers(self, revision: str) -> None:
        """A broken group of an earlier attempt would use up what may be unavailable, for ever."""
        below = min(self.state.partition, self.seen.leaders.partition)
        if self._partition_leads_back() and self.seen.leaders.settled:
            strays = {i: g for i, g in self._strays().items() if i < below and g.revision != revision and not g.ready}
            self.plan.delete = leaders_to_delete(self.seen, strays)

    def _after_failure(self, failure: GuardFailure) -> None:
        state = self.state
        self.set(phase=Phase.DEGRADED, progress=None, soak_since=None)
        is_wanted = self.settings.rolls_back or self.settings.aborted == failure.revision or state.reverted
        outcome = "its groups are left as they are"
        if is_wanted:
            outcome = self._return_to_stable() or f"rolled back to {state.stable_revision}"
        if self.state.reverted and self.seen.revision == self.state.reverted and not self.plan.revert:
            outcome += "; something put the failed template back, so revert it in Git"
        elif self.state.reverted:
            outcome += "; the stable template was written back, and Git needs the same revert"
        self.set(message=failure_message(failure, outcome))

    def _return_to_stable(self) -> str | None:
        """Takes the next step towards every group being on the stable revision. Says what is under way, if anything."""
        seen, leaders, stable = self.seen, self.seen.leaders, self.state.stable_revision
        template_is_stable = seen.revision == stable
        if template_is_stable and leaders.settled:
            self.set(stable_leaders=leaders.update)
        strays = self._strays()
        ready = min(seen.ready, seen.replicas)
        going_back = f"rolling back to {stable}: {len(strays)} left, {ready} of {seen.replicas} groups ready"

        if self._partition_leads_back():
            self.set(partition=HELD)
            # Until the StatefulSet itself holds them, the leaders would come back as they were.
            if leaders.settled and leaders.partition >= HELD:
                self.plan.delete = leaders_to_delete(seen, strays)
            return going_back if strays or (self.state.failure and seen.ready < seen.replicas) else None
        if template_is_stable:
            if leaders.settled:
                partition = lowered_partition(
                    seen, self.state.partition, 0, lambda group: group.leaders_revision == leaders.update
                )
                self.set(partition=partition if partition < leaders.count else HELD)
            return going_back
        self.set(partition=HELD)
        if self.state.reverted == seen.revision:
            return "the partition cannot take its groups back" if strays else None
        self.plan.revert = True
        self.set(reverted=seen.revision)
        return going_back

    def _partition_leads_back(self) -> bool:
        """Whether a leader that is deleted below the partition returns on the stable revision, at its size."""
        resized = self.seen.old_release and self.seen.size != self.state.stable_size
        return self.seen.leaders.current == self.state.stable_leaders and not resized

    def _strays(self) -> dict[int, Group]:
        return {
            index: group for index, group in self.seen.groups.items() if group.revision != self.state.stable_revision
        }

    def _counts(self) -> str:
        seen = self.seen
        done = sum(seen.is_done(index, seen.revision) for index in seen.groups)
        return f"{min(done, seen.replicas)} of {seen.replicas} groups updated and ready"

    def _obstacle(self, revision: str, due: range) -> str:
        groups = self.seen.groups
        waiting = [group for index, group in groups.items() if index in due and not self.seen.is_done(index, revision)]
        if signal := next(
            (each for group in waiting for each in group.signals if each.cause is not Cause.STARTING), None
        ):
            return f"; {signal.cause}: {signal.message}"
        broken = [index for index, group in groups.items() if not group.ready and index not in due]
        return f"; old group {broken[0]} is not ready, and no more may be unavailable" if broken and not waiting else ""
