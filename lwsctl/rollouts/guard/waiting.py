"""Decides, for someone who is waiting on a workload's groups, how their rollout stands."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from lwsctl.errors import InputError
from lwsctl.incidents.history import crashes_among
from lwsctl.incidents.model import INCIDENTS, by_workload
from lwsctl.inputs.times import later
from lwsctl.kube.client import Client, Scope, named
from lwsctl.kube.decoding import converted
from lwsctl.kube.resources import CONFIG_MAPS, EVENTS, PODS
from lwsctl.kube.types.meta import MANAGER, Json
from lwsctl.kube.types.objects import Event
from lwsctl.pods.verdict import general_hint
from lwsctl.rollouts import progress as clocks
from lwsctl.rollouts.guard.holds.choice import hold_on
from lwsctl.rollouts.guard.holds.partition import partition_of
from lwsctl.rollouts.guard.obstacles import obstacle_of, why_unguardable
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.guard.unguarded import UnguardedJudge, has_soaked, is_surge
from lwsctl.rollouts.guard.workload import GUARD_RECORDS, GuardedWorkload, as_guarded
from lwsctl.rollouts.state import CANNOT_GUARD, Phase, failure_message
from lwsctl.rollouts.waiting import Goal, Wait, Waiter, WaitResult, WaitState, newest, waiting_for_image
from lwsctl.runtime.follower import Follower
from lwsctl.runtime.store import Store
from lwsctl.wording import span
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects, ServerObjects


class GroupWaiter(Waiter):
    """Repeats the guard's verdicts. Where there is no guard, it judges the pods itself."""

    def __init__(self, client: Client, guarded: GuardedWorkload, start: Json, wait: Wait, follower: Follower) -> None:
        meta = guarded.metadata
        if guarded.workload.roles and not guarded.is_guarded:
            target = guarded.workload.target
            raise InputError(f"{target} is not guarded, so its rollout has no verdict; lwsctl status -w shows it")
        scopes = {
            CONFIG_MAPS.kind: Scope(meta.namespace, GUARD_RECORDS),
            INCIDENTS.kind: Scope(meta.namespace),
            EVENTS.kind: Scope(meta.namespace, fields=f"involvedObject.uid={meta.uid},reason={CANNOT_GUARD}"),
        }
        self._client = client
        self._resource = guarded.owner.resource
        self._start = start
        self._wait = wait
        self._workloads = follower.follow(guarded.raw_resource, named(meta.namespace, meta.name))
        self._objects = ServerObjects(client.list_all, guarded.members, scopes).following(follower).require(PODS)
        self._unguarded = UnguardedJudge(soak=wait.soak, deadline=wait.deadline)
        self._has_seen_image = False
        self._first_revision: str | None = None
        self._revisions_by_generation: dict[int, str | None] = {}

    def look(self, now: datetime) -> WaitResult:
        raw = newest(self._start, self._workloads)
        obj = converted(raw, self._resource)
        objects = self._objects.with_lister(self._resource, Store.of([obj]))
        guarded = as_guarded(obj, objects)
        if guarded is None:
            return WaitResult(WaitState.FAILED, "it asks for no pods any more")
        gangs = guarded.gangs(objects)
        self.pods = objects.all(PODS)
        self.groups = [(gang, what_it_waits_on(guarded, gang, now)) for gang in gangs]
        is_guarded = guarded.is_guarded and (bool(guarded.workload.roles) or why_unguardable(guarded) is None)
        self.controller = MANAGER if is_guarded else guarded.workload.reference.kind
        if self._wait.image and not self._has_the_image(guarded):
            return waiting_for_image(self._wait.image)
        if is_guarded:
            return self._by_the_guard(guarded, gangs, objects.all(EVENTS), now)
        return self._by_the_pods(guarded, raw["spec"], gangs, objects, now)

    def _has_the_image(self, guarded: GuardedWorkload) -> bool:
        """Or had it, until the guard wrote the stable template back."""
        if any(self._wait.image in template.images for template in guarded.workload.templates):
            self._has_seen_image = True
            return True
        return self._has_seen_image and guarded.state is not None and guarded.state.reverted is not None

    def _by_the_guard(
        self, guarded: GuardedWorkload, gangs: Sequence[Gang], events: Iterable[Event], now: datetime
    ) -> WaitResult:
        state, goal = guarded.state, self._wait.goal
        retry_is_due = state is not None and guarded.settings.asks_for_a_retry(state)
        obstacle = obstacle_of(guarded, events)
        if obstacle and not retry_is_due and goal is not Goal.PAUSED:
            failed = f"{state.message}; " if state and state.failure else ""
            return WaitResult(WaitState.FAILED, failed + obstacle.message)
        if state is None or not _has_answered(guarded, state):
            return WaitResult(WaitState.UNANSWERED, "waiting for the controller")
        failure = state.failure
        awaited = self._first_revision = self._first_revision or state.update_revision
        if self._wait.pinned and awaited not in (None, state.update_revision, state.reverted):
            raise InputError(f"someone changed the template again, so revision {awaited} will not roll out")
        if goal is Goal.PAUSED:
            return WaitResult(WaitState.SUCCEEDED, state.message)
        if goal is Goal.ROLLED_BACK and failure is None:
            return WaitResult(WaitState.FAILED, f"the abort came too late: {state.message}")
        if failure and goal is not Goal.ROLLED_BACK:
            hint = failure.hint or general_hint(failure.cause)
            return WaitResult(WaitState.FAILED, state.message, hint=hint, incident=failure.incident)
        return self._by_its_groups(state, gangs, guarded.workload.shape.gangs, now)

    def _by_its_groups(self, state: GuardState, gangs: Sequence[Gang], replicas: int, now: datetime) -> WaitResult:
        """The guard is done once every group has the stable revision. A person waits until they serve, too."""
        is_decided = state.phase is Phase.HEALTHY or state.failure is not None
        if not is_decided or any(gang.revision != state.stable_revision for gang in gangs):
            return WaitResult(WaitState.WAITING, state.message)
        soaked = sum(has_soaked(gang, self._wait.soak, now) for gang in gangs if not is_surge(gang, replicas))
        if state.failure and soaked >= replicas:
            return WaitResult(
                WaitState.SUCCEEDED, failure_message(state.failure, f"rolled back to {state.stable_revision}")
            )
        if soaked >= replicas:
            return WaitResult(WaitState.SUCCEEDED, state.message)
        counts = "" if state.failure else f"; {soaked} of {replicas} groups ready"
        return WaitResult(WaitState.WAITING, state.message + counts)

    def _by_the_pods(
        self, guarded: GuardedWorkload, spec: Json, gangs: Sequence[Gang], objects: Objects, now: datetime
    ) -> WaitResult:
        meta = guarded.metadata
        # The caches of its parts may be behind its status, so those are read live, once for each generation.
        if self._revisions_by_generation.get(meta.generation) is None:
            live = ServerObjects(self._client.list_all, by_name=True)
            self._revisions_by_generation[meta.generation] = guarded.owner.revision_in_spec(
                live, guarded.obj, spec, {}, None
            )
        recorded = crashes_among(objects.lister(INCIDENTS).by_index(by_workload, guarded.workload.key))
        result = self._unguarded.look(
            guarded.workload,
            revision=self._revisions_by_generation[meta.generation],
            partition=partition_of(guarded),
            gangs=gangs,
            incidents=[incident for incident in recorded if incident.is_of(meta.uid)],
            now=now,
        )
        obstacle = obstacle_of(guarded)
        return replace(result, message=f"{result.message}; {obstacle.message}") if obstacle else result


def _has_answered(guarded: GuardedWorkload, state: GuardState) -> bool:
    """Commands are annotations, which raise no generation."""
    settings = guarded.settings
    abort_is_due = settings.aborted == state.update_revision != state.stable_revision and state.failure is None
    pause_is_due = settings.paused and state.phase not in (Phase.PAUSED, Phase.DEGRADED)
    has_command = abort_is_due or pause_is_due or settings.asks_for_a_retry(state)
    return state.observed_generation >= guarded.metadata.generation and not has_command


def what_it_waits_on(guarded: GuardedWorkload, gang: Gang, now: datetime) -> str:
    """For a person to read."""
    state, settings = guarded.state, guarded.settings
    if state is None or state.failure or gang.revision != state.update_revision:
        return ""
    if not state.canary_passed and hold_on(guarded).why_gated(gang):
        return "the canary"
    if gang.ready:
        ends = later(state.soak_since, settings.soak or 0) if state.soak_since else None
        return f"soak, {span((ends - now).total_seconds())} left" if ends else ""
    if state.progress is None:
        return ""
    due = clocks.deadline_at(state.progress, settings.deadline)
    return f"deadline in {span((due - now).total_seconds())}" if due else "clock stopped"
