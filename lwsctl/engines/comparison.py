"""Whether a canary's traffic is worse than the stable groups'. It is pure.

A difference counts only if it is both large and significant. The chance of a false alarm is split beforehand among
the three measures and the few looks, so that it does not grow with the length of a soak.
"""

import math
from dataclasses import dataclass
from enum import StrEnum
from statistics import NormalDist

from lwsctl.engines.sample import Histogram, Traffic
from lwsctl.engines.settings import EngineSettings

EARLY_LOOKS = (1, 2, 4, 8, 16)
"""At these multiples of `min_requests`. There is one more at the end."""

_FALSE_ALARMS = 0.01 / (3 * (len(EARLY_LOOKS) + 1))
_SIGNIFICANT = NormalDist().inv_cdf(1 - _FALSE_ALARMS)
_MANY_TIMES_THE_ERRORS = 2
_MANY_MORE_ERRORS = 0.01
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
    if canary.requests < 1 or stable.requests < _FEWEST_TO_COMPARE:
        return Comparison(
            f"{canary.requests:,.0f} requests, against {stable.requests:,.0f}: too few to compare", is_judged=False
        )
    ours, theirs = canary.errors / canary.requests, stable.errors / stable.requests
    errors = f"{ours:.1%} of {canary.requests:,.0f} requests failed, against {theirs:.1%} of {stable.requests:,.0f}"
    is_large = ours >= max(_MANY_TIMES_THE_ERRORS * theirs, theirs + _MANY_MORE_ERRORS)
    if is_large and _chance_of_so_many_errors(canary, stable) < _FALSE_ALARMS:
        return Comparison(errors, TrafficCause.MORE_ERRORS)

    load = max(1.0, _rate(canary) / _rate(stable)) if side_by_side else 1.0
    figures = [errors]
    for what, own, other in (
        ("time to first token", canary.first_token, stable.first_token),
        ("time between tokens", canary.between_tokens, stable.between_tokens),
    ):
        if min(own.count, other.count) < _FEWEST_TO_COMPARE or min(own.total, other.total) <= 0:
            figures.append(f"{what} not judged, for want of data")
            continue
        words = f"mean {what} {_mean(own) * 1000:,.0f} ms, against {_mean(other) * 1000:,.0f} ms"
        if load > _MOST_UNEVEN_LOAD:
            words += f", not judged at {load:.1f} times the load"
        elif _is_slower(own, canary.requests, other, stable.requests, load, settings.max_slowdown):
            return Comparison(f"{words}, over {canary.requests:,.0f} requests", TrafficCause.SLOWER)
        figures.append(words)
    return Comparison("; ".join(figures))


def finishes_nothing(canary: Traffic, stable: Traffic) -> Comparison | None:
    """For the end of a soak, since requests take time."""
    was_busy = canary.seconds > 0 and canary.busy_seconds >= canary.seconds / 2
    expected = _rate(stable) * canary.seconds
    if canary.requests or not was_busy or expected < _FEWEST_TO_COMPARE:
        return None
    figures = f"it had requests in hand and finished none, while a stable group finished {expected:,.0f}"
    return Comparison(figures, TrafficCause.STALLED)


def _rate(traffic: Traffic) -> float:
    """For one group."""
    return traffic.requests / max(traffic.seconds, 1e-9)


def _mean(latency: Histogram) -> float:
    return latency.total / latency.count


def _chance_of_so_many_errors(canary: Traffic, stable: Traffic) -> float:
    """Fisher's exact test, one-sided."""
    drawn, everything = round(canary.requests), round(canary.requests + stable.requests)
    seen, errors = min(drawn, round(canary.errors)), min(everything, round(canary.errors + stable.errors))

    def log_choose(total: int, some: int) -> float:
        return math.lgamma(total + 1) - math.lgamma(some + 1) - math.lgamma(total - some + 1)

    # The terms fall fast, since the canary's share is at least twice the stable one.
    counts = range(max(seen, drawn + errors - everything), min(drawn, errors, seen + 1000) + 1)
    logs = (log_choose(errors, count) + log_choose(everything - errors, drawn - count) for count in counts)
    return sum(math.exp(each - log_choose(everything, drawn)) for each in logs)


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
