"""Counts incidents and what they cost. A workload's series start at 0, and go when it does."""

import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from prometheus_client import Counter as CounterMetric
from prometheus_client.core import CounterMetricFamily, Metric

from lwsctl.incidents.model import Incident, Report
from lwsctl.kube.metrics import REGISTRY

_INCIDENTS = CounterMetric(
    "lwsctl_incidents", "Failures of gangs.", ("namespace", "cause", "signature"), registry=REGISTRY
)

_DROPPED = CounterMetric(
    "lwsctl_incidents_dropped", "Failures past a namespace's limit.", ("namespace",), registry=REGISTRY
)

Place = tuple[str, str]
"""A namespace, and a workload as `KIND/NAME`."""


def count_incident(namespace: str, report: Report) -> None:
    _INCIDENTS.labels(namespace, report.cause, report.signature or "").inc()


def count_dropped(namespace: str) -> None:
    _DROPPED.labels(namespace).inc()


class WorkloadCounters:
    """They follow the stored Incidents, from the first scrape on, and never fall when one of those expires."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: dict[str, tuple[int, int]] | None = None
        self._failures, self._lost = Counter[Place](), Counter[Place]()

    def collect(self, incidents: Iterable[Incident], workloads: Collection[Place], now: datetime) -> Iterator[Metric]:
        with self._lock:
            seen = {}
            for incident in incidents:
                report, key = incident.report, incident.metadata.key
                count, lost = report.count, report.accelerators * report.seconds_down(now)
                counted, charged = (count, lost) if self._seen is None else self._seen.get(key, (0, 0))
                self._failures[incident.metadata.namespace, report.workload] += max(0, count - counted)
                self._lost[incident.metadata.namespace, report.workload] += max(0, lost - charged)
                seen[key] = (max(count, counted), max(lost, charged))
            self._seen = seen
            self._failures = Counter({place: self._failures[place] for place in workloads})
            self._lost = Counter({place: self._lost[place] for place in workloads})
            families = (
                ("lwsctl_workload_incidents", "Failures of a workload's gangs.", dict(self._failures)),
                ("lwsctl_lost_accelerator_seconds", "Accelerators times the seconds down.", dict(self._lost)),
            )
        for name, meaning, values in families:
            family = CounterMetricFamily(name, meaning, labels=("namespace", "workload"))
            for place, value in values.items():
                family.add_metric(place, value)
            yield family
