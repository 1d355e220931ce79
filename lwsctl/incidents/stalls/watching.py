"""Takes the pulse of each ready gang that asks for it. A round has a thread of its own, so none delays another."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime

import structlog

from lwsctl.engines import dial
from lwsctl.engines.dial import Trouble
from lwsctl.engines.sample import Sample
from lwsctl.engines.settings import EngineSettings, settings_of
from lwsctl.engines.stall import Pulse, take_pulse
from lwsctl.engines.trial import TrafficBook
from lwsctl.errors import LwsctlError
from lwsctl.incidents.stalls.response import StallResponse
from lwsctl.inputs.times import parse_duration
from lwsctl.kube.types.meta import split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import ConfigWarning, WarningReporter
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.threads import log_crash
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import GUARD, SOAK
from lwsctl.workloads.model import Gang

log = structlog.get_logger()

UNREACHABLE, UNREADABLE = "Unreachable", "EngineUnreadable"
"""The reasons of Events."""

_ROUND_SECONDS = 10.0
_SHORTEST_ROUND_SECONDS = 0.25
_ROUNDS_BEFORE_A_WARNING = 3

LastLine = Callable[[Pod], datetime | None]
"""When a member last wrote to its log. Raises LwsctlError if that cannot be read."""


@dataclass
class _Watched:
    """One ready incarnation. `trouble` is that of its latest scrape, which has lasted for so many `troubled_rounds`."""

    identity: object
    pulse: Pulse
    due: float = 0.0
    is_busy: bool = False
    sampled: tuple[float, Sample] | None = None
    trouble: Trouble | None = None
    troubled_rounds: int = 0
    last_lines: dict[int, datetime | None] = field(default_factory=dict)


class StallWatch:
    """`wake` asks for another `sync_stall` of a key after so many seconds."""

    def __init__(
        self,
        finder: GangFinder,
        response: StallResponse,
        reporter: WarningReporter,
        last_line: LastLine,
        wake: Callable[[str, float], None],
        clock: Clock,
    ) -> None:
        self.book = TrafficBook()
        self._finder, self._response, self._reporter = finder, response, reporter
        self._last_line, self._wake, self._clock = last_line, wake, clock
        self._watched: dict[str, _Watched] = {}

    def is_watching(self, key: str) -> bool:
        return key in self._watched

    def sync_stall(self, key: str) -> RequeueAfter | None:
        """Starts a round for the gang `namespace/name`, if one is due."""
        gang, watched, now = self._finder.find(*split_key(key)), self._watched.get(key), self._clock.monotonic()
        settings = settings_of(gang) if gang else None
        if watched and watched.is_busy:
            return None
        if gang is None or settings is None or settings.mistakes or not (gang.ready and gang.size):
            self._watched.pop(key, None)
            if gang and settings and settings.mistakes:
                self._reporter.report(key, gang.workload_reference, list(settings.mistakes))
            else:
                self._reporter.forget(key)
            return None
        identity = (gang.pods[0].metadata.uid, gang.ready_since, settings.port, settings.path)
        if watched is None or watched.identity != identity:
            watched = self._watched[key] = _Watched(identity, Pulse(now))
        if now < watched.due:
            return RequeueAfter(watched.due - now)
        watched.is_busy = True
        threading.Thread(target=self._round, args=(gang, settings, watched), name="stall-round", daemon=True).start()
        return None

    def _round(self, gang: Gang, settings: EngineSettings, watched: _Watched) -> None:
        began = self._clock.monotonic()
        try:
            self._judge(gang, settings, watched)
        except LwsctlError as error:
            log.warning("a stall could not be dealt with", gang=gang.key, error=str(error))
        except Exception:
            log_crash("a gang's pulse could not be taken")
        now, due = self._clock.monotonic(), began + _seconds_between_rounds(gang, settings)
        overdue_at = watched.pulse.due_at(settings.stall_after)
        watched.due = min(due, overdue_at) if overdue_at and overdue_at > now else due
        watched.is_busy = False
        self._wake(gang.key, max(0.0, watched.due - now))

    def _judge(self, gang: Gang, settings: EngineSettings, watched: _Watched) -> None:
        was_stalled, warnings = bool(self._response.open_stalls(gang)), []
        if settings.port:
            engine = _Engine(gang, settings, watched, self.book if self._wants_traffic(gang) else None, self._clock)
            pulse = take_pulse(watched.pulse, engine, settings.stall_after, wants_proof=was_stalled)
        else:
            pulse = self._pulse_of_logs(gang, watched)
        watched.pulse, now = pulse, self._clock.monotonic()
        if watched.trouble and watched.troubled_rounds >= _ROUNDS_BEFORE_A_WARNING and not pulse.is_unanswered:
            what = f"port {settings.port} of gang {gang.name}" if settings.port else f"the log of gang {gang.name}"
            words = watched.trouble.value if settings.port else "cannot be read"
            reason = UNREACHABLE if watched.trouble is Trouble.UNREACHABLE else UNREADABLE
            warnings.append(ConfigWarning(reason, f"{what} {words}, so it is not judged"))
        if pulse.is_stalled(settings.stall_after, now):
            # What was decided a moment ago must not outlast an opt-out.
            current = self._finder.outline(gang.namespace, gang.name)
            if current and settings_of(replace(current, pods=gang.pods)) == settings:
                warnings += filter(None, [self._response.stalled(gang, settings, now - pulse.quiet_since)])
        elif was_stalled and pulse.has_served and not pulse.is_unanswered:
            self._response.serves(gang)
        self._reporter.report(gang.key, gang.workload_reference, warnings)

    def _wants_traffic(self, gang: Gang) -> bool:
        """Histograms take long to parse, and only the guard compares them."""
        sources = (source.metadata.annotations for source in (gang.applied, gang.pods[0]) if source)
        return any(GUARD in annotations for annotations in sources)

    def _pulse_of_logs(self, gang: Gang, watched: _Watched) -> Pulse:
        """A new line from any member is progress, so it reads no further than the first that has one."""
        pulse, lines = watched.pulse, watched.last_lines
        newest_before = max(filter(None, lines.values()), default=None)
        try:
            for rank, pod in gang.pods.items():
                lines[rank] = written = self._last_line(pod)
                if written and (newest_before is None or written > newest_before):
                    _note_trouble(watched, None)
                    return Pulse(self._clock.monotonic(), Sample("logs", 1), has_served=newest_before is not None)
        except LwsctlError:
            _note_trouble(watched, Trouble.UNREACHABLE)
            return pulse.after_scrape(Trouble.UNREACHABLE, self._clock.monotonic())
        _note_trouble(watched, None)
        return pulse.after_probe(Trouble.SILENT, self._clock.monotonic())


class _Engine:
    def __init__(
        self, gang: Gang, settings: EngineSettings, watched: _Watched, book: TrafficBook | None, clock: Clock
    ) -> None:
        self._gang, self._settings, self._watched, self._book = gang, settings, watched, book
        self._where = (gang.pods[0].status.pod_ip, settings.port or 0)
        self.now = clock.monotonic

    def scrape(self) -> Sample | Trouble:
        gang, watched, seconds = self._gang, self._watched, min(dial.SCRAPE_SECONDS, self._settings.stall_after)
        reading = dial.scrape(*self._where, self._settings.path, with_traffic=self._book is not None, seconds=seconds)
        _note_trouble(watched, reading if isinstance(reading, Trouble) else None)
        if self._book and isinstance(reading, Sample):
            now = self.now()
            if watched.sampled:
                self._book.add(gang.pool, gang.revision, watched.sampled[1], reading, now - watched.sampled[0], now)
            watched.sampled = (now, reading)
        return reading

    def probe(self) -> Trouble | None:
        return dial.probe(*self._where, min(dial.PROBE_SECONDS, self._settings.stall_after))


def _note_trouble(watched: _Watched, trouble: Trouble | None) -> None:
    watched.trouble, watched.troubled_rounds = trouble, watched.troubled_rounds + 1 if trouble else 0


def _seconds_between_rounds(gang: Gang, settings: EngineSettings) -> float:
    sources = (source.metadata.annotations for source in (gang.applied, gang.pods[0]) if source)
    soaks = [soak / 8 for annotations in sources if (soak := parse_duration(annotations.get(SOAK, "")))]
    return max(_SHORTEST_ROUND_SECONDS, min(_ROUND_SECONDS, settings.stall_after / 4, *soaks))
