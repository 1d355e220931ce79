import threading
from collections import Counter

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from lwsctl.runtime import ExponentialLimiter, MaxOfLimiter, TokenBucket, WorkQueue
from lwsctl.runtime.fakes import FakeClock
from lwsctl.runtime.ratelimit import Backoff
from tests.support.waiting import ends, eventually, in_background

KEYS = st.sampled_from("abc")


class QueueMatchesAModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.clock = FakeClock()
        self.queue = WorkQueue(clock=self.clock)
        self.ready, self.held, self.again, self.due = [], set(), set(), {}

    def expect(self, key):
        if key in self.held:
            self.again.add(key)
        elif key not in self.ready:
            self.ready.append(key)

    @rule(key=KEYS)
    def add(self, key):
        self.queue.add(key)
        self.expect(key)

    @rule(key=KEYS, seconds=st.integers(-1, 5))
    def add_after(self, key, seconds):
        self.queue.add_after(key, seconds)
        if seconds <= 0:
            self.expect(key)
        else:
            self.due[key] = min(self.due.get(key, 1e9), self.clock.monotonic() + seconds)

    @rule(seconds=st.integers(1, 3))
    def advance(self, seconds):
        self.clock.advance(seconds)
        for due, key in sorted((due, key) for key, due in self.due.items()):
            if due <= self.clock.monotonic():
                del self.due[key]
                self.expect(key)

    @precondition(lambda self: self.ready)
    @rule()
    def get(self):
        self.held.add(key := self.ready.pop(0))
        assert self.queue.get() == key

    @rule(key=KEYS)
    def done(self, key):
        self.queue.done(key)
        self.held.discard(key)
        if key in self.again:
            self.again.remove(key)
            self.ready.append(key)

    @invariant()
    def same_length(self):
        assert len(self.queue) == len(self.ready)

    def teardown(self):
        self.queue.shut_down()
        self.queue.add("late")
        assert list(iter(self.queue.get, None)) == self.ready


TestQueueMatchesAModel = QueueMatchesAModel.TestCase


def test_many_producers_and_consumers_never_share_a_key_or_lose_a_wake_up():
    queue, lock = WorkQueue(), threading.Lock()
    wanted, handled, held = Counter(), Counter(), set()

    def produce():
        for number in range(2000):
            with lock:
                wanted[str(number % 7)] += 1
            queue.add(str(number % 7))

    def consume():
        for key in iter(queue.get, None):
            assert key not in held
            held.add(key)
            handled[key] = wanted[key]
            held.remove(key)
            queue.done(key)

    consumers = [in_background(consume) for _ in range(4)]
    assert all(map(ends, [in_background(produce) for _ in range(4)]))
    eventually(lambda: handled == wanted)
    queue.shut_down()
    assert all(map(ends, consumers))


def test_a_waiting_worker_gets_a_key_that_was_delayed_after_it_began_to_wait():
    queue, got = WorkQueue(), []
    queue.add_after("far", 3600)
    worker = in_background(lambda: got.append(queue.get()))
    queue.add_after("near", 0.01)
    assert ends(worker)
    assert got == ["near"]


@pytest.mark.parametrize("ending", ["done", "shut_down"])
def test_a_drain_waits_for_keys_in_hand_unless_cut_short(ending):
    queue = WorkQueue()
    queue.add("a")
    queue.get()
    drain = in_background(queue.shut_down, drain=True)
    assert queue.get() is None
    assert drain.is_alive()
    queue.done("a") if ending == "done" else queue.shut_down()
    assert ends(drain)


def test_a_key_dirtied_before_a_drain_is_still_handed_out():
    queue = WorkQueue()
    queue.add("a")
    queue.add(queue.get())
    drain = in_background(queue.shut_down, drain=True)
    assert queue.get() is None
    queue.done("a")
    assert queue.get() == "a"
    queue.done("a")
    assert ends(drain)


def test_churn_leaves_nothing_behind():
    clock, limiter = FakeClock(), ExponentialLimiter()
    queue = WorkQueue(limiter=limiter, clock=clock)
    for number in range(10_000):
        queue.add_rate_limited(str(number))
    clock.advance(1)
    for _ in range(10_000):
        queue.forget(key := queue.get())
        queue.done(key)
    assert not any(
        [queue._lanes, queue._in_hand, queue._dirty, queue._processing, queue._delayed, queue._due, limiter._failures]
    )


def test_backoff_doubles_for_each_key_up_to_the_cap_until_forgotten():
    limiter = ExponentialLimiter(1, 5)
    assert [limiter.when("a") for _ in range(4)] + [limiter.when("b")] == [1, 2, 4, 5, 1]
    assert {limiter.when("a") for _ in range(2000)} == {5}
    limiter.forget("a")
    assert limiter.when("a") == 1


def test_the_bucket_is_shared_and_the_longer_wait_wins():
    clock = FakeClock()
    limiter = MaxOfLimiter(ExponentialLimiter(0.25), TokenBucket(1, 2, clock=clock))
    assert [limiter.when(key) for key in "abcd"] == [0.25, 0.25, 1, 2]
    clock.advance(100)
    limiter.forget("a")
    assert [limiter.when(key) for key in "abc"] == [0.25, 0.5, 1]


def test_a_loops_backoff_resets_after_a_quiet_spell():
    clock = FakeClock()
    backoff = Backoff(clock, first=1, cap=8)
    assert 8 <= [backoff.next() for _ in range(6)][-1] <= 16
    clock.advance(121)
    assert 1 <= backoff.next() <= 2


def test_no_namespace_holds_all_the_workers():
    queue, held = WorkQueue(share_among=16), Counter()
    for namespace, share in (("first", 12), ("second", 3), ("third", 1)):
        for number in range(48):
            queue.add(f"{namespace}/{number}")
        held.update(queue.get().partition("/")[0] for _ in range(share))
    assert held == {"first": 12, "second": 3, "third": 1}


def test_namespaces_take_turns():
    queue = WorkQueue(share_among=16)
    for key in ("a/1", "a/2", "a/3", "b/1"):
        queue.add(key)
    assert [queue.get() for _ in range(3)] == ["a/1", "b/1", "a/2"]


def test_a_delay_past_what_a_lock_can_wait_for_is_harmless():
    queue = WorkQueue()
    queue.add_after("far", 1e30)
    queue.add_after("near", 0.01)
    assert queue.get() == "near"
    worker = in_background(queue.get)
    queue.add("now")
    assert ends(worker)
