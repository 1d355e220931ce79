"""Turns any known engine's metrics into one neutral sample. The text is untrusted."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample as Point

from lwsctl.engines.table import ENGINES, Engine, Replies, Series
from lwsctl.engines.traffic import Histogram, Traffic

MOST_LINES = 30_000
"""Of those that are read. Each data-parallel part of vLLM has under 80."""

_INFERENCE = re.compile(r"completions|generate|embeddings|responses|messages|invocations|rerank|score|transcriptions")
_NO_INFERENCE = re.compile(r"health|count_tokens|render|cancel")
# An engine that counts no requests is taken to answer each with so many tokens.
_TOKENS_A_REQUEST = 100


class TooManySeries(Exception):
    """A part of the metrics must not pass for the whole."""


class Part(NamedTuple):
    """One data-parallel part of an engine, or all of one that has none. `work` counts the requests in hand."""

    progress: float = 0.0
    work: float = 0.0
    cache: float = 0.0


@dataclass(frozen=True)
class Sample:
    """`awake` is None where the engine does not say. `traffic` is None unless it was asked for."""

    engine: Engine
    parts: Mapping[str, Part]
    awake: bool | None = None
    times_told_to_rest: float = 0.0
    traffic: Traffic | None = None

    @property
    def work(self) -> float:
        return sum(part.work for part in self.parts.values())

    @property
    def progress(self) -> float:
        return sum(part.progress for part in self.parts.values())


class _Points:
    """The samples of the metrics that are wanted, by name."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self._by_name: defaultdict[str, list[Point]] = defaultdict(list)
        for family in text_string_to_metric_families(b"".join(lines).decode(errors="replace")):
            for point in family.samples:
                if 0 <= point.value < 1e18:
                    self._by_name[point.name].append(point)

    def of(self, *wanted: Series | str | None) -> list[Point]:
        series = (Series(one) if isinstance(one, str) else one for one in wanted if one)
        return [
            point
            for name, label, values in series
            for point in self._by_name[name]
            if point.labels.get(label, "").startswith(values)
        ]

    def total(self, *wanted: Series | str | None) -> float:
        return _sum(self.of(*wanted))


def read_sample(text: bytes, *, with_traffic: bool = False) -> Sample | None:
    """None if it holds the metrics of no known engine. Raises TooManySeries."""
    text = b"\n" + text
    engine = next((engine for engine in ENGINES if _is_of(engine, text)), None)
    if engine is None:
        return None
    # The parser is slow, so it is given only the few lines that are wanted.
    lines = _wanted(engine, with_traffic).findall(text)
    if len(lines) > MOST_LINES:
        raise TooManySeries
    try:
        points = _Points(lines)
        traffic = _traffic(engine, points) if with_traffic else None
    except (ValueError, IndexError, KeyError, OverflowError):
        return None
    states = points.of(engine.awake)
    awake = all(state.value for state in states) if states else None
    return Sample(engine, _parts(engine, points), awake, points.total(engine.told_to_rest), traffic)


def _is_of(engine: Engine, text: bytes) -> bool:
    names = (*engine.work, *(series.name for series in engine.progress))
    return any(b"\n" + name.encode() in text for name in names)


@cache
def _wanted(engine: Engine, with_traffic: bool) -> re.Pattern[bytes]:
    series: list[Series | Replies | None] = [*engine.progress, engine.awake, engine.told_to_rest]
    names = [*engine.work, *engine.cache]
    if with_traffic:
        series += [engine.replies, engine.finished_well, engine.finished_badly, engine.rejected]
        names += [*engine.tokens_and_seconds, *engine.prompt_tokens, *engine.cached_tokens]
        names += [f"{name}_{end}" for name in engine.first_token + engine.between_tokens for end in ("bucket", "sum")]
    names += [one.name for one in series if one]
    return re.compile(rb"\n(?:%b)[{ ][^\n]+" % "|".join(names).encode())


def _parts(engine: Engine, points: _Points) -> dict[str, Part]:
    def by_part(found: Iterable[Point]) -> dict[str, float]:
        totals: defaultdict[str, float] = defaultdict(float)
        for point in found:
            totals[point.labels.get(engine.part_label, "")] += point.value
        return totals

    progress, work, cache = (by_part(points.of(*wanted)) for wanted in (engine.progress, engine.work, engine.cache))
    # An older SGLang has gauges for each part, and counts only the tokens of them all.
    of_all = progress.get("", 0.0)
    return {
        name: Part(progress.get(name, of_all), work.get(name, 0.0), cache.get(name, 0.0))
        for name in work or progress or ("",)
    }


def _traffic(engine: Engine, points: _Points) -> Traffic:
    common = Traffic(
        first_token=_histogram(engine.first_token, points),
        between_tokens=_histogram(engine.between_tokens, points),
        in_hand=points.total(*engine.work),
        progress=points.total(*engine.progress),
        prompt_tokens=points.total(*engine.prompt_tokens),
        cached_tokens=points.total(*engine.cached_tokens),
    )
    if engine.tokens_and_seconds:
        tokens, seconds = map(points.total, engine.tokens_and_seconds)
        requests = tokens / _TOKENS_A_REQUEST
        return replace(
            common, requests=requests, estimated=requests, between_tokens=Histogram(seconds, {math.inf: tokens})
        )
    well = points.total(engine.finished_well)
    if statuses := _statuses(engine.replies, points):
        requests = sum(statuses.values())
        return replace(
            common, requests=requests, errors=statuses["5"], rejected=statuses["4"], unfinished=statuses["2"] - well
        )
    refusals = points.of(engine.rejected)
    errors = _sum(point for point in points.of(engine.finished_badly) if point not in refusals)
    return replace(common, requests=well + errors + _sum(refusals), errors=errors, rejected=_sum(refusals))


def _statuses(replies: Replies | None, points: _Points) -> Counter[str]:
    """The replies to inference requests, by the first digit of their status."""
    counts = Counter[str]()
    if replies is None:
        return counts
    for point in points.of(replies.name):
        route, method = point.labels.get(replies.route, ""), point.labels.get("method", "POST")
        if method == "POST" and _INFERENCE.search(route) and not _NO_INFERENCE.search(route):
            counts[point.labels.get(replies.status, "")[:1]] += int(point.value)
    return counts


def _histogram(names: Sequence[str], points: _Points) -> Histogram:
    for name in names:
        buckets = Counter[float]()
        for point in points.of(f"{name}_bucket"):
            if (bound := float(point.labels["le"])) > 0:
                buckets[bound] += int(point.value)
        if buckets:
            return Histogram(points.total(f"{name}_sum"), dict(buckets))
    return Histogram()


def _sum(points: Iterable[Point]) -> float:
    return sum(point.value for point in points)
