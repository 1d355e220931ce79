"""Whether a gang that has served has stalled. It is pure. A false restart is worse than a late one.

A stall needs evidence: a probe that was accepted and not answered, or a queue that grows while nothing finishes.
Either is confirmed once more, with long timeouts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Protocol

from lwsctl.engines.dial import Answer, Trouble
from lwsctl.engines.sample import Part, Sample

WARM_UP_SECONDS = 600.0
"""An engine that has yet to serve anything may be compiling kernels for this long."""

SCRAPE_SECONDS, LONG_SCRAPE_SECONDS = 15.0, 30.0
PROBE_SECONDS, LONG_PROBE_SECONDS = 20.0, 45.0

# The first probe goes out after this share of the patience, so that the one which confirms can go out on time.
_FIRST_PROBE_SHARE = 0.75
# A gauge may stick after one request was aborted, so one rise is not growth.
_RISES_THAT_ARE_GROWTH = 2


class EngineClient(Protocol):
    """One gang's engine."""

    def now(self) -> float: ...

    def scrape(self, seconds: float) -> Sample | Trouble: ...

    def ask_for_health(self, seconds: float) -> Answer | None: ...

    def ask_for_a_token(self, seconds: float) -> Answer: ...


class Standing(Enum):
    WELL = auto()
    UNCLEAR = auto()
    """It has work and makes no progress, and no probe can tell why."""
    SUSPECT = auto()
    STALLED = auto()


@dataclass(frozen=True)
class Quiet:
    """A spell in which one part of an engine has shown no sign of life.

    Its queue was `least_work` long at the start, has risen so many times since `first_rise`, and reached `most_work`.
    """

    since: float
    least_work: float = 0.0
    most_work: float = 0.0
    rises: int = 0
    first_rise: float = 0.0

    def with_work(self, work: float, now: float) -> "Quiet":
        if work <= self.least_work:
            return Quiet(self.since, work, work)
        if work <= self.most_work:
            return self
        return replace(self, most_work=work, rises=self.rises + 1, first_rise=self.first_rise if self.rises else now)


@dataclass(frozen=True)
class ProgressTracker:
    """What has been seen of one run of a gang. Times are monotonic seconds.

    It `may_rest` from when it was told to pause or sleep, until it makes progress again.
    """

    sample: Sample | None = None
    quiet: Mapping[str, Quiet] = field(default_factory=dict)
    standing: Standing = Standing.WELL
    has_served: bool = False
    may_rest: bool = False
    asked_at: float | None = None

    @property
    def quiet_since(self) -> float | None:
        """Of the part that has been quiet for longest."""
        return min((spell.since for spell in self.quiet.values()), default=None)

    @property
    def stalled_since(self) -> float:
        """A part whose queue grows may still answer probes."""
        spells = self.quiet.values()
        return min(min(spell.since, spell.first_rise) if spell.rises else spell.since for spell in spells)

    @property
    def serves(self) -> bool:
        return self.has_served and self.standing is Standing.WELL

    def after_scrape(self, reading: Sample | Trouble, now: float) -> "ProgressTracker":
        before = self.sample
        if reading is Trouble.SILENT:
            return self
        if isinstance(reading, Trouble):
            return self._afresh(now)
        if before is None or reading.progress < before.progress or reading.awake is False or before.awake is False:
            may_rest = reading.times_told_to_rest > 0
            return ProgressTracker(reading, may_rest=may_rest, asked_at=self.asked_at)._afresh(now)
        moved = {name for name, part in reading.parts.items() if _has_moved(before.parts.get(name), part)}
        quiet = {
            name: Quiet(now, part.work, part.work) if name in moved else self.quiet[name].with_work(part.work, now)
            for name, part in reading.parts.items()
        }
        was_told_to_rest = reading.times_told_to_rest > before.times_told_to_rest
        return ProgressTracker(
            sample=reading,
            quiet=quiet,
            standing=Standing.WELL if len(moved) == len(quiet) else self.standing,
            has_served=self.has_served or bool(moved),
            may_rest=was_told_to_rest or (self.may_rest and not moved),
            asked_at=self.asked_at,
        )

    def after_probe(self, answer: Answer, now: float) -> "ProgressTracker":
        asked = replace(self, asked_at=now)
        if answer is Answer.SERVES:
            quiet = {name: replace(spell, since=now) for name, spell in self.quiet.items()}
            return replace(asked, quiet=quiet, standing=Standing.WELL, has_served=True)
        if answer is Answer.UNANSWERED:
            return replace(asked, standing=Standing.SUSPECT)
        if answer is Answer.NOTHING:
            is_well = self.standing is Standing.WELL and not (self.sample and self.sample.work)
            return replace(asked, standing=Standing.WELL if is_well or self.may_rest else Standing.UNCLEAR)
        return asked._afresh(now)

    def _afresh(self, now: float) -> "ProgressTracker":
        """A time in which it rested, or was out of sight, neither counts towards a stall nor ends one."""
        parts = self.sample.parts if self.sample else {}
        quiet = {name: Quiet(now, part.work, part.work) for name, part in parts.items()}
        return replace(self, quiet=quiet, standing=Standing.WELL, has_served=self.serves)

    def patience(self, stall_after: float) -> float:
        is_warm = self.has_served or (self.sample is not None and self.sample.progress > 0)
        least = self.sample.engine.least_patience if self.sample else 0
        return max(stall_after, least, 0 if is_warm else WARM_UP_SECONDS)

    def is_clogged(self, stall_after: float, now: float) -> bool:
        """Whether some part's queue has been growing for too long."""
        growing = (spell for spell in self.quiet.values() if spell.rises >= _RISES_THAT_ARE_GROWTH)
        return not self.may_rest and any(now >= spell.first_rise + self.patience(stall_after) for spell in growing)

    def is_unclear(self, stall_after: float, now: float) -> bool:
        return self.standing is Standing.UNCLEAR and now >= self.stalled_since + self.patience(stall_after)

    def next_probe_at(self, stall_after: float) -> float | None:
        if self.sample is None or self.sample.awake is False or (since := self.quiet_since) is None:
            return None
        patience = self.patience(stall_after)
        if self.standing is Standing.SUSPECT:
            return since + patience
        # Until it has served, an answer is what ends its warm-up, and any stall of the gang that it replaced.
        pause = _FIRST_PROBE_SHARE * (patience if self.has_served else stall_after)
        if self.asked_at is None:
            return since + pause if self.has_served else since
        return max(since, self.asked_at) + pause


