"""client-go's rate-limited work queue."""

import heapq
import math
import threading
from collections import Counter, deque

from lwsctl.inputs.times import MAX_SECONDS
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.metrics import QueueMetrics
from lwsctl.runtime.ratelimit import ExponentialLimiter, MaxOfLimiter, RateLimiter, TokenBucket

_HELD_FOR_EACH_FREE_WORKER = 3


class WorkQueue:
    """A FIFO of keys in which no key is with two workers at once, repeats collapse, and no wake-up is lost.

    A key that is added while it is being processed is handed out once more after `done`.

    With `share_among` workers, namespaces take turns, and one that holds keys gets another only while enough workers
    stay free: of 16, a first slow namespace gets 12, a second 3, and a third 1.
    """

    def __init__(
        self,
        name: str = "",
        *,
        limiter: RateLimiter | None = None,
        share_among: int | None = None,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._clock = clock
        self._limiter = MaxOfLimiter(ExponentialLimiter(), TokenBucket(clock=clock)) if limiter is None else limiter
        self._lock = threading.Lock()
        self._has_work = threading.Condition(self._lock)
        self._went_idle = threading.Condition(self._lock)
        self._workers = share_among
        # By namespace, in the order of their turns. Unless workers are shared there is one lane.
        self._lanes: dict[str, deque[str]] = {}
        self._in_hand: Counter[str] = Counter()
        # Each maps a key to when it got there.
        self._dirty: dict[str, float] = {}
        self._processing: dict[str, float] = {}
        # A heap entry whose time is not the key's time in `_due` has been superseded by an earlier one.
        self._delayed: list[tuple[float, str]] = []
        self._due: dict[str, float] = {}
        self._shutting_down = False
        self._draining = False
        self._metrics = QueueMetrics(name, self.__len__, self._seconds_in_hand)

    def __len__(self) -> int:
        """The keys that a worker could take now."""
        with self._lock:
            self._promote_due()
            return sum(map(len, self._lanes.values()))

    def add(self, key: str) -> None:
        with self._lock:
            self._add(key)

    def add_after(self, key: str, seconds: float) -> None:
        """Adds the key later. Of two delays for one key the earlier wins, and `add` cancels neither."""
        self._metrics.retries.inc()
        with self._lock:
            if seconds <= 0:
                self._add(key)
                return
            due = self._clock.monotonic() + min(seconds, MAX_SECONDS)
            if self._shutting_down or self._due.get(key, float("inf")) <= due:
                return
            self._due[key] = due
            heapq.heappush(self._delayed, (due, key))
            if self._delayed[0] == (due, key):
                self._has_work.notify_all()  # every waiting worker's timeout is now too long

    def add_rate_limited(self, key: str, *, at_least: float = 0.0) -> None:
        self.add_after(key, max(self._limiter.when(key), at_least))

    def forget(self, key: str) -> None:
        """Resets the key's backoff, and nothing else."""
        self._limiter.forget(key)

    def get(self) -> str | None:
        """Blocks for the next key, which must be given to `done`. None once the queue is shut down and empty."""
        with self._lock:
            while True:
                next_due = self._promote_due()
                if (key := self._take()) is not None:
                    now = self._processing[key] = self._clock.monotonic()
                    self._metrics.waited.observe(now - self._dirty.pop(key))
                    return key
                if self._shutting_down:
                    return None
                self._clock.wait(self._has_work, next_due)

    def done(self, key: str) -> None:
        with self._lock:
            if key not in self._processing:
                return
            self._metrics.worked.observe(self._clock.monotonic() - self._processing.pop(key))
            lane = self._lane_of(key)
            self._in_hand[lane] -= 1
            if not self._in_hand[lane]:
                del self._in_hand[lane]
            if key in self._dirty:
                self._append(key)
            if not self._processing:
                self._went_idle.notify_all()

    def shut_down(self, *, drain: bool = False) -> None:
        """Ignores further adds and drops delayed ones; `get` still hands out what is queued.

        With `drain` it blocks until no key is being processed, or until a plain shutdown cuts it short.
        """
        with self._lock:
            self._promote_due()
            self._shutting_down = True
            self._draining = drain
            self._delayed.clear()
            self._due.clear()
            self._has_work.notify_all()
            self._went_idle.notify_all()
            while self._draining and self._processing:
                self._went_idle.wait()

    def _seconds_in_hand(self) -> list[float]:
        with self._lock:
            return [self._clock.monotonic() - since for since in self._processing.values()]

    def _add(self, key: str) -> None:
        if self._shutting_down or key in self._dirty:
            return
        self._dirty[key] = self._clock.monotonic()
        self._metrics.adds.inc()
        if key not in self._processing:
            self._append(key)

    def _lane_of(self, key: str) -> str:
        return key.partition("/")[0] if self._workers else ""

    def _append(self, key: str) -> None:
        self._lanes.setdefault(self._lane_of(key), deque()).append(key)
        self._has_work.notify()

    def _take(self) -> str | None:
        limit = math.inf
        if self._workers and not self._shutting_down:
            left_free = self._workers - len(self._processing) - 1
            limit = max(1, _HELD_FOR_EACH_FREE_WORKER * left_free)
        lane = next((lane for lane in self._lanes if self._in_hand[lane] < limit), None)
        if lane is None:
            return None
        waiting = self._lanes.pop(lane)
        key = waiting.popleft()
        if waiting:
            self._lanes[lane] = waiting
        self._in_hand[lane] += 1
        return key

    def _promote_due(self) -> float | None:
        """Adds the delayed keys whose time has come, and returns the seconds until the next one's."""
        while self._delayed:
            due, key = self._delayed[0]
            if (remaining := due - self._clock.monotonic()) > 0:
                return remaining
            heapq.heappop(self._delayed)
            if self._due.get(key) == due:
                del self._due[key]
                self._add(key)
        return None
