"""Chooses the rank that started a failure. A wrong culprit is worse than none."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lwsctl.incidents.logs.advice import Reading, advice_for
from lwsctl.incidents.logs.blocks import block_of
from lwsctl.incidents.logs.scan import Clue, Scan
from lwsctl.incidents.logs.signals import SIGNATURES, signal_in, signal_of_exit
from lwsctl.incidents.logs.signatures import HINTS, Role, Signature
from lwsctl.inputs.text import is_ip, whole_number

MOST_EVIDENCE_LINES = 30

_TOLD_TO_STOP = ("SIGINT", "SIGTERM")
_LINES_OF_ANOTHER_RANK = 5
_PYTHON_FRAME = re.compile(r'File "([^"]+)", line \d+ in (\S+)')
_HALF_A_DAY = 12 * 3600
_CONSEQUENCES = (Role.SHARED, Role.TIMED_OUT, Role.LOST_PEER)


@dataclass(frozen=True)
class RankEvidence:
    """`scan` is None if the log could not be read, and `exit_code` if the rank did not end by itself.

    `hosts` are the addresses and names by which other ranks may speak of it. `died` orders deaths, the first lowest.
    """

    rank: int
    scan: Scan | None
    exit_code: int | None = None
    hosts: tuple[str, ...] = ()
    died: float | None = None

    def clue(self, role: Role) -> Clue | None:
        return self.scan.clues.get(role) if self.scan and self.exit_code != 0 else None

    @property
    def complains(self) -> bool:
        return any(map(self.clue, _CONSEQUENCES))

    @property
    def signal(self) -> str | None:
        """The one that ended it, or a process that it launched."""
        said = (signal_in(clue.line) for clue in map(self.clue, (Role.CRASHED, Role.KILLED)) if clue)
        return next(filter(None, said), None) or signal_of_exit(self.exit_code)

    def block(self, most: int) -> list[str]:
        """Its most telling failure with the lines around it, or else how its log ends."""
        if clue := next(filter(None, map(self.clue, Role)), None):
            return block_of(clue.before, clue.line, clue.after, most)
        tail = self.scan.tail if self.scan else ()
        return block_of(tail[:-1], tail[-1], (), most) if tail else []


class RankLines(NamedTuple):
    rank: int
    lines: list[str]


@dataclass(frozen=True)
class LogVerdict:
    """`line` shows the failure, also where it names no rank. One that is `certain` will not change with more logs."""

    failed: bool
    signature: Signature | None = None
    rank: int | None = None
    line: str | None = None
    certain: bool = False
    signal: str | None = None
    advice: str = ""
    evidence: tuple[RankLines, ...] = ()

    @property
    def hint(self) -> str:
        if self.advice:
            return self.advice
        if self.signature:
            return HINTS[self.signature]
        if self.rank is not None:
            return f"No known signature matches. Read the log of rank {self.rank}."
        return "The logs do not say why." if self.failed else ""


def judge(ranks: Sequence[RankEvidence]) -> LogVerdict:
    """A rank's own error comes first, then a silent death, then the rank that the others awaited."""
    found = (
        _own_error(ranks, Role.LOCAL)
        or _own_error(ranks, Role.TRACEBACK)
        or _mismatch(ranks)
        or _native_crash(ranks)
        or _silent_death(ranks, killed_only=True)
        or _last_complaint(ranks)
        or _silent_death(ranks, killed_only=False)
        or _consequences_only(ranks)
        or _nothing_known(ranks)
    )
    return with_evidence(found, ranks)


