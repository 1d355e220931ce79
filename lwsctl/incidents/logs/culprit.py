"""Chooses the rank that started a failure. A wrong culprit is worse than none. It is pure."""

import re
from collections import defaultdict
from collections.abc import Sequence

from lwsctl.incidents.logs.clues import Clue
from lwsctl.incidents.logs.ranks import (
    TOLD_TO_STOP,
    Finding,
    RankEvidence,
    clearly_first,
    findings_of,
    named_ranks,
    odd_one_out,
    position_of_earliest,
)
from lwsctl.incidents.logs.signals import SIGNATURES
from lwsctl.incidents.logs.signatures import CONSEQUENCES, Role, Signature
from lwsctl.incidents.logs.verdict import LogVerdict, with_evidence
from lwsctl.incidents.logs.weighing import is_ordinary, may_follow_from_a_peer

_PYTHON_FRAME = re.compile(r'File "([^"]+)", line \d+ in (\S+)')
# An engine that waits for its workers cannot tell whether the slow one is in another pod or in its own.
_WAITS_FOR_ITS_WORKERS = re.compile(r"(?i)rpc call to|RayChannelTimeoutError|self\.watchdog_timeout")
_OF_ONE_SIZE = ("BROADCAST", "ALLREDUCE", "REDUCE")
_BETWEEN_TWO_RANKS = ("SEND", "RECV", "COALESCED")

_LEFT_EARLY = "It left with exit code 0 while the others still needed it: look for uneven data, or an early return."
_WAITED_ALONE = (
    "It waited in a collective after all the others had finished: look for a call that only this rank makes."
)
_ONE_OF_TWO = "One rank finished while the other waited for it: look for uneven data, or a call that only one makes."
_OTHER_OPERATIONS = "The ranks made different collective calls at the same step: look for a branch that only some take."

Ranks = Sequence[RankEvidence]


def judge(ranks: Ranks) -> LogVerdict:
    """A rank's own error comes first, then a silent death, then the rank that the others awaited."""
    tracebacks = findings_of(ranks, Role.TRACEBACK)
    of_connections = [finding for finding in tracebacks if may_follow_from_a_peer(finding.clue)]
    found = (
        _own_error(findings_of(ranks, Role.LOCAL), ranks)
        or _own_error([finding for finding in tracebacks if finding not in of_connections], ranks)
        or _out_of_step(ranks)
        or _native_crash(ranks)
        or _ended_from_outside(ranks)
        or _silent_death(ranks, killed_only=True)
        or _own_error(of_connections, ranks)
        or _last_complaint(ranks)
        or _silent_death(ranks, killed_only=False)
        or _consequences_only(ranks)
        or _nothing_known(ranks)
    )
    return with_evidence(found, ranks)


def _own_error(findings: list[Finding], ranks: Ranks) -> LogVerdict | None:
    if not findings:
        return None
    first = _first_error(findings, ranks)
    rank = first.rank_among(ranks) if first else None
    clue = (first or findings[0]).clue
    return LogVerdict(True, clue.signature, rank, clue.line, certain=rank is not None)


def _first_error(findings: list[Finding], ranks: Ranks) -> Finding | None:
    """Of several ranks that each have an error of their own, the one to name."""
    if len(findings) == 1:
        return findings[0]
    faults = [finding for finding in findings if finding.clue.signature is Signature.GPU_FAULT]
    if faults:  # one spreads over NVLink in under a second, in the same words, so only the time can tell
        return clearly_first(faults, lead=0)
    if len({finding.gist for finding in findings}) > 1:
        odd = odd_one_out({finding.writer.rank: finding.gist for finding in findings})
        ended = [finding for finding in findings if finding.writer.exit_code]
        apart = [finding for finding in findings if finding.writer.rank == odd]
        return clearly_first(findings) or next((only[0] for only in (apart, ended) if len(only) == 1), None)
    # The same error in each. Saved logs of a mistake that all ranks make name none, since none started it.
    is_everywhere = len(findings) == len(ranks)
    ended = [finding for finding in findings if finding.writer.died is not None]
    if is_everywhere and not ended:
        return None
    is_surely_their_own = is_everywhere or findings[0].clue.signature is not None or bool(ended)
    return clearly_first(findings) or ((ended or findings)[0] if is_surely_their_own else None)


