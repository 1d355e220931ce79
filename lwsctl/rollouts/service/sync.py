"""The RollingService reconciler."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import msgspec

from lwsctl.errors import LwsctlError
from lwsctl.inputs.times import timestamp
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.errors import AlreadyExists, ApiError, Conflict, Forbidden, Invalid, NotFound
from lwsctl.kube.patches import difference
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import MANAGED_SELECTOR, Json, Object, split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.status import PodStatus, PodStatusCache, status_of
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.service.counts import ObservedService
from lwsctl.rollouts.service.model import (
    INVALID_TEMPLATE,
    NUMBER,
    PROMOTED_AT,
    REPLICATION_CONTROLLERS,
    ROLLING_SERVICES,
    ReplicationController,
    RollingService,
    Status,
    by_service,
    history_of,
)
from lwsctl.rollouts.service.observe import observe
from lwsctl.rollouts.service.planner import Plan, Wanted, plan
from lwsctl.rollouts.service.revisions import new_controller, revision_of, stored_template, vet
from lwsctl.rollouts.service.status import announcements, only_counts_differ, status_after
from lwsctl.rollouts.state import WAS_HEALTHY, Failure
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import Lister
from lwsctl.wording import brief

_RETRY_REFUSED_SECONDS = 5.0


@dataclass(frozen=True)
class _View:
    """A service's children at one moment, and the plan that follows from them."""

    at: datetime
    controllers: Sequence[ReplicationController]
    pods: Sequence[Pod]
    observed: ObservedService
    plan: Plan


def child_keys(change: Change[Object]) -> Iterable[str]:
    return {key for child in change.sides for key in by_service(child)}


def service_keys(change: Change[RollingService]) -> Iterable[str]:
    """A change of status alone is the echo of our own write."""
    old, new = change.old, change.new
    is_echo = old and new and old.metadata.generation == new.metadata.generation and new.status.phase
    return () if is_echo else (change.sides[0].metadata.key,)