def with_evidence(verdict: LogVerdict, ranks: Sequence[RankEvidence]) -> LogVerdict:
    """The culprit's block is first, then that of the rank that wrote the verdict's line, then the others'."""
    culprit = next((each for each in ranks if each.rank == verdict.rank), None)
    writers = (each for each in ranks if each.scan and any(it.line == verdict.line for it in each.scan.clues.values()))
    writer = next(writers, None)
    writer = culprit if culprit and verdict.line in culprit.block(MOST_EVIDENCE_LINES) else writer
    main = writer or culprit
    order = list({each.rank: each for each in (culprit, writer, *ranks) if each}.values())
    others = [each for each in order if each is not main and each.block(1)]
    share = _LINES_OF_ANOTHER_RANK if main else max(3, MOST_EVIDENCE_LINES // max(1, len(others)))
    left, blocks = MOST_EVIDENCE_LINES, {}
    for each in filter(None, (main, *others)):
        most = left - min(2, len(others)) * _LINES_OF_ANOTHER_RANK if each is main else min(share, left)
        blocks[each.rank] = each.block(most) if most > 0 else []
        left -= len(blocks[each.rank])
    evidence = tuple(RankLines(each.rank, blocks[each.rank]) for each in order if blocks.get(each.rank))
    signal = culprit.signal if culprit else None
    shown_by = writer.rank if writer else verdict.rank
    advice = verdict.advice or advice_for(
        Reading(verdict.signature, verdict.rank, verdict.line or "", signal, shown_by, len(ranks))
    )
    return replace(verdict, signal=signal, advice=advice, evidence=evidence)


def _mismatch(ranks: Sequence[RankEvidence]) -> LogVerdict | None:
    """The rank that aborts may be the one that was sent too much, so only an odd size names a rank."""
    sizes: defaultdict[tuple[str, str], defaultdict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for each in ranks:
        for number, operation, size in each.scan.sizes if each.scan and each.clue(Role.TIMED_OUT) else ():
            sizes[number, operation][size].add(each.rank)
    if unequal := next((list(by_size.values()) for by_size in sizes.values() if len(by_size) > 1), None):
        odd = [holders for holders in unequal if len(holders) == 1]
        is_clear = len(set().union(*unequal)) == 1 or (len(unequal), len(odd)) == (2, 1)
        rank = min(odd[0]) if is_clear else None
        clue = next(clue for each, clue in _with(ranks, Role.TIMED_OUT) if rank in (None, each.rank))
        return LogVerdict(True, Signature.COLLECTIVE_MISMATCH, rank, clue.line)
    found = _with(ranks, Role.MISMATCHED)
    return LogVerdict(True, Signature.COLLECTIVE_MISMATCH, None, found[0][1].line) if found else None


def _native_crash(ranks: Sequence[RankEvidence]) -> LogVerdict | None:
    """Where several were aborted to get their stacks, it is the one that stood somewhere else than all the others."""
    if not (found := _with(ranks, Role.CRASHED)):
        return None
    faulted = [pair for pair in found if pair[0].signal != "SIGABRT"]
    if len(found) > 1 and not faulted:
        stacks = {each.rank: tuple(_PYTHON_FRAME.findall("\n".join(clue.after)))[:1] for each, clue in found}
        if any(stacks.values()):
            odd = odd_one_out(stacks)
            line = next(clue.line for each, clue in found if odd in (None, each.rank))
            return LogVerdict(True, Signature.STALLED if odd is not None else Signature.NATIVE_CRASH, odd, line)
    first = _first_of(faulted or found)
    writer, clue = first or found[0]
    rank = None if first is None else writer.rank if clue.origin is None else _rank_called(clue.origin, ranks)
    return LogVerdict(True, SIGNATURES.get(writer.signal or "", Signature.NATIVE_CRASH), rank, clue.line)


def odd_one_out(places: Mapping[int, Hashable]) -> int | None:
    """The one rank that is somewhere else than all of at least two others."""
    counts = Counter(places.values())
    alone = [rank for rank, place in places.items() if counts[place] == 1]
    return alone[0] if len(counts) == 2 and len(alone) == 1 else None


def _last_complaint(ranks: Sequence[RankEvidence]) -> LogVerdict | None:
    """An error line counts as fatal in a rank that failed, and did not say that it had lost a peer."""
    found = [pair for pair in _with(ranks, Role.COMPLAINED) if pair[0].exit_code or pair[0].clue(Role.SUMMARY)]
    found = [pair for pair in found if not (pair[0].complains or pair[0].clue(Role.STOPPED))]
    if not found:
        return None
    writer, clue = _first_of(found) or found[0]
    rank = writer.rank if clue.origin is None else _rank_called(clue.origin, ranks)
    return LogVerdict(True, None, rank if len(found) == 1 or writer.died is not None else None, clue.line)


def _nothing_known(ranks: Sequence[RankEvidence]) -> LogVerdict:
    found = _with(ranks, Role.COMPLAINED) or _with(ranks, Role.SUMMARY)
    if found and not any(each.clue(Role.STOPPED) for each in ranks):
        return LogVerdict(True, None, found[0][0].rank if len(ranks) == 1 else None, found[0][1].line)
    return LogVerdict(failed=any(each.exit_code for each in ranks))


def _with(ranks: Sequence[RankEvidence], role: Role) -> list[tuple[RankEvidence, Clue]]:
    return [(each, clue) for each in ranks if (clue := each.clue(role))]


def _own_error(ranks: Sequence[RankEvidence], role: Role) -> LogVerdict | None:
    found = _with(ranks, role)
    if not found:
        return None
    first = _first_of(found)
    writer, clue = first or found[0]
    rank = writer.rank if clue.origin is None else _rank_called(clue.origin, ranks)
    # When every rank makes the same mistake, the one that a log shows first has started nothing.
    everywhere = len(found) == len(ranks) > 1 and len({each.signature for _, each in found}) == 1
    if first is None or (everywhere and writer.died is None and clue.signature is not Signature.GPU_FAULT):
        rank = None
    return LogVerdict(True, clue.signature, rank, clue.line, certain=rank is not None)


def _first_of(found: list[tuple[RankEvidence, Clue]]) -> tuple[RankEvidence, Clue] | None:
    """Time breaks the tie: that of the lines if all have one, else that of the deaths."""
    times = [clue.time_of_day for _, clue in found if clue.time_of_day is not None]
    if len(times) < len(found):
        times = [math.inf if each.died is None else each.died for each, _ in found]
    elif max(times) - min(times) > _HALF_A_DAY:  # across midnight
        times = [(moment + _HALF_A_DAY) % (2 * _HALF_A_DAY) for moment in times]
    return found[times.index(min(times))] if times.count(min(times)) == 1 else None


def _silent_death(ranks: Sequence[RankEvidence], *, killed_only: bool) -> LogVerdict | None:
    mute = [each for each in ranks if not (each.complains or each.clue(Role.STOPPED))]
    killed = [each for each in mute if each.signal not in (None, *_TOLD_TO_STOP) or each.clue(Role.KILLED)]
    named = _named_ranks(ranks, Role.LOST_PEER)
    exited = [each for each in mute if each.exit_code and each.signal not in _TOLD_TO_STOP]
    # An unread log may hold a victim's complaint, so its exit code proves nothing unless a peer points at it.
    dead = killed if killed_only else [each for each in exited if each.scan or each.rank in named or len(ranks) == 1]
    if not dead:
        return None
    dead = [each for each in dead if each.rank in named] or dead
    first = min(dead, key=lambda each: math.inf if each.died is None else each.died)
    complaints = [clue for role in reversed(_CONSEQUENCES) for _, clue in _with(ranks, role)]
    signature = Signature.PEER_LOST if killed and len(ranks) > 1 else complaints[0].signature if complaints else None
    signature = SIGNATURES.get(first.signal or "", signature)
    if len(dead) > 1 and first.died is None:
        return LogVerdict(True, complaints[0].signature if complaints else SIGNATURES.get(first.signal or ""))
    if first.scan and not first.scan.tail and complaints:
        return LogVerdict(True, signature, first.rank, complaints[0].line)
    report = first.clue(Role.KILLED)
    return LogVerdict(
        True, signature, first.rank, report.line if report else first.scan.last_line if first.scan else None
    )


def _consequences_only(ranks: Sequence[RankEvidence]) -> LogVerdict | None:
    role = next((role for role in _CONSEQUENCES if _with(ranks, role)), None)
    if role is None:
        return None
    clue = _with(ranks, role)[0][1]
    quiet = [each for each in ranks if not each.complains]
    suspects = [each for each in quiet if each.rank in _named_ranks(ranks, role)]
    if role is Role.TIMED_OUT and all(each.scan and not each.scan.only_hosts for each in quiet):
        suspects = quiet
    left_early = [each for each in quiet if each.exit_code == 0]
    if role is Role.LOST_PEER and len(quiet) == len(left_early) == 1 and len(ranks) > 2:
        advice = "It left with exit code 0 while the others still needed it: look for uneven data, or an early return."
        last_line = left_early[0].scan.last_line if left_early[0].scan else None
        return LogVerdict(True, clue.signature, left_early[0].rank, last_line or clue.line, advice=advice)
    if len(suspects) != 1:
        return LogVerdict(True, clue.signature, None, clue.line)
    last_words = suspects[0].scan.last_line if suspects[0].scan and role is Role.TIMED_OUT else ""
    return LogVerdict(True, clue.signature, suspects[0].rank, last_words or clue.line)


def _named_ranks(ranks: Sequence[RankEvidence], role: Role) -> set[int | None]:
    return {_rank_called(host, ranks) for host in {clue.named for _, clue in _with(ranks, role) if clue.named}}


def _rank_called(host: str, ranks: Sequence[RankEvidence]) -> int | None:
    name = host if is_ip(host) else host.partition(".")[0]
    for each in ranks:
        if name in each.hosts or (each.scan and name == each.scan.address):
            return each.rank
    # StatefulSets and LWS end a pod's name with its rank. The MPI Operator counts its workers apart from the launcher.
    prefix, _, ordinal = name.rpartition("-")
    rank = whole_number(ordinal) if prefix and not prefix.endswith("worker") else None
    return rank if any(each.rank == rank and all(map(is_ip, each.hosts)) for each in ranks) else None
