"""What is known of one rank, and how ranks are told apart and put in order."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lwsctl.incidents.logs.clues import Clue, Scan, time_of_day
from lwsctl.incidents.logs.shapes import is_frame
from lwsctl.incidents.logs.signals import signal_in, signal_of_exit
from lwsctl.incidents.logs.signatures import CONSEQUENCES, Role
from lwsctl.inputs.text import is_ip, whole_number

CLOCK_SKEW_SECONDS = 5
"""Two nodes' clocks may differ by this much, so a smaller lead shows nothing."""

TOLD_TO_STOP = ("SIGINT", "SIGTERM")

_HALF_A_DAY = 12 * 3600
_SAYS_LITTLE = {Role.COMPLAINED, Role.SUMMARY}
_VARYING = re.compile(r"^.*?(?=\b\w*(?:Error|Exception)\b)|\b[0-9a-f]*\d[0-9a-f]*\b|\d+")


@dataclass(frozen=True)
class RankEvidence:
    """`scan` is None if the log could not be read, and `exit_code` if the rank did not end by itself.

    `hosts` are the addresses and names by which other ranks may speak of it. `died` is in seconds, by its node's clock.
    """

    rank: int
    scan: Scan | None
    exit_code: int | None = None
    hosts: tuple[str, ...] = ()
    died: float | None = None
    hangs: bool = False

    def clue(self, role: Role) -> Clue | None:
        if self.scan is None:
            return None
        if self.exit_code == 0:  # vLLM exits with 0 after every fatal error
            return self.scan.clues.get(role) if self.scan.ends_in_failure and role is not Role.COMPLAINED else None
        return self.scan.clues.get(role) or (self.scan.warnings.get(role) if self._heeds_warnings else None)

    @property
    def _heeds_warnings(self) -> bool:
        """A warning is no failure by itself. It may explain one that nothing else in the log does."""
        roles = self.scan.clues.keys() if self.scan else set()
        gave_up = bool(self.exit_code) and signal_of_exit(self.exit_code) in (None, "SIGABRT")
        return (gave_up or self.hangs or Role.SUMMARY in roles) and roles <= _SAYS_LITTLE

    @property
    def complains(self) -> bool:
        """Of other ranks. Where its own launcher saw a process killed, those are its own processes."""
        killed = self.clue(Role.KILLED)
        # A watchdog that has waited in vain aborts its process.
        lost_its_own = killed is not None and signal_in(killed.line) in ("SIGKILL", "SIGSEGV", "SIGBUS", "SIGILL")
        return any(map(self.clue, CONSEQUENCES)) and not lost_its_own

    @property
    def was_stopped(self) -> bool:
        return any(map(self.clue, (Role.STOPPED, Role.ENDED)))

    @property
    def signal(self) -> str | None:
        """The one that ended it, or a process that it launched."""
        said = (signal_in(clue.line) for clue in map(self.clue, (Role.CRASHED, Role.KILLED)) if clue)
        return next(filter(None, said), None) or signal_of_exit(self.exit_code)

    def block(self, most: int, around: str | None = None) -> list[str]:
        """The line `around`, or else its most relevant failure, with the lines beside it. Or else how its log ends."""
        clues = list(filter(None, map(self.clue, Role)))
        if clue := next((clue for clue in clues if clue.line == around), next(iter(clues), None)):
            return block_of(clue.before, clue.line, clue.after, most)
        tail = self.scan.tail if self.scan else ()
        return block_of(tail[:-1], tail[-1], (), most) if tail else []


class Finding(NamedTuple):
    """A clue, and the rank in whose log it stands."""

    writer: RankEvidence
    clue: Clue

    @property
    def gist(self) -> str:
        """The same for two ranks that make one mistake."""
        return self.clue.signature or _VARYING.sub("", self.clue.line)

    def rank_among(self, ranks: Sequence[RankEvidence]) -> int | None:
        """The rank that the line is about, which a launcher may have relayed it from."""
        origin = self.clue.origin
        return self.writer.rank if origin is None or len(ranks) == 1 else rank_called(origin, ranks)


