"""Small readings of text that came from a user or a cluster."""

import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import ip_address


def brief(text: str, limit: int = 200) -> str:
    """One line. A long message loses its middle, as wrapped errors put the cause at the end."""
    line = " ".join(text.split())
    return line if len(line) <= limit else f"{line[: limit // 3]} ... {line[-(2 * limit // 3) :]}"


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 10 else None


def is_ip(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return "%" not in text  # a zone may hold any text, and means nothing on another host


@lru_cache(maxsize=1024)
def natural_order(text: str) -> tuple[str | int, ...]:
    """A sort key that puts 2 before 10."""
    return tuple(int(part) if position % 2 else part for position, part in enumerate(re.split(r"([0-9]{1,99})", text)))


_MAX_QUOTED = 80


def quoted(value: str) -> str:
    """A user's value, made fit to stand in a message."""
    return repr(value if len(value) <= _MAX_QUOTED else f"{value[:_MAX_QUOTED]}...")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], limit: int = 3) -> str:
    return ", ".join(names[:limit]) + (f" +{len(names) - limit}" if len(names) > limit else "")
