import os
import random

import pytest

from lwsctl.engines.dial import Answer, Trouble
from lwsctl.engines.sample import Part, Sample
from lwsctl.engines.stall import ProgressTracker, Standing, look_for_progress
from lwsctl.engines.table import ENGINES

STALL_AFTER = 120
KINDS = {engine.name: engine for engine in ENGINES}
HEALTHY = ("idle", "prefill", "asleep", "paused", "reset", "overloaded", "policy", "stuck gauge")


class Engine:
    """Behaves as its `mood` says, on a clock of its own. One that is `old` has no /health_generate."""

    def __init__(self, kind="vLLM", *, old=False, keyed=False, tokens=1):
        self.kind, self.old, self.keyed, self.tokens = KINDS[kind], old, keyed, tokens
        self.time, self.cache, self.queue, self.rests = 0.0, 0.0, 0, 0
        self.mood, self.completions, self.health_checks = "busy", [], []
        self.progress = ProgressTracker()

    def now(self):
        return self.time

    def _takes(self, seconds, allowed):
        self.time += min(seconds, allowed)
        return seconds <= allowed

    def scrape(self, seconds):
        mood = self.mood
        if mood == "policy":
            return Trouble.UNREACHABLE
        if not self._takes({"frozen": 999, "overloaded": 6}.get(mood, 0), seconds):
            return Trouble.SILENT
        self.tokens = 0 if mood == "reset" else self.tokens + (mood in ("busy", "overloaded"))
        self.cache = self.cache + 0.001 if mood == "prefill" else 0
        self.queue = self.queue + 1 if mood in ("hung and filling", "paused") else 0
        work = {"idle": 0, "reset": 0, "hung and blank": 0, "stuck gauge": 1}.get(mood, 2 + self.queue)
        awake = mood != "asleep" if self.kind.awake else None
        return Sample(self.kind, {"0": Part(self.tokens, work, self.cache)}, awake, self.rests)

    def _answer(self, seconds):
        if self.mood == "policy":
            return Answer.UNREACHABLE
        takes = 0 if self.mood in ("idle", "reset", "busy", "stuck gauge") else 21 if self.mood == "overloaded" else 999
        return Answer.SERVES if self._takes(takes, seconds) else Answer.UNANSWERED

    def ask_for_health(self, seconds):
        self.health_checks.append(self.mood)
        if self.old:
            return None
        return Answer.RESTS if self.mood in ("asleep", "paused") and self.kind.name == "vLLM" else self._answer(seconds)

    def ask_for_a_token(self, seconds):
        self.completions.append(self.mood)
        return Answer.NOTHING if self.keyed else self._answer(seconds)

    def run(self, mood, seconds):
        """Returns after how many seconds it was first called stalled."""
        self.rests += mood in ("asleep", "paused")
        self.mood, began = mood, self.time
        while self.time < began + seconds:
            next_round = self.time + 10
            self.progress = look_for_progress(self.progress, self, STALL_AFTER)
            if self.progress.standing is Standing.STALLED:
                return self.time - began
            self.time = max(self.time, next_round)
        return None

    def after_serving(self, mood, seconds=3600):
        self.run("busy", 60)
        return self.run(mood, seconds)


@pytest.mark.parametrize("mood", ["hung", "hung and blank", "hung and filling"])
@pytest.mark.parametrize("options", [{}, {"keyed": True}, {"old": True}, {"kind": "SGLang"}, {"kind": "llama.cpp"}])
def test_a_hang_is_a_stall_within_three_minutes(options, mood):
    assert STALL_AFTER <= Engine(**options).after_serving(mood) <= 180


def test_a_server_that_answers_nothing_at_all_is_stalled():
    assert Engine().after_serving("frozen") <= 300


@pytest.mark.parametrize(("mood", "is_stalled"), [("hung", False), ("stuck gauge", False), ("hung and filling", True)])
def test_where_no_probe_gets_in_only_a_growing_queue_is_evidence(mood, is_stalled):
    engine = Engine(old=True, keyed=True)
    assert (engine.after_serving(mood) is not None) is is_stalled
    assert engine.progress.is_unclear(STALL_AFTER, engine.time) is not is_stalled


@pytest.mark.parametrize("mood", HEALTHY)
@pytest.mark.parametrize("options", [{}, {"old": True}, {"old": True, "keyed": True}, {"kind": "SGLang"}])
def test_these_are_no_stalls(options, mood):
    assert Engine(**options).after_serving(mood) is None


def test_a_batch_of_long_answers_is_no_stall_where_metrics_move_only_at_their_end():
    assert Engine("TensorRT-LLM").after_serving("hung") >= 1800


@pytest.mark.parametrize("kind", ["SGLang", "TensorRT-LLM", "Dynamo"])
def test_no_completion_is_posted_where_it_is_not_known_to_be_safe(kind):
    engine = Engine(kind, old=True)
    engine.after_serving("idle")
    assert engine.completions == []


@pytest.mark.parametrize("mood", ["asleep", "paused"])
def test_an_engine_that_was_told_to_rest_is_sent_nothing_that_could_kill_it(mood):
    vllm, sglang = Engine(old=True), Engine("SGLang")
    for engine in (vllm, sglang):
        engine.after_serving(mood)
    assert mood not in vllm.completions + sglang.health_checks


def test_a_vllm_that_cannot_say_whether_it_sleeps_gets_no_completion():
    engine = Engine(old=True)
    engine.scrape = lambda _: Sample(KINDS["vLLM"], {"": Part(1)})
    engine.run("idle", 3600)
    assert engine.completions == []


@pytest.mark.parametrize(("old", "grows"), [(False, False), (True, True)])
def test_one_part_that_works_does_not_hide_seven_that_hang(old, grows):
    engine = Engine(old=old)

    def scrape(_):
        hung = Part(1, engine.time if grows else 2)
        return Sample(KINDS["vLLM"], {"0": Part(engine.time)} | dict.fromkeys("1234567", hung), awake=True)

    engine.scrape = scrape
    assert engine.run("hung", 600) <= 180


def test_a_stall_ends_when_the_engine_serves_and_not_when_it_is_out_of_sight_for_a_moment():
    engine = Engine()
    engine.after_serving("hung")
    serves = []
    for mood in ("policy", "hung", "hung", "busy"):
        engine.run(mood, 1)
        serves.append(engine.progress.serves)
    assert serves == [False, False, False, True]


def healthy_day(seed):
    dice = random.Random(seed)
    engine = Engine(dice.choice(["vLLM", "SGLang"]), old=dice.random() < 0.5, keyed=dice.random() < 0.3, tokens=0)
    stalls = [engine.run("warming up", dice.uniform(0, 550))]
    while engine.time < 86400:
        stalls += [engine.run("busy", dice.uniform(20, 600)), engine.run(dice.choice(HEALTHY), dice.uniform(20, 900))]
    return any(stalls)


def test_healthy_engines_are_never_called_stalled():
    days = int(os.environ.get("LWSCTL_ENGINE_DAYS", "20"))
    assert [seed for seed in range(days) if healthy_day(seed)] == []
