"""Puts counts, names, durations and other people's text into messages."""

from collections.abc import Sequence

_MAX_QUOTED = 80


def brief(text: str, limit: int = 200) -> str:
    """One line. A long message loses its middle, as wrapped errors put the cause at the end."""
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[: limit // 3]} ... {line[-(2 * limit // 3) :]}"


def quoted(value: str) -> str:
    """A user's value, made fit to stand in a message."""
    return repr(value if len(value) <= _MAX_QUOTED else f"{value[:_MAX_QUOTED]}...")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], limit: int = 3) -> str:
    return ", ".join(names[:limit]) + (f" +{len(names) - limit}" if len(names) > limit else "")


def span(seconds: float) -> str:
    """A duration as kubectl shows an age."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"
