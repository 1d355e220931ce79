"""Cuts the lines around a failure down to those that are worth showing."""

import re
from collections.abc import Sequence

from lwsctl.incidents.logs.shapes import is_frame

_LAST_FRAME_LINES = 6
_FRAMES_AFTER = 8
_CLOSING = re.compile(r"elastic[./]multiprocessing|sigkill_handler|^={20}|^Extension modules: |ChildFailedError")
_DIGITS = re.compile(r"\d+")


def block_of(before: Sequence[str], line: str, after: Sequence[str], most: int) -> list[str]:
    """At most `most` lines: the failure, what leads to it, and what goes on from it until a launcher takes over."""
    closing = next((at for at, each in enumerate(after) if _CLOSING.search(each)), len(after))
    following = _distinct(after[:closing])[: min(_FRAMES_AFTER, (most - 1) // 2)]
    frames = [at for at, each in enumerate(before) if is_frame(each) and "Traceback" not in each]
    outer = set(frames[:-_LAST_FRAME_LINES])
    leading = _distinct([each for at, each in enumerate(before) if at not in outer][::-1])
    return [*leading[: most - 1 - len(following)][::-1], line, *following]


def _distinct(lines: Sequence[str]) -> list[str]:
    """Of lines that differ only in their numbers, the first."""
    by_shape: dict[str, str] = {}
    for line in filter(str.strip, lines):
        by_shape.setdefault(_DIGITS.sub("", line), line)
    return list(by_shape.values())
