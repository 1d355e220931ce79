"""Keeps the trials of canaries that are judged by their traffic. They live in memory, so a new leader starts afresh."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime

from lwsctl.engines.settings import EngineSettings, settings_of
from lwsctl.engines.trial import AnalysisResult, CanaryAnalysis, TrafficTotals, of_all_roles
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import NoTraffic

_SOAK_WHEN_MANUAL = 120.0


@dataclass(frozen=True)
class CanaryTraffic:
    result: AnalysisResult
    settings: EngineSettings

    @property
    def lacks_traffic(self) -> bool:
        """Whether too little of it keeps the canary from passing."""
        policy = self.settings.on_no_traffic
        is_excused = policy is NoTraffic.CONTINUE or (policy is NoTraffic.WAIT and self.result.can_learn_nothing)
        return self.result.is_thin and not is_excused


class CanaryAnalyses:
    """Calls for one workload must not overlap."""

    def __init__(self, totals: TrafficTotals) -> None:
        self._totals = totals
        self._open: dict[str, tuple[Hashable, dict[str, CanaryAnalysis]]] = {}

    def look(
        self,
        uid: str,
        attempt: Hashable,
        canaries: Sequence[Gang],
        stable: str | None,
        stable_roles: Container[str],
        soak: float | None,
        now: datetime,
    ) -> CanaryTraffic | None:
        """None unless a canary that is ready has an engine. One that was unready meanwhile begins a new trial."""
        ready = [(gang, settings) for gang in canaries if gang.ready and (settings := settings_of(gang))]
        if (
            not (
                by_role := {
                    gang.role: (gang, engine_settings)
                    for gang, engine_settings in ready
                    if engine_settings.port or engine_settings.errors
                }
            )
            or stable is None
        ):
            self._open.pop(uid, None)
            return None
        since = min(now, max(gang.ready_since or now for gang, _ in ready))
        identity = (attempt, soak, frozenset((gang.owner.uid, gang.ready_since) for gang, _ in ready))
        if self._open.get(uid, (None,))[0] != identity:
            self._open[uid] = (identity, {})
        results = {}
        for role, (gang, settings) in sorted(by_role.items()):
            if settings.errors:
                return CanaryTraffic(AnalysisResult(), settings)
            trial = self._open[uid][1].setdefault(
                role, CanaryAnalysis(since, _SOAK_WHEN_MANUAL if soak is None else soak)
            )
            self._totals.note_trial(gang.pool, now)
            ours, theirs = (self._totals.total(gang.pool, revision) for revision in (gang.revision, stable))
            results[role] = trial.look(ours, theirs, settings, now, has_stable_groups=role in stable_roles)
        of_roles = (settings for _, settings in by_role.values())
        strictest = max(of_roles, key=lambda settings: list(NoTraffic).index(settings.on_no_traffic))
        return CanaryTraffic(of_all_roles(results), strictest)
