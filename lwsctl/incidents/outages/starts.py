"""The histogram of how long gangs take to start. A workload's series go when it does."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from prometheus_client.core import HistogramMetricFamily, Metric

from lwsctl.incidents.scope import RecordScope
from lwsctl.kube.types.meta import creation_time, split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.handlers import Change
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang

_BOUNDS = (15, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600, float("inf"))
_LABELS = [*(f"{bound}.0" for bound in _BOUNDS[:-1]), "+Inf"]


def start_of(pod: Pod) -> datetime:
    """When it was made, or last started again in place."""
    runs = (status.state.running for status in pod.status.container_statuses if status.restart_count)
    return max((run.started_at for run in runs if run and run.started_at), default=creation_time(pod))


def seconds_to_start(gang: Gang) -> float | None:
    """Of a gang that is ready. A member that served on while another was replaced has no part in it."""
    if (ready_since := gang.ready_since) is None:
        return None
    newest = max(map(start_of, gang.pods.values()))

    def takes_part(pod: Pod) -> bool:
        ready = pod.condition("Ready")
        return gang.is_recreated_whole or not ready or (ready.last_transition_time or newest) >= newest

    began = min(map(start_of, filter(takes_part, gang.pods.values())), default=newest)
    return max(0.0, (ready_since - began).total_seconds())


@dataclass
class _Starts:
    at_most: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS))
    seconds: float = 0.0
    counted: dict[str, datetime] = field(default_factory=dict)
    """By gang, when the last member of the last start that was counted began."""


class StartTimes:
    def __init__(self, finder: GangFinder, scope: RecordScope) -> None:
        self._finder, self._scope = finder, scope
        self._lock = threading.Lock()
        self._starts: defaultdict[tuple[str, str], _Starts] = defaultdict(_Starts)

    def keys_of(self, change: Change[Pod]) -> Iterable[str]:
        has_started = change.old and change.new and change.new.ready and not change.old.has_served
        return self._finder.keys_for(change.sides[-1]) if has_started else ()

    def count(self, key: str) -> None:
        gang = self._finder.find(*split_key(key))
        if gang is None or (gang.is_lone and not gang.opted_in) or (seconds := seconds_to_start(gang)) is None:
            return
        if not self._scope.covers(gang, self._finder.objects):
            return
        newest = max(map(start_of, gang.pods.values()))
        with self._lock:
            starts = self._starts[gang.namespace, str(gang.workload_name)]
            if starts.counted.get(gang.name) != newest:
                starts.counted[gang.name] = newest
                starts.seconds += seconds
                starts.at_most = [
                    count + (seconds <= bound) for count, bound in zip(starts.at_most, _BOUNDS, strict=True)
                ]

    def forget_what_is_gone(self) -> None:
        with self._lock:
            for place, starts in list(self._starts.items()):
                namespace, workload = place
                present = {name: at for name, at in starts.counted.items() if self._finder.outline(namespace, name)}
                starts.counted = present
                if not (present or self._finder.workload_object(namespace, workload)):
                    del self._starts[place]

    def collect(self) -> Iterator[Metric]:
        meaning = "From a gang's creation, or its restart, until it was ready."
        family = HistogramMetricFamily("lwsctl_gang_start_seconds", meaning, labels=("namespace", "workload"))
        with self._lock:
            for place, starts in self._starts.items():
                family.add_metric(place, list(zip(_LABELS, starts.at_most, strict=True)), starts.seconds)
        yield family
