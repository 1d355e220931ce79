"""The recorder's judgement, on logs that someone saved."""

import itertools
from collections.abc import Mapping, Sequence

from lwsctl.errors import InputError
from lwsctl.incidents.logs.culprit import LogVerdict, RankEvidence, with_evidence
from lwsctl.incidents.logs.scan import Scan, scan_log
from lwsctl.incidents.logs.signatures import Signature
from lwsctl.incidents.stalls.stacks import Collected, Process, StackVerdict, judge_stacks, read_dump
from lwsctl.inputs.files import MIB, naming_input, open_text_stream, read_input
from lwsctl.inputs.text import natural_order, whole_number


def assign_ranks(arguments: Sequence[str]) -> dict[int, str]:
    """Files by rank, from `[RANK=]FILE`. Those without a rank count from 0 in natural order, as a glob may not."""
    files: dict[int, str] = {}
    unranked = []
    for argument in arguments:
        prefix, equals, filename = argument.partition("=")
        rank = whole_number(prefix) if equals else None
        if rank is None:
            unranked.append(argument)
        elif files.setdefault(rank, filename) != filename:
            raise InputError(f"rank {rank} is given two files")
    if sorted(unranked) == unranked:  # a shell puts rank-10 before rank-2
        unranked.sort(key=natural_order)
    free = (rank for rank in itertools.count() if rank not in files)
    return dict(sorted((files | dict(zip(free, unranked, strict=False))).items()))


def read_ranks(
    files: Mapping[int, str], exit_codes: Mapping[int, int], addresses: Mapping[int, str]
) -> list[RankEvidence]:
    """A rank that has an exit code or an address, and no file, is one whose log is lost."""
    return [
        RankEvidence(
            rank,
            _scan_file(files[rank]) if rank in files else None,
            exit_codes.get(rank),
            (addresses[rank],) if rank in addresses else (),
        )
        for rank in sorted({*files, *exit_codes, *addresses})
    ]


def judge_stack_files(files: Mapping[int, str], stopped: int | None) -> StackVerdict:
    """py-spy does not say that a process is stopped, so the caller may."""
    members = {rank: read_input(filename, 16 * MIB, read_dump) for rank, filename in files.items()}
    if stopped is not None:
        looks = members.get(stopped, Collected()).looks or ((Process(),),)
        members[stopped] = Collected(tuple(tuple(Process(it.pid, "T", it.threads) for it in look) for look in looks))
    return judge_stacks(members)


def as_a_stall(of_logs: LogVerdict, of_stacks: StackVerdict | None, ranks: Sequence[RankEvidence]) -> LogVerdict:
    """A rank's own error in the logs explains a hang better than any stack."""
    if of_logs.rank is not None and (of_logs.certain or of_stacks is None or of_stacks.rank is None):
        return of_logs
    rank, why = (of_stacks.rank, of_stacks.why) if of_stacks else (None, None)
    advice = f"Rank {rank}: {why}." if rank is not None else ""
    return with_evidence(LogVerdict(True, of_logs.signature or Signature.STALLED, rank, why, advice=advice), ranks)


def _scan_file(filename: str) -> Scan:
    with naming_input(filename), open_text_stream(filename) as stream:
        return scan_log(stream)
