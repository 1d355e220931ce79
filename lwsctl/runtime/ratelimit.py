"""How long a key waits before it is tried again."""

import random
import threading
from typing import Protocol

from lwsctl.runtime.clock import REAL_CLOCK, Clock

# 2 ** 1024 does not fit a float, and any cap is passed long before this.
_MAX_EXPONENT = 64


class RateLimiter(Protocol):
    def when(self, key: str) -> float:
        """Counts a failure of `key` and returns the seconds that it should wait."""

    def forget(self, key: str) -> None:
        """Drops what is known of `key`."""


class ExponentialLimiter:
    """`base` seconds after a key's first failure, doubling with each further one up to `cap`."""

    def __init__(self, base: float = 0.005, cap: float = 1000.0) -> None:
        self._base = base
        self._cap = cap
        self._lock = threading.Lock()
        self._failures: dict[str, int] = {}

    def when(self, key: str) -> float:
        with self._lock:
            failures = self._failures.get(key, 0)
            self._failures[key] = failures + 1
        return min(self._cap, self._base * 2.0 ** min(failures, _MAX_EXPONENT))

    def forget(self, key: str) -> None:
        with self._lock:
            self._failures.pop(key, None)


class TokenBucket:
    """`rate` tokens a second, of which `burst` can be saved up. As a RateLimiter it is shared by all keys."""

    def __init__(self, rate: float = 10.0, burst: int = 100, *, clock: Clock = REAL_CLOCK) -> None:
        self._rate = rate
        self._burst = burst
        self._clock = clock
        self._lock = threading.Lock()
        self._tokens = float(burst)
        self._filled_at = clock.monotonic()

    def take(self) -> bool:
        """Takes a token if there is one now."""
        with self._lock:
            self._fill()
            if self._tokens < 1:
                return False
            self._tokens -= 1
            return True

    def when(self, key: str) -> float:
        with self._lock:
            self._fill()
            self._tokens -= 1
            return max(0.0, -self._tokens / self._rate)

    def forget(self, key: str) -> None:
        """A bucket knows nothing of keys."""

    def _fill(self) -> None:
        now = self._clock.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now


class MaxOfLimiter:
    """The longest wait that any of several limiters asks for."""

    def __init__(self, *limiters: RateLimiter) -> None:
        self._limiters = limiters

    def when(self, key: str) -> float:
        return max(limiter.when(key) for limiter in self._limiters)

    def forget(self, key: str) -> None:
        for limiter in self._limiters:
            limiter.forget(key)


class Backoff:
    """One loop's pauses after failures: doubling from `first` to `cap`, plus up to as much again in jitter."""

    def __init__(self, clock: Clock, *, cap: float, first: float = 0.25, reset_after: float = 120.0) -> None:
        self._clock = clock
        self._steps = ExponentialLimiter(first, cap)
        self._reset_after = reset_after
        self._failed_at = clock.monotonic()

    def next(self) -> float:
        now = self._clock.monotonic()
        if now - self._failed_at > self._reset_after:
            self._steps.forget("")
        self._failed_at = now
        return self._steps.when("") * (1 + random.random())
