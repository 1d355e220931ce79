"""The recorder's judgement, on logs that someone saved."""

import itertools
from collections.abc import Mapping, Sequence

from lwsctl.errors import InputError
from lwsctl.incidents.logs.culprit import RankEvidence
from lwsctl.incidents.logs.scan import Scan, scan_log
from lwsctl.inputs.files import naming_input, open_text_stream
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


def _scan_file(filename: str) -> Scan:
    with naming_input(filename), open_text_stream(filename) as stream:
        return scan_log(stream)