class RolloutReconciler:
    """Plans from the caches. A plan that would change anything but counts is made again from a live read.

    A status in which only counts have changed is written at most once in `status_pace` seconds.
    """

    def __init__(
        self,
        api: Api,
        recorder: Recorder,
        *,
        services: Lister[RollingService],
        controllers: Lister[ReplicationController],
        pods: Lister[Pod],
        statuses: PodStatusCache,
        verdict_of: Callable[[Pod], Verdict],
        allowed_image_prefixes: Sequence[str] = (),
        status_pace: float = 0.25,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._api = api
        self._recorder = recorder
        self._services = MutationCache(services, clock)
        self._controllers = MutationCache(controllers, clock)
        self._pods = pods
        self._statuses = statuses
        self._verdict_of = verdict_of
        self._allowed_image_prefixes = allowed_image_prefixes
        self._status_pace = status_pace
        self._status_due: dict[str, float] = {}
        # Services whose cached controllers were once seen to match the server's. Only this process writes those, and
        # the cache shows its writes at once, so a plain step need not list them again.
        self._trusted: set[str] = set()
        self._clock = clock

    def sync_rolling_service(self, key: str) -> RequeueAfter | None:
        """Takes at most one step for the service `namespace/name`. Converged, it sends nothing."""
        service = self._services.get(*split_key(key))
        if service is None or service.metadata.terminating:
            self._status_due.pop(key, None)
            self._trusted.discard(key)
            return None  # the garbage collector removes its controllers and their pods
        deadline, refusal = vet(service.spec.template, self._allowed_image_prefixes)
        wanted = Wanted(revision_of(service.spec.template), service.spec.progress_deadline_seconds or deadline, refusal)
        controllers, pods = self._controllers.by_index(by_service, key), self._pods.by_index(by_service, key)
        view = self._view(service, wanted, controllers, pods, self._statuses.of)
        before = service.status
        # Losing availability can be reported on a cache's word, but a pipeline acts on Ready and on a failure.
        verdict_changes = view.plan.failure != before.failure or view.plan.stable != before.stable_revision
        try:
            if view.plan.writes or verdict_changes or (view.plan.ready and before.phase != view.plan.phase):
                is_plain_step = bool(view.plan.scale) and not verdict_changes
                trusted = key in self._trusted and is_plain_step
                self._trusted.discard(key)
                view = self._live_view(service, wanted, view, trusted=trusted)
            if view.plan.create:
                view = self._create(service, wanted, view)
            status_due_in = self._carry_out(service, wanted.revision, view)
        except LwsctlError as error:
            self._trusted.discard(key)  # a write that seemed to fail may have landed
            raise Conflict(str(error)) if isinstance(error, NotFound) else error from None
        if view.plan.create:
            return RequeueAfter(_RETRY_REFUSED_SECONDS)
        wake_at = min((moment for moment in view.plan.wake_at if moment and moment > view.at), default=None)
        delays = [status_due_in, (wake_at - self._clock.now()).total_seconds() if wake_at else None]
        return RequeueAfter(min(due)) if (due := [delay for delay in delays if delay is not None]) else None

    def _view(
        self,
        service: RollingService,
        wanted: Wanted,
        controllers: Sequence[ReplicationController],
        pods: Sequence[Pod],
        status_of: Callable[[Pod], PodStatus] = status_of,
    ) -> _View:
        now = self._clock.now()
        observed = observe(service, controllers, pods, now, status_of=status_of, verdict_of=self._verdict_of)
        return _View(now, controllers, pods, observed, plan(service.spec, service.status, wanted, observed, now))

    def _live_view(self, service: RollingService, wanted: Wanted, cached: _View, *, trusted: bool) -> _View:
        meta = service.metadata
        if (
            self._api.get(ROLLING_SERVICES, meta.namespace, meta.name).metadata.resource_version
            != meta.resource_version
        ):
            raise Conflict("the service has changed since it was read")
        # Controllers first: once one has caught up with its spec, a later list holds every pod that it made.
        controllers = cached.controllers if trusted else self._live_controllers(service)
        if _versions(controllers) == _versions(cached.controllers):
            self._trusted.add(meta.key)
        pods = self._api.list_all(PODS, Scope(meta.namespace, service.selector))
        return self._view(service, wanted, controllers, pods)

    def _live_controllers(self, service: RollingService) -> list[ReplicationController]:
        meta = service.metadata

        def is_orphan(each: ReplicationController) -> bool:
            is_named_so = each.metadata.name == f"{meta.name}-{each.revision}"
            return (
                is_named_so
                and not (each.metadata.controller or each.metadata.terminating)
                and bool(stored_template(each))
            )

        listed = self._api.list_all(
            REPLICATION_CONTROLLERS, Scope(meta.namespace, f"{service.selector},{MANAGED_SELECTOR}")
        )
        return [self._adopt(service, controller) if is_orphan(controller) else controller for controller in listed]

    def _adopt(self, service: RollingService, orphan: ReplicationController) -> ReplicationController:
        """Takes back a revision that a predecessor left running, as after `kubectl delete --cascade=orphan`."""
        owner = self._api.get(ROLLING_SERVICES, service.metadata.namespace, service.metadata.name).metadata
        if owner.uid != service.metadata.uid or owner.terminating:
            raise Conflict("the service is being deleted")  # since the list was made, and the orphan is to outlive it
        owners = [ROLLING_SERVICES.reference(service).as_controller(), *orphan.metadata.owner_references]
        return self._patch(orphan, {"metadata": {"ownerReferences": msgspec.to_builtins(owners)}})

    def _create(self, service: RollingService, wanted: Wanted, view: _View) -> _View:
        number = 1 + max((revision.number for revision in view.observed.revisions), default=0)
        try:
            created = self._api.create(REPLICATION_CONTROLLERS, new_controller(service, number))
        except Invalid as error:
            refusal = Failure(INVALID_TEMPLATE, brief(str(error), 600), None, wanted.revision)
            return self._view(service, replace(wanted, refusal=refusal), view.controllers, view.pods)
        except (AlreadyExists, Forbidden) as error:
            view.plan.message = f"cannot create revision {wanted.revision}: {_why_refused(error)}"
            return view
        return self._view(service, wanted, [*view.controllers, self._controllers.wrote(created)], view.pods)

    def _carry_out(self, service: RollingService, revision: str, view: _View) -> float | None:
        """Returns the seconds until a status that was held back is due."""
        plan = view.plan
        # Before the status records a new attempt, so that a crash cannot leave it with the last one's pods.
        for pod in (pod for pod in view.pods if pod.metadata.name in plan.delete_pods):
            with suppress(NotFound, Conflict):
                self._api.delete(PODS, pod)
        # Before any step, so that a verdict is never acted on and then forgotten.
        due_in = self._write_status(service, status_after(service, revision, plan, view.observed, view.at))
        for controller in history_of(service, view.controllers) if plan.writes else ():
            self._update(service, controller, plan)
        return due_in

    def _write_status(self, service: RollingService, status: Status) -> float | None:
        key, now = service.metadata.key, self._clock.monotonic()
        if status == service.status:
            return None
        if only_counts_differ(service, status) and (due_in := self._status_due.get(key, now) - now) > 0:
            return due_in
        changes = difference(*(without_nulls(msgspec.to_builtins(other)) for other in (service.status, status)))
        patched = self._api.patch(
            ROLLING_SERVICES, service, {"status": changes}, if_unchanged=True, subresource="status"
        )
        self._services.wrote(patched)
        self._status_due[key] = now + self._status_pace
        for note in announcements(service, status):
            self._recorder.record(note)
        return None

    def _update(self, service: RollingService, controller: ReplicationController, plan: Plan) -> None:
        revision = controller.revision
        if revision in plan.prune:
            # The default for a ReplicationController is to orphan its pods.
            with suppress(NotFound):
                self._api.delete(REPLICATION_CONTROLLERS, controller, propagation="Background")
            self._controllers.deleted(controller)
            return
        annotations: Json = {}
        if revision == plan.mark_healthy:
            annotations = {WAS_HEALTHY: "true", PROMOTED_AT: timestamp(self._clock.now())}
        elif revision == plan.demote:
            annotations = {WAS_HEALTHY: None, PROMOTED_AT: None}
        annotations |= {NUMBER: str(plan.renumber[revision])} if revision in plan.renumber else {}
        changes: Json = {"metadata": {"annotations": annotations}} if annotations else {}
        if (size := plan.scale.get(revision)) is not None:
            changes["spec"] = {"replicas": size}
        if changes:
            self._patch(controller, changes)
        if size is not None:
            reason = "ScaledUp" if size > controller.spec.replicas else "ScaledDown"
            message = f"scaled {controller.metadata.name} from {controller.spec.replicas} to {size}"
            self._recorder.record(Note(ROLLING_SERVICES.reference(service), "Normal", reason, message, essential=True))

    def _patch(self, controller: ReplicationController, changes: Json) -> ReplicationController:
        return self._controllers.wrote(self._api.patch(REPLICATION_CONTROLLERS, controller, changes, if_unchanged=True))


def _why_refused(error: ApiError) -> str:
    return f"{error}, and it is not this service's" if isinstance(error, AlreadyExists) else brief(str(error), 400)


def _versions(controllers: Sequence[ReplicationController]) -> set[str]:
    return {controller.metadata.resource_version for controller in controllers}
