"""The guard's reconciler, for either hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from lwsctl.errors import LwsctlError
from lwsctl.gangs.restart import delete_all, deletions_for
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS, Accelerators
from lwsctl.incidents.model import INCIDENTS
from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, Conflict, Forbidden, Invalid, NotFound
from lwsctl.kube.resources import CONFIG_MAPS, PODS, WHOLE_NODES, Resource
from lwsctl.kube.stored import as_stored
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.guard.history import keep, kept_revision, recorded_state
from lwsctl.rollouts.guard.holds.choice import hold_on, outgrown_hold
from lwsctl.rollouts.guard.holds.hold import Hold
from lwsctl.rollouts.guard.judge import plan_guard
from lwsctl.rollouts.guard.misfit import misfit_of
from lwsctl.rollouts.guard.observe import Observed, observe, traffic_of
from lwsctl.rollouts.guard.obstacles import (
    TemplateLost,
    event_instead_of_state,
    evident_obstacle,
    obstacle_from,
    obstacle_of,
)
from lwsctl.rollouts.guard.outcome import announcements, is_unrecorded, lets_more_through, without_revert
from lwsctl.rollouts.guard.plan import GuardPlan
from lwsctl.rollouts.guard.removals import GuardRemovals
from lwsctl.rollouts.guard.settings import written_back_mark
from lwsctl.rollouts.guard.state import MOST_RESETS, GuardState, carried_over, recent_resets
from lwsctl.rollouts.guard.traffic import CanaryAnalyses
from lwsctl.rollouts.guard.workload import GuardedWorkload, guarded_at
from lwsctl.rollouts.guard.write_back import changes_version, hand_over
from lwsctl.rollouts.state import CANNOT_GUARD, Obstacle, Reason
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.config_warnings import ConfigWarning, WarningReporter
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Recorder
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.workloads.labels import ROLLOUT, WRITTEN_BACK
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.owner import Guardable
from lwsctl.workloads.registry import owners_that_are
from lwsctl.workloads.settings import PAUSED

PATIENCE_SECONDS = 20.0
"""For trouble that usually passes, such as a server error, or an LWS controller that is being replaced."""

_NOT_SEEN = Obstacle(
    Reason.NOT_SEEN_BY_LWS,
    "LWS has not acted on the latest spec, so it is not known which revision that is; "
    "check that the LWS controller runs, and the Events of the LeaderWorkerSet",
)


@dataclass(frozen=True)
class _LiveRead:
    """The whole workload, the versions of its revisions, and its members, as the server has them."""

    raw: Json
    revision: str | None
    versions: Mapping[str, Json]
    objects: Objects


class GuardReconciler:
    """Plans from the caches. A plan that lets more through, deletes or decides is made again from a live read.

    Whatever keeps it from acting becomes an Obstacle, in the state, in an Event and in `obstacles`.
    Without `analyses`, no canary is judged by its traffic.
    """

    def __init__(
        self,
        api: Api,
        recorder: Recorder,
        objects: Objects,
        verdict_of: Callable[[Pod], Verdict],
        *,
        analyses: CanaryAnalyses | None = None,
        accelerators: Accelerators = KNOWN_ACCELERATORS,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._api = api
        self._recorder = recorder
        self._objects = objects
        self._written: dict[str, MutationCache[Any]] = {}
        for resource in (CONFIG_MAPS, *(owner.resource for owner in owners_that_are(Guardable))):
            self._written[resource.kind] = MutationCache(objects.lister(resource), clock)
            self._objects = self._objects.with_lister(resource, self._written[resource.kind])
        self._verdict_of = verdict_of
        self._analyses = analyses
        self._accelerators = accelerators
        self._clock = clock
        self._reporter = WarningReporter(recorder)
        self.removals = GuardRemovals(api, recorder, clock)
        self._refused: set[str] = set()
        self._obstacles: dict[str, Obstacle] = {}
        self._in_trouble_since: dict[str, float] = {}

    @property
    def has_its_rights(self) -> bool:
        return not self._refused

    def obstacles(self) -> dict[str, Obstacle]:
        """By key, as of each workload's last sync."""
        return self._obstacles.copy()

    def sync_guard(self, key: str) -> RequeueAfter | None:
        """Takes at most one step for the workload `namespace/KIND/NAME`. At rest, it sends nothing."""
        guarded = guarded_at(key, self._objects)
        self._refused.discard(key)
        if guarded is None or guarded.metadata.terminating:
            self._reporter.forget(key)
            self._obstacles.pop(key, None)
            self._in_trouble_since.pop(key, None)
            return None
        try:
            return self._sync(guarded)
        except Exception as error:
            if isinstance(error, Forbidden):
                self._refused.add(key)
            will_last = isinstance(error, Forbidden | Invalid | TemplateLost)
            if will_last or self._patience_left(key) <= 0:
                self._report_alone(guarded_at(key, self._objects) or guarded, obstacle_from(error))
            if isinstance(error, NotFound | AlreadyExists):
                raise Conflict(str(error)) from None
            raise

    def _sync(self, guarded: GuardedWorkload) -> RequeueAfter | None:
        key, hold = guarded.workload.key, hold_on(guarded)
        if outgrown := outgrown_hold(guarded):
            self._release(outgrown)
            return None
        if guarded.has_opted_out:
            self.removals.check(guarded)
            self._release(hold)
            self._announce(guarded, None)
            return None
        obstacle = evident_obstacle(guarded)
        if obstacle and (obstacle.reason == Reason.UNGUARDABLE or not guarded.is_guarded):
            hold.let_go(self._api, self._objects)
            self._report_alone(guarded, obstacle)
            return None
        state = hold.with_interference(self._last_state(guarded), self._clock.now())
        if len(state.resets) >= MOST_RESETS and not guarded.settings.asks_for_a_retry(state):
            self._give_up(guarded, state)
            return None

        if state.paused and guarded.state is None and not guarded.settings.paused:  # both were wiped
            hold = hold_on(self._write(guarded, {"metadata": {"annotations": {PAUSED.key: "true"}}}))
        plan, live = self._plan(hold, state)
        waits_for_owner = live is not None and live.revision is None and not plan.is_too_early
        patience = self._patience_left(key) if waits_for_owner else 0
        if waits_for_owner and (patience <= 0 or (state.blocked and state.blocked.reason == _NOT_SEEN.reason)):
            obstacle = _NOT_SEEN
        elif waits_for_owner:
            obstacle = obstacle_of(guarded)  # nothing has been tried again yet
        self._carry_out(hold, plan, live, obstacle)
        if not waits_for_owner:
            self._in_trouble_since.pop(key, None)
        delay = min(filter(None, (max(patience, 0), plan.holds_for)), default=None)
        return RequeueAfter(delay) if delay else None

    def _release(self, hold: Hold) -> None:
        hold.let_go(self._api, self._objects)
        if patch := hold.release_patch():
            self._write(hold.guarded, patch)

    def _last_state(self, guarded: GuardedWorkload) -> GuardState:
        """The annotation may have been wiped, or hold nothing but an obstacle. Then the record has what matters."""
        stored = guarded.state
        if stored and (stored.observed_generation or stored.stable_revision):
            return stored
        if recorded := recorded_state(self._api, guarded):
            gangs = guarded.gangs(self._objects)
            runs_stable = any(gang.revision == recorded.stable_revision for gang in gangs)
            if runs_stable or not any(gang.ready for gang in gangs):  # otherwise the record is out of date
                return msgspec.structs.replace(recorded, resets=recent_resets(recorded, self._clock.now()))
        return stored or guarded.first_state()

    def _give_up(self, guarded: GuardedWorkload, state: GuardState) -> None:
        """Leaves the last word to whatever keeps undoing the hold."""
        if guarded.state:
            self._store(guarded, msgspec.structs.replace(state, partition=0))
            return
        # It wipes the annotation too, so writing that would keep the fight going.
        message = "it is not guarded: something keeps replacing the whole object"
        self._report_in_an_event(guarded, Obstacle(Reason.UNGUARDABLE, message))

    def _plan(self, hold: Hold, state: GuardState) -> tuple[GuardPlan, _LiveRead | None]:
        guarded = hold.guarded
        if state.observed_generation == guarded.metadata.generation:
            seen = observe(guarded, state.update_revision, self._objects, self._verdict_of, self._clock.now())
            plan = self._judge(hold, state, seen, self._objects)
            decides = plan.state.stable_revision is not None and is_unrecorded(state, plan.state)
            acts = plan.delete or plan.revert or hold.has_other_writes(plan, seen, self._objects)
            if not (decides or acts or lets_more_through(state, plan.state)):
                return plan, None
        live = self._read_live(hold)
        seen = observe(guarded, live.revision, live.objects, self._verdict_of, self._clock.now())
        if live.revision and live.revision != state.stable_revision:
            seen = replace(seen, misfit=misfit_of(guarded.workload, live.revision, self._objects, self._accelerators))
        return self._judge(hold, state, seen, live.objects), live

    def _judge(self, hold: Hold, state: GuardState, seen: Observed, objects: Objects) -> GuardPlan:
        now = self._clock.now()
        if self._analyses:
            seen = replace(seen, traffic=traffic_of(hold.guarded, seen, state, self._analyses, now))
        return plan_guard(hold.guarded.settings, state, hold.steps(seen, objects), now)

    def _read_live(self, hold: Hold) -> _LiveRead:
        guarded = hold.guarded
        owner, meta = guarded.owner, guarded.metadata
        raw = self._api.get(guarded.raw_resource, meta.namespace, meta.name)
        # A predecessor may have been killed between writing a template and handing it over.
        if meta_of(hand_over(self._api, owner, raw)).resource_version != meta.resource_version:
            raise Conflict("the workload has changed since it was read")
        live = ServerObjects(self._api.list_all, guarded.members, by_name=True).require(*owner.parts)
        from_the_caches: list[Resource[Any]] = [owner.resource, INCIDENTS, WHOLE_NODES]
        for resource in from_the_caches:
            live = live.with_lister(resource, self._objects.lister(resource))
        revision = hold.revision_in_spec(self._api, live, raw["spec"])
        if revision is None:
            return _LiveRead(raw, None, {}, live.with_lister(PODS, self._objects.lister(PODS)))
        # The spec as the user wrote it, and not as its controller's copy has it.
        versions = {**owner.own_versions(live, guarded.obj), revision: owner.version_in(raw["spec"])}
        return _LiveRead(raw, revision, versions, live.require(PODS))

    def _carry_out(self, hold: Hold, plan: GuardPlan, live: _LiveRead | None, obstacle: Obstacle | None) -> None:
        """What makes things safer is done even if the history or the stable template cannot be had."""
        guarded, before = hold.guarded, hold.guarded.state
        spec_patch, marks = hold.spec_patch(plan.state), {}
        trouble: LwsctlError | None = None
        if live:
            trouble = self._keep_history(guarded, plan, live)  # first, since LWS deletes its own at partition 0
            hold.before_storing(self._api, plan, live.objects)
        if live and plan.revert:
            if stable := kept_revision(self._api, guarded, plan.state.stable_revision):
                spec_patch |= guarded.owner.patch_for_version(live.raw["spec"], stable.spec)
                marks = {WRITTEN_BACK: written_back_mark(guarded.annotations)}
            else:
                trouble = TemplateLost(f"the copy of stable revision {plan.state.stable_revision} is gone")
                plan.state = without_revert(plan.state)

        obstacle = obstacle_from(trouble) if trouble else obstacle
        generation = guarded.metadata.generation + (1 if spec_patch else 0)
        # Until its controller has seen the template, the generation stays unobserved, so the next sync looks again.
        is_known = plan.state.stable_revision is not None and (live is None or live.revision is not None)
        if (is_known and not changes_version(guarded.owner, {"spec": spec_patch})) or plan.is_too_early:
            plan.update(observed_generation=generation)
        plan.update(blocked=obstacle and msgspec.structs.replace(obstacle, generation=generation))
        if spec_patch or plan.state != before:
            guarded = self._store(guarded, plan.state, spec_patch, marks, live)
            for event in announcements(guarded.workload.reference, before, plan.state):
                self._recorder.record(event)
            if hold_on(guarded).spec_patch(plan.state):  # the server has dropped a field that its CRD lacks
                self._store(guarded, msgspec.structs.replace(plan.state, unsupported=True))
                return
        if live:
            self._act(hold, plan, live)
        if trouble:
            raise trouble
        self._announce(guarded, obstacle)

    def _keep_history(self, guarded: GuardedWorkload, plan: GuardPlan, live: _LiveRead) -> LwsctlError | None:
        """Returns why that failed. But no more groups get a revision while the way back cannot be kept."""
        before = guarded.state
        if plan.state.stable_revision is None or not is_unrecorded(before, plan.state):
            return None
        try:
            keep(self._api, guarded, live.versions, plan.state)
        except (Forbidden, Invalid) as error:
            if before and lets_more_through(before, plan.state):
                raise
            plan.update(recorded=False)
            return error
        plan.update(recorded=True)
        return None

    def _act(self, hold: Hold, plan: GuardPlan, live: _LiveRead) -> None:
        """What may follow only once the state is stored."""
        if plan.pause is False:
            hold.let_go(self._api, live.objects)
        for group in plan.delete:
            if group.gang:
                delete_all(self._api, deletions_for(group.gang, live.objects))

    def _store(
        self,
        guarded: GuardedWorkload,
        state: GuardState,
        spec_patch: Json | None = None,
        marks: Json | None = None,
        live: _LiveRead | None = None,
    ) -> GuardedWorkload:
        patch: Json = {"metadata": {"annotations": (marks or {}) | {ROLLOUT: as_stored(state)}}}
        if spec_patch:
            patch["spec"] = spec_patch
        written = self._write(guarded, patch, live.raw if live else None)
        before, after = guarded.metadata.generation, written.metadata.generation
        if spec_patch or after == before:
            return written
        # The webhook of LWS v0.7 adds nulls to the templates, so that every write raises the generation.
        # The write was conditional, so nothing else has changed. The next one will raise it once more.
        carried = carried_over(state, before, after + 1)
        if carried == state:
            return written
        return self._write(written, {"metadata": {"annotations": {ROLLOUT: as_stored(carried)}}})

    def _write(self, guarded: GuardedWorkload, patch: Json, raw: Json | None = None) -> GuardedWorkload:
        written = guarded.write(self._api, patch, raw)
        if written.record:
            self._written[CONFIG_MAPS.kind].wrote(written.record)
        else:
            self._written[written.owner.resource.kind].wrote(written.obj)
        return written

    def _patience_left(self, key: str) -> float:
        now = self._clock.monotonic()
        return self._in_trouble_since.setdefault(key, now) + PATIENCE_SECONDS - now

    def _report_alone(self, guarded: GuardedWorkload, obstacle: Obstacle) -> None:
        """Stores the obstacle and changes nothing else. An annotation that cannot be read is left as it is."""
        obstacle = msgspec.structs.replace(obstacle, generation=guarded.metadata.generation)
        before = guarded.state
        try:
            if not guarded.is_state_unreadable and (before is None or before.blocked != obstacle):
                self._store(guarded, msgspec.structs.replace(before or guarded.first_state(), blocked=obstacle))
        except Conflict:
            pass  # the change that caused it brings the key round again
        except LwsctlError:
            self._report_in_an_event(guarded, obstacle)
            return
        self._announce(guarded, obstacle)

    def _report_in_an_event(self, guarded: GuardedWorkload, obstacle: Obstacle) -> None:
        self._obstacles[guarded.workload.key] = obstacle
        self._recorder.record(event_instead_of_state(guarded, obstacle))

    def _announce(self, guarded: GuardedWorkload, obstacle: Obstacle | None) -> None:
        key, warnings = guarded.workload.key, []
        if obstacle is None:
            self._obstacles.pop(key, None)
        else:
            self._obstacles[key] = obstacle
            is_a_setting = obstacle.reason == Reason.INVALID_ANNOTATION
            warnings = (
                list(guarded.settings.errors) if is_a_setting else [ConfigWarning(CANNOT_GUARD, obstacle.message)]
            )
        self._reporter.report(key, guarded.workload.reference, warnings)
