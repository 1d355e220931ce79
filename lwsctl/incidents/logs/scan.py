"""Reads one rank's log, in pieces and in constant memory, for the lines that bear on a failure."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from lwsctl.incidents.logs.clues import IP, Clue, Scan, first_group
from lwsctl.incidents.logs.phrases import KEYWORDS, PHRASES, Phrase
from lwsctl.incidents.logs.shapes import PROGRESS, is_mild, is_source, role_by_shape
from lwsctl.incidents.logs.signatures import Role, Signature
from lwsctl.incidents.logs.weighing import is_ordinary, weigh
from lwsctl.incidents.logs.wrappers import both_ends, pieces_of, plain, stamp_of, unwrapped

# An error that this many lines followed did not end the process, so a later one starts afresh.
_LINES_BETWEEN_BURSTS = 1000
_LINES_BEFORE = 120
_LINES_AFTER = 40
_LINES_OF_A_FRAME = 8
_TAIL_LINES = 30
# Another process in the same log may report a step or two after the one that died.
_STEPS_THAT_PROVE_LIFE = 3
_BYTES_SEARCHED_FOR_STEPS = 8192
_MOST_COLLECTIVES = 64
# Of the errors in a burst, and again of its warnings, so many of the first and of the last are weighed.
_FIRST_SIGHTINGS, _LAST_SIGHTINGS = 24, 24
_REMEMBERED_SHAPES = 4096

_INTRODUCTIONS = ("local node ip", "bootstrap", "ray runtime started", "server listening on")
_SEARCHED = [word.encode() for word in (*KEYWORDS, *_INTRODUCTIONS, "panic", "what():", "critical", "ggml_assert")]
# One for each way of marking the level, since a pattern that starts with a literal is searched for much faster.
_MARKED_ERRORS = [re.compile(mark) for mark in (rb"E\d{3,8} \d\d:\d\d:", rb"F\d{3,8} \d\d:\d\d:", rb": F \S")]
_REQUEST_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|\b(?=[a-zA-Z]*+\d)[0-9a-zA-Z]{12,}+")
_NUMBER = re.compile(r"\d+")
_COLLECTIVE = re.compile(r"SeqNum=(\d+), OpType=(\w+), NumelIn=(\d+)")
_OWN_ADDRESS = re.compile(rf"(?:Local node IP: |Bootstrap ?: Using \S{{1,40}}?:){IP}")
_ONLY_HOSTS = re.compile(r"Ray runtime started|Server listening on \S{1,45} port")
_CLOSING_ROLES = (Role.SUMMARY, Role.KILLED, Role.COMPLAINED, Role.STOPPED, Role.ENDED)
_HEX_DIGITS = b"0123456789abcdef"


def scan_text(text: str) -> Scan:
    return scan_pieces(pieces_of(io.StringIO(text, newline="")))


def scan_pieces(pieces: Iterable[bytes]) -> Scan:
    scanner = Scanner()
    for piece in pieces:
        scanner.feed(piece)
    return scanner.finish()


@dataclass
class _Sighting:
    """A clue whose surroundings are not decoded yet, since most are outlived."""

    role: Role
    signature: Signature | None
    line: str
    number: int
    stamp: str | None
    before: list[bytes]
    after: list[bytes]

    def as_clue(self) -> Clue:
        before, after = (tuple(map(_text, lines)) for lines in (self.before, self.after))
        return Clue(self.role, self.signature, self.line, self.number, self.stamp, before, after)


class Scanner:
    """Is fed one rank's log in runs of whole lines."""

    def __init__(self) -> None:
        self._scan = Scan()
        self._errors: list[_Sighting] = []
        self._warnings: list[_Sighting] = []
        self._shapes_in_burst: set[str] = set()
        self._last_clue_at = 0
        self._steps_since_clue = 0
        # An outline is a line without its numbers and IDs. A piece that has only ignored ones is not searched at all.
        self._dull_outlines: set[bytes] = set()
        self._telling_outlines: set[bytes] = set()
        self._lines_read = 0
        self._earlier: list[bytes] = []
        self._piece = b""
        self._steps_counted_to = 0

    def feed(self, lines: bytes) -> None:
        piece = self._piece = unwrapped(lines)
        self._steps_counted_to = 0
        for sighting in (*self._errors, *self._warnings):
            sighting.after += _first_lines(piece, 0, _LINES_AFTER - len(sighting.after))
        outlines = set(piece.translate(None, _HEX_DIGITS).split(b"\n"))
        if not outlines <= self._dull_outlines:
            self._search()
        if len(self._dull_outlines) + len(outlines) < _REMEMBERED_SHAPES:
            self._dull_outlines |= outlines - self._telling_outlines
        self._telling_outlines.clear()
        self._count_steps(len(piece))
        self._earlier = self._lines_before(len(piece), _LINES_BEFORE)
        self._lines_read += piece.count(b"\n")

    def finish(self) -> Scan:
        scan, last_number = self._scan, self._lines_read - 1
        earlier = list(map(_text, self._earlier))
        scan.tail = tuple(filter(None, earlier))[-_TAIL_LINES:]
        since_last_clue = last_number - self._last_clue_at
        last_words = list(filter(None, earlier[-since_last_clue:])) if since_last_clue else []
        ends_on_a_step = any(map(PROGRESS.search, last_words[-2:]))
        if ends_on_a_step or self._steps_since_clue >= _STEPS_THAT_PROVE_LIFE:
            return scan
        sightings = sorted((*self._errors, *self._warnings), key=lambda sighting: sighting.number)
        scan.clues, scan.warnings = weigh([sighting.as_clue() for sighting in sightings], last_number)
        scan.ends_in_failure = bool(scan.clues) and _is_only_a_shutdown(last_words)
        return scan

    def _search(self) -> None:
        piece, number, counted_to = self._piece, self._lines_read, 0
        for start in _starts_of_lines_with_keywords(piece):
            number += piece.count(b"\n", counted_to, start)
            counted_to = start
            self._read(start, piece.index(b"\n", start), number)

    def _read(self, start: int, end: int, number: int) -> None:
        raw = self._piece[start:end]
        outline = raw.translate(None, _HEX_DIGITS)
        if outline in self._dull_outlines:
            return
        with_header = both_ends(raw).decode(errors="replace")
        line = plain(with_header)
        shape = _NUMBER.sub("1", _REQUEST_ID.sub("", line))
        phrases = _candidates(shape)
        if phrases is None:
            if len(self._dull_outlines) < _REMEMBERED_SHAPES:
                self._dull_outlines.add(outline)
            return
        self._telling_outlines.add(outline)
        self._note_facts(line)
        self._count_steps(start)
        went_on = self._steps_since_clue >= _STEPS_THAT_PROVE_LIFE
        is_new_burst = went_on or number - self._last_clue_at > _LINES_BETWEEN_BURSTS
        if shape in self._shapes_in_burst and not is_new_burst:
            self._last_clue_at, self._steps_since_clue = number, 0
            return
        lower = line.lower()
        phrase = next((phrase for phrase in phrases if phrase.is_in(lower)), None)
        role = phrase.role if phrase else role_by_shape(line)
        if role is None or role is Role.NOISE:
            return
        before = self._lines_before(start, _LINES_BEFORE)
        if is_source(line, list(map(_text, before[-_LINES_OF_A_FRAME:]))):
            return
        # However long a shutdown is, what a launcher says at its end is about the failure before it.
        if went_on or (is_new_burst and role not in _CLOSING_ROLES and not is_mild(line)):
            self._errors, self._warnings = [], []
        if is_new_burst or len(self._shapes_in_burst) >= _REMEMBERED_SHAPES:
            self._shapes_in_burst.clear()
        self._shapes_in_burst.add(shape)
        self._last_clue_at, self._steps_since_clue = number, 0
        signature = phrase.signature if phrase else None
        after = _first_lines(self._piece, end + 1, _LINES_AFTER)
        self._keep(_Sighting(role, signature, line, number, stamp_of(with_header), before, after))

    def _keep(self, sighting: _Sighting) -> None:
        # A logger repeats its level on each line of a dump, and those must not crowd out the error below them.
        is_minor = sighting.role is Role.COMPLAINED or is_mild(sighting.line)
        kept = self._warnings if is_minor else self._errors
        kept.append(sighting)
        del kept[_FIRST_SIGHTINGS:-_LAST_SIGHTINGS]

    def _note_facts(self, line: str) -> None:
        scan = self._scan
        scan.address = scan.address or first_group(_OWN_ADDRESS, line)
        scan.only_hosts |= _ONLY_HOSTS.search(line) is not None
        if len(scan.collectives) < _MOST_COLLECTIVES:
            scan.collectives.update(_COLLECTIVE.findall(line))

    def _lines_before(self, position: int, count: int) -> list[bytes]:
        lines = self._piece[:position].rsplit(b"\n", count + 1)[-count - 1 : -1]
        return lines if len(lines) == count else [*self._earlier, *lines][-count:]

    def _count_steps(self, up_to: int) -> None:
        """Counts the signs of normal progress since the last clue, in the two ends of the text between."""
        start, self._steps_counted_to = self._steps_counted_to, up_to
        if (self._errors or self._warnings) and self._steps_since_clue < _STEPS_THAT_PROVE_LIFE:
            between = both_ends(self._piece[start:up_to], 2 * _BYTES_SEARCHED_FOR_STEPS)
            self._steps_since_clue += sum(map(_is_a_step, between.decode(errors="replace").split("\n")))


