"""The recorder's judgement, on logs that someone saved."""

import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lwsctl.errors import InputError
from lwsctl.incidents.logs.clues import Scan
from lwsctl.incidents.logs.culprit import judge
from lwsctl.incidents.logs.merged import Form, Source, form_of, hostname_of, ranks_by_name, scan_merged
from lwsctl.incidents.logs.ranks import RankEvidence
from lwsctl.incidents.logs.scan import scan_pieces
from lwsctl.incidents.logs.signals import exit_code_of, signal_in
from lwsctl.incidents.logs.signatures import Role, Signature
from lwsctl.incidents.logs.verdict import LogVerdict, with_evidence
from lwsctl.incidents.logs.wrappers import pieces_of
from lwsctl.incidents.stalls.dumps import Collected, Process, read_dump
from lwsctl.incidents.stalls.stacks import StackVerdict, judge_stacks
from lwsctl.inputs.files import MIB, naming_input, open_text_stream, read_input
from lwsctl.inputs.text import natural_order, whole_number

LAUNCHER = -1
"""Stands for the rank of the lines that srun, mpirun or pdsh wrote itself."""

_PIECES_THAT_SHOW_THE_FORM = 4


@dataclass
class SavedLogs:
    """By rank. `names` has each one's pod or host where a merged file gives it, and `files` its file where not."""

    scans: dict[int, Scan] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
    launcher: Scan | None = None

    def label_of(self, rank: int) -> str | None:
        return self.names.get(rank) or self.files.get(rank)


def assign_ranks(arguments: Sequence[str]) -> dict[int, str]:
    """Files by rank, from `[RANK=]FILE`. Those without a rank count from 0 in natural order, as a glob may not."""
    files: dict[int, str] = {}
    unranked = []
    for argument in arguments:
        rank, filename = _rank_and_file(argument)
        if rank is None:
            unranked.append(argument)
        elif files.setdefault(rank, filename) != filename:
            raise InputError(f"rank {rank} is given two files")
    if sorted(unranked) == unranked:  # a shell puts rank-10 before rank-2
        unranked.sort(key=natural_order)
    free = (rank for rank in itertools.count() if rank not in files)
    return dict(sorted((files | dict(zip(free, unranked, strict=False))).items()))


def _rank_and_file(argument: str) -> tuple[int | None, str]:
    prefix, equals, filename = argument.partition("=")
    return (whole_number(prefix) if equals else None), filename


def read_logs(arguments: Sequence[str]) -> SavedLogs:
    """Each file is one rank's, unless none is given a rank and all have the same tool's prefixes."""
    files = assign_ranks(arguments)
    may_split = all(_rank_and_file(argument)[0] is None for argument in arguments)
    read = {rank: _read_file(filename, may_split) for rank, filename in files.items()}
    forms = {form for form, sources in read.values() if any(scan.tail for scan in sources.values())}
    if may_split and len(forms) == 1 and (form := forms.pop()):
        return _by_source([sources for own_form, sources in read.values() if own_form], form)
    scans = {}
    for rank, (form, sources) in read.items():
        if may_split and form and not form.of_pods and files[rank] != "-":
            # Beside its workers' own logs, a launcher's is one rank's, and its prefixes tell what it relays.
            _, sources = _read_file(files[rank], may_split=False)
        scans[rank] = _most_telling(list(sources.values()))
    return SavedLogs(scans, files=files)


def relayed_in(text: str) -> SavedLogs | None:
    """By rank, if it is the log of mpirun, srun or pdsh."""
    pieces = list(pieces_of(io.StringIO(text)))
    form = form_of(b"".join(pieces[-_PIECES_THAT_SHOW_THE_FORM:]))
    try:
        return _by_source([scan_merged(pieces, form)], form) if form and not form.of_pods else None
    except InputError:
        return None


def _read_file(filename: str, may_split: bool) -> tuple[Form | None, dict[Source, Scan]]:
    with naming_input(filename), open_text_stream(filename) as stream:
        rest = pieces_of(stream)
        head = list(itertools.islice(rest, _PIECES_THAT_SHOW_THE_FORM))
        pieces: Iterator[bytes] = itertools.chain(head, rest)
        form = form_of(b"".join(head))
        if form and (may_split or form.of_pods):
            return form, scan_merged(pieces, form)
        return None, {Source(""): scan_pieces(pieces)}


