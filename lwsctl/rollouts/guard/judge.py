"""Decides the guard's next move from its settings, its stored state and what was observed. It is pure."""

from dataclasses import replace
from datetime import datetime

import msgspec

from lwsctl.inputs.times import later, timestamp
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts import progress as clocks
from lwsctl.rollouts.guard.failure import crashes_of, excused_failures, failure_by_crashes, failure_by_pods, health_of
from lwsctl.rollouts.guard.observe import Group, Observed
from lwsctl.rollouts.guard.plan import GuardPlan, Stage, Steps
from lwsctl.rollouts.guard.settings import GuardSettings
from lwsctl.rollouts.guard.state import HELD, GuardState
from lwsctl.rollouts.state import ABORTED, GuardFailure, Phase, Progress, failure_message
from lwsctl.workloads.settings import NoTraffic

_RECHECK_BLAME_SECONDS = 5
_RECHECK_TRAFFIC_SECONDS = 1


def plan_guard(settings: GuardSettings, state: GuardState, steps: Steps, now: datetime) -> GuardPlan:
    plan = GuardPlan(settings, state, now)
    if steps.take_up(plan) and steps.seen.revision is not None:
        _Judge(plan, steps, steps.seen.revision).decide()
        steps.finish(plan)
    return plan


class _Judge:
    """Says whether `revision`, which is in the spec, may go on, has passed or has failed. `steps` does the moving."""

    def __init__(self, plan: GuardPlan, steps: Steps, revision: str) -> None:
        self.plan = plan
        self.steps = steps
        self.revision = revision
        self.seen = steps.seen
        self.settings = plan.settings
        self.now = plan.now
        self.awaits_blame = False

    @property
    def state(self) -> GuardState:
        return self.plan.state

    def decide(self) -> None:
        self._take_commands()
        if self.state.failure:
            self._after_failure(self.state.failure)
        elif self.settings.paused or self.settings.errors:
            self._pause()
        elif self.revision == self.state.stable_revision:
            self._rest()
        elif not self.seen.replicas:
            # With no group nothing is proven, so the template is judged when there are some.
            self._start_afresh(started=None)
            self.plan.say(Phase.HEALTHY, f"revision {self.revision} waits for replicas")
        else:
            self._roll()

    def _take_commands(self) -> None:
        """And what the user has said by changing the template."""
        settings, revision = self.settings, self.revision
        self.plan.update(paused=settings.paused)
        if settings.asks_for_a_retry(self.state):
            self.plan.update(retry_token=settings.retry_token, resets=(), unsupported=False)
            if self.state.failure:
                self._forget_failure()
        if revision != self.state.update_revision:
            self._take_new_template()
        is_stable = revision == self.state.stable_revision
        if is_stable and self.state.awaits_revert and settings.was_applied:
            self._forget_failure()
        if settings.aborted == revision and not is_stable and not self.state.failure:
            self.plan.update(failure=GuardFailure(ABORTED, "the rollout was aborted", None, revision))
            self.steps.stop(self.plan)

    def _start_afresh(self, **changes: object) -> None:
        self.plan.update(
            partition=HELD,
            started=self.now.replace(microsecond=0),
            progress=None,
            soak_since=None,
            excused={},
            canaries=None,
            admitted=(),
            awaits_approval=False,
            canary_passed=False,
            traffic="",
            unjudged=False,
        )
        self.plan.update(**changes)

    def _forget_failure(self) -> None:
        self._start_afresh(failure=None, reverted=None, awaits_revert=False)

    def _take_new_template(self) -> None:
        passed = [self.state.update_revision] if self.state.canary_passed else []
        running = {group.revision for group in self.seen.groups} - {self.revision}
        self.plan.update(superseded=tuple(sorted(running.intersection([*self.state.superseded, *passed]))))
        # The guard's own revert, or a GitOps tool's undoing of it, is the same story going on.
        if self.state.reverted and self.revision in (self.state.reverted, self.state.stable_revision):
            self._start_afresh(update_revision=self.revision)
        else:
            self._forget_failure()
            # A partition that was cleared along with a new template shows a deployment, and not a fight.
            self.plan.update(update_revision=self.revision, resets=())

    def _rest(self) -> None:
        if under_way := self.steps.rest(self.plan):
            self.plan.say(Phase.PROGRESSING, under_way)
        else:
            self.plan.say(Phase.HEALTHY, f"revision {self.revision} is stable")

    def _pause(self) -> None:
        progress = self.state.progress
        if progress and not progress.held_since:
            stopped = msgspec.structs.replace(progress, held_since=self.now, suspect_pod=None, suspect_since=None)
            self.plan.update(progress=stopped)
        if not self.state.canary_passed:
            self.plan.update(partition=HELD)
        why = self.settings.errors[0].message if self.settings.errors else "paused"
        self.plan.update(soak_since=None)
        self.plan.say(Phase.PAUSED, f"{why}; {self._counts()}")

    def _roll(self) -> None:
        if self.state.started is None:
            self._start_afresh()
        if misfit := self._misfit():
            self._fail(misfit)
            return
        stage = self.steps.advance(self.plan)
        if failure := self._failure_in(stage):
            self._fail(failure)
            return
        self.steps.clear_strays(self.plan)
        if stage.is_done:
            self._finish_stage()
        else:
            self.plan.update(soak_since=None)
            self.plan.say(Phase.PROGRESSING, self._counts() + self._what_it_waits_for(stage))

    def _misfit(self) -> GuardFailure | None:
        """It counts before any group is given up, and while one that runs shows that the nodes are there."""
        misfit = self.seen.misfit
        if misfit is None or self.state.canaries is not None or self.state.canary_passed or not self.seen.ready:
            return None
        hint = "Ask for less, or add nodes that can hold it and use lwsctl rollout retry."
        return GuardFailure(misfit.cause, misfit.message, None, misfit.revision, hint=hint)

    def _finish_stage(self) -> None:
        """All the groups that are due are ready: the canaries, or in the end every one."""
        plan, state, counts = self.plan, self.state, self._counts()
        traffic = None if state.canary_passed else self.seen.traffic
        figures = f"; {traffic.result.figures}" if traffic and traffic.result.figures else ""
        if traffic:
            plan.update(traffic=traffic.result.figures)
            plan.wake_at.append(later(self.now, _RECHECK_TRAFFIC_SECONDS))
        is_approved = self.settings.approved == self.revision
        if traffic and traffic.result.cause:
            hint = "Compare the two versions under load. lwsctl rollout retry tries it again."
            self._fail(GuardFailure(traffic.result.cause, traffic.result.figures, None, self.revision, hint=hint))
        elif traffic and traffic.settings.errors:
            plan.say(Phase.PAUSED, f"{traffic.settings.errors[0].message}; {counts}")
        elif self.settings.soak is None and not state.canary_passed and not is_approved:
            standing = "is ready" if state.canaries else "was ready until it was scaled away"
            self._await_approval(f"the canary {standing}, and waits for lwsctl rollout resume; {counts}{figures}")
        elif (ends := self._soak()) > self.now:
            plan.wake_at.append(ends)
            plan.say(Phase.PROGRESSING, f"{counts}; soaking until {timestamp(ends)}{figures}")
        elif traffic and not (traffic.result.is_over or is_approved):
            plan.say(Phase.PROGRESSING, f"{counts}; soaking until its traffic is judged{figures}")
        elif traffic and traffic.lacks_traffic and not is_approved:
            self._wait_for_traffic(traffic.settings.on_no_traffic, figures)
        elif self.awaits_blame:
            plan.say(Phase.PROGRESSING, f"{counts}; a group failed, and it is not yet known whose doing that was")
        elif not state.canary_passed:
            self._pass_canary(is_unjudged=traffic is not None and traffic.result.is_thin)
        elif self.steps.has_settled:
            self.steps.make_stable(plan, self.revision)
            self._start_afresh(started=None)
            plan.say(Phase.HEALTHY, f"revision {self.revision} is stable")
        else:
            plan.say(Phase.PROGRESSING, counts)

    def _pass_canary(self, *, is_unjudged: bool) -> None:
        has_soaked_everywhere = len(self.state.canaries or ()) == self.steps.group_count
        soak_since = self.state.soak_since if has_soaked_everywhere else None
        self.plan.update(canary_passed=True, unjudged=is_unjudged, soak_since=soak_since)
        self._roll()

    def _await_approval(self, message: str) -> None:
        self.plan.update(awaits_approval=True)
        self.plan.say(Phase.PAUSED, message)

    def _wait_for_traffic(self, policy: NoTraffic, figures: str) -> None:
        gives_up = later(self.state.soak_since or self.now, self.settings.deadline)
        if policy is NoTraffic.WAIT and self.now < gives_up:
            waiting = f"soaking on until it has had enough traffic, at most until {timestamp(gives_up)}"
            self.plan.say(Phase.PROGRESSING, f"{self._counts()}; {waiting}{figures}")
        else:
            waiting = "waits for more or for lwsctl rollout resume"
            self._await_approval(f"the canary has had too little traffic, and {waiting}{figures}")

    def _soak(self) -> datetime:
        """When it ends. A group that was unready while nobody looked starts it afresh too."""
        became_ready = [min(group.ready_since, self.now) for group in self.seen.new if group.ready_since]
        since = max([self.state.soak_since or self.now, *became_ready])
        self.plan.update(soak_since=since)
        return later(since, self.settings.soak or 0)

    def _failure_in(self, stage: Stage) -> GuardFailure | None:
        plan, now, deadline = self.plan, self.now, self.settings.deadline
        held = {group.name for group in stage.held}
        seen = replace(self.seen, groups=[group for group in self.seen.groups if group.name not in held])
        plan.update(excused=excused_failures(seen, self.state))
        health = health_of(seen, self.state, now)
        progress = self.state.progress or self._begin_progress()
        progress = msgspec.structs.replace(progress, placed_at_start=min(progress.placed_at_start, seen.replicas))
        progress = clocks.advance(progress, health, now, held=_waits_on_others(seen, stage, progress))
        plan.update(progress=progress)
        plan.wake_at += [clocks.deadline_at(progress, deadline), clocks.suspicion_ends(progress)]

        crashes = crashes_of(seen, self.state, now)
        undecided = [crash.decided_at for crash in crashes if crash.decided_at]
        self.awaits_blame = bool(undecided)
        plan.wake_at += undecided
        if any(symptom.awaits_blame for symptom in health.symptoms):
            plan.wake_at.append(later(now, _RECHECK_BLAME_SECONDS))
        return failure_by_crashes(crashes) or failure_by_pods(progress, health, seen, deadline, now)

    def _begin_progress(self) -> Progress:
        crowded_out = sum(group.lacks_room for group in self.seen.groups if group.revision != self.revision)
        begun = clocks.begin(self.revision, self.now)
        return msgspec.structs.replace(begun, placed_at_start=self.seen.replicas - crowded_out)

    def _fail(self, failure: GuardFailure) -> None:
        self.plan.update(failure=failure)
        self.steps.stop(self.plan)
        self._after_failure(failure)

    def _after_failure(self, failure: GuardFailure) -> None:
        plan = self.plan
        plan.update(progress=None, soak_since=None)
        if self.settings.rolls_back or self.settings.aborted == failure.revision or self.state.reverted:
            outcome = self.steps.return_to_stable(plan) or f"rolled back to {self.state.stable_revision}"
        else:
            plan.update(partition=HELD)
            outcome = "its groups are left as they are"
        if self.revision == self.state.reverted and not plan.revert:
            outcome += "; something put the failed template back, so revert it in Git"
        elif self.state.reverted:
            outcome += "; the stable template was written back, and Git needs the same revert"
        plan.say(Phase.DEGRADED, failure_message(failure, outcome))

    def _counts(self) -> str:
        done = sum(group.ready for group in self.seen.new)
        return f"{min(done, self.seen.replicas)} of {self.seen.replicas} groups updated and ready"

    def _what_it_waits_for(self, stage: Stage) -> str:
        waiting = [group for group in stage.trying if not group.serves(self.revision)]
        for symptom in (symptom for group in waiting for symptom in group.symptoms):
            if symptom.cause is not Cause.STARTING:
                return f"; {symptom.cause}: {symptom.message}"
        expected = {group.name for group in (*stage.trying, *stage.held)}
        broken = [group for group in self.seen.groups if not group.ready and group.name not in expected]
        if waiting or not broken:
            return ""
        which = broken[0].name if broken[0].index is None or broken[0].role else broken[0].index
        return f"; old group {which} is not ready, and no more may be unavailable"


def _waits_on_others(seen: Observed, stage: Stage, progress: Progress) -> bool:
    """Whether the time that passes now is not the new revision's doing."""
    new = seen.new
    missing = max(stage.due, len(new)) - sum(group.ready for group in new)
    # The stable revision had no room for these either, or was never asked to.
    added = seen.replicas - progress.placed_at_start if progress.placed_at_start else 0
    crowded_out = sum(group.lacks_room for group in seen.groups)
    if missing <= 0 or (0 < crowded_out <= added and not any(_is_starting(group) for group in new)):
        return True
    # A wait at a gate is free only for a surge group, which has taken no group's place.
    ungated = sum(not group.gated for group in seen.groups)
    return any(group.gated for group in new) and ungated >= seen.replicas


def _is_starting(group: Group) -> bool:
    return not (group.ready or group.lacks_room)
