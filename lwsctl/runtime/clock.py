"""Time, as something that a test can replace."""

import threading
import time
from datetime import UTC, datetime


class Clock:
    """The real clock. Everything that reads the time or waits for it goes through one of these."""

    def now(self) -> datetime:
        """Wall time, for comparing with the timestamps in objects."""
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float, stop: threading.Event) -> bool:
        """Waits, unless `stop` is set first. Returns whether it was."""
        return stop.wait(seconds)

    def wait(self, condition: threading.Condition, seconds: float | None) -> None:
        """Waits on a held condition. It may return early, so callers check their state in a loop."""
        condition.wait(seconds)


REAL_CLOCK = Clock()


def timestamp(moment: datetime) -> str:
    """A time as Kubernetes writes it: UTC, to the second."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str) -> datetime | None:
    """An ISO 8601 time, which is UTC unless it names a zone."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