def _out_of_step(ranks: Ranks) -> LogVerdict | None:
    timeouts = [
        finding
        for finding in findings_of(ranks, Role.TIMED_OUT)
        if finding.clue.signature is Signature.COLLECTIVE_TIMEOUT
        and not _WAITS_FOR_ITS_WORKERS.search(finding.clue.line)
    ]
    mismatches = [clue for _, clue in findings_of(ranks, Role.MISMATCHED)]
    said_so = LogVerdict(True, mismatches[0].signature, None, mismatches[0].line) if mismatches else None
    return _lone_waiter(timeouts, ranks) or _unequal_collectives(timeouts) or said_so


def _lone_waiter(timeouts: list[Finding], ranks: Ranks) -> LogVerdict | None:
    finished = [rank for rank in ranks if rank.exit_code == 0 and not any(map(rank.clue, Role))]
    if len(timeouts) != 1 or not finished or len(finished) != len(ranks) - 1:
        return None
    waiter, clue = timeouts[0]
    if len(finished) == 1:
        return LogVerdict(True, Signature.COLLECTIVE_MISMATCH, None, clue.line, advice=_ONE_OF_TWO)
    return LogVerdict(True, Signature.COLLECTIVE_MISMATCH, waiter.rank, clue.line, advice=_WAITED_ALONE)


def _unequal_collectives(timeouts: list[Finding]) -> LogVerdict | None:
    """The rank that aborts may be the one that was sent too much, so only an odd call names a rank."""
    callers: defaultdict[str, defaultdict[tuple[str, str], set[int]]] = defaultdict(lambda: defaultdict(set))
    for writer, _ in timeouts:
        for number, operation, size in sorted(writer.scan.collectives if writer.scan else ()):
            if operation not in _BETWEEN_TWO_RANKS:
                callers[number][operation, size if operation in _OF_ONE_SIZE else ""].add(writer.rank)
    calls = next((calls for calls in callers.values() if len(calls) > 1), None)
    if calls is None:
        return None
    alone = [ranks for ranks in calls.values() if len(ranks) == 1]
    is_in_one_pod = len(set().union(*calls.values())) == 1
    rank = min(alone[0]) if is_in_one_pod or (len(calls), len(alone)) == (2, 1) else None
    clue = next(clue for writer, clue in timeouts if rank in (None, writer.rank))
    advice = _OTHER_OPERATIONS if len({operation for operation, _ in calls}) > 1 else ""
    return LogVerdict(True, Signature.COLLECTIVE_MISMATCH, rank, clue.line, advice=advice)


def _native_crash(ranks: Ranks) -> LogVerdict | None:
    """Where several were aborted to get their stacks, it is the one that stood somewhere else than all the others."""
    findings = findings_of(ranks, Role.CRASHED)
    if not findings:
        return None
    faulted = [finding for finding in findings if finding.writer.signal != "SIGABRT"]
    if len(findings) > 1 and not faulted:
        stacks = {writer.rank: tuple(_PYTHON_FRAME.findall("\n".join(clue.after)))[:1] for writer, clue in findings}
        if any(stacks.values()):
            odd = odd_one_out(stacks)
            line = next(clue.line for writer, clue in findings if odd in (None, writer.rank))
            return LogVerdict(True, Signature.STALLED if odd is not None else Signature.NATIVE_CRASH, odd, line)
    first = clearly_first(faulted or findings)
    writer, clue = first or findings[0]
    signature = SIGNATURES.get(writer.signal or "", Signature.NATIVE_CRASH)
    return LogVerdict(True, signature, first.rank_among(ranks) if first else None, clue.line)


def _ended_from_outside(ranks: Ranks) -> LogVerdict | None:
    """A time limit, a preemption or a node that failed. Only the last of these may have a rank."""
    findings = findings_of(ranks, Role.ENDED)
    if not findings:
        return None
    named = named_ranks(ranks, Role.ENDED) - {None}
    return LogVerdict(True, None, named.pop() if len(named) == 1 else None, findings[0].clue.line)