def _by_source(files: Sequence[Mapping[Source, Scan]], form: Form) -> SavedLogs:
    """A rank may have several containers, or its output in one file and its errors in another."""
    by_name: dict[str, list[Scan]] = {}
    for sources in files:
        for source, scan in sources.items():
            by_name.setdefault(source.name, []).append(scan)
    unmarked = by_name.pop("", None)
    ranks = ranks_by_name(list(by_name), form)
    return SavedLogs(
        scans={ranks[name]: _most_telling(scans) for name, scans in by_name.items()},
        names={} if form.of_tasks else {rank: name for name, rank in ranks.items()},
        launcher=_most_telling(unmarked) if unmarked and not form.of_pods else None,
    )


def _most_telling(scans: Sequence[Scan]) -> Scan:
    def worth(scan: Scan) -> tuple[int, int]:
        clue = scan.best_clue
        return (clue.role.value if clue else len(Role) + 1), -len(scan.tail)

    return min(scans, key=worth, default=Scan())


def judge_logs(
    logs: SavedLogs,
    exit_codes: Mapping[int, int],
    addresses: Mapping[int, str],
    stacks: StackVerdict | None,
    *,
    stalled: bool,
) -> LogVerdict:
    """A rank that has an exit code or an address, and no log, is one whose log is lost."""
    exit_codes = {**_exits_seen_by(logs.launcher), **exit_codes}
    ranks = [
        RankEvidence(
            rank,
            logs.scans.get(rank),
            exit_codes.get(rank),
            hosts=tuple(filter(None, (addresses.get(rank), hostname_of(logs.names.get(rank, ""))))),
            hangs=stalled,
        )
        for rank in sorted({*logs.scans, *exit_codes, *addresses})
    ]
    found = _with_launcher(judge(ranks), logs.launcher, ranks)
    return _as_a_stall(found, stacks, ranks) if stalled else found


def _exits_seen_by(launcher: Scan | None) -> dict[int, int]:
    killed = launcher.clues.get(Role.KILLED) if launcher else None
    if killed is None or killed.killed_task is None:
        return {}
    return {killed.killed_task: exit_code_of(signal_in(killed.line) or "SIGKILL")}


def _with_launcher(found: LogVerdict, scan: Scan | None, ranks: Sequence[RankEvidence]) -> LogVerdict:
    """The launcher's own lines count where the ranks' show nothing, or only what followed from outside."""
    if scan is None or not scan.clues or found.certain or (found.line and Role.ENDED not in scan.clues):
        return found
    launcher = RankEvidence(LAUNCHER, scan)
    said = judge([launcher, *ranks])
    if said.rank != LAUNCHER:
        return said
    return with_evidence(LogVerdict(True, said.signature, None, said.line), [launcher, *ranks])


def judge_stack_files(files: Mapping[int, str], stopped: int | None) -> StackVerdict:
    """py-spy does not say that a process is stopped, so the caller may."""
    members = {rank: read_input(filename, 16 * MIB, read_dump) for rank, filename in files.items()}
    if stopped is not None:
        looks = members.get(stopped, Collected()).looks or ((Process(),),)
        stopped_looks = (tuple(Process(process.pid, "T", process.threads) for process in look) for look in looks)
        members[stopped] = Collected(tuple(stopped_looks))
    return judge_stacks(members)


def _as_a_stall(of_logs: LogVerdict, of_stacks: StackVerdict | None, ranks: Sequence[RankEvidence]) -> LogVerdict:
    """A rank's own error in the logs explains a hang better than any stack."""
    if of_stacks and of_stacks.rank is not None and not of_logs.certain:
        advice = f"Rank {of_stacks.rank}: {of_stacks.why}."
        verdict = LogVerdict(True, of_logs.signature or Signature.STALLED, of_stacks.rank, of_stacks.why, advice=advice)
        return with_evidence(verdict, ranks)
    return of_logs if of_logs.failed and of_logs.line else replace(of_logs, failed=True, signature=Signature.STALLED)
