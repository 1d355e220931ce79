"""Whether a canary's traffic is worse than the stable groups'. It is pure.

A difference counts only if it is both large and significant. The chance of a false alarm is split beforehand among
the four measures and the few looks, so that it does not grow with the length of a soak.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from statistics import NormalDist

from lwsctl.engines.settings import EngineSettings
from lwsctl.engines.traffic import Histogram, Traffic

EARLY_LOOKS = (0.25, 1, 2, 4, 8, 16)
"""At these multiples of `min_requests`. There is one more at the end."""

_FALSE_ALARMS = 0.01 / (4 * (len(EARLY_LOOKS) + 1))
_SIGNIFICANT = NormalDist().inv_cdf(1 - _FALSE_ALARMS)
_MANY_TIMES_THE_ERRORS = 2
_MANY_MORE_ERRORS = 0.01
# One client that sends bad requests may reach only the canary, so it takes more of those.
_MANY_MORE_REJECTIONS = 0.25
_FEWEST_TO_COMPARE = 10
# Past this, queues grow much faster than the load does.
_MOST_UNEVEN_LOAD = 2.0
# Values that all fall in one bucket still differ.
_LEAST_SPREAD = 0.3


class TrafficCause(StrEnum):
    MORE_ERRORS = "MoreErrors"
    SLOWER = "Slower"
    STALLED = "Stalled"


@dataclass(frozen=True)
class Comparison:
    """`figures` has the canary's and the stable groups' side by side. With a `cause`, they are those that show it."""

    figures: str
    cause: TrafficCause | None = None
    is_judged: bool = True


def compare(canary: Traffic, stable: Traffic, settings: EngineSettings, *, side_by_side: bool = True) -> Comparison:
    """Unless they ran `side_by_side`, the load that each was sent is not allowed for."""
    if min(canary.requests, stable.requests) < 1:
        figures = f"{canary.requests:,.0f} requests, against {stable.requests:,.0f}: too few to compare"
        return Comparison(figures, is_judged=False)
    failures = _compare_shares(canary, stable, canary.failures, stable.most_failures, "failed", _MANY_MORE_ERRORS)
    rejections = _compare_shares(canary, stable, canary.rejected, stable.rejected, "got a 4xx", _MANY_MORE_REJECTIONS)
    load = max(1.0, _rate(canary) / _rate(stable)) if side_by_side else 1.0
    measures = [
        Comparison("its engine counts no failures") if canary.estimated else failures,
        *([rejections] if rejections.cause else []),
        *_compare_latencies(canary, stable, load, settings.max_slowdown),
    ]
    worse = next((measure for measure in measures if measure.cause), None)
    figures = "; ".join(measure.figures for measure in measures)
    return worse or Comparison(figures, is_judged=stable.requests >= _FEWEST_TO_COMPARE)


def _compare_shares(canary: Traffic, stable: Traffic, ours: float, theirs: float, what: str, gap: float) -> Comparison:
    """The requests still in hand are given the benefit of the doubt on the canary's side alone."""
    own, other = min(1.0, ours / canary.arrivals), min(1.0, theirs / stable.requests)
    figures = f"{own:.1%} of {canary.arrivals:,.0f} requests {what}, against {other:.1%} of {stable.requests:,.0f}"
    is_large = own >= max(_MANY_TIMES_THE_ERRORS * other, other + gap)
    is_worse = is_large and _chance_of_so_many(ours, canary.arrivals, theirs, stable.requests) < _FALSE_ALARMS
    return Comparison(figures, TrafficCause.MORE_ERRORS if is_worse else None)


