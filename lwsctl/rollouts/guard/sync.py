"""The guard's reconciler."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from lwsctl.incidents.model import Incident, by_workload
from lwsctl.inputs.targets import Kind
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.errors import Conflict, Forbidden, Invalid, NotFound
from lwsctl.kube.resources import PODS, STATEFUL_SETS
from lwsctl.kube.types.meta import Json, ObjectReference, meta_of, split_key
from lwsctl.kube.types.objects import StatefulSet
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import LWS_NAME
from lwsctl.lws.revisions import CONTROLLER_REVISIONS, ControllerRevision, own_revisions_scope, seen_revision
from lwsctl.lws.types import LEADER_WORKER_SETS, RAW_LEADER_WORKER_SETS, LeaderWorkerSet
from lwsctl.pods.labels import GUARD
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.guard.history import keep_revisions, kept_revisions, revision_hash, template_patch
from lwsctl.rollouts.guard.observe import ObservedSet, observe_set
from lwsctl.rollouts.guard.planner import GuardPlan, plan_guard
from lwsctl.rollouts.guard.settings import guard_settings, is_guarded
from lwsctl.rollouts.guard.state import (
    MOST_RESETS,
    ROLLOUT,
    GuardState,
    first_state,
    partition_patch,
    release_patch,
    state_of,
    why_unguardable,
)
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.config_warnings import ConfigWarning, WarningReporter
from lwsctl.runtime.controller import RequeueAfter, TerminalError
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import Lister, Store

_RESETS_COUNT_FOR_SECONDS = 600


@dataclass(frozen=True)
class GuardCaches:
    sets: Lister[LeaderWorkerSet]
    statefulsets: Lister[StatefulSet]
    pods: Lister[Pod]
    incidents: Lister[Incident]


@dataclass(frozen=True)
class _LiveRead:
    """The LeaderWorkerSet's whole spec, LWS's own revisions, and its groups, as the server has them."""

    spec: Json
    revisions: Sequence[ControllerRevision]
    seen: ObservedSet


class GuardReconciler:
    """Plans from the caches.

    A plan that lowers the partition, deletes or reaches a verdict is made again from a live read.
    """

    def __init__(
        self,
        api: Api,
        recorder: Recorder,
        caches: GuardCaches,
        verdict_of: Callable[[Pod], Verdict],
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._api = api
        self._recorder = recorder
        self._caches = caches
        self._sets = MutationCache(caches.sets, clock)
        self._verdict_of = verdict_of
        self._clock = clock
        self._reporter = WarningReporter(recorder)
        self._refused: set[str] = set()

    @property
    def has_its_rights(self) -> bool:
        return not self._refused

    def sync_guard(self, key: str) -> RequeueAfter | None:
        """Takes at most one step for the LeaderWorkerSet `namespace/name`. At rest, it sends nothing."""
        lws = self._sets.get(*split_key(key))
        self._refused.discard(key)
        if lws is None or lws.metadata.terminating:
            self._reporter.forget(key)
            return None
        warnings: list[ConfigWarning] = []
        try:
            return self._sync(lws, warnings)
        except (Forbidden, Invalid) as error:
            warnings.append(ConfigWarning("CannotGuard", f"it is not guarded, since a request was refused: {error}"))
            if isinstance(error, Forbidden):
                self._refused.add(key)
            raise
        except NotFound as error:
            raise Conflict(str(error)) from None
        finally:
            self._reporter.report(key, LEADER_WORKER_SETS.reference(lws), warnings)

    def _sync(self, lws: LeaderWorkerSet, warnings: list[ConfigWarning]) -> RequeueAfter | None:
        if lws.metadata.annotations.get(GUARD, "false") == "false":
            if patch := release_patch(lws):
                self._sets.wrote(self._api.patch(LEADER_WORKER_SETS, lws, patch, if_unchanged=True))
            return None
        settings, stored = guard_settings(lws.metadata.annotations), state_of(lws)
        warnings += settings.mistakes
        if why := why_unguardable(lws):
            warnings.append(ConfigWarning("CannotGuard", f"it is not guarded: {why}"))
            return None
        if stored is None and not is_guarded(lws):
            return None

        state, now = stored or first_state(lws), self._clock.now()
        if stored and stored.partition != lws.rolling_update.partition == 0:
            recent = (each for each in stored.resets if now < later(each, _RESETS_COUNT_FOR_SECONDS))
            state = msgspec.structs.replace(stored, resets=(*recent, now))
            if len(state.resets) >= MOST_RESETS and settings.retry_token in ("", state.retry_token):
                self._store(lws, msgspec.structs.replace(state, partition=0), {})  # the last word is theirs
                return None
        live = None
        if state.observed_generation == lws.metadata.generation:
            seen = self._observe(lws, state.update_revision, self._caches.statefulsets, self._caches.pods)
            plan = plan_guard(settings, state, seen, now)
        if state.observed_generation != lws.metadata.generation or _needs_confirming(state, plan):
            live = self._read_live(lws)
            plan = plan_guard(settings, state, live.seen, now := self._clock.now())
        self._carry_out(lws, plan, live)
        wake_at = min((moment for moment in plan.wake_at if moment and moment > now), default=None)
        return RequeueAfter((wake_at - now).total_seconds()) if wake_at else None

    def _observe(
        self, lws: LeaderWorkerSet, revision: str | None, statefulsets: Lister[StatefulSet], pods: Lister[Pod]
    ) -> ObservedSet:
        incidents = self._caches.incidents.by_index(
            by_workload, f"{lws.metadata.namespace}/{Kind.LWS}/{lws.metadata.name}"
        )
        return observe_set(lws, revision, statefulsets, pods, incidents, self._verdict_of)

    def _read_live(self, lws: LeaderWorkerSet) -> _LiveRead:
        meta = lws.metadata
        raw = self._api.get(RAW_LEADER_WORKER_SETS, meta.namespace, meta.name)
        if meta_of(raw).resource_version != meta.resource_version:
            raise Conflict("the LeaderWorkerSet has changed since it was read")
        members = Scope(meta.namespace, f"{LWS_NAME}={meta.name}")
        statefulsets = Store.of(self._api.list_all(STATEFUL_SETS, members))
        revisions = self._api.list_all(CONTROLLER_REVISIONS, own_revisions_scope(meta.namespace, meta.name))
        revision = seen_revision(lws, raw["spec"], statefulsets.get(meta.namespace, meta.name), revisions)
        pods = Store.of(self._api.list_all(PODS, members) if revision else ())
        return _LiveRead(raw["spec"], revisions, self._observe(lws, revision, statefulsets, pods))

    def _carry_out(self, lws: LeaderWorkerSet, plan: GuardPlan, live: _LiveRead | None) -> None:
        before, state = state_of(lws), plan.state
        spec = partition_patch(state.partition) if state.partition != lws.rolling_update.partition else {}
        if live and state.stable_revision and (before is None or _revisions(before) != _revisions(state)):
            keep_revisions(self._api, lws, live.revisions, state)  # first, since LWS deletes its own at partition 0
        if live and plan.revert:
            stable = next(
                (each for each in kept_revisions(self._api, lws) if revision_hash(each) == state.stable_revision), None
            )
            if stable is None:
                raise TerminalError(f"the template of stable revision {state.stable_revision} is lost")
            spec |= template_patch(live.spec, stable)
        # Until LWS has seen the template, the generation stays unobserved, so that the next sync looks again.
        if state.stable_revision and not plan.revert and (live is None or live.seen.revision):
            state = msgspec.structs.replace(state, observed_generation=lws.metadata.generation + (1 if spec else 0))
        if spec or state != before:
            lws = self._store(lws, state, spec)
            for note in _announcements(LEADER_WORKER_SETS.reference(lws), before, state):
                self._recorder.record(note)
            if lws.rolling_update.partition != state.partition:
                self._store(lws, msgspec.structs.replace(state, unsupported=True), {})
                return
        for index in plan.delete if live else ():
            if live and (gang := live.seen.groups[index].gang) and gang.leader:
                with suppress(NotFound, Conflict):
                    self._api.delete(PODS, gang.leader, propagation="Foreground")

    def _store(self, lws: LeaderWorkerSet, state: GuardState, spec: Json) -> LeaderWorkerSet:
        patch: Json = {"metadata": {"annotations": {ROLLOUT: msgspec.json.encode(state).decode()}}}
        return self._sets.wrote(
            self._api.patch(LEADER_WORKER_SETS, lws, patch | ({"spec": spec} if spec else {}), if_unchanged=True)
        )


def _revisions(state: GuardState) -> tuple[str | None, str | None]:
    return state.stable_revision, state.update_revision


def _needs_confirming(before: GuardState, plan: GuardPlan) -> bool:
    after = plan.state
    verdict_changes = (after.failure, after.canary_passed, _revisions(after)) != (
        before.failure,
        before.canary_passed,
        _revisions(before),
    )
    return bool(plan.delete) or plan.revert or after.partition < before.partition or verdict_changes


def _announcements(about: ObjectReference, before: GuardState | None, after: GuardState) -> Iterator[Note]:
    if after.failure and (before is None or (after.failure, after.reverted) != (before.failure, before.reverted)):
        yield Note(about, "Warning", after.failure.cause, after.message, essential=True)
    if before and before.stable_revision and after.stable_revision != before.stable_revision:
        yield Note(about, "Normal", "RolloutComplete", after.message, essential=True)
    if before and after.partition < before.partition:
        yield Note(
            about,
            "Normal",
            "RolloutStep",
            f"groups from {after.partition} up go to revision {after.update_revision}",
            essential=True,
        )