def _has_moved(before: Part | None, part: Part) -> bool:
    return before is None or part.progress != before.progress or part.cache > before.cache


def look_for_progress(progress: ProgressTracker, engine: EngineClient, stall_after: float) -> ProgressTracker:
    """One round: a scrape, and a probe if one is due."""
    progress = progress.after_scrape(engine.scrape(SCRAPE_SECONDS), engine.now())
    due = progress.next_probe_at(stall_after)
    is_due = due is not None and engine.now() >= due
    is_doubted = progress.standing is Standing.STALLED or (progress.standing is Standing.SUSPECT and is_due)
    if is_doubted or progress.is_clogged(stall_after, engine.now()):
        return _confirm(progress, engine, stall_after)
    if is_due:
        return progress.after_probe(_probe(progress, engine, min(PROBE_SECONDS, stall_after)), engine.now())
    return progress


def _confirm(progress: ProgressTracker, engine: EngineClient, stall_after: float) -> ProgressTracker:
    progress = progress.after_probe(_probe(progress, engine, min(LONG_PROBE_SECONDS, 2 * stall_after)), engine.now())
    progress = progress.after_scrape(engine.scrape(LONG_SCRAPE_SECONDS), engine.now())
    has_evidence = progress.standing is Standing.SUSPECT or progress.is_clogged(stall_after, engine.now())
    return replace(progress, standing=Standing.STALLED) if has_evidence else progress


def _probe(progress: ProgressTracker, engine: EngineClient, seconds: float) -> Answer:
    """Asks in the safest way that the engine has."""
    if progress.sample is None:
        return Answer.NOTHING
    kind = progress.sample.engine
    if kind.has_health_route and (kind.tells_when_it_rests or not progress.may_rest):
        answer = engine.ask_for_health(seconds)
        if answer is not None:
            return answer
    is_surely_awake = not progress.may_rest and (kind.awake is None or progress.sample.awake)
    # A completion goes to any one part, so its fate says nothing of the others.
    if kind.takes_a_completion and is_surely_awake and len(progress.sample.parts) == 1:
        return engine.ask_for_a_token(seconds)
    return Answer.NOTHING
