"""Chooses the rank that started a failure. A wrong culprit is worse than none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lwsctl.incidents.logs.scan import Clue, Scan
from lwsctl.incidents.logs.signatures import HINTS, Role, Signature
from lwsctl.inputs.text import is_ip, whole_number

_KILLED_BY_SIGNAL = (137, 139, -9, -11)
_TOLD_TO_STOP = (130, 143, -2, -15)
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


@dataclass(frozen=True)
class LogVerdict:
    """`line` shows the failure, also where it names no rank. One that is `certain` will not change with more logs."""

    failed: bool
    signature: Signature | None = None
    rank: int | None = None
    line: str | None = None
    certain: bool = False

    @property
    def hint(self) -> str:
        if self.signature:
            return HINTS[self.signature]
        if self.rank is not None:
            return f"No known signature matches. Read the log of rank {self.rank}."
        return "The logs do not say why." if self.failed else ""


def judge(ranks: Sequence[RankEvidence]) -> LogVerdict:
    """A known local error comes first, then an unknown one, then a silent death, then the rank that others awaited."""
    return (
        _own_error(ranks, Role.LOCAL)
        or _own_error(ranks, Role.TRACEBACK)
        or _silent_death(ranks)
        or _consequences_only(ranks)
        or LogVerdict(failed=any(each.exit_code for each in ranks))
    )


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


def _silent_death(ranks: Sequence[RankEvidence]) -> LogVerdict | None:
    mute = [each for each in ranks if not (each.complains or each.clue(Role.STOPPED))]
    killed = [each for each in mute if each.exit_code in _KILLED_BY_SIGNAL or each.clue(Role.KILLED)]
    named = _named_ranks(ranks, Role.LOST_PEER)
    exited = [each for each in mute if each.exit_code and each.exit_code not in _TOLD_TO_STOP]
    # An unread log may hold a victim's complaint, so its exit code proves nothing unless a peer points at it.
    dead = killed or [each for each in exited if each.scan or each.rank in named or len(ranks) == 1]
    if not dead:
        return None
    dead = [each for each in dead if each.rank in named] or dead
    first = min(dead, key=lambda each: math.inf if each.died is None else each.died)
    complaints = [clue for role in reversed(_CONSEQUENCES) for _, clue in _with(ranks, role)]
    signature = Signature.PEER_LOST if killed and len(ranks) > 1 else complaints[0].signature if complaints else None
    if len(dead) > 1 and first.died is None:
        return LogVerdict(True, complaints[0].signature if complaints else None)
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