def _is_a_step(line: str) -> bool:
    return PROGRESS.search(line) is not None and "ERROR" not in line


def _is_only_a_shutdown(lines: list[str]) -> bool:
    return sum(map(is_ordinary, lines)) < _STEPS_THAT_PROVE_LIFE


@lru_cache(maxsize=_REMEMBERED_SHAPES)
def _candidates(shape: str) -> tuple[Phrase, ...] | None:
    """The phrases that a line of this shape may hold. None if it can be nothing of interest."""
    lower = shape.lower()
    anchored = (phrase for phrase in PHRASES if phrase.anchor in lower)
    phrases = tuple(phrase for phrase in anchored if all(_NUMBER.sub("1", part) in lower for part in phrase.parts))
    is_of_interest = phrases or any(word in lower for word in _INTRODUCTIONS) or role_by_shape(shape)
    return phrases if is_of_interest else None


def _first_lines(piece: bytes, start: int, count: int) -> list[bytes]:
    return piece[start:].split(b"\n", count)[:-1] if count > 0 else []


def _text(line: bytes) -> str:
    return plain(both_ends(line).decode(errors="replace"))


def _starts_of_lines_with_keywords(lines: bytes) -> list[int]:
    lower, starts = lines.lower(), set()
    for word in _SEARCHED:
        position = lower.find(word)
        while position >= 0:
            starts.add(lower.rfind(b"\n", 0, position) + 1)
            position = lower.find(word, lower.index(b"\n", position))
    for pattern in _MARKED_ERRORS:
        starts.update(lines.rfind(b"\n", 0, match.start()) + 1 for match in pattern.finditer(lines))
    return sorted(starts)
