"""Rollouts with uneven load, long-tailed latencies, vLLM's coarse buckets and a cold start."""

import math
import os
import random
from bisect import bisect_left
from itertools import accumulate

import pytest

from lwsctl.engines.comparison import TrafficCause
from lwsctl.engines.sample import Histogram, Traffic
from lwsctl.engines.settings import EngineSettings
from lwsctl.engines.trial import Trial
from lwsctl.inputs.times import later, parse_time

ROLLOUTS = int(os.environ.get("LWSCTL_SIMULATED_ROLLOUTS", "200"))
START, SOAK, STEP = parse_time("2026-06-15T12:00:00Z"), 120, 10
FIRST_TOKEN = (0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, math.inf)
BETWEEN_TOKENS = (0.01, 0.025, 0.05, 0.075, 0.1, math.inf)
SETTINGS = EngineSettings()


def histogram(values, bounds, each=1):
    counts = [0] * len(bounds)
    for value in values:
        counts[bisect_left(bounds, value)] += each
    return Histogram(each * sum(values), dict(zip(bounds, accumulate(counts), strict=True)))


def interval(dice, groups, rate, errors, slowdown):
    count = round(groups * rate * STEP * dice.uniform(0.8, 1.2))
    failed = sum(dice.random() < errors for _ in range(count))
    first = [0.3 * slowdown * dice.lognormvariate(0, 1) for _ in range(count - failed)]
    between = [0.012 * slowdown * dice.lognormvariate(0, 0.4) for _ in range(count - failed)]
    seconds = groups * STEP
    return Traffic(
        count, failed, histogram(first, FIRST_TOKEN), histogram(between, BETWEEN_TOKENS, 200), seconds, seconds
    )


def rollout(seed, *, errors=0.01, slowdown=1.0, outage=0.0):
    """The canary gets 300 requests after its warm-up, at 0.7 to 1.4 times a stable group's load."""
    dice = random.Random(seed)
    load, groups = dice.uniform(0.7, 1.4), dice.choice([1, 3])
    trial, canary, stable, rate = Trial(START, SOAK), Traffic(), Traffic(), 300 / 90
    slowdown *= load ** dice.uniform(0.5, 1)
    for second in range(STEP, SOAK + 1, STEP):
        cold = 3 if second <= 30 else 1
        canary = canary.plus(interval(dice, 1, rate, errors + outage, slowdown * cold))
        stable = stable.plus(interval(dice, groups, rate / load, 0.01 + outage, 1))
        result = trial.look(canary, stable, SETTINGS, later(START, second))
    assert result.is_over or result.cause
    return result


def share(cause, **version):
    causes = [rollout(seed, **version).cause for seed in range(ROLLOUTS)]
    found = sum(each is not None if cause is None else each is cause for each in causes) / ROLLOUTS
    print(version, found)
    return found


@pytest.mark.parametrize("outage", [0, 0.3])
def test_an_equal_version_passes_also_in_an_outage_of_all(outage):
    assert share(None, outage=outage) <= 0.01


def test_ten_times_the_errors_are_caught():
    assert share(TrafficCause.MORE_ERRORS, errors=0.1) >= 0.95


def test_a_doubled_latency_is_caught():
    assert share(TrafficCause.SLOWER, slowdown=2) >= 0.95


def looks(canary, stable, *, begins=30, before=None):
    trial = Trial(START, SOAK)
    trial.look(Traffic(), before or Traffic(), SETTINGS, later(START, begins))
    return trial.look(canary, stable, SETTINGS, later(START, SOAK))


def test_the_failure_gives_the_figures():
    result = looks(Traffic(412, 24, seconds=90), Traffic(1630, 15, seconds=270))
    assert result.figures == "5.8% of 412 requests failed, against 0.9% of 1,630"


def test_a_canary_that_finishes_nothing_is_not_clean_and_an_idle_one_is_not_judged():
    stable = Traffic(900, seconds=270)
    assert looks(Traffic(seconds=90, busy_seconds=90), stable).cause is TrafficCause.STALLED
    idle = looks(Traffic(seconds=90), stable)
    assert (idle.cause, idle.is_thin) == (None, True)


def test_a_new_leader_needs_a_whole_window_of_its_own():
    assert not looks(Traffic(300, seconds=20), Traffic(900, seconds=60), begins=100).is_over


def test_with_no_stable_group_left_it_is_compared_with_what_that_showed_before():
    earlier = Traffic(5000, 50, seconds=3000)
    result = looks(Traffic(300, 60, seconds=90), earlier, before=earlier)
    assert (result.cause, "weaker" in result.figures) == (TrafficCause.MORE_ERRORS, True)
