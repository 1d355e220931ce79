"""Small readings of text that came from a user or a cluster."""

import re
from functools import lru_cache
from ipaddress import ip_address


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
