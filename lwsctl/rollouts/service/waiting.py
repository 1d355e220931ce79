"""Decides, for someone who is waiting on a rollout, whether it has succeeded, failed or goes on."""

from collections.abc import Sequence
from datetime import datetime

from lwsctl.errors import InputError
from lwsctl.kube.client import Scope, named
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import find_condition
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.diagnosis import diagnose
from lwsctl.rollouts.progress import RevisionHealth
from lwsctl.rollouts.service.model import ROLLING_SERVICES, RollingService
from lwsctl.rollouts.service.revisions import revision_of
from lwsctl.rollouts.state import REVISION, Failure, Phase, failure_message
from lwsctl.rollouts.symptoms import RevisionSymptom, symptom_of
from lwsctl.rollouts.templates import images_of
from lwsctl.rollouts.waiting import Goal, Wait, Waiter, WaitingJudge, WaitResult, WaitState, newest, waiting_for_image
from lwsctl.runtime.follower import Follower


class ServiceJudge:
    """With `image`, nothing counts until the spec has it. With `revision`, it is that very one that has to roll out."""

    def __init__(self, goal: Goal, image: str | None = None, *, revision: str | None = None) -> None:
        self._goal = goal
        self._image = image
        self._revision = revision
        self._judge = WaitingJudge()

    def look(self, service: RollingService, pods: Sequence[Pod], now: datetime) -> WaitResult:
        """Raises InputError if the awaited revision has been superseded."""
        spec, status, goal = service.spec, service.status, self._goal
        if self._revision not in (None, revision_of(spec.template)):
            raise InputError(f"someone changed the template again, so revision {self._revision} will not roll out")
        if self._image and self._image not in images_of(spec.template):
            return waiting_for_image(self._image)
        if status.observed_generation < service.metadata.generation:
            return WaitResult(WaitState.UNANSWERED, "waiting for the controller")

        message, failure = status.message or "", status.failure
        owned = [pod for pod in pods if pod.metadata.controller and not pod.finished]
        ready = sum(pod.ready for pod in owned)
        stable = [pod for pod in owned if pod.metadata.labels.get(REVISION) == status.stable_revision]
        full = status.replicas == status.available_replicas == ready == spec.replicas
        if goal is Goal.ROLLED_BACK and failure and full and len(stable) == len(owned):
            return WaitResult(WaitState.SUCCEEDED, failure_message(failure, f"rolled back to {status.stable_revision}"))
        if self._has_reached_goal(service, full=full):
            return WaitResult(WaitState.SUCCEEDED, message)
        if goal is Goal.ROLLED_BACK and not failure:
            return WaitResult(WaitState.FAILED, f"the abort came too late: {message}")

        returning = failure is not None and status.stable_revision is not None and goal is not Goal.ROLLED_OUT
        if status.phase == Phase.DEGRADED and not returning:
            return WaitResult.failed(failure, message)
        rests_on_stable = goal is not Goal.STOPPED and (
            returning or status.stable_revision == revision_of(spec.template)
        )
        if rests_on_stable and (found := self._failure_of(status.stable_revision or "", stable, now)):
            return WaitResult.failed(found)
        return WaitResult(WaitState.WAITING if ready == status.ready_replicas else WaitState.UNANSWERED, message)

    def _failure_of(self, revision: str, pods: Sequence[Pod], now: datetime) -> Failure | None:
        found = (symptom_of(pod, diagnose(pod, (), now)) for pod in pods)
        symptoms = tuple(sorted(filter(None, found), key=RevisionSymptom.order))
        health = RevisionHealth(revision, sum(pod.ready for pod in pods), symptoms=symptoms)
        return self._judge.failure(health, now, deadline=None)

    def _has_reached_goal(self, service: RollingService, *, full: bool) -> bool:
        stopped = service.status.phase == Phase.STOPPED
        if self._goal is Goal.ROLLED_OUT:
            ready = find_condition(service.status.conditions, "Ready")
            return (full and ready is not None and ready.status == "True") or (stopped and not self._image)
        return stopped or self._goal is Goal.PAUSED or (self._goal is Goal.SCALED and full)


class ServiceWaiter(Waiter):
    def __init__(self, start: RollingService, wait: Wait, follower: Follower) -> None:
        meta = start.metadata
        self._start = start
        self._services = follower.follow(ROLLING_SERVICES, named(meta.namespace, meta.name))
        self._pods = follower.follow(PODS, Scope(meta.namespace, start.selector))
        revision = revision_of(start.spec.template) if wait.pinned else None
        self._judge = ServiceJudge(wait.goal, wait.image, revision=revision)

    def look(self, now: datetime) -> WaitResult:
        self.pods = self._pods.list()
        return self._judge.look(newest(self._start, self._services), self.pods, now)
