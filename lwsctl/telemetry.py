"""Metrics about the workloads. None has a label for each pod, and only the acting controller reports them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, get_args

from prometheus_client import Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from lwsctl.gangs.admission.decision import is_gated
from lwsctl.gangs.sync import GANG_STATES
from lwsctl.kube.metrics import REGISTRY
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.failure_tracker import Investigator
from lwsctl.pods.status import PodStatusCache
from lwsctl.rollouts.service.model import Phase, RollingService
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.store import Lister

__all__: list[str] = []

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


def count_milestone(pod: Pod, milestone: str, reached: datetime) -> None:
    if milestone in _TIME_TO:
        _TIME_TO[milestone].observe(max(0.0, (reached - (pod.metadata.creation_timestamp or reached)).total_seconds()))


@dataclass(eq=False)
class WorkloadCollector(Collector):
    """Counts when it is scraped, so a workload that is gone leaves no series behind."""

    gang_states: Callable[[], Iterable[tuple[str, str, str]]]
    statuses: PodStatusCache
    investigator: Investigator
    services: Lister[RollingService]

    def collect(self) -> Iterator[Metric]:
        gangs = _with_zeros(self.gang_states(), GANG_STATES)
        yield _gauge("lwsctl_gangs", "Gangs that opt in, by state.", ("namespace", "workload", "state"), gangs)
        now = REAL_CLOCK.now()
        created = (pod.metadata.creation_timestamp or now for pod in self.statuses.unready_pods() if is_gated(pod))
        oldest = max(0.0, (now - min(created, default=now)).total_seconds())
        yield _gauge("lwsctl_oldest_gated_pod_age_seconds", "The oldest pod behind lwsctl's gate.", (), {(): oldest})
        failing = Counter(self.investigator.failing())
        yield _gauge("lwsctl_failing_pods", "Managed pods that are failing.", ("namespace", "cause"), failing)
        phases = ((each.metadata.namespace, each.status.phase) for each in self.services.list() if each.status.phase)
        yield _gauge(
            "lwsctl_rollouts", "RollingServices.", ("namespace", "phase"), _with_zeros(phases, get_args(Phase))
        )


def _with_zeros(rows: Iterable[tuple[str, ...]], last_values: Iterable[str]) -> dict[tuple[str, ...], float]:
    counts = Counter(rows)
    return {(*row[:-1], value): counts[*row[:-1], value] for row in counts for value in last_values}


def _gauge(name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for row, value in values.items():
        gauge.add_metric(list(map(str, row)), value)
    return gauge
