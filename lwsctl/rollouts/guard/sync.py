"""The guard's reconciler."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import msgspec

from lwsctl.errors import LwsctlError
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS, Accelerators
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.errors import Conflict, Forbidden, Invalid, NotFound
from lwsctl.kube.resources import PODS, STATEFUL_SETS
from lwsctl.kube.stored import as_stored
from lwsctl.kube.types.meta import Json, meta_of, split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import LWS_NAME, LWS_REVISION
from lwsctl.lws.revisions import (
    CONTROLLER_REVISIONS,
    own_revisions_scope,
    seen_revision,
    versioned_part,
    versioned_spec,
)
from lwsctl.lws.types import LEADER_WORKER_SETS, RAW_LEADER_WORKER_SETS, LeaderWorkerSet, as_lws
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.guard.history import keep, kept_revision, recorded_state, template_patch
from lwsctl.rollouts.guard.misfit import misfit_of
from lwsctl.rollouts.guard.observe import GuardCaches, ObservedSet, observe_set, with_traffic
from lwsctl.rollouts.guard.obstacles import CANNOT_GUARD, Reason, evident_obstacle, note_instead_of_state
from lwsctl.rollouts.guard.outcome import TemplateLost, announcements, is_unrecorded, obstacle_from, without_revert
from lwsctl.rollouts.guard.planner import GuardPlan, plan_guard
from lwsctl.rollouts.guard.settings import WRITTEN_BACK, guard_settings, is_guarded, written_back_mark
from lwsctl.rollouts.guard.state import (
    MOST_RESETS,
    GuardState,
    Obstacle,
    first_state,
    holds_partition,
    partition_patch,
    release_patch,
    state_of,
    stored_state,
)
from lwsctl.rollouts.guard.subject import AtTheGate, subject_of
from lwsctl.rollouts.guard.write_back import changes_template, hand_over, write_template
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.config_warnings import ConfigWarning, WarningReporter
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Recorder
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import Store, by_owner_uid
from lwsctl.workloads.labels import GUARD, ROLLOUT
from lwsctl.workloads.lws import groups_of

PATIENCE_SECONDS = 20.0
"""For trouble that usually passes, such as a server error, or an LWS controller that is being replaced."""

_RESETS_COUNT_FOR_SECONDS = 600
_NOT_SEEN = (
    "LWS has not acted on the latest spec, so it is not known which revision that is; "
    "check that the LWS controller runs, and the Events of the LeaderWorkerSet"
)


@dataclass(frozen=True)
class _LiveRead:
    """The whole LeaderWorkerSet, the templates of its revisions by hash, and its groups, as the server has them."""

    raw: Json
    specs: Mapping[str, Json]
    seen: ObservedSet


class GuardReconciler:
    """Plans from the caches. A plan that lowers the partition, deletes or decides is made again from a live read.

    Whatever keeps it from acting becomes an Obstacle, in the state, in an Event and in `obstacles`.
    """

    def __init__(
        self,
        api: Api,
        recorder: Recorder,
        caches: GuardCaches,
        verdict_of: Callable[[Pod], Verdict],
        accelerators: Accelerators = KNOWN_ACCELERATORS,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._api = api
        self._recorder = recorder
        self._caches = caches
        self._sets = MutationCache(caches.sets, clock)
        self._verdict_of = verdict_of
        self._accelerators = accelerators
        self._clock = clock
        self._reporter = WarningReporter(recorder)
        self._refused: set[str] = set()
        self._obstacles: dict[str, Obstacle] = {}
        self._in_trouble_since: dict[str, float] = {}

    @property
    def has_its_rights(self) -> bool:
        return not self._refused

    def obstacles(self) -> dict[str, Obstacle]:
        """By the key of the LeaderWorkerSet, as of its last sync."""
        return self._obstacles.copy()

    def sync_guard(self, key: str) -> RequeueAfter | None:
        """Takes at most one step for the LeaderWorkerSet `namespace/name`. At rest, it sends nothing."""
        lws = self._sets.get(*split_key(key))
        self._refused.discard(key)
        if lws is None or lws.metadata.terminating:
            self._reporter.forget(key)
            self._obstacles.pop(key, None)
            self._in_trouble_since.pop(key, None)
            return None
        try:
            return self._sync(lws)
        except Exception as error:
            if isinstance(error, Forbidden):
                self._refused.add(key)
            will_last = isinstance(error, Forbidden | Invalid | TemplateLost)
            if will_last or self._patience_left(key) <= 0:
                self._report_alone(self._sets.get(*split_key(key)) or lws, obstacle_from(error))
            if isinstance(error, NotFound):
                raise Conflict(str(error)) from None
            raise

    def _sync(self, lws: LeaderWorkerSet) -> RequeueAfter | None:
        meta, obstacle = lws.metadata, evident_obstacle(lws)
        is_at_the_gate = isinstance(subject_of(lws, Store()), AtTheGate)
        if is_at_the_gate and not holds_partition(lws):
            return None
        if is_at_the_gate or meta.annotations.get(GUARD, "false") == "false":
            if patch := release_patch(lws):
                self._sets.wrote(self._api.patch(LEADER_WORKER_SETS, lws, patch, if_unchanged=True))
            self._announce(lws, None)
            return None
        has_opted_in = is_guarded(lws) or state_of(lws) is not None
        if obstacle and (obstacle.reason == Reason.UNGUARDABLE or not has_opted_in):
            self._report_alone(lws, obstacle)
            return None
        state = state_of(lws)
        if state is None or not state.observed_generation:  # it may hold nothing but an obstacle
            state = self._recovered_state(lws, state) or state or first_state(lws)
        state = self._counting_a_reset(lws, state)
        if self._gives_up(lws, state):
            return None

        plan, live = self._plan(lws, state)
        waits_for_lws = live is not None and live.seen.revision is None and plan.state.partition != 0
        patience = self._patience_left(meta.key) if waits_for_lws else 0
        if waits_for_lws and (patience <= 0 or (state.blocked and state.blocked.message == _NOT_SEEN)):
            obstacle = Obstacle(Reason.NOT_SEEN_BY_LWS, _NOT_SEEN)
        self._carry_out(lws, plan, live, obstacle)
        if not waits_for_lws:
            self._in_trouble_since.pop(meta.key, None)
        delay = min(filter(None, (max(patience, 0), plan.holds_for)), default=None)
        return RequeueAfter(delay) if delay else None

    def _recovered_state(self, lws: LeaderWorkerSet, stored: GuardState | None) -> GuardState | None:
        """After the annotation was wiped. Where other versions serve in every group, the record is out of date."""
        if (stored and stored.stable_revision) or (state := recorded_state(self._api, lws)) is None:
            return None
        gangs = groups_of(lws, self._caches.statefulsets, self._caches.pods).values()
        state = msgspec.structs.replace(state, resets=self._recent_resets(state))
        runs_stable = any(gang.revision == state.stable_revision for gang in gangs)
        return state if runs_stable or not any(gang.ready for gang in gangs) else None

    def _counting_a_reset(self, lws: LeaderWorkerSet, state: GuardState) -> GuardState:
        was_reset = state.partition != 0 and lws.rolling_update.partition == 0
        if not was_reset or state.reset_generation == lws.metadata.generation:
            return state
        # Giving up would hand a failed version to LWS, which is worse than any fight.
        has_failed_template = state.failure is not None and state.failure.revision == state.update_revision
        resets = () if has_failed_template else (*self._recent_resets(state), self._clock.now())
        return msgspec.structs.replace(state, resets=resets, reset_generation=lws.metadata.generation)

    def _recent_resets(self, state: GuardState) -> tuple[datetime, ...]:
        now = self._clock.now()
        return tuple(moment for moment in state.resets if now < later(moment, _RESETS_COUNT_FOR_SECONDS))

    def _gives_up(self, lws: LeaderWorkerSet, state: GuardState) -> bool:
        """Leaves the last word on the partition to whatever keeps resetting it."""
        is_retried = guard_settings(lws.metadata.annotations).retry_token not in ("", state.retry_token)
        if len(state.resets) < MOST_RESETS or is_retried:
            return False
        if state_of(lws):
            self._store(lws, msgspec.structs.replace(state, partition=0), {})
            return True
        # It wipes the annotation too, so writing that would keep the fight going.
        obstacle = Obstacle(Reason.UNGUARDABLE, "it is not guarded: something keeps replacing the whole object")
        self._obstacles[lws.metadata.key] = obstacle
        self._recorder.record(note_instead_of_state(lws, obstacle))
        return True

    def _plan(self, lws: LeaderWorkerSet, state: GuardState) -> tuple[GuardPlan, _LiveRead | None]:
        settings = guard_settings(lws.metadata.annotations)
        if state.observed_generation == lws.metadata.generation:
            now = self._clock.now()
            seen = observe_set(lws, state.update_revision, self._caches, self._verdict_of, now)
            plan = plan_guard(settings, state, with_traffic(seen, lws, state, self._caches, now), now)
            if not _needs_confirming(state, plan):
                return plan, None
        live = self._read_live(lws, state)
        now = self._clock.now()
        return plan_guard(settings, state, with_traffic(live.seen, lws, state, self._caches, now), now), live

    def _read_live(self, lws: LeaderWorkerSet, state: GuardState) -> _LiveRead:
        meta = lws.metadata
        raw = self._api.get(RAW_LEADER_WORKER_SETS, meta.namespace, meta.name)
        # A predecessor may have been killed between writing a template and handing it over.
        if meta_of(hand_over(self._api, raw)).resource_version != meta.resource_version:
            raise Conflict("the LeaderWorkerSet has changed since it was read")
        members = Scope(meta.namespace, f"{LWS_NAME}={meta.name}")
        statefulsets = Store.of(self._api.list_all(STATEFUL_SETS, members))
        revision = seen_revision(lws, statefulsets.get(meta.namespace, meta.name))
        specs, pods = {}, self._caches.pods
        if revision:
            originals = self._api.list_all(CONTROLLER_REVISIONS, own_revisions_scope(meta.namespace, meta.name))
            own = (each for each in originals if meta.uid in by_owner_uid(each))
            specs = {each.metadata.labels.get(LWS_REVISION, ""): versioned_spec(each) for each in own}
            specs[revision] = versioned_part(raw["spec"])  # as the user wrote it, and not as Go did
            pods = Store.of(self._api.list_all(PODS, members))
        caches = replace(self._caches, statefulsets=statefulsets, pods=pods)
        seen = observe_set(lws, revision, caches, self._verdict_of, self._clock.now())
        if revision and revision != state.stable_revision:
            seen = replace(
                seen, misfit=misfit_of(lws, revision, caches.nodes.list(), caches.devices(), self._accelerators)
            )
        return _LiveRead(raw, specs, seen)

    def _carry_out(
        self, lws: LeaderWorkerSet, plan: GuardPlan, live: _LiveRead | None, obstacle: Obstacle | None
    ) -> None:
        """What makes things safer is done even if the history or the stable template cannot be had."""
        before, state = state_of(lws), plan.state
        patch: Json = {}
        if state.partition != lws.rolling_update.partition:
            patch["spec"] = partition_patch(state.partition)
        trouble: LwsctlError | None = None
        if live and state.stable_revision and is_unrecorded(before, state):
            try:
                keep(self._api, lws, live.specs, state)  # first, since LWS deletes its own revisions at partition 0
            except (Forbidden, Invalid) as error:
                if before and state.partition < before.partition:
                    raise
                trouble = error
            state = msgspec.structs.replace(state, recorded=trouble is None)
        if live and plan.revert:
            if stable := kept_revision(self._api, lws, state.stable_revision):
                patch["spec"] = patch.get("spec", {}) | template_patch(live.raw["spec"], stable)
                patch["metadata"] = {"annotations": {WRITTEN_BACK: written_back_mark(lws.metadata.annotations)}}
            else:
                trouble = TemplateLost(f"the copy of stable revision {state.stable_revision} is gone")
                state = without_revert(state)

        obstacle = obstacle_from(trouble) if trouble else obstacle
        generation = lws.metadata.generation + (1 if patch.get("spec") else 0)
        # Until LWS has seen the template, the generation stays unobserved, so that the next sync looks again.
        is_known = state.stable_revision is not None and (live is None or live.seen.revision is not None)
        is_not_held_yet = state.stable_revision is None and state.partition == 0
        if (is_known and not changes_template(patch)) or is_not_held_yet:
            state = msgspec.structs.replace(state, observed_generation=generation)
        blocked = obstacle and msgspec.structs.replace(obstacle, generation=generation)
        state = msgspec.structs.replace(state, blocked=blocked)
        if patch or state != before:
            lws = self._store(lws, state, patch, live)
            for note in announcements(LEADER_WORKER_SETS.reference(lws), before, state):
                self._recorder.record(note)
            if lws.rolling_update.partition != state.partition:
                self._store(lws, msgspec.structs.replace(state, unsupported=True), {})
                return
        if live:
            self._delete_leaders(plan, live.seen)
        if trouble:
            raise trouble
        self._announce(lws, obstacle)

    def _delete_leaders(self, plan: GuardPlan, seen: ObservedSet) -> None:
        for index in plan.delete:
            if (gang := seen.groups[index].gang) and gang.leader:
                with suppress(NotFound, Conflict):
                    self._api.delete(PODS, gang.leader, propagation="Foreground")

    def _store(
        self, lws: LeaderWorkerSet, state: GuardState, changes: Json, live: _LiveRead | None = None
    ) -> LeaderWorkerSet:
        annotations = changes.get("metadata", {}).get("annotations", {}) | {ROLLOUT: as_stored(state)}
        patch = changes | {"metadata": {"annotations": annotations}}
        if live and changes_template(patch):
            return self._sets.wrote(as_lws(write_template(self._api, live.raw, patch)))
        return self._sets.wrote(self._api.patch(LEADER_WORKER_SETS, lws, patch, if_unchanged=True))

    def _patience_left(self, key: str) -> float:
        now = self._clock.monotonic()
        return self._in_trouble_since.setdefault(key, now) + PATIENCE_SECONDS - now

    def _report_alone(self, lws: LeaderWorkerSet, obstacle: Obstacle) -> None:
        """Stores the obstacle and changes nothing else. An annotation that cannot be read is left as it is."""
        obstacle = msgspec.structs.replace(obstacle, generation=lws.metadata.generation)
        before = state_of(lws)
        is_unreadable = ROLLOUT in lws.metadata.annotations and stored_state(lws) is None
        try:
            if not is_unreadable and (before is None or before.blocked != obstacle):
                self._store(lws, msgspec.structs.replace(before or first_state(lws), blocked=obstacle), {})
        except Conflict:
            pass  # the change that caused it brings the key round again
        except LwsctlError:
            self._obstacles[lws.metadata.key] = obstacle
            self._recorder.record(note_instead_of_state(lws, obstacle))
            return
        self._announce(lws, obstacle)

    def _announce(self, lws: LeaderWorkerSet, obstacle: Obstacle | None) -> None:
        key, warnings = lws.metadata.key, []
        if obstacle is None:
            self._obstacles.pop(key, None)
        elif obstacle.reason == Reason.INVALID_ANNOTATION:
            warnings = list(guard_settings(lws.metadata.annotations).mistakes)
        else:
            warnings = [ConfigWarning(CANNOT_GUARD, obstacle.message)]
        if obstacle:
            self._obstacles[key] = obstacle
        self._reporter.report(key, LEADER_WORKER_SETS.reference(lws), warnings)


def _needs_confirming(before: GuardState, plan: GuardPlan) -> bool:
    after = plan.state
    decides = after.stable_revision is not None and is_unrecorded(before, after)
    return bool(plan.delete) or plan.revert or after.partition < before.partition or decides
