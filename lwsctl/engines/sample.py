"""Turns any known engine's metrics into one neutral sample. The text is untrusted."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample as Point

from lwsctl.engines.table import ENGINES, Engine, Series

_MOST_LINES = 2000
_ROUTE_LABELS = ("handler", "endpoint")
_INFERENCE = re.compile(r"completions|generate|embeddings|responses|messages|invocations|rerank|score|transcriptions")


@dataclass(frozen=True)
class Histogram:
    """`buckets` has, by upper bound, how many values fell at or below it."""

    total: float = 0.0
    buckets: Mapping[float, float] = field(default_factory=dict)

    @property
    def count(self) -> float:
        return self.buckets.get(math.inf, 0.0)

    def plus(self, other: "Histogram", times: int = 1) -> "Histogram":
        bounds = self.buckets.keys() | other.buckets.keys()
        buckets = {bound: self.buckets.get(bound, 0) + times * other.buckets.get(bound, 0) for bound in bounds}
        return Histogram(self.total + times * other.total, buckets)


@dataclass(frozen=True)
class Traffic:
    """Counts that add up over time and over groups. `seconds` and `busy_seconds` are summed over the groups too."""

    requests: float = 0.0
    errors: float = 0.0
    first_token: Histogram = Histogram()
    between_tokens: Histogram = Histogram()
    seconds: float = 0.0
    busy_seconds: float = 0.0

    def plus(self, other: "Traffic", times: int = 1) -> "Traffic":
        return Traffic(
            self.requests + times * other.requests,
            self.errors + times * other.errors,
            self.first_token.plus(other.first_token, times),
            self.between_tokens.plus(other.between_tokens, times),
            self.seconds + times * other.seconds,
            self.busy_seconds + times * other.busy_seconds,
        )


@dataclass(frozen=True)
class Sample:
    """`work` counts the requests in hand. `traffic` is None unless it was asked for, and the engine counts requests."""

    engine: str
    progress: float = 0.0
    work: float = 0.0
    cache: float = 0.0
    asleep: bool = False
    traffic: Traffic | None = None


def read_sample(text: bytes, *, with_traffic: bool = False) -> Sample | None:
    """None if it holds the metrics of no known engine."""
    text = b"\n" + text
    engine = next(
        (each for each in ENGINES if any(b"\n" + name.encode() in text for name in each.work + each.progress)), None
    )
    if engine is None:
        return None
    # The parser is slow, so it is given only the few lines that are wanted.
    lines = b"".join(match[0] for match in islice(_wanted(engine, with_traffic).finditer(text), _MOST_LINES))
    points: defaultdict[str, list[Point]] = defaultdict(list)
    try:
        for family in text_string_to_metric_families(lines.decode(errors="replace")):
            for point in (point for point in family.samples if 0 <= point.value < 1e18):
                points[point.name].append(point)
        traffic = _traffic(engine, points) if with_traffic and engine.finished else None
    except (ValueError, IndexError, KeyError, OverflowError):
        return None

    def total(names: Iterable[str]) -> float:
        return sum(point.value for name in names for point in points[name])

    asleep = engine.awake is not None and any(point.value == 0 for point in _chosen(engine.awake, points))
    return Sample(engine.name, total(engine.progress), total(engine.work), total(engine.cache), asleep, traffic)


@cache
def _wanted(engine: Engine, with_traffic: bool) -> re.Pattern[bytes]:
    series = (engine.awake, engine.finished, engine.rejected) if with_traffic else (engine.awake,)
    names = [*engine.progress, *engine.work, *engine.cache, *(each.name for each in series if each)]
    for histogram in engine.first_token + engine.between_tokens if with_traffic else ():
        names += [f"{histogram}_bucket", f"{histogram}_sum"]
    return re.compile(rb"\n(?:%b)[{ ][^\n]{1,2000}(?![^\n])" % "|".join(names).encode())


def _chosen(series: Series | None, points: Mapping[str, Sequence[Point]]) -> list[Point]:
    if series is None:
        return []
    return [point for point in points[series.name] if point.labels.get(series.label, "").startswith(series.values)]


def _traffic(engine: Engine, points: Mapping[str, Sequence[Point]]) -> Traffic:
    def is_inference(point: Point) -> bool:
        return all(_INFERENCE.search(point.labels[label]) for label in _ROUTE_LABELS if label in point.labels)

    finished, failed = (
        sum(point.value for point in _chosen(each, points)) for each in (engine.finished, engine.failed)
    )
    rejected = sum(point.value for point in _chosen(engine.rejected, points) if is_inference(point))
    latencies = (_histogram(names, points) for names in (engine.first_token, engine.between_tokens))
    return Traffic(finished + rejected, failed + rejected, next(latencies), next(latencies))


def _histogram(names: Sequence[str], points: Mapping[str, Sequence[Point]]) -> Histogram:
    for name in names:
        buckets = Counter[float]()
        for point in points[f"{name}_bucket"]:
            if (bound := float(point.labels["le"])) > 0:
                buckets[bound] += int(point.value)
        if buckets:
            return Histogram(sum(point.value for point in points[f"{name}_sum"]), dict(buckets))
    return Histogram()
