"""The reconciler of the guard at the gate. It stores who may start, and the gang controller lifts the gates."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from lwsctl.kube.client import Api, Scope, named
from lwsctl.kube.errors import AlreadyExists, Conflict, Forbidden, Invalid, NotFound
from lwsctl.kube.resources import PODS, STATEFUL_SETS
from lwsctl.kube.stored import as_stored
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.deployments import DEPLOYMENTS, Deployment
from lwsctl.lws.revisions import versioned_part
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.gate.hold import applied_named
from lwsctl.rollouts.gate.observe import members_selector, observe_at_gate
from lwsctl.rollouts.gate.planner import plan_gate
from lwsctl.rollouts.gate.revisions import restore_for_lws, revision_in_spec
from lwsctl.rollouts.gate.writes import pause_patch, set_paused, write_notes
from lwsctl.rollouts.guard.history import keep, kept_revision, recorded_state, template_patch
from lwsctl.rollouts.guard.observe import GuardCaches, ObservedSet, with_traffic
from lwsctl.rollouts.guard.obstacles import CANNOT_GUARD, evident_obstacle, note_instead_of_state
from lwsctl.rollouts.guard.outcome import TemplateLost, announcements, is_unrecorded, obstacle_from, without_revert
from lwsctl.rollouts.guard.planner import GuardPlan
from lwsctl.rollouts.guard.settings import WRITTEN_BACK, guard_settings, is_guarded, written_back_mark
from lwsctl.rollouts.guard.state import (
    HELD,
    GuardState,
    Obstacle,
    first_state,
    release_patch,
    state_of,
    why_unguardable,
)
from lwsctl.rollouts.guard.subject import AtTheGate, reference_to, resource_of, subject_of
from lwsctl.rollouts.guard.write_back import hand_over, write_template
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.config_warnings import ConfigWarning, WarningReporter
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Recorder
from lwsctl.runtime.store import Lister, Store, by_owner_uid
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import GUARD, ROLLOUT


@dataclass(frozen=True)
class GateCaches:
    guard: GuardCaches
    finder: GangFinder
    config_maps: Lister[ConfigMap]
    deployments: Lister[Deployment]

    def subject(self, key: str) -> AtTheGate | None:
        """For `namespace/KIND/NAME`, if that is one for the gate."""
        namespace, _, workload = key.partition("/")
        kind, _, name = workload.partition("/")
        applied = applied_named(self.finder.objects, namespace, kind, name)
        subject = subject_of(applied, self.config_maps) if applied and not applied.metadata.terminating else None
        return subject if isinstance(subject, AtTheGate) else None


class GateReconciler:
    """Plans from the caches. A plan that lets a group start, pauses or decides is made again from a live read."""

    def __init__(
        self,
        api: Api,
        recorder: Recorder,
        caches: GateCaches,
        verdict_of: Callable[[Pod], Verdict],
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._api, self._recorder, self._caches = api, recorder, caches
        self._verdict_of, self._clock = verdict_of, clock
        self._reporter = WarningReporter(recorder)
        self._obstacles: dict[str, Obstacle] = {}

    def obstacles(self) -> dict[str, Obstacle]:
        return self._obstacles.copy()

    def sync_gate(self, key: str) -> RequeueAfter | None:
        """Takes at most one step for the workload `namespace/KIND/NAME`. At rest, it sends nothing."""
        self._obstacles.pop(key, None)
        if (subject := self._caches.subject(key)) is None:
            self._reporter.forget(key)
            return None
        obstacle = evident_obstacle(subject)
        if obstacle:
            self._obstacles[key] = obstacle
        warnings = [ConfigWarning(CANNOT_GUARD, obstacle.message)] if obstacle else []
        self._reporter.report(key, reference_to(subject), warnings)
        try:
            if not is_guarded(subject) or why_unguardable(subject):
                self._let_go(subject)
                return None
            return self._guard(subject)
        except (NotFound, AlreadyExists) as error:
            raise Conflict(str(error)) from None
        except (Forbidden, Invalid, TemplateLost) as error:
            self._obstacles[key] = obstacle_from(error)
            self._recorder.record(note_instead_of_state(subject, self._obstacles[key]))
            raise

    def _deployment(self, subject: AtTheGate, *, live: bool = False) -> Deployment | None:
        meta = subject.metadata
        if not subject.has_deployment:
            return None
        scope = named(meta.namespace, meta.name)
        lister = Store.of(self._api.list_all(DEPLOYMENTS, scope)) if live else self._caches.deployments
        found = lister.get(meta.namespace, meta.name)
        return found if found and meta.uid in by_owner_uid(found) else None

    def _let_go(self, subject: AtTheGate) -> None:
        if deployment := self._deployment(subject):
            set_paused(self._api, deployment, False)
        has_opted_out = subject.metadata.annotations.get(GUARD, "false") == "false"
        if has_opted_out and (patch := release_patch(subject)):
            self._annotate(subject, patch["metadata"]["annotations"])

    def _guard(self, subject: AtTheGate) -> RequeueAfter | None:
        state = state_of(subject) or recorded_state(self._api, subject) or first_state(subject)
        if state.observed_generation == subject.metadata.generation:
            plan, seen = self._plan(subject, state, state.update_revision, self._caches.finder)
            if not self._needs_confirming(subject, state, plan, seen):
                self._store(subject, plan.state)
                return _next_look(plan)
        return _next_look(self._act_on_a_live_read(subject, state))

    def _plan(
        self, subject: AtTheGate, state: GuardState, revision: str | None, finder: GangFinder
    ) -> tuple[GuardPlan, ObservedSet]:
        now, settings = self._clock.now(), guard_settings(subject.metadata.annotations)
        seen, facts = observe_at_gate(subject, revision, finder, self._caches.guard, self._verdict_of, now)
        seen = with_traffic(seen, subject, state, self._caches.guard, now)
        return plan_gate(settings, msgspec.structs.replace(state, partition=HELD), seen, facts, now), seen

    def _needs_confirming(self, subject: AtTheGate, before: GuardState, plan: GuardPlan, seen: ObservedSet) -> bool:
        deployment = self._deployment(subject)
        pauses = deployment is not None and plan.pause is not None and bool(pause_patch(deployment, plan.pause))
        decides = plan.state.stable_revision is not None and is_unrecorded(before, plan.state)
        return decides or pauses or plan.revert or _may_lack_its_revision(subject, plan.state, seen)

    def _act_on_a_live_read(self, subject: AtTheGate, before: GuardState) -> GuardPlan:
        api, meta = self._api, subject.metadata
        raw = api.get(resource_of(subject).decoded_as(dict), meta.namespace, meta.name)
        # A predecessor may have been killed between writing a template and handing it over.
        if meta_of(hand_over(api, raw)).resource_version != meta.resource_version:
            raise Conflict("the workload has changed since it was read")
        revision = revision_in_spec(api, subject, raw["spec"])
        members, objects = Scope(meta.namespace, members_selector(subject)), self._caches.finder.objects
        objects = objects.with_lister(STATEFUL_SETS, Store.of(api.list_all(STATEFUL_SETS, members)))
        objects = objects.with_lister(PODS, Store.of(api.list_all(PODS, members)))
        plan, _ = self._plan(subject, before, revision, GangFinder(objects))
        state = plan.state
        if revision is None:
            self._store(subject, state)
            return plan

        if is_unrecorded(before, state):
            keep(api, subject, {revision: versioned_part(raw["spec"])}, state)
        state = msgspec.structs.replace(state, recorded=True, observed_generation=meta.generation)
        is_rolling = revision != state.stable_revision
        stable = kept_revision(api, subject, state.stable_revision) if is_rolling else None
        if deployment := self._deployment(subject, live=True):
            if stable:
                restore_for_lws(api, subject, stable)
            if plan.pause:  # before the state lets the canary start
                set_paused(api, deployment, True)
        if plan.revert and stable is None:
            self._store(subject, without_revert(state))
            raise TemplateLost(f"the copy of stable revision {state.stable_revision} is gone")
        self._store(subject, state, (raw, template_patch(raw["spec"], stable)) if plan.revert and stable else None)
        if deployment and not plan.pause:
            set_paused(api, deployment, False)
        return plan

    def _store(self, subject: AtTheGate, state: GuardState, revert: tuple[Json, Json] | None = None) -> None:
        """`revert` is the whole workload, and the patch of its spec that goes with the state."""
        before = state_of(subject)
        if state == before and not revert:
            return
        annotations = {ROLLOUT: as_stored(state)}
        if revert:
            annotations[WRITTEN_BACK] = written_back_mark(subject.metadata.annotations)
            write_template(self._api, revert[0], {"metadata": {"annotations": annotations}, "spec": revert[1]})
        else:
            self._annotate(subject, annotations)
        for note in announcements(reference_to(subject), before, state):
            self._recorder.record(note)

    def _annotate(self, subject: AtTheGate, annotations: Json) -> None:
        if subject.is_owned:
            write_notes(self._api, subject, annotations)
        else:
            patch = {"metadata": {"annotations": annotations}}
            self._api.patch(resource_of(subject), subject.applied, patch, if_unchanged=True)


def _next_look(plan: GuardPlan) -> RequeueAfter | None:
    return RequeueAfter(plan.holds_for) if plan.holds_for else None


def _may_lack_its_revision(subject: AtTheGate, state: GuardState, seen: ObservedSet) -> bool:
    """Whether a stable leader has its address and no workers, in a rollout under Hash."""
    if not subject.has_deployment or seen.revision == state.stable_revision:
        return False
    stable = (group.gang for group in seen.groups.values() if group.gang and group.revision == state.stable_revision)
    return any(
        gang.size > 1 and gang.maker is None and gang.pods[0].status.pod_ip for gang in stable if not gang.terminating
    )
