"""Decides, for someone who is waiting on a LeaderWorkerSet's own rollout, how it stands."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import msgspec

from lwsctl.inputs.text import whole_number
from lwsctl.kube.types.objects import StatefulSet
from lwsctl.kube.types.pod import Pod, PodSpec
from lwsctl.lws.labels import LWS_GROUP_INDEX, LWS_REVISION
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts.signals import FATAL_RESTARTS, RolloutSignal, SignalLevel
from lwsctl.rollouts.templates import Template
from lwsctl.rollouts.waiting import WaitingJudge, WaitResult, WaitState

_CRASHES = (Cause.OOM_KILLED, Cause.EXITED_WITH_ERROR, Cause.KILLED, Cause.LIVENESS_PROBE_FAILED, Cause.START_ERROR)


class LwsFollower:
    """Follows a LeaderWorkerSet's own rollout, which has neither a deadline nor a verdict."""

    def __init__(self, image: str | None = None) -> None:
        self._image = image
        self._judge = WaitingJudge()
        self._crashed: defaultdict[tuple[str, str], dict[str, RolloutSignal]] = defaultdict(dict)

    def look(
        self, lws: LeaderWorkerSet, statefulsets: Sequence[StatefulSet], pods: Sequence[Pod], now: datetime
    ) -> WaitResult:
        spec, status, group = lws.spec, lws.status, lws.spec.leader_worker_template
        templates = (group.leader_template or group.worker_template, group.worker_template)
        if self._image and not any(self._image in _images(template.spec) for template in templates):
            return WaitResult(WaitState.WAITING, f"waiting for image {self._image} to reach the spec")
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
            return WaitResult(WaitState.UNANSWERED, "waiting for the LeaderWorkerSet controller")
        partition = min(spec.rollout_strategy.rolling_update_configuration.partition, spec.replicas)
        due = [pod for pod in pods if (whole_number(pod.metadata.labels.get(LWS_GROUP_INDEX)) or 0) >= partition]
        message = f"{status.updated_replicas} of {spec.replicas} groups updated, {status.ready_replicas} ready"
        counted = status.replicas == status.ready_replicas == spec.replicas <= status.updated_replicas + partition
        if counted and all(is_new(pod) and pod.ready for pod in due if pod.active):
            return WaitResult(WaitState.SUCCEEDED, message)
        new = list(filter(is_new, pods))
        deadline = max(msgspec.convert(msgspec.to_builtins(each), Template).default_deadline() for each in templates)
        leaving = any(pod.metadata.terminating and not is_new(pod) for pod in pods)
        looping = self._looping(revision or "", new, now)
        if found := self._judge.failure(
            revision or "", new, now, deadline=None if leaving else deadline, extra=looping
        ):
            return WaitResult(WaitState.FAILED, f"{found.cause}: {found.message}", found.pod)
        return WaitResult(WaitState.WAITING, message)

    def _looping(self, revision: str, pods: Sequence[Pod], now: datetime) -> list[RolloutSignal]:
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
                signal = RolloutSignal(SignalLevel.FATAL, cause, f"pod {meta.name}: {said}", meta.name)
                self._crashed[revision, meta.name].setdefault(meta.uid, signal)
        repeated = (seen for (of, _), seen in self._crashed.items() if of == revision and len(seen) >= FATAL_RESTARTS)
        return [min(seen.values(), key=RolloutSignal.order) for seen in repeated]


def _images(spec: PodSpec) -> list[str]:
    return [container.image for container in spec.containers + spec.init_containers]
