"""Reads one rank's log, in pieces and in constant memory, for the lines that bear on a failure."""

import io
import re
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import IO

from lwsctl.incidents.logs.phrases import KEYWORDS, PHRASES, Phrase
from lwsctl.incidents.logs.signatures import Role, Signature

MAX_LINE = 4096
_PIECE = 1024 * 1024
# An error that this many lines followed did not end the process, so a later one starts afresh.
_LINES_BETWEEN_BURSTS = 1000
_LINES_IN_A_CHAIN = 60
_TAIL_LINES = 6
_REMEMBERED_SHAPES = 4096

_INTRODUCTIONS = ("local node ip", "bootstrap", "ray runtime started", "server listening on", "panic", "what():")
_SEARCHED = [word.encode() for word in (*KEYWORDS, *_INTRODUCTIONS)]
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,40}[ -/]?[@-~]|\x1b\][^\x07\x1b]{0,200}(?:\x07|\x1b\\)")
_KUBELET_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d) (?:std(?:out|err) [FP] )?")
_TIME_OF_DAY = re.compile(r"(?<![\d.])([012]\d):([0-5]\d):([0-5]\d(?:[.,]\d{1,9})?)")
_IP = r"(\d{1,3}(?:\.\d{1,3}){3})"
_EXCEPTION = re.compile(
    r"(?:^|[\]):>|] ?|what\(\): {1,2})(?:[a-zA-Z_]\w{0,60}\.){0,8}(?:[A-Z]\w{0,60})?(?:Error|Exception)(?:: \S|:?$)"
    r"|what\(\):  \S|^panic: |^thread '.{0,80}' panicked at |(?:^|\] )Check failed: "
)
_WARNING = re.compile(r"\bWARN(?:ING)?\b|\bDEBUG\b|^\[?W\d{3,4} |\]:?\[W\d{0,4} |\bINFO\b")
_PROGRESS = re.compile(
    r"(?i)\bloss\W{1,4}\d|\b(?:step|iter|iteration|epoch)[ =:\[]{1,3}\d|throughput: [1-9]|startup complete"
)
_OWN_ADDRESS = re.compile(rf"(?:Local node IP: |Bootstrap ?: Using \S{{1,40}}?:){_IP}")
_ONLY_HOSTS = re.compile(r"Ray runtime started|Server listening on \S{1,45} port")
# Ray, pdsh and mpirun print other ranks' lines in the launcher's log, each with a tag.
_RELAYED = re.compile(
    rf"pid=\d{{1,9}}, ip={_IP}|^{_IP}: |^([a-z][a-z0-9.-]{{0,80}}-\d{{1,5}}): |^\[\d{{1,3}},([1-9]\d{{0,5}})\]<std"
)
_NAMED = re.compile(
    rf"(?:by (?:remote )?peer|[Rr]ead error|[Cc]onnect to) \[?{_IP}"
    r"|(?:resolve hostname|connect to host|by remote peer|Remote daemon: \S{1,40} on node) ([a-zA-Z][\w.-]{0,200})"
)
_NO_DIGITS = b"0123456789"


@dataclass(frozen=True)
class Clue:
    """`number` counts lines from 0. `origin` is the host that a launcher relayed it from; `named` one it blames."""

    role: Role
    signature: Signature | None
    line: str
    number: int
    time_of_day: float | None = None
    origin: str | None = None
    named: str | None = None


@dataclass
class Scan:
    """`clues` has at most one of each role, from the log's last burst of errors.

    A rank that `only_hosts` runs Ray's or SSH's daemon, whose processes report in another rank's log.
    """

    clues: dict[Role, Clue] = field(default_factory=dict)
    address: str | None = None
    only_hosts: bool = False
    last_line: str = ""


def plain(line: str) -> str:
    """Without colour codes and the kubelet's timestamp."""
    line = _ESCAPES.sub("", line) if "\x1b" in line else line
    stamp = _KUBELET_TIME.match(line)
    return line[stamp.end() if stamp else 0 :].rstrip()


def scan_text(text: str) -> Scan:
    return scan_log(io.StringIO(text, newline=None))


def scan_log(stream: IO[str]) -> Scan:
    """`stream` must translate line endings. Of a line longer than MAX_LINE, the two ends are read."""
    scanner, pending = _Scanner(), b""
    while text := stream.read(_PIECE):
        lines, newline, pending = (pending + text.encode(errors="replace")).rpartition(b"\n")
        scanner.feed(lines + newline)
        pending = _ends(pending)
    scanner.feed(pending + b"\n" if pending else b"")
    return scanner.finish()


