"""Looks for progress in each gang that asks for it and has served. A round has a thread, so none delays another."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import msgspec
import structlog

from lwsctl.engines.settings import EngineSettings, settings_of
from lwsctl.engines.trial import TrafficTotals
from lwsctl.errors import LwsctlError
from lwsctl.incidents.stalls.gauges import EngineGauge, Gauge, LogGauge
from lwsctl.incidents.stalls.response import StallResponse
from lwsctl.inputs.times import parse_duration
from lwsctl.kube.types.meta import split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import WarningReporter
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.threads import log_crash
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import SOAK

log = structlog.get_logger()

_ROUND_SECONDS = 10.0
_SHORTEST_ROUND_SECONDS = 0.25


def on_a_thread(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="stall-round", daemon=True).start()


@dataclass
class _Watched:
    """One run of a gang."""

    identity: object
    gauge: Gauge
    due: float = 0.0
    is_busy: bool = False


class StallWatch:
    """`wake` asks for another `sync_stall` of a key after so many seconds, and `start` runs a round."""

    def __init__(
        self,
        finder: GangFinder,
        response: StallResponse,
        reporter: WarningReporter,
        last_line: Callable[[Pod], datetime | None],
        wake: Callable[[str, float], None],
        clock: Clock,
        start: Callable[[Callable[[], None]], None] = on_a_thread,
    ) -> None:
        self.traffic = TrafficTotals()
        self._finder, self._response, self._reporter = finder, response, reporter
        self._last_line, self._wake, self._clock, self._start = last_line, wake, clock, start
        self._watched: dict[str, _Watched] = {}

    def is_watching(self, key: str) -> bool:
        return key in self._watched

    def sync_stall(self, key: str) -> RequeueAfter | None:
        """Starts a round for the gang `namespace/name`, if one is due."""
        watched = self._watched.get(key)
        if watched and watched.is_busy:
            return None
        gang = self._finder.find(*split_key(key))
        settings = settings_of(gang) if gang else None
        if gang and settings and settings.errors:
            self._watched.pop(key, None)
            self._reporter.report(key, gang.workload_reference, settings.errors)
            return None
        if gang is None or settings is None or not (gang.has_served and gang.size):
            self._watched.pop(key, None)
            self._reporter.forget(key)
            return None
        now = self._clock.monotonic()
        runs = [(pod.metadata.uid, pod.restart_count) for pod in gang.pods.values()]
        identity = (runs, settings.port, settings.path)
        if watched is None or watched.identity != identity:
            gauge = EngineGauge(self.traffic, self._clock) if settings.port else LogGauge(self._last_line, self._clock)
            watched = self._watched[key] = _Watched(identity, gauge)
        if now < watched.due:
            return RequeueAfter(watched.due - now)
        watched.is_busy = True
        self._start(partial(self._round, gang, settings, watched))
        return None

    def _round(self, gang: Gang, settings: EngineSettings, watched: _Watched) -> None:
        due = self._clock.monotonic() + _seconds_between_rounds(gang, settings)
        try:
            sooner = self._judge(gang, settings, watched.gauge)
            due = min(due, sooner) if sooner and sooner > self._clock.monotonic() else due
        except LwsctlError as error:
            log.warning("a stall could not be dealt with", gang=gang.key, error=str(error))
        except Exception:
            log_crash("a gang's progress could not be read")
        watched.due, watched.is_busy = due, False
        self._wake(gang.key, max(0.0, due - self._clock.monotonic()))

    def _judge(self, gang: Gang, settings: EngineSettings, gauge: Gauge) -> float | None:
        """Returns when the gauge wants to be read again, if that is before the next round."""
        reading = gauge.read(gang, settings)
        warnings = [reading.warning]
        if reading.stalled_for is not None and self._is_still_wanted(gang, settings):
            self._response.record_stall(gang, reading.stalled_for)
            if settings.restarts:
                hindrance = self._response.restart_if_allowed(gang)
                warnings.append(hindrance)
        elif reading.serves:
            self._response.serves(gang)
        self._reporter.report(gang.key, gang.workload_reference, list(filter(None, warnings)))
        return reading.due

    def _is_still_wanted(self, gang: Gang, settings: EngineSettings) -> bool:
        """What was decided a moment ago must not outlast an opt-out."""
        current = self._finder.outline(gang.namespace, gang.name)
        return current is not None and settings_of(msgspec.structs.replace(current, pods=gang.pods)) == settings


def _seconds_between_rounds(gang: Gang, settings: EngineSettings) -> float:
    sources = (source.metadata.annotations for source in (gang.workload, gang.pods[0]) if source)
    soaks = [soak / 8 for annotations in sources if (soak := parse_duration(annotations.get(SOAK.key, "")))]
    return max(_SHORTEST_ROUND_SECONDS, min(_ROUND_SECONDS, settings.stall_after / 4, *soaks))
