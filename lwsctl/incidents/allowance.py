"""Keeps a sweep of crashing pods that never opted in from flooding the kubelets, etcd and people."""

import math
import threading
from collections import Counter

from lwsctl.incidents.metrics import count_dropped
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.ratelimit import TokenBucket
from lwsctl.workloads.model import Gang

DROPPED = "IncidentsDropped"

_BURST = 50
_EACH_MINUTE = 10
_TELL_EVERY_SECONDS = 60
_MOST_BUCKETS = 10_000


class Allowance:
    """Each namespace has one for its gangs and one for its lone pods, so that those crowd out no gang."""

    def __init__(self, recorder: Recorder, clock: Clock) -> None:
        self._recorder = recorder
        self._clock = clock
        self._lock = threading.Lock()
        self._buckets: dict[tuple[str, bool], TokenBucket] = {}
        self._dropped: Counter[str] = Counter()
        self._told_at: dict[str, float] = {}

    def admits(self, gang: Gang) -> bool:
        """Whether one more failure of this gang may be recorded. If not, that is counted and told."""
        if gang.opted_in:
            return True
        with self._lock:
            if len(self._buckets) > _MOST_BUCKETS:
                self._buckets.clear()
            fresh = TokenBucket(_EACH_MINUTE / 60, _BURST, clock=self._clock)
            if self._buckets.setdefault((gang.namespace, gang.size == 1), fresh).take():
                return True
            self._note_drop(gang)
            return False

    def _note_drop(self, gang: Gang) -> None:
        namespace, now = gang.namespace, self._clock.monotonic()
        count_dropped(namespace)
        self._dropped[namespace] += 1
        if now - self._told_at.get(namespace, -math.inf) >= _TELL_EVERY_SECONDS:
            self._told_at[namespace] = now
            message = (
                f"failures in {namespace} pass the limit of {_EACH_MINUTE} a minute, so some are not recorded: "
                f"{self._dropped[namespace]} so far, the latest of {gang.workload_name}"
            )
            self._recorder.record(Note(gang.workload_reference, "Warning", DROPPED, message, essential=True))
