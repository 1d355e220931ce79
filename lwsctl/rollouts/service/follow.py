"""Decides, for someone who is waiting on a rollout, whether it has succeeded, failed or goes on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec

from lwsctl.kube.types.meta import find_condition
from lwsctl.kube.types.objects import StatefulSet
from lwsctl.kube.types.pod import Pod, PodSpec
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.identity import LWS_GROUP_INDEX, LWS_REVISION, whole_number
from lwsctl.pods.status import status_of
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts import progress as clocks
from lwsctl.rollouts.revisions import Observed, Revision
from lwsctl.rollouts.service.model import REVISION, ROLLED_BACK_TO, Failure, Progress, RollingService
from lwsctl.rollouts.service.templates import Template, images_of, revision_of
from lwsctl.rollouts.signals import FATAL_RESTARTS, Gravity, Trouble, trouble_of

Goal = Literal["rolled out", "scaled", "paused", "rolled back", "stopped"]

_CRASHES = (Cause.OOM_KILLED, Cause.EXITED_WITH_ERROR, Cause.KILLED, Cause.LIVENESS_PROBE_FAILED, Cause.START_ERROR)


@dataclass(frozen=True)
class Outlook:
    """`unanswered` is a wait that only a running controller can end. `culprit` names the pod behind a failure."""

    state: Literal["waiting", "unanswered", "succeeded", "failed"]
    message: str
    culprit: str | None = None


class _Judge:
    """The controller's fail-fast rules, for pods that no RollingService would condemn."""

    def __init__(self) -> None:
        self._progress: Progress | None = None

    def failure(
        self, revision: str, pods: Sequence[Pod], now: datetime, *, deadline: int | None, extra: Sequence[Trouble] = ()
    ) -> Failure | None:
        found = (trouble_of(pod, diagnose(pod, (), now)) for pod in pods)
        troubles = tuple(sorted((*extra, *filter(None, found)), key=Trouble.order))
        ready = sum(status_of(pod).ready is not None for pod in pods)
        target = Revision(revision, 0, len(pods), available=ready, troubles=troubles)
        if self._progress is None or self._progress.revision != revision:
            self._progress = clocks.begin(revision, Observed(), len(pods), now)
        self._progress = clocks.advance(self._progress, target, now, held=deadline is None)
        return clocks.condemn(self._progress, target, deadline or 0, now)


class ServiceFollower:
    """With `image`, nothing counts until the spec has it."""

    def __init__(self, goal: Goal, image: str | None = None) -> None:
        self._goal = goal
        self._image = image
        self._judge = _Judge()

    def look(self, service: RollingService, pods: Sequence[Pod], now: datetime) -> Outlook:
        spec, status, goal = service.spec, service.status, self._goal
        if self._image and self._image not in images_of(spec.template):
            return Outlook("waiting", f"waiting for image {self._image} to reach the spec")
        if status.observed_generation < service.metadata.generation:
            return Outlook("unanswered", "waiting for the controller")
        message, failure = status.message or "", status.failure
        ready = [pod for pod in pods if pod.metadata.controller and status_of(pod).ready]
        full = status.replicas == status.available_replicas == len(ready) == spec.replicas
        is_ready = (condition := find_condition(status.conditions, "Ready")) is not None and condition.status == "True"
        reached = {
            "rolled out": (is_ready and full) or (status.phase == "Stopped" and not self._image),
            "scaled": full or status.phase == "Stopped",
            "paused": True,
            "rolled back": (full and f"{ROLLED_BACK_TO} {status.stable_revision}" in message)
            or status.phase == "Stopped",
            "stopped": status.phase == "Stopped",
        }[goal]
        if reached:
            return Outlook("succeeded", message)
        if goal == "rolled back" and not failure:
            return Outlook("failed", f"the abort came too late: {message}")
        returning = failure is not None and status.stable_revision is not None and goal != "rolled out"
        if status.phase == "Degraded" and not returning:
            return Outlook("failed", message, failure.pod if failure else None)
        if goal != "stopped" and (returning or status.stable_revision == revision_of(spec.template)):
            stable = [pod for pod in pods if pod.metadata.labels.get(REVISION) == status.stable_revision]
            if found := self._judge.failure(status.stable_revision or "", stable, now, deadline=None):
                return Outlook("failed", f"{found.cause}: {found.message}", found.pod)
        return Outlook("waiting" if len(ready) == status.ready_replicas else "unanswered", message)


