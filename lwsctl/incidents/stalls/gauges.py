"""The two ways to tell whether a gang makes progress: by its engine, or by its logs. Each follows one run of it."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple, Protocol

from lwsctl.engines import dial
from lwsctl.engines.dial import Answer, Trouble
from lwsctl.engines.sample import Sample
from lwsctl.engines.settings import EngineSettings
from lwsctl.engines.stall import ProgressTracker, Standing, look_for_progress
from lwsctl.engines.trial import TrafficTotals, traffic_between
from lwsctl.errors import LwsctlError
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import GUARD

UNREACHABLE, UNREADABLE, CANNOT_TELL = "Unreachable", "EngineUnreadable", "CannotTell"
"""The reasons of Events."""

_LONGEST_BASELINE_PAUSE_SECONDS = 600
_FAILURES_BEFORE_A_WARNING = 3


class Reading(NamedTuple):
    """A gang may be neither stalled nor known to serve. `due` is when the next reading could change that."""

    stalled_for: float | None = None
    serves: bool = False
    warning: ConfigWarning | None = None
    due: float | None = None


class Gauge(Protocol):
    def read(self, gang: Gang, settings: EngineSettings) -> Reading: ...


class LogGauge:
    """A new line from any member is progress. `last_line` gives when one last wrote, or raises LwsctlError."""

    def __init__(self, last_line: Callable[[Pod], datetime | None], clock: Clock) -> None:
        self._last_line, self._clock = last_line, clock
        self._newest: datetime | None = None
        self._quiet_since = clock.monotonic()
        self._failures = 0

    def read(self, gang: Gang, settings: EngineSettings) -> Reading:
        newest = self._newest
        try:
            times = filter(None, map(self._last_line, gang.pods.values()))
            written = next((time for time in times if newest is None or time > newest), None)
        except LwsctlError:
            self._failures, self._quiet_since = self._failures + 1, self._clock.monotonic()
            warning = ConfigWarning(UNREACHABLE, f"the log of gang {gang.name} cannot be read, so it is not judged")
            return Reading(warning=warning if self._failures >= _FAILURES_BEFORE_A_WARNING else None)
        self._failures, now = 0, self._clock.monotonic()
        if written:
            self._newest, self._quiet_since = written, now
            return Reading(serves=newest is not None)
        due = self._quiet_since + settings.stall_after
        return Reading(stalled_for=now - self._quiet_since if newest and now >= due else None, due=due)


class EngineGauge:
    """Asks rank 0's engine. For a guarded gang, it enters the traffic that it sees in the `totals`."""

    _gang: Gang
    _settings: EngineSettings

    def __init__(self, totals: TrafficTotals, clock: Clock) -> None:
        self.now = clock.monotonic
        self._clock, self._totals, self._began = clock, totals, clock.monotonic()
        self._progress = ProgressTracker()
        self._sampled: tuple[float, Sample] | None = None
        self._probes_since_sample = 0
        self._troubles: list[Trouble] = []

    def read(self, gang: Gang, settings: EngineSettings) -> Reading:
        self._gang, self._settings = gang, settings
        progress = self._progress = look_for_progress(self._progress, self, settings.stall_after)
        if progress.standing is Standing.STALLED:
            return Reading(stalled_for=self.now() - progress.stalled_since)
        return Reading(
            serves=progress.serves, warning=self._warning(), due=progress.next_probe_at(settings.stall_after)
        )

    def _warning(self) -> ConfigWarning | None:
        where = f"port {self._settings.port} of gang {self._gang.name}"
        if len(self._troubles) >= _FAILURES_BEFORE_A_WARNING and self._progress.standing is not Standing.SUSPECT:
            reason = UNREACHABLE if self._troubles[-1] is Trouble.UNREACHABLE else UNREADABLE
            return ConfigWarning(reason, f"{where} {self._troubles[-1].value}, so it is not judged")
        if self._progress.is_unclear(self._settings.stall_after, self.now()):
            why = "it makes no progress, but refuses a probe or cannot safely be sent one"
            return ConfigWarning(CANNOT_TELL, f"lwsctl cannot tell whether the engine on {where} is stalled: {why}")
        return None

    @property
    def _address(self) -> tuple[str, int]:
        return self._gang.pods[0].status.pod_ip, self._settings.port or 0

    def scrape(self, seconds: float) -> Sample | Trouble:
        reading = dial.scrape(*self._address, self._settings.path, with_traffic=self._needs_traffic(), seconds=seconds)
        if isinstance(reading, Trouble):
            self._troubles = [*self._troubles, reading][-_FAILURES_BEFORE_A_WARNING:]
        else:
            self._troubles = []
            self._enter(reading)
        return reading

    def _needs_traffic(self) -> bool:
        """Histograms take long to parse. Outside a trial they only make the baseline for a canary that is alone."""
        sources = (source.metadata.annotations for source in (self._gang.workload, self._gang.pods[0]) if source)
        if not any(GUARD.key in annotations for annotations in sources):
            return False
        if self._sampled is None or self._totals.is_on_trial(self._gang.pool, self._clock.now()):
            return True
        pause = min(_LONGEST_BASELINE_PAUSE_SECONDS, (self.now() - self._began) / 4)
        return self.now() - self._sampled[0] >= pause

    def _enter(self, sample: Sample) -> None:
        if sample.traffic is None:
            return
        now = self.now()
        if self._sampled:
            then, before = self._sampled
            if change := traffic_between(before, sample, now - then, self._probes_since_sample):
                self._totals.add(self._gang.pool, self._gang.revision, change, now)
        self._sampled, self._probes_since_sample = (now, sample), 0

    def ask_for_health(self, seconds: float) -> Answer | None:
        self._probes_since_sample += 1
        return dial.ask_for_health(*self._address, seconds)

    def ask_for_a_token(self, seconds: float) -> Answer:
        self._probes_since_sample += 1
        return dial.ask_for_a_token(*self._address, seconds)
