"""Rollouts with uneven load, long-tailed latencies, vLLM's coarse buckets and a cold start."""

import math
import os
import random
from bisect import bisect_left
from dataclasses import replace
from itertools import accumulate

import pytest

from lwsctl.engines.comparison import TrafficCause
from lwsctl.engines.settings import EngineSettings
from lwsctl.engines.traffic import Histogram, Traffic
from lwsctl.engines.trial import CanaryAnalysis
from lwsctl.inputs.times import later, parse_time
from lwsctl.rollouts.guard.traffic import CanaryTraffic
from lwsctl.workloads.settings import NoTraffic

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


def as_vllm_counts(traffic, dice, in_hand):
    """Half of the failures are streams that broke, some clients send bad requests, and some answers are under way."""
    broken = sum(dice.random() < 0.5 for _ in range(round(traffic.errors)))
    rejected = sum(dice.random() < 0.03 for _ in range(round(traffic.requests)))
    ended = replace(traffic, requests=traffic.requests + rejected, errors=traffic.errors - broken, rejected=rejected)
    return replace(ended, unfinished=broken, in_hand=in_hand)


def with_cache(traffic, share_cached):
    return replace(traffic, prompt_tokens=1000 * traffic.requests, cached_tokens=1000 * traffic.requests * share_cached)


def rollout(seed, *, errors=0.01, slowdown=1.0, outage=0.0, requests=300):
    """The canary gets so many requests after its warm-up, at 0.7 to 1.4 times a stable group's load."""
    dice = random.Random(seed)
    load, groups = dice.uniform(0.7, 1.4), dice.choice([1, 3])
    trial, canary, stable, rate = CanaryAnalysis(START, SOAK), Traffic(), Traffic(), requests / 90
    slowdown *= load ** dice.uniform(0.5, 1)
    for second in range(STEP, SOAK + 1, STEP):
        cold = 3 if second <= 30 else 1
        ours = interval(dice, 1, rate, errors + outage, slowdown * cold)
        theirs = interval(dice, groups, rate / load, 0.01 + outage, 1)
        canary = canary.plus(as_vllm_counts(ours, dice, dice.randint(0, 8) - canary.in_hand))
        stable = stable.plus(as_vllm_counts(theirs, dice, dice.randint(0, 8 * groups) - stable.in_hand))
        result = trial.look(canary, stable, SETTINGS, later(START, second))
    assert result.is_over or result.cause
    return result


def share(cause, **version):
    causes = [rollout(seed, **version).cause for seed in range(ROLLOUTS)]
    found = sum(each is not None if cause is None else each is cause for each in causes) / ROLLOUTS
    print(version, found)
    return found


@pytest.mark.parametrize("circumstances", [{}, {"outage": 0.3}, {"requests": 20}])
def test_an_equal_version_passes_also_in_an_outage_of_all_and_with_few_requests(circumstances):
    assert share(None, **circumstances) <= 0.01


def test_ten_times_the_errors_are_caught():
    assert share(TrafficCause.MORE_ERRORS, errors=0.1) >= 0.95


def test_a_doubled_latency_is_caught():
    assert share(TrafficCause.SLOWER, slowdown=2) >= 0.95


def looks(canary, stable, *, begins=30, before=None):
    trial = CanaryAnalysis(START, SOAK)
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


@pytest.mark.parametrize("how", ["errors", "unfinished", "rejected"])
def test_a_canary_that_fails_every_request_is_stopped_however_few_it_had(how):
    assert looks(Traffic(8, seconds=90, **{how: 8}), Traffic(73, seconds=270)).cause is TrafficCause.MORE_ERRORS


def test_a_third_of_its_clients_giving_up_stops_it_and_one_client_s_bad_requests_do_not():
    stable = Traffic(900, seconds=270)
    assert looks(Traffic(300, seconds=90, unfinished=100), stable).cause is TrafficCause.MORE_ERRORS
    assert looks(Traffic(300, seconds=90, rejected=45), stable).cause is None


def test_answers_that_outlast_the_soak_are_neither_a_stall_nor_failures():
    stable = Traffic(900, 9, seconds=270)
    flowing = Traffic(seconds=90, busy_seconds=90, in_hand=300, progress=90_000)
    only_failures_have_ended = replace(flowing, requests=3, errors=3)
    counted_when_they_began = replace(flowing, requests=300, unfinished=300)
    for canary in (flowing, only_failures_have_ended, counted_when_they_began):
        assert looks(canary, stable).cause is None


@pytest.mark.parametrize(("share_cached", "cause"), [(0.6, None), (0.9, TrafficCause.SLOWER)])
def test_a_cold_prefix_cache_excuses_a_slow_first_token(share_cached, cause):
    canary, stable = (interval(random.Random(0), 1, 30, 0, 1) for _ in range(2))
    slow = replace(canary, first_token=interval(random.Random(0), 1, 30, 0, 4).first_token)
    assert looks(with_cache(slow, share_cached), with_cache(stable, 0.9)).cause is cause


def test_an_engine_that_counts_only_tokens_and_seconds_is_judged_by_those():
    def llama(tokens, seconds):
        speed = Histogram(seconds, {math.inf: tokens})
        return Traffic(tokens / 100, between_tokens=speed, seconds=90, estimated=tokens / 100)

    assert looks(llama(300, 90), llama(3000, 90)).cause is TrafficCause.SLOWER
    assert looks(llama(2800, 90), llama(3000, 90)).cause is None


@pytest.mark.parametrize(
    ("policy", "canary", "stable", "waits"),
    [
        ("Wait", Traffic(seconds=90), Traffic(400, seconds=270), True),
        ("Wait", Traffic(), Traffic(), True),
        ("Wait", Traffic(seconds=90), Traffic(seconds=270), False),
        ("Continue", Traffic(seconds=90), Traffic(400, seconds=270), False),
        ("Pause", Traffic(seconds=90), Traffic(seconds=270), True),
    ],
    ids=["starved", "never read", "all idle", "told to go on", "told to pause"],
)
def test_a_canary_that_was_not_judged_waits_unless_all_are_idle(policy, canary, stable, waits):
    settings = EngineSettings(on_no_traffic=NoTraffic(policy))
    assert CanaryTraffic(looks(canary, stable), settings).lacks_traffic is waits
