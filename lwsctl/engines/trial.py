"""One canary's traffic over its soak: when to look, and what the looks come to. It makes no request."""

import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from lwsctl.engines.comparison import EARLY_LOOKS, Comparison, TrafficCause, compare, makes_no_progress
from lwsctl.engines.sample import Sample
from lwsctl.engines.settings import EngineSettings
from lwsctl.engines.traffic import Traffic
from lwsctl.inputs.times import later

_REMEMBERED_SECONDS = 86400
_LONGEST_WARM_UP_SECONDS = 300
_TRIAL_SECONDS = 2 * _LONGEST_WARM_UP_SECONDS


def traffic_between(before: Sample, after: Sample, seconds: float, own_probes: int) -> Traffic | None:
    """None where a counter fell: the engine has restarted, and what it did between the two is not known."""
    if before.traffic is None or after.traffic is None:
        return None
    change = after.traffic.plus(before.traffic, -1)
    if min(change.requests, change.errors, change.first_token.count, change.between_tokens.count) < 0:
        return None
    # A request for one token is much quicker than any client's.
    is_only_ours = own_probes > 0 and change.requests <= own_probes
    spent = Traffic(seconds=seconds, busy_seconds=seconds if after.work else 0)
    return spent if is_only_ours else change.plus(spent)


class TrafficTotals:
    """Running totals for each pool of gangs and revision, from successive samples. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: dict[tuple[Hashable, str], tuple[float, Traffic]] = {}
        self._asked_at: dict[Hashable, datetime] = {}

    def add(self, pool: Hashable, revision: str, change: Traffic, now: float) -> None:
        with self._lock:
            _, total = self._totals.pop((pool, revision), (now, Traffic()))
            self._totals[pool, revision] = (now, total.plus(change))
            while self._totals[oldest := next(iter(self._totals))][0] < now - _REMEMBERED_SECONDS:
                del self._totals[oldest]

    def total(self, pool: Hashable, revision: str) -> Traffic:
        with self._lock:
            return self._totals.get((pool, revision), (0.0, Traffic()))[1]

    def note_trial(self, pool: Hashable, now: datetime) -> None:
        with self._lock:
            recent = {other: at for other, at in self._asked_at.items() if now < later(at, _TRIAL_SECONDS)}
            self._asked_at = recent | {pool: now}

    def is_on_trial(self, pool: Hashable, now: datetime) -> bool:
        """Whether the guard has lately looked at a canary of this pool."""
        asked_at = self._asked_at.get(pool)
        return asked_at is not None and now < later(asked_at, _TRIAL_SECONDS)


@dataclass(frozen=True)
class AnalysisResult:
    """Until it `is_over`, the canary may not pass. One that `is_thin` has had too little traffic to be judged.

    It `can_learn_nothing` by waiting if no group has any traffic, or no stable group is left.
    """

    figures: str = ""
    cause: TrafficCause | None = None
    is_over: bool = False
    is_thin: bool = False
    can_learn_nothing: bool = False


@dataclass
class CanaryAnalysis:
    """For one role. It needs its whole window, so one that begins late, as under a new leader, ends late."""

    ready_since: datetime
    soak: float
    _began: datetime | None = None
    _at_start: tuple[Traffic, Traffic] = field(default=(Traffic(), Traffic()))
    _looks: int = 0
    _final: AnalysisResult | None = None

    def look(
        self,
        canary: Traffic,
        stable: Traffic,
        settings: EngineSettings,
        now: datetime,
        *,
        has_stable_groups: bool = True,
    ) -> AnalysisResult:
        """Takes the running totals."""
        warm_up = min(self.soak / 4, _LONGEST_WARM_UP_SECONDS)
        if self._final:
            return self._final
        if now < later(self.ready_since, warm_up):
            return AnalysisResult("the canary is warming up")
        if self._began is None:
            self._began, self._at_start = now, (canary, stable)
        ours, theirs = canary.plus(self._at_start[0], -1), stable.plus(self._at_start[1], -1)
        side_by_side = theirs.seconds > 0
        theirs = theirs if side_by_side else stable
        found = compare(ours, theirs, settings, side_by_side=side_by_side)
        weaker = "" if side_by_side or not stable.requests else " before the rollout, which is a weaker comparison"
        is_over = now >= later(self._began, self.soak - warm_up)
        looks = sum(ours.requests >= times * settings.min_requests for times in EARLY_LOOKS)
        looks += is_over
        is_thin = ours.requests < settings.min_requests or not found.is_judged
        if is_over and (stuck := makes_no_progress(ours, theirs)):
            found = stuck
        elif looks == self._looks and (is_thin or not is_over):
            found = Comparison(found.figures)  # it is not one of the looks
        self._looks = looks
        is_idle = not any(side.arrivals or side.busy_seconds for side in (ours, theirs))
        can_learn_nothing = ours.seconds > 0 and (is_idle or not has_stable_groups)
        result = AnalysisResult(found.figures + weaker, found.cause, is_over, is_thin, can_learn_nothing)
        self._final = result if found.cause or (is_over and not is_thin) else None
        return result


def of_all_roles(results: Mapping[str, AnalysisResult]) -> AnalysisResult:
    failed = {role: result for role, result in results.items() if result.cause}
    shown = failed or results
    return AnalysisResult(
        "; ".join(f"{role}: {result.figures}" if role else result.figures for role, result in shown.items()),
        next((result.cause for result in failed.values()), None),
        all(result.is_over for result in results.values()),
        any(result.is_thin for result in results.values()),
        all(result.can_learn_nothing for result in results.values() if result.is_thin),
    )