def findings_of(ranks: Sequence[RankEvidence], role: Role) -> list[Finding]:
    return [Finding(rank, clue) for rank in ranks if (clue := rank.clue(role))]


def clearly_first(findings: Sequence[Finding], lead: float = CLOCK_SKEW_SECONDS) -> Finding | None:
    """The one that is ahead of all others by over `lead` seconds: by the lines' times, their stamps or the deaths."""
    clocks = (
        _unwound([time_of_day(finding.clue.line) for finding in findings]),
        _unwound([time_of_day(finding.clue.stamp) for finding in findings]),
        [finding.writer.died for finding in findings],
    )
    positions = (position_of_earliest(times, lead) for times in clocks)
    return next((findings[position] for position in positions if position is not None), None)


def position_of_earliest(times: Sequence[float | None], lead: float = CLOCK_SKEW_SECONDS) -> int | None:
    if len(times) == 1:
        return 0
    known = sorted(time for time in times if time is not None)
    return times.index(known[0]) if len(known) == len(times) and known[1] - known[0] > lead else None


def _unwound(times: Sequence[float | None]) -> Sequence[float | None]:
    """Times of day, in an order that holds across midnight."""
    known = [time for time in times if time is not None]
    if not known or max(known) - min(known) <= _HALF_A_DAY:
        return times
    return [None if time is None else (time + _HALF_A_DAY) % (2 * _HALF_A_DAY) for time in times]


def odd_one_out(places: Mapping[int, Hashable]) -> int | None:
    """The one rank that is somewhere else than all of at least two others."""
    counts = Counter(places.values())
    alone = [rank for rank, place in places.items() if counts[place] == 1]
    return alone[0] if len(counts) == 2 and len(alone) == 1 else None


def named_ranks(ranks: Sequence[RankEvidence], role: Role) -> set[int | None]:
    """Those that the clues of this role blame."""
    clues = [finding.clue for finding in findings_of(ranks, role)]
    hosts = set(filter(None, (clue.named_host for clue in clues)))
    return {rank_called(host, ranks) for host in hosts} | {clue.named_rank for clue in clues}


def rank_called(host: str, ranks: Sequence[RankEvidence]) -> int | None:
    name = host if is_ip(host) else host.partition(".")[0]
    for rank in ranks:
        if name in rank.hosts or (rank.scan and name == rank.scan.address):
            return rank.rank
    # StatefulSets and LWS end a pod's name with its rank. The MPI Operator counts its workers apart from the launcher.
    prefix, _, ordinal = name.rpartition("-")
    number = whole_number(ordinal) if prefix and not prefix.endswith("worker") else None
    return number if any(rank.rank == number and all(map(is_ip, rank.hosts)) for rank in ranks) else None


_LAST_FRAME_LINES = 6
_FRAMES_AFTER = 8
_CLOSING = re.compile(r"elastic[./]multiprocessing|sigkill_handler|^={20}|^Extension modules: |ChildFailedError")
_DIGITS = re.compile(r"\d+")


def block_of(before: Sequence[str], line: str, after: Sequence[str], most: int) -> list[str]:
    """At most `most` lines: the failure, what leads to it, and what goes on from it until a launcher takes over."""
    closing = next((at for at, text in enumerate(after) if _CLOSING.search(text)), len(after))
    following = _distinct(after[:closing])[: min(_FRAMES_AFTER, (most - 1) // 2)]
    frames = [at for at, text in enumerate(before) if is_frame(text) and "Traceback" not in text]
    outer = set(frames[:-_LAST_FRAME_LINES])
    leading = _distinct([text for at, text in enumerate(before) if at not in outer][::-1])
    return [*leading[: most - 1 - len(following)][::-1], line, *following]


def _distinct(lines: Sequence[str]) -> list[str]:
    """Of lines that differ only in their numbers, the first."""
    by_shape: dict[str, str] = {}
    for line in filter(str.strip, lines):
        by_shape.setdefault(_DIGITS.sub("", line), line)
    return list(by_shape.values())