class LwsFollower:
    """Follows a LeaderWorkerSet's own rollout, which has neither a deadline nor a verdict."""

    def __init__(self, image: str | None = None) -> None:
        self._image = image
        self._judge = _Judge()
        self._crashed: defaultdict[tuple[str, str], dict[str, Trouble]] = defaultdict(dict)

    def look(
        self, lws: LeaderWorkerSet, statefulsets: Sequence[StatefulSet], pods: Sequence[Pod], now: datetime
    ) -> Outlook:
        spec, status, group = lws.spec, lws.status, lws.spec.leader_worker_template
        templates = (group.leader_template or group.worker_template, group.worker_template)
        if self._image and not any(self._image in _images(template.spec) for template in templates):
            return Outlook("waiting", f"waiting for image {self._image} to reach the spec")
        leaders = next((each for each in statefulsets if each.metadata.name == lws.metadata.name), None)
        revision = leaders.metadata.labels.get(LWS_REVISION) if leaders else None

        def is_new(obj: Pod | StatefulSet) -> bool:
            return revision is None or obj.metadata.labels.get(LWS_REVISION) == revision

        # Older releases report no observedGeneration, and then only their StatefulSets show what they have seen.
        behind = status.observed_generation is not None and status.observed_generation < lws.metadata.generation
        if behind or any(
            _images(each.spec.template.spec) != _images(templates[each is not leaders].spec) and is_new(each)
            for each in statefulsets
        ):
            return Outlook("unanswered", "waiting for the LeaderWorkerSet controller")
        partition = min(spec.rollout_strategy.rolling_update_configuration.partition, spec.replicas)
        due = [pod for pod in pods if (whole_number(pod.metadata.labels.get(LWS_GROUP_INDEX)) or 0) >= partition]
        message = f"{status.updated_replicas} of {spec.replicas} groups updated, {status.ready_replicas} ready"
        counted = status.replicas == status.ready_replicas == spec.replicas <= status.updated_replicas + partition
        if counted and all(is_new(pod) and status_of(pod).ready for pod in due if pod.active):
            return Outlook("succeeded", message)
        new = list(filter(is_new, pods))
        deadline = max(msgspec.convert(msgspec.to_builtins(each), Template).default_deadline() for each in templates)
        leaving = any(pod.metadata.terminating and not is_new(pod) for pod in pods)
        looping = self._looping(revision or "", new, now)
        if found := self._judge.failure(
            revision or "", new, now, deadline=None if leaving else deadline, extra=looping
        ):
            return Outlook("failed", f"{found.cause}: {found.message}", found.pod)
        return Outlook("waiting", message)

    def _looping(self, revision: str, pods: Sequence[Pod], now: datetime) -> list[Trouble]:
        """LWS replaces a group at its first restart, so a crash loop shows as one pod after another of one name."""
        for pod in pods:
            # By the time it is seen, the pod may be on its way out because of the crash.
            meta = msgspec.structs.replace(pod.metadata, deletion_timestamp=None)
            restarted = any(
                each.restart_count for each in pod.status.init_container_statuses + pod.status.container_statuses
            )
            verdict = diagnose(msgspec.structs.replace(pod, metadata=meta), (), now)
            if restarted or (verdict.cause in _CRASHES and not pod.metadata.terminating):
                cause = verdict.cause if verdict.cause in _CRASHES else Cause.CRASH_LOOP_BACK_OFF
                said = verdict.summary if verdict.cause in _CRASHES else "keeps restarting"
                trouble = Trouble(Gravity.FATAL, cause, f"pod {meta.name}: {said}", meta.name)
                self._crashed[revision, meta.name].setdefault(meta.uid, trouble)
        repeated = (seen for (of, _), seen in self._crashed.items() if of == revision and len(seen) >= FATAL_RESTARTS)
        return [min(seen.values(), key=Trouble.order) for seen in repeated]


def _images(spec: PodSpec) -> list[str]:
    return [container.image for container in spec.containers + spec.init_containers]
