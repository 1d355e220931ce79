"""The pod cache that all controllers share, with each managed pod's milestones and failures."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from prometheus_client import Histogram
from prometheus_client.core import Metric

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.metrics import REGISTRY
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.pod import Pod
from lwsctl.kube.types.sharing import PartSharer
from lwsctl.pods.failure_tracker import FailureTracker
from lwsctl.pods.status import PodStatusCache, log_milestone
from lwsctl.pods.verdict import Verdict
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family
from lwsctl.runtime.threads import ThreadGroup

_BUCKETS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 3600)
_TIME_TO = {
    milestone: Histogram(
        f"lwsctl_pod_time_to_{milestone}_seconds",
        f"From a managed pod's creation until it was first {milestone}.",
        buckets=_BUCKETS,
        registry=REGISTRY,
    )
    for milestone in ("scheduled", "ready")
}


class _Claim(NamedTuple):
    manages: Callable[[Pod], bool]
    on_failure: Callable[[Pod, Verdict], None]


def pod_informer(manager: Manager) -> SharedInformer[Pod]:
    return manager.informers.informer(PODS, transform=PartSharer(), large=True)


class PodTracking:
    def __init__(self, manager: Manager, accelerators: Accelerators) -> None:
        self._manager = manager
        self._claims: list[_Claim] = []
        self._listeners: list[Callable[[Pod, Verdict], None]] = []
        self.informer = pod_informer(manager)
        self.statuses = PodStatusCache(self._announce)
        self.informer.add_mirror(self.statuses)
        self.failures = FailureTracker(
            manager.client,
            self.statuses,
            is_managed=self._manages,
            on_failure=self._on_failure,
            accelerators=accelerators,
        )
        manager.when_leading("failures", self._start, self.informer)
        manager.add_metrics(self._metrics)

    def claim(self, manages: Callable[[Pod], bool], on_failure: Callable[[Pod, Verdict], None]) -> None:
        """Has these pods tracked. Both functions run on the watch thread."""
        self._claims.append(_Claim(manages, on_failure))

    def on_any_failure(self, listener: Callable[[Pod, Verdict], None]) -> None:
        """Hears of the failures of pods that others have claimed."""
        self._listeners.append(listener)

    def _start(self, group: ThreadGroup) -> None:
        self.informer.add_handler(self.failures.on_change, inline=True)
        group.go("failures", lambda: self.failures.run(group.stopping))

    def _manages(self, pod: Pod) -> bool:
        return any(claim.manages(pod) for claim in self._claims)

    def _on_failure(self, pod: Pod, verdict: Verdict) -> None:
        for claim in self._claims:
            if claim.manages(pod):
                claim.on_failure(pod, verdict)
        for listener in self._listeners:
            listener(pod, verdict)

    def _announce(self, pod: Pod, milestone: str, reached: datetime) -> None:
        # What the first list holds was reached before this process started, and announced by its predecessor.
        if self._manager.leading and self.informer.synced.is_set() and self._manages(pod):
            log_milestone(pod, milestone, reached)
            if milestone in _TIME_TO:
                took = reached - (pod.metadata.creation_timestamp or reached)
                _TIME_TO[milestone].observe(max(0.0, took.total_seconds()))

    def _metrics(self) -> Iterator[Metric]:
        failing = Counter(self.failures.failing())
        yield gauge_family("lwsctl_failing_pods", "Managed pods that are failing.", ("namespace", "cause"), failing)
