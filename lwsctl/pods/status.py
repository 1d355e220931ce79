"""How far each pod has come: scheduled, initialized, ready."""

import threading
from collections.abc import Callable
from datetime import datetime

import msgspec
import structlog

from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.pod import ContainerStatus, Pod

log = structlog.get_logger()

MILESTONES = ("scheduled", "initialized", "ready")


class PodStatus(msgspec.Struct, frozen=True, gc=False):
    """A milestone is the time at which it was reached, or None while it does not hold.

    `scheduling_failures` counts the different refusals seen, as the scheduler does not rewrite one that it repeats.
    `unready` pairs each container that is not ready with the reason.
    """

    scheduled: datetime | None
    initialized: datetime | None
    ready: datetime | None
    unschedulable_since: datetime | None = None
    scheduling_failures: int = 0
    last_refusal: str | None = None
    unready: tuple[tuple[str, str], ...] = ()
    ever_reached: int = 0

    def unschedulable_for(self, now: datetime) -> float:
        return (now - self.unschedulable_since).total_seconds() if self.unschedulable_since else 0.0


def status_of(pod: Pod, before: PodStatus | None = None) -> PodStatus:
    """The pod's status, carrying on the counts of `before`."""
    conditions = {condition.type: condition for condition in pod.status.conditions}
    created = pod.metadata.creation_timestamp or LONG_AGO

    def since(kind: str) -> datetime | None:
        condition = conditions.get(kind)
        return (condition.last_transition_time or created) if condition and condition.status == "True" else None

    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    unready = tuple((status.name, _why_unready(status)) for status in statuses if not status.ready)
    scheduled = (since("PodScheduled") or created) if pod.spec.node_name else None
    initialized = since("Initialized")
    ready = since("Ready") if pod.ready else None

    placement = conditions.get("PodScheduled")
    refusal = placement if placement and not scheduled and placement.reason not in ("", "SchedulingGated") else None
    is_new_refusal = refusal is not None and (before is None or before.last_refusal != refusal.message)
    # Ready starts out false no later than Initialized turns true, so a later change means that it has been true.
    readiness = conditions.get("Ready")
    was_ready = ready or (initialized and readiness and (readiness.last_transition_time or created) > initialized)
    if was_ready and (ready or before is None):
        reached = len(MILESTONES)
    else:
        reached = 2 if initialized else 1 if scheduled else 0
    return PodStatus(
        scheduled,
        initialized,
        ready,
        unschedulable_since=(refusal.last_transition_time or created) if refusal else None,
        scheduling_failures=(before.scheduling_failures if before else 0) + is_new_refusal,
        last_refusal=refusal.message if refusal else None,
        unready=unready,
        ever_reached=max(reached, before.ever_reached if before else 0),
    )


def _why_unready(status: ContainerStatus) -> str:
    if ended := status.state.terminated:
        return ended.reason or f"ExitCode{ended.exit_code}"
    if waiting := status.state.waiting:
        return waiting.reason or "Waiting"
    return "NotStarted" if status.started is False else "NotReady"


class PodStatusCache:
    """The status of every pod, by UID. As a Mirror of the pod informer it is never behind the pod cache.

    `announce(pod, milestone, time)` is called once for each milestone that a pod reaches, on the watch thread.
    """

    def __init__(self, announce: Callable[[Pod, str, datetime], None] | None = None) -> None:
        self._announce = announce
        self._lock = threading.Lock()
        self._statuses: dict[str, PodStatus] = {}
        self._unready: dict[str, Pod] = {}

    def __len__(self) -> int:
        return len(self._statuses)

    def observe(self, obj: Pod) -> None:
        uid = obj.metadata.uid
        with self._lock:
            before = self._statuses.get(uid)
            status = self._statuses[uid] = status_of(obj, before)
            if status.ready or obj.status.phase == "Succeeded":
                self._unready.pop(uid, None)
            else:
                self._unready[uid] = obj
        for milestone in MILESTONES[before.ever_reached if before else 0 : status.ever_reached]:
            if self._announce and (reached := getattr(status, milestone)):
                self._announce(obj, milestone, reached)

    def forget(self, obj: Pod) -> None:
        with self._lock:
            self._statuses.pop(obj.metadata.uid, None)
            self._unready.pop(obj.metadata.uid, None)

    def of(self, pod: Pod) -> PodStatus:
        """At least as new as `pod`. One that has gone since it was read counts as not ready."""
        with self._lock:
            status = self._statuses.get(pod.metadata.uid)
        return status or msgspec.structs.replace(status_of(pod), ready=None)

    def unready_pods(self) -> list[Pod]:
        """Those that are neither ready nor done, found without looking at the rest."""
        with self._lock:
            return list(self._unready.values())


def log_milestone(pod: Pod, milestone: str, reached: datetime) -> None:
    meta = pod.metadata
    log.info(
        f"pod {milestone}",
        milestone=milestone,
        namespace=meta.namespace,
        pod=meta.name,
        uid=meta.uid,
        node=pod.spec.node_name,
        seconds=(reached - (meta.creation_timestamp or reached)).total_seconds(),
    )