def _compare_latencies(canary: Traffic, stable: Traffic, load: float, allowed: float) -> Iterator[Comparison]:
    for what, own, other, handicap in (
        ("time to first token", canary.first_token, stable.first_token, _coldness(canary, stable)),
        ("time between tokens", canary.between_tokens, stable.between_tokens, 1.0),
    ):
        if min(own.count, other.count) < _FEWEST_TO_COMPARE or min(own.total, other.total) <= 0:
            yield Comparison(f"{what} not judged, for want of data")
            continue
        words = f"mean {what} {_mean(own) * 1000:,.0f} ms, against {_mean(other) * 1000:,.0f} ms"
        if load > _MOST_UNEVEN_LOAD:
            yield Comparison(f"{words}, not judged at {load:.1f} times the load")
        elif _is_slower(own, canary.requests, other, stable.requests, load * handicap, allowed):
            over = f"{own.count:,.0f} tokens" if canary.estimated else f"{canary.requests:,.0f} requests"
            yield Comparison(f"{words}, over {over}", TrafficCause.SLOWER)
        else:
            yield Comparison(words + (", with a colder prefix cache" if handicap >= allowed else ""))


def _coldness(canary: Traffic, stable: Traffic) -> float:
    """How many times as much of a prompt the canary has to compute, since its prefix cache began empty."""
    ours, theirs = canary.share_uncached, stable.share_uncached
    return 1.0 if ours is None or theirs is None else max(1.0, ours / max(theirs, 0.01))


def makes_no_progress(canary: Traffic, stable: Traffic) -> Comparison | None:
    """For the end of a soak. An answer may take longer than that, so it goes by tokens too."""
    was_busy = canary.seconds > 0 and canary.busy_seconds >= canary.seconds / 2
    expected = _rate(stable) * canary.seconds
    if canary.requests or canary.progress or not was_busy or expected < _FEWEST_TO_COMPARE:
        return None
    figures = f"it had requests in hand and made no token, while a stable group finished {expected:,.0f}"
    return Comparison(figures, TrafficCause.STALLED)


def _rate(traffic: Traffic) -> float:
    """For one group."""
    return traffic.requests / max(traffic.seconds, 1e-9)


def _mean(latency: Histogram) -> float:
    return latency.total / latency.count


def _chance_of_so_many(ours: float, of_ours: float, theirs: float, of_theirs: float) -> float:
    """Fisher's exact test, one-sided."""
    drawn, everything = round(of_ours), round(of_ours + of_theirs)
    seen, errors = min(drawn, round(ours)), min(everything, round(ours + theirs))

    def log_choose(total: int, some: int) -> float:
        return math.lgamma(total + 1) - math.lgamma(some + 1) - math.lgamma(total - some + 1)

    # The terms fall fast, since the canary's share is at least twice the stable one.
    counts = range(max(seen, drawn + errors - everything), min(drawn, errors, seen + 1000) + 1)
    logs = (log_choose(errors, count) + log_choose(everything - errors, drawn - count) for count in counts)
    return sum(math.exp(log - log_choose(everything, drawn)) for log in logs)


def _is_slower(own: Histogram, ours: float, other: Histogram, theirs: float, load: float, allowed: float) -> bool:
    """The tokens of one request are not independent, so the error of a mean goes by the number of requests."""
    ratio = _mean(own) / _mean(other) / load
    error = math.sqrt(_spread(own) ** 2 / min(ours, own.count) + _spread(other) ** 2 / min(theirs, other.count))
    return ratio >= allowed and math.log(ratio) >= _SIGNIFICANT * error


def _spread(latency: Histogram) -> float:
    """The standard deviation over the mean. Values beyond the last bound share what the others leave of the sum."""
    low = below = accounted = squares = 0.0
    for bound, count in sorted(latency.buckets.items()):
        here = max(0.0, count - below)
        value = (low + bound) / 2 if bound < math.inf else max(low, (latency.total - accounted) / max(here, 1))
        accounted, squares = accounted + here * value, squares + here * value * value
        low, below = bound, count
    mean = accounted / latency.count
    return max(_LEAST_SPREAD, math.sqrt(max(0.0, squares / latency.count - mean * mean)) / mean) if mean else math.inf
