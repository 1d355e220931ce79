"""The verdict on a gang's logs, with the lines that support it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lwsctl.incidents.logs.advice import Reading, advice_for
from lwsctl.incidents.logs.ranks import RankEvidence
from lwsctl.incidents.logs.signatures import HINTS, Role, Signature

MOST_EVIDENCE_LINES = 30

_LINES_OF_ANOTHER_RANK = 5
_FEWEST_LINES_OF_A_RANK = 3


class RankLines(NamedTuple):
    rank: int
    lines: list[str]


@dataclass(frozen=True)
class LogVerdict:
    """`line` shows the failure, also where it names no rank. A `certain` one rests on a rank's own error."""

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
        if self.line:
            return "No known signature matches, and the logs do not show which rank was first."
        return "The logs do not say why." if self.failed else ""


def with_evidence(verdict: LogVerdict, ranks: Sequence[RankEvidence]) -> LogVerdict:
    """The culprit's block is first, then that of the rank that wrote the verdict's line, then the others'."""
    culprit = next((rank for rank in ranks if rank.rank == verdict.rank), None)
    candidates = [culprit, *ranks] if culprit else ranks
    writer = next((rank for rank in candidates if _wrote(rank, verdict.line)), None)
    blocks = _blocks(writer or culprit, candidates, verdict.line)
    order = dict.fromkeys(rank.rank for rank in (culprit, writer, *ranks) if rank)
    evidence = tuple(RankLines(rank, blocks[rank]) for rank in order if blocks.get(rank))
    signal = culprit.signal if culprit else None
    reading = Reading(
        signature=verdict.signature,
        rank=verdict.rank,
        line=verdict.line or "",
        signal=signal,
        shown_by=writer.rank if writer else verdict.rank,
        ranks=len(ranks),
    )
    return replace(verdict, signal=signal, advice=verdict.advice or advice_for(reading), evidence=evidence)


def _wrote(rank: RankEvidence, line: str | None) -> bool:
    clues = filter(None, map(rank.clue, Role))
    return rank.scan is not None and line in (rank.scan.last_line, *(clue.line for clue in clues))


def _blocks(main: RankEvidence | None, ranks: Sequence[RankEvidence], line: str | None) -> dict[int, list[str]]:
    """Shares the lines out: most to the `main` rank, and a few to each other while they last."""
    others = {rank.rank: rank for rank in ranks if rank is not main and rank.scan and rank.scan.tail}
    blocks, share = {}, max(_FEWEST_LINES_OF_A_RANK, MOST_EVIDENCE_LINES // max(1, len(others)))
    if main:
        blocks[main.rank] = main.block(MOST_EVIDENCE_LINES - min(2, len(others)) * _LINES_OF_ANOTHER_RANK, line)
        share = _LINES_OF_ANOTHER_RANK
    left = MOST_EVIDENCE_LINES - sum(map(len, blocks.values()))
    for number, rank in others.items():
        if left <= 0:
            break
        blocks[number] = rank.block(min(share, left))
        left -= len(blocks[number])
    return blocks
