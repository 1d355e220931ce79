"""Keeps a current verdict for the pods that the controller manages, without watching every Event in the cluster."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import structlog

from lwsctl.errors import LwsctlError
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.resources import EVENTS
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.container_text import without_messages, without_output
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.status import PodStatusCache
from lwsctl.pods.verdict import Cause, Verdict
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.mutation_cache import has_reached

log = structlog.get_logger()

SWEEP_SECONDS = 15.0
LISTS_PER_SWEEP = 30


@dataclass
class _Tracked:
    pod: Pod
    events: list[Event] = field(default_factory=list)
    listed_at: float = float("-inf")
    reported: Cause | None = None
    failing: Cause | None = None


class FailureTracker:
    """Calls `on_failure` when a managed pod starts failing, and again only if the cause changes or after it recovered.

    Each change of a pod is judged as it was seen, since a failed group can be gone before a worker would look.
    """

    def __init__(
        self,
        api: Api,
        statuses: PodStatusCache,
        *,
        is_managed: Callable[[Pod], bool],
        on_failure: Callable[[Pod, Verdict], None],
        accelerators: Accelerators,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._api = api
        self._statuses = statuses
        self._is_managed = is_managed
        self._on_failure = on_failure
        self._accelerators = accelerators
        self._clock = clock
        self._lock = threading.Lock()
        self._tracked: dict[str, _Tracked] = {}

    def verdict(self, pod: Pod) -> Verdict:
        """With the Events that were last listed for the pod. It makes no request."""
        entry = self._tracked.get(pod.metadata.uid)
        return self._diagnose(pod, entry.events if entry else ())

    def fresh_verdict(self, pod: Pod) -> Verdict:
        """For a pod that need not be managed. It lists its Events."""
        return self._diagnose(pod, self._events_of(pod))

    def _events_of(self, pod: Pod) -> list[Event]:
        return self._api.list_all(
            EVENTS, Scope(pod.metadata.namespace, fields=f"involvedObject.uid={pod.metadata.uid}")
        )

    def _diagnose(self, pod: Pod, events: Iterable[Event]) -> Verdict:
        """Every verdict that the controller repeats, in an Event, a status or its log, is made here."""
        pod = pod if pod.ready else without_messages(pod)
        return diagnose(pod, map(without_output, events), self._clock.now(), accelerators=self._accelerators)

    def failing(self) -> list[tuple[str, Cause]]:
        """The namespace and cause of each managed pod that is failing."""
        with self._lock:
            return [(entry.pod.metadata.namespace, entry.failing) for entry in self._tracked.values() if entry.failing]

    def on_change(self, change: Change[Pod]) -> None:
        pod = change.sides[-1]
        if change.new is None or pod.ready:
            with self._lock:
                self._tracked.pop(pod.metadata.uid, None)
        elif self._is_managed(pod):
            self._judge(pod)

    def run(self, stop: threading.Event) -> None:
        while not self._clock.sleep(SWEEP_SECONDS, stop):
            self.sweep()

    def sweep(self) -> None:
        """Judges the unready pods again, with fresh Events for those that have gone longest without."""
        with self._lock:
            known = {uid: entry.pod for uid, entry in self._tracked.items()}
        unready = {pod.metadata.uid: pod for pod in self._statuses.unready_pods() if self._is_managed(pod)}
        with self._lock:
            for uid in known.keys() - unready.keys():
                self._tracked.pop(uid, None)
            entries = [self._tracked.setdefault(uid, _Tracked(pod)) for uid, pod in unready.items()]
        # Until a pod has a node, its status says all that its Events would.
        placed = [entry for entry in entries if entry.pod.spec.node_name and entry.pod.active]
        try:
            for entry in sorted(placed, key=lambda entry: entry.listed_at)[:LISTS_PER_SWEEP]:
                entry.listed_at = self._clock.monotonic()
                entry.events = self._events_of(entry.pod)
        except LwsctlError as error:
            log.warning("cannot list Events, so mount and sandbox failures go unseen", error=str(error))
        for uid, pod in unready.items():
            if uid in self._tracked:
                self._judge(pod)

    def _judge(self, pod: Pod) -> None:
        with self._lock:
            entry = self._tracked.setdefault(pod.metadata.uid, _Tracked(pod))
            if has_reached(pod.metadata.resource_version, entry.pod.metadata.resource_version):
                entry.pod = pod
            verdict = self.verdict(entry.pod)
            entry.failing = verdict.cause if verdict.failing else None
            if not verdict.failing or verdict.cause is entry.reported:
                return
            entry.reported = verdict.cause
        self._on_failure(entry.pod, verdict)
