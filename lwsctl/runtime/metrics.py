"""The runtime's metrics, under the names that client-go and controller-runtime use."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from prometheus_client import Counter as CounterMetric
from prometheus_client import Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric

from lwsctl.kube.metrics import REGISTRY

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)


def _counter(name: str, meaning: str, *labels: str) -> CounterMetric:
    return CounterMetric(name, meaning, labels, registry=REGISTRY)


def _gauge(name: str, meaning: str) -> Gauge:
    return Gauge(name, meaning, ("name",), registry=REGISTRY)


def _seconds(name: str, meaning: str, label: str) -> Histogram:
    return Histogram(name, meaning, (label,), buckets=_SECONDS, registry=REGISTRY)


RECONCILES = _counter("controller_runtime_reconcile", "Reconciles, by result.", "controller", "result")
RECONCILE_ERRORS = _counter("controller_runtime_reconcile_errors", "Reconciles that raised.", "controller")
RECONCILE_SECONDS = _seconds("controller_runtime_reconcile_time_seconds", "How long a reconcile took.", "controller")
LISTS = _counter("lwsctl_informer_lists", "Full lists. All but the first are relists.", "resource")
LEADING = _gauge("leader_election_master_status", "1 while this process holds the lease.")

_DEPTH = _gauge("workqueue_depth", "Keys that wait for a worker.")
_ADDS = _counter("workqueue_adds", "Adds that did not collapse into an earlier one.", "name")
_RETRIES = _counter("workqueue_retries", "Delayed adds.", "name")
_WAITED = _seconds("workqueue_queue_duration_seconds", "How long a key waited.", "name")
_WORKED = _seconds("workqueue_work_duration_seconds", "How long a key was with a worker.", "name")
_UNFINISHED = _gauge("workqueue_unfinished_work_seconds", "The time spent so far on the keys in hand.")
_LONGEST = _gauge("workqueue_longest_running_processor_seconds", "The time spent so far on the oldest key in hand.")


class QueueMetrics:
    """`in_hand` gives the seconds for which each key that is being processed has been."""

    def __init__(self, name: str, depth: Callable[[], int], in_hand: Callable[[], Sequence[float]]) -> None:
        self.adds, self.retries = _ADDS.labels(name), _RETRIES.labels(name)
        self.waited, self.worked = _WAITED.labels(name), _WORKED.labels(name)
        _DEPTH.labels(name).set_function(depth)
        _UNFINISHED.labels(name).set_function(lambda: sum(in_hand()))
        _LONGEST.labels(name).set_function(lambda: max(in_hand(), default=0.0))


def gauge_family(name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Any, float]) -> Metric:
    """A gauge that is counted when it is scraped, so that what is gone leaves no series behind."""
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for row, value in values.items():
        gauge.add_metric(list(map(str, row)), value)
    return gauge


def with_zeros(rows: Iterable[tuple[str, ...]], last_values: Iterable[str]) -> dict[tuple[str, ...], float]:
    """Counts the rows, and gives each a series for every value of its last label, so that alerts see a 0."""
    counts = Counter(rows)
    return {(*row[:-1], value): counts[*row[:-1], value] for row in counts for value in last_values}
