"""The part of a log that is worth keeping."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from lwsctl.incidents.logs.clues import Scan
from lwsctl.incidents.logs.wrappers import MAX_LINE, plain, unwrapped
from lwsctl.inputs.masking import masked
from lwsctl.wording import brief

_LINES_BEFORE = 40
_LINES_AFTER = 10
_LAST_LINES = 15
_MAX_LINE = 1000
_WORST_BYTES_A_CHARACTER = 12
GAP = "[...]"


@dataclass(frozen=True)
class Excerpt:
    """Masked lines. `focus` is the index of the one that explains the most."""

    lines: tuple[str, ...]
    focus: int

    def within(self, size: int) -> str:
        """As much as takes `size` bytes when stored: the focus, then the lines nearest to it."""
        first = last = self.focus
        if stored_size(focus := self.lines[self.focus]) > size:
            return focus[: size // _WORST_BYTES_A_CHARACTER]
        size -= stored_size(focus)
        for index in sorted(range(len(self.lines)), key=lambda index: abs(index - self.focus))[1:]:
            if (size := size - stored_size(self.lines[index])) < 0:
                break
            first, last = min(first, index), max(last, index)
        return "\n".join(self.lines[first : last + 1])


def stored_size(value: object) -> int:
    """At least its size in the API server's JSON, which spells each of `<>&` in six bytes."""
    text = json.dumps(msgspec.to_builtins(value))
    return len(text) + 5 * sum(map(text.count, "<>&"))


def fit_to_keep(line: str) -> str:
    """Masked before it is cut, so that the cut cannot hide what a secret is."""
    return brief(masked(line), _MAX_LINE // 2)


def lines_to_keep(lines: Sequence[str]) -> tuple[str, ...]:
    """Masked together, since a key spans several. Of a long one both ends stay, as a launcher's verdict comes last."""
    half = _MAX_LINE // 4
    each = masked("\n".join(lines)).split("\n")
    return tuple(line if len(line) <= 2 * half else f"{line[:half]} {GAP} {line[-half:]}" for line in each)


def excerpt_of(text: str, scan: Scan) -> Excerpt:
    """The lines around the most relevant clue, and the last few."""
    lines = unwrapped(text.encode(errors="replace")).decode(errors="replace").rstrip().split("\n")
    clue = scan.best_clue
    focus = min(clue.number, len(lines) - 1) if clue else len(lines) - 1
    start, end = max(0, focus - _LINES_BEFORE), focus + _LINES_AFTER + 1
    resume = max(end, len(lines) - _LAST_LINES)
    before, rest = lines[start:focus], [*lines[focus:end], *([GAP] if resume > end else []), *lines[resume:]]
    cleaned = [
        masked("\n".join(plain(line[: 2 * MAX_LINE]) for line in part)).split("\n") if part else []
        for part in (before, rest)
    ]
    return Excerpt(tuple(line[:_MAX_LINE] for part in cleaned for line in part), len(cleaned[0]))
