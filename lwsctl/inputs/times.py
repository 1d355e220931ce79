"""Moments and durations, as people and Kubernetes write them."""

from datetime import UTC, datetime, timedelta

import durationpy

MAX_SECONDS = 2**32
"""136 years: for ever, as far as any wait goes, and still safe to add to a date."""

_LATEST = datetime(9000, 1, 1, tzinfo=UTC)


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


def parse_duration(text: str) -> float | None:
    """Seconds, from `90s`, `1h30m` or a bare `90`. None for anything else, a negative duration included."""
    text = text.strip()
    try:
        seconds: float = durationpy.from_str(f"{text}s" if text[-1:].isdecimal() else text).total_seconds()
    except durationpy.DurationError:
        return None
    return seconds if 0 <= seconds <= MAX_SECONDS else None


def later(moment: datetime, seconds: float) -> datetime:
    """`seconds` after a moment, both of which may come from outside. It saturates where plain addition overflows."""
    return min(moment, _LATEST) + timedelta(seconds=max(0, min(seconds, MAX_SECONDS)))
