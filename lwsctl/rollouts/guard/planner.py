"""Decides the guard's next move from its settings, its stored state and what was observed. It is pure."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from lwsctl.engines.settings import NoTraffic
from lwsctl.incidents.blame import NODE_GRACE_SECONDS
from lwsctl.inputs.times import later, timestamp
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts import progress as clocks
from lwsctl.rollouts.guard.failure import crashes_of, excused_failures, failure_by_crashes, failure_by_pods
from lwsctl.rollouts.guard.observe import Group, ObservedSet
from lwsctl.rollouts.guard.settings import GuardSettings
from lwsctl.rollouts.guard.state import HELD, GuardFailure, GuardState
from lwsctl.rollouts.guard.steps import chosen_canaries, leaders_to_delete, lowered_partition, surge_in_the_way
from lwsctl.rollouts.progress import RevisionHealth
from lwsctl.rollouts.state import ABORTED, Phase, failure_message
from lwsctl.rollouts.symptoms import RevisionSymptom

_RECHECK_BLAME_SECONDS = 5
_RECHECK_TRAFFIC_SECONDS = 1


@dataclass
class GuardPlan:
    """The state to store, with its partition. `delete` has group indexes; `revert` writes the stable template back.

    `pause` is whether the Deployment of its leaders, if it has one, is to be paused. None leaves that as it is.
    """

    state: GuardState
    made_at: datetime
    delete: list[int] = field(default_factory=list)
    revert: bool = False
    pause: bool | None = None
    wake_at: list[datetime | None] = field(default_factory=list)

    @property
    def holds_for(self) -> float | None:
        """Seconds until time alone may change it. They count from its making, lest a moment pass unseen in a write."""
        ahead = (moment for moment in self.wake_at if moment and moment > self.made_at)
        return min(((moment - self.made_at).total_seconds() for moment in ahead), default=None)


def plan_guard(settings: GuardSettings, state: GuardState, seen: ObservedSet, now: datetime) -> GuardPlan:
    return Planner(settings, state, seen, now).decide()


class Planner:
    """Holds by the partition. A subclass that holds in another way replaces the steps, and keeps the judgement."""

    def __init__(self, settings: GuardSettings, state: GuardState, seen: ObservedSet, now: datetime) -> None:
        self.settings, self.seen, self.now = settings, seen, now
        self.plan = GuardPlan(state, now)
        self.awaits_blame = False

    @property
    def state(self) -> GuardState:
        return self.plan.state

    def set(self, **changes: object) -> None:
        self.plan.state = msgspec.structs.replace(self.state, **changes)

    def decide(self) -> GuardPlan:
        seen, settings = self.seen, self.settings
        if self._is_too_early_to_hold():
            self.set(partition=0, message=f"waiting for its groups: {seen.ready} of {seen.replicas} are ready")
            return self.plan
        if seen.revision is None:
            self.set(partition=seen.asking_partition)  # whatever is coming has not been judged
            return self.plan
        if self.state.stable_revision is None:
            if not seen.leaders.settled:
                self.set(partition=max(HELD, self.state.partition))
                return self.plan
            self._adopt(seen.revision)
        self.set(partition=min(HELD, self.state.partition))
        self._take_commands(seen.revision)

        if self.state.failure:
            self._after_failure(self.state.failure)
        elif settings.paused or settings.mistakes:
            self._pause()
        elif seen.revision == self.state.stable_revision:
            self._rest()
        elif not seen.replicas:
            # With no group nothing is proven, so the template is judged when there are some.
            self._begin(phase=Phase.HEALTHY, message=f"revision {seen.revision} waits for replicas", started=None)
        else:
            self._roll(seen.revision)
        return self.plan

    def _is_too_early_to_hold(self) -> bool:
        """LWS takes any partition for a rollout, and would add surge groups to a first deployment."""
        seen = self.seen
        is_first_start = self.state.stable_revision is None and seen.leaders.current == seen.leaders.update
        return is_first_start and self.state.partition == 0 and seen.max_surge > 0 and seen.ready < seen.replicas

    def _take_commands(self, revision: str) -> None:
        """And what the user has said by changing the template."""
        settings = self.settings
        if settings.retry_token not in ("", self.state.retry_token):
            self.set(retry_token=settings.retry_token, resets=(), unsupported=False)
            if self.state.failure:
                self._forget_failure()
        if revision != self.state.update_revision:
            self._take_new_template(revision)
        is_stable = revision == self.state.stable_revision
        if is_stable and self.state.awaits_revert and settings.was_applied:
            self._forget_failure()
        if settings.aborted == revision and not is_stable and not self.state.failure:
            self.set(failure=GuardFailure(ABORTED, "the rollout was aborted", None, revision))

    def _adopt(self, revision: str) -> None:
        """What ran before counts as stable, also if a rollout is under way or it is broken."""
        leaders = self.seen.leaders
        old = next((group for group in self.seen.groups.values() if group.leaders_revision == leaders.current), None)
        if old is None:
            self._make_stable(revision)
        else:
            size = old.gang.size if old.gang else self.seen.size
            self.set(stable_revision=old.revision, stable_leaders=leaders.current, stable_size=size)

    def _make_stable(self, revision: str) -> None:
        seen = self.seen
        self.set(
            stable_revision=revision,
            stable_leaders=seen.leaders.update,
            stable_size=seen.size,
            stable_layout=seen.layout,
        )

    def _begin(self, **changes: object) -> None:
        self.set(partition=HELD, started=self.now.replace(microsecond=0), progress=None, soak_since=None, excused={})
        self.set(canaries=None, admitted=(), awaits_approval=False, canary_passed=False, traffic="", unjudged=False)
        self.set(**changes)

    def _forget_failure(self) -> None:
        self._begin(failure=None, reverted=None, awaits_revert=False)

    def _take_new_template(self, revision: str) -> None:
        # The guard's own revert, or a GitOps tool's undoing of it, is the same story going on.
        if self.state.reverted and revision in (self.state.reverted, self.state.stable_revision):
            self._begin(update_revision=revision)
        else:
            self._forget_failure()
            # A partition that was cleared along with a new template shows a deployment, and not a fight.
            self.set(update_revision=revision, resets=())

    def _rest(self) -> None:
        under_way = self._return_to_stable()
        if under_way:
            self.set(phase=Phase.PROGRESSING, message=under_way)
            return
        self.set(phase=Phase.HEALTHY, message=f"revision {self.seen.revision} is stable")
        self.plan.delete, due = surge_in_the_way(self.seen, self.now)
        self.plan.wake_at.append(due)

    def _pause(self) -> None:
        progress = self.state.progress
        if progress and not progress.held_since:
            self.set(
                progress=msgspec.structs.replace(progress, held_since=self.now, suspect_pod=None, suspect_since=None)
            )
        if not self.state.canary_passed:
            self.set(partition=HELD)
        why = self.settings.mistakes[0].message if self.settings.mistakes else "paused"
        self.set(phase=Phase.PAUSED, soak_since=None, message=f"{why}; {self._counts()}")

    def _roll(self, revision: str) -> None:
        seen = self.seen
        if self.state.started is None:
            self._begin()
        if misfit := self._misfit():
            self._fail(misfit)
            return
        can_step = seen.leaders.settled and seen.leaders.count >= seen.replicas
        if can_step and self.state.canary_passed:
            self._lower_partition(revision, 0)
        elif can_step:
            self._start_canaries(revision)
        wanted = range(seen.leaders.count) if self.state.canary_passed else self.state.canaries or ()
        updated = seen.updated
        due = [index for index in wanted if index >= self.state.partition or index in updated]
        if failure := self._judge(revision, due):
            self._fail(failure)
            return
        self._clear_strays(revision)
        if can_step and all(seen.is_done(index, revision) for index in wanted):
            self._finish_stage(revision)
        else:
            self.set(phase=Phase.PROGRESSING, soak_since=None, message=self._counts() + self._obstacle(revision, due))

    def _misfit(self) -> GuardFailure | None:
        """It counts before any group is given up, and while one that runs shows that the nodes are there."""
        misfit = self.seen.misfit
        if misfit is None or self.state.canaries is not None or self.state.canary_passed or not self.seen.ready:
            return None
        hint = "Ask for less, or add nodes that can hold it and use lwsctl rollout retry."
        return GuardFailure(misfit.cause, misfit.message, None, misfit.revision, hint=hint)

    def _lower_partition(self, revision: str, floor: int) -> None:
        start = max(floor, self.state.partition)
        partition = lowered_partition(self.seen, start, floor, lambda group: group.revision == revision)
        self.set(partition=partition if partition < self.seen.leaders.count else HELD)

    def _start_canaries(self, revision: str) -> None:
        """The partition is down only while a canary's leader is due, since a group that is added would follow it."""
        seen, state = self.seen, self.state
        count = seen.leaders.count
        wanted = self.settings.canaries_among(seen.replicas)
        if state.awaits_approval:
            wanted = sum(index < count for index in state.canaries or ())  # scaling neither adds nor replaces one
        canaries = chosen_canaries(seen, state.canaries, wanted)
        self.set(canaries=canaries)
        updated = seen.updated
        self._lower_partition(revision, min((index for index in canaries if index not in updated), default=count))
        if all(seen.is_done(index, revision) for index in range(count)):
            self.set(partition=0)  # it holds nothing any more, and LWS prunes its revisions only at 0
        elif updated.issuperset(range(self.state.partition, count)):
            self.set(partition=HELD)

    def _finish_stage(self, revision: str) -> None:
        """All the groups that are due are ready: the canaries, or in the end every one."""
        seen, settings, state = self.seen, self.settings, self.state
        traffic = None if state.canary_passed else seen.traffic
        figures = f"; {traffic.result.figures}" if traffic and traffic.result.figures else ""
        if traffic:
            self.set(traffic=traffic.result.figures)
            self.plan.wake_at.append(later(self.now, _RECHECK_TRAFFIC_SECONDS))
        is_approved = settings.approved == revision
        if traffic and traffic.result.cause:
            hint = "Compare the two versions under load. lwsctl rollout retry tries it again."
            self._fail(GuardFailure(traffic.result.cause, traffic.result.figures, None, revision, hint=hint))
        elif traffic and traffic.settings.mistakes:
            self.set(phase=Phase.PAUSED, message=f"{traffic.settings.mistakes[0].message}; {self._counts()}")
        elif settings.soak is None and not state.canary_passed and not is_approved:
            standing = "is ready" if state.canaries else "was ready until it was scaled away"
            message = f"the canary {standing}, and waits for lwsctl rollout resume; {self._counts()}{figures}"
            self.set(phase=Phase.PAUSED, awaits_approval=True, message=message)
        elif (ends := self._soak(revision)) > self.now:
            self.plan.wake_at.append(ends)
            self.set(phase=Phase.PROGRESSING, message=f"{self._counts()}; soaking until {timestamp(ends)}{figures}")
        elif traffic and not (traffic.result.is_over or is_approved):
            self.set(phase=Phase.PROGRESSING, message=f"{self._counts()}; soaking until its traffic is judged{figures}")
        elif traffic and traffic.lacks_traffic and not is_approved:
            self._wait_for_traffic(traffic.settings.on_no_traffic, figures)
        elif self.awaits_blame:
            self.set(
                phase=Phase.PROGRESSING, message=f"{self._counts()}; a group failed, and a node may yet prove lost"
            )
        elif not state.canary_passed:
            has_soaked_everywhere = len(state.canaries or ()) == seen.leaders.count
            self.set(unjudged=traffic is not None and traffic.result.is_thin)
            self.set(canary_passed=True, soak_since=self.state.soak_since if has_soaked_everywhere else None)
            self._roll(revision)
        elif seen.leaders.current == seen.leaders.update:
            self._make_stable(revision)
            self._begin(started=None, phase=Phase.HEALTHY, message=f"revision {revision} is stable")
        else:
            self.set(phase=Phase.PROGRESSING, message=self._counts())

    def _wait_for_traffic(self, policy: NoTraffic, figures: str) -> None:
        gives_up = later(self.state.soak_since or self.now, self.settings.deadline)
        if policy is NoTraffic.WAIT and self.now < gives_up:
            waiting = f"soaking on until it has had enough traffic, at most until {timestamp(gives_up)}"
            self.set(phase=Phase.PROGRESSING, message=f"{self._counts()}; {waiting}{figures}")
        else:
            message = f"the canary has had too little traffic, and waits for more or for lwsctl rollout resume{figures}"
            self.set(phase=Phase.PAUSED, awaits_approval=True, message=message)

    def _soak(self, revision: str) -> datetime:
        """When it ends. A group that was unready while nobody looked starts it afresh too."""
        ready_since = (group.ready_since for group in self.seen.groups.values() if group.revision == revision)
        since = max([self.state.soak_since or self.now, *(min(each, self.now) for each in ready_since if each)])
        self.set(soak_since=since)
        return later(since, self.settings.soak or 0)

    def _judge(self, revision: str, due: Collection[int]) -> GuardFailure | None:
        seen, now, deadline = self.seen, self.now, self.settings.deadline
        new = [group for group in seen.groups.values() if group.revision == revision]
        target = RevisionHealth(
            revision,
            sum(group.ready for group in new),
            any(group.disrupted for group in new),
            tuple(sorted((symptom for group in new for symptom in group.symptoms), key=RevisionSymptom.order)),
        )
        is_awaited = target.available < max(len(due), len(new))
        # A wait at a gate is free only for a surge group, which has taken no group's place.
        ungated = sum(not group.gated for group in seen.groups.values())
        waits_for_free = any(group.gated for group in new) and ungated >= seen.replicas
        progress = self.state.progress or clocks.begin(revision, now)
        progress = clocks.advance(progress, target, now, held=waits_for_free or not is_awaited)
        self.set(progress=progress, excused=excused_failures(seen, self.state))
        self.plan.wake_at += [clocks.deadline_at(progress, deadline), clocks.suspicion_ends(progress)]

        crashes = crashes_of(seen, self.state, now)
        undecided = [later(crash.at, NODE_GRACE_SECONDS) for crash in crashes if crash.awaits_a_node]
        self.awaits_blame = bool(undecided)
        self.plan.wake_at += undecided
        if any(symptom.awaits_blame for symptom in target.symptoms):
            self.plan.wake_at.append(later(now, _RECHECK_BLAME_SECONDS))
        return failure_by_crashes(crashes) or failure_by_pods(progress, target, seen, deadline, now)

    def _clear_strays(self, revision: str) -> None:
        """Sends two kinds of group back to the stable revision.

        A broken one of an earlier attempt would use up what may be unavailable, for ever. And one that was added in
        the moment that the partition was down has a version that the canary has yet to prove.
        """
        seen, state = self.seen, self.state
        if not (self._partition_leads_back() and seen.leaders.settled):
            return
        below = min(state.partition, seen.leaders.partition)

        def is_unwanted(index: int, group: Group) -> bool:
            if group.revision != revision:
                return not group.ready
            return not state.canary_passed and state.canaries is not None and index not in state.canaries

        reachable = {index: group for index, group in self._strays().items() if index < min(below, seen.leaders.count)}
        unwanted = {index: group for index, group in reachable.items() if is_unwanted(index, group)}
        self.plan.delete = leaders_to_delete(seen, unwanted)

    def _fail(self, failure: GuardFailure) -> None:
        self.set(failure=failure)
        self._after_failure(failure)

    def _after_failure(self, failure: GuardFailure) -> None:
        state = self.state
        self.set(phase=Phase.DEGRADED, progress=None, soak_since=None)
        if self.settings.rolls_back or self.settings.aborted == failure.revision or state.reverted:
            outcome = self._return_to_stable() or f"rolled back to {state.stable_revision}"
        else:
            self.set(partition=HELD)
            outcome = "its groups are left as they are"
        if self.state.reverted and self.seen.revision == self.state.reverted and not self.plan.revert:
            outcome += "; something put the failed template back, so revert it in Git"
        elif self.state.reverted:
            outcome += "; the stable template was written back, and Git needs the same revert"
        self.set(message=failure_message(failure, outcome))

    def _return_to_stable(self) -> str | None:
        """Takes the next step towards every group being on the stable revision. Says what is under way, if anything."""
        seen, leaders, stable = self.seen, self.seen.leaders, self.state.stable_revision
        template_is_stable = seen.revision == stable
        if stable and template_is_stable and leaders.settled:
            self._make_stable(stable)
        strays = self._strays()
        ready = min(seen.ready, seen.replicas)
        going_back = f"rolling back to {stable}: {len(strays)} left, {ready} of {seen.replicas} groups ready"

        # LWS keeps its surge groups for as long as the spec has a template that the other groups lack.
        keeps_surge = leaders.count > seen.replicas and not template_is_stable and self.state.reverted != seen.revision
        if self._partition_leads_back() and not keeps_surge:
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
        self.set(reverted=seen.revision, awaits_revert=True)
        return going_back

    def _partition_leads_back(self) -> bool:
        """Whether a leader that is deleted below the partition returns on the stable revision, with its workers.

        Up to v0.10, LWS takes their number and layout from the newest spec, and no field tells which release runs.
        """
        seen, state = self.seen, self.state
        is_reshaped = seen.size != state.stable_size or state.stable_layout not in ("", seen.layout)
        return seen.leaders.current == state.stable_leaders and not is_reshaped

    def _strays(self) -> dict[int, Group]:
        """The groups that are not as the stable template makes them."""
        stable = self.state.stable_revision
        can_reshape = self.seen.revision == stable
        groups = self.seen.groups.items()
        return {
            index: group for index, group in groups if group.revision != stable or (can_reshape and group.misshapen)
        }

    def _counts(self) -> str:
        seen = self.seen
        done = sum(seen.is_done(index, seen.revision) for index in seen.groups)
        return f"{min(done, seen.replicas)} of {seen.replicas} groups updated and ready"

    def _obstacle(self, revision: str, due: Collection[int]) -> str:
        groups = self.seen.groups
        waiting = [group for index, group in groups.items() if index in due and not self.seen.is_done(index, revision)]
        if symptom := next(
            (each for group in waiting for each in group.symptoms if each.cause is not Cause.STARTING), None
        ):
            return f"; {symptom.cause}: {symptom.message}"
        broken = [index for index, group in groups.items() if not group.ready and index not in due]
        return f"; old group {broken[0]} is not ready, and no more may be unavailable" if broken and not waiting else ""