def _silent_death(ranks: Ranks, *, killed_only: bool) -> LogVerdict | None:
    """A rank that ended without a complaint, though nobody had told it to stop."""
    silent = [rank for rank in ranks if not (rank.complains or rank.was_stopped or rank.signal in TOLD_TO_STOP)]
    missed_by_peers = named_ranks(ranks, Role.LOST_PEER)
    killed = [rank for rank in silent if rank.signal or rank.clue(Role.KILLED)]
    # An unread log may hold a victim's complaint, so its exit code proves nothing unless a peer points at it.
    exited = [
        rank for rank in silent if rank.exit_code and (rank.scan or rank.rank in missed_by_peers or len(ranks) == 1)
    ]
    dead = killed if killed_only else exited
    if not dead:
        return None
    dead = [rank for rank in dead if rank.rank in missed_by_peers] or dead
    complaints = (clue for role in reversed(CONSEQUENCES) for _, clue in findings_of(ranks, role))
    complaint = next(complaints, None)

    position = position_of_earliest([rank.died for rank in dead])
    if position is None:  # they died together, so none can be named
        return LogVerdict(True, complaint.signature if complaint else SIGNATURES.get(dead[0].signal or ""))
    first = dead[position]
    signature = SIGNATURES.get(first.signal or "")
    if signature is None and len(ranks) > 1:
        # How it died says nothing, so the verdict is what that did to its peers.
        of_peers = complaint.signature if complaint else None
        signature = Signature.PEER_LOST if killed else of_peers
    return LogVerdict(True, signature, first.rank, _last_words(first, complaint))


def _last_words(dead: RankEvidence, complaint: Clue | None) -> str | None:
    if report := dead.clue(Role.KILLED):
        return report.line
    if dead.scan is None:
        return None
    return dead.scan.last_line or (complaint.line if complaint else "")


def _last_complaint(ranks: Ranks) -> LogVerdict | None:
    """An error line counts as fatal in a rank that failed, and did not say that it had lost a peer."""
    failed = [rank for rank in ranks if rank.exit_code or rank.clue(Role.SUMMARY)]
    findings = findings_of([rank for rank in failed if not (rank.complains or rank.was_stopped)], Role.COMPLAINED)
    if not findings:
        return None
    first = _first_error(findings, ranks)
    return LogVerdict(True, None, first.rank_among(ranks) if first else None, (first or findings[0]).clue.line)


def _consequences_only(ranks: Ranks) -> LogVerdict | None:
    role = next((role for role in CONSEQUENCES if findings_of(ranks, role)), None)
    if role is None:
        return None
    clue = findings_of(ranks, role)[0].clue
    quiet = [rank for rank in ranks if not rank.complains]
    if role is Role.LOST_PEER and len(quiet) == 1 and quiet[0].exit_code == 0 and len(ranks) > 2:
        last_line = quiet[0].scan.last_line if quiet[0].scan else None
        return LogVerdict(True, clue.signature, quiet[0].rank, last_line or clue.line, advice=_LEFT_EARLY)
    named = named_ranks(ranks, role)
    suspects = [rank for rank in quiet if rank.rank in named]
    # Where a launcher relays what the ranks write, their own logs are quiet whatever befalls them.
    would_have_spoken = clue.origin is None and all(rank.scan and not rank.scan.only_hosts for rank in quiet)
    if role is Role.TIMED_OUT and would_have_spoken and not _WAITS_FOR_ITS_WORKERS.search(clue.line):
        suspects = quiet
    if len(suspects) != 1:
        return LogVerdict(True, clue.signature, None, clue.line)
    last_words = suspects[0].scan.last_line if suspects[0].scan and role is Role.TIMED_OUT else ""
    return LogVerdict(True, clue.signature, suspects[0].rank, last_words or clue.line)


def _nothing_known(ranks: Ranks) -> LogVerdict:
    has_failed = any(rank.exit_code for rank in ranks)
    if stops := findings_of(ranks, Role.STOPPED):
        return LogVerdict(has_failed, line=stops[0].clue.line)
    summaries = findings_of(ranks, Role.SUMMARY)
    complaints = findings_of(ranks, Role.COMPLAINED)
    if not (has_failed or summaries):
        complaints = [found for found in complaints if found.writer.hangs or _is_the_end(found)]
    if not (findings := complaints or summaries):
        return LogVerdict(has_failed)
    return LogVerdict(True, None, findings[0].writer.rank if len(ranks) == 1 else None, findings[0].clue.line)


def _is_the_end(complaint: Finding) -> bool:
    """Where nothing says that a rank failed, an error line shows it only if nothing ordinary follows."""
    return not any(map(is_ordinary, complaint.clue.after))