def _ends(line: bytes) -> bytes:
    return line if len(line) <= MAX_LINE else line[: MAX_LINE // 2] + b" " + line[-MAX_LINE // 2 + 1 :]


@lru_cache(maxsize=_REMEMBERED_SHAPES)
def _candidates(shape: bytes) -> tuple[Phrase, ...] | None:
    """The phrases that a line of this shape may hold. None if it can be nothing of interest."""
    text = plain(shape.decode(errors="replace"))
    lower = text.lower()
    phrases = tuple(phrase for phrase in PHRASES if phrase.anchor in lower)
    return phrases if phrases or any(word in lower for word in _INTRODUCTIONS) or _may_be_exception(text) else None


def _may_be_exception(text: str) -> bool:
    return any(mark in text for mark in ("Error", "Exception", "what():", "panic", "Check failed"))


class _Scanner:
    def __init__(self) -> None:
        self._scan = Scan()
        self._lines = 0
        self._last_clue_at = 0
        self._seen: set[bytes] = set()
        self._tail: deque[bytes] = deque(maxlen=_TAIL_LINES)

    def feed(self, lines: bytes) -> None:
        """Takes whole lines."""
        number, counted_to = self._lines, 0
        for start in _starts_of_lines_with_keywords(lines):
            number += lines.count(b"\n", counted_to, start)
            counted_to = start
            self._read(_ends(lines[start : lines.index(b"\n", start)]), number)
        self._lines += lines.count(b"\n")
        self._tail.extend(_ends(line) for line in lines.rstrip().rsplit(b"\n", _TAIL_LINES)[-_TAIL_LINES:] if line)

    def finish(self) -> Scan:
        tail = [plain(line.decode(errors="replace")) for line in self._tail]
        self._scan.last_line = tail[-1] if tail else ""
        since_last_clue = self._lines - self._last_clue_at - 1
        if since_last_clue and any(_PROGRESS.search(line) for line in tail[-since_last_clue:][-2:]):
            self._scan.clues.clear()  # it went on working
        return self._scan

    def _read(self, raw: bytes, number: int) -> None:
        shape = raw.translate(None, _NO_DIGITS)
        if (phrases := _candidates(shape)) is None:
            return
        new_burst = number - self._last_clue_at > _LINES_BETWEEN_BURSTS
        if shape in self._seen and not new_burst:
            self._last_clue_at = number
            return
        stamped = raw.decode(errors="replace")
        line = plain(stamped)
        lower = line.lower()
        phrase = next((each for each in phrases if each.is_in(lower)), None)
        if phrase is None:
            self._note_introduction(line)
            if not (_may_be_exception(line) and _EXCEPTION.search(line)) or _WARNING.search(line[:200]):
                return
        elif phrase.role is Role.NOISE:
            return
        if new_burst:
            self._scan.clues.clear()
        if new_burst or len(self._seen) >= _REMEMBERED_SHAPES:
            self._seen.clear()
        self._seen.add(shape)
        self._last_clue_at = number
        role, signature = (phrase.role, phrase.signature) if phrase else (Role.TRACEBACK, None)
        self._keep(
            Clue(role, signature, line, number, _time_of_day(stamped), _group(_RELAYED, line), _group(_NAMED, line))
        )

    def _note_introduction(self, line: str) -> None:
        self._scan.address = self._scan.address or _group(_OWN_ADDRESS, line)
        self._scan.only_hosts |= _ONLY_HOSTS.search(line) is not None

    def _keep(self, clue: Clue) -> None:
        clues, first = self._scan.clues, self._scan.clues.get(clue.role)
        is_aftermath = any(role in clues for role in (Role.TIMED_OUT, Role.LOST_PEER, Role.SHARED, Role.STOPPED))
        after_timeout = Role.TIMED_OUT in clues and clue.signature is Signature.GPU_OUT_OF_MEMORY
        if after_timeout or (is_aftermath and clue.role is Role.TRACEBACK):
            return
        # Of a chain of exceptions the last is the one that was not handled.
        continues = first and clue.role is Role.TRACEBACK and clue.number - first.number < _LINES_IN_A_CHAIN
        if first is None or continues or (clue.named and not first.named):
            clues[clue.role] = clue


def _starts_of_lines_with_keywords(lines: bytes) -> list[int]:
    lower, starts = lines.lower(), set()
    for word in _SEARCHED:
        position = lower.find(word)
        while position >= 0:
            starts.add(lower.rfind(b"\n", 0, position) + 1)
            position = lower.find(word, lower.index(b"\n", position))
    return sorted(starts)


def _group(pattern: re.Pattern[str], line: str) -> str | None:
    match = pattern.search(line)
    return next(filter(None, match.groups())) if match else None


def _time_of_day(line: str) -> float | None:
    match = _TIME_OF_DAY.search(line[:120])
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", ".")) if match else None
