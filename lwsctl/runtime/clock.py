"""Time, as something that a test can replace."""

import threading
import time
from datetime import UTC, datetime

from lwsctl.inputs.times import MAX_SECONDS


class Clock:
    """The real clock. Everything that reads the time or waits for it goes through one of these."""

    def now(self) -> datetime:
        """Wall time, for comparing with the timestamps in objects."""
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, stop: threading.Event) -> bool:
        """Waits, unless `stop` is set first. Returns whether it was."""
        return stop.wait(min(seconds, MAX_SECONDS))

    def wait(self, condition: threading.Condition, seconds: float | None) -> None:
        """Waits on a held condition. It may return early, so callers check their state in a loop."""
        condition.wait(None if seconds is None else min(seconds, MAX_SECONDS))


REAL_CLOCK = Clock()
