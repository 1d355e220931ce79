"""Splits a file that holds many ranks' lines by the prefix that kubectl, stern, srun, mpirun or pdsh gave each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lwsctl.errors import InputError
from lwsctl.incidents.logs.clues import Scan
from lwsctl.incidents.logs.scan import Scanner
from lwsctl.incidents.logs.wrappers import PIECE, STAMP, without_colours
from lwsctl.inputs.names import is_leading
from lwsctl.inputs.text import natural_order, whole_number

MOST_SOURCES = 20_000

_NAME = rb"[a-z][a-z0-9.-]*"
# A Job or a ReplicaSet ends a pod's name with five of these letters.
_RANDOM_SUFFIX = re.compile(r"(?<=\d)-[bcdfghjklmnpqrstvwxz2456789]{5}$")


@dataclass(frozen=True)
class Form:
    """One tool's way of marking lines. A file has it if that `share` of its first lines are so marked.

    Where a launcher made the file, the lines without a mark are the launcher's own.
    """

    prefix: bytes
    share: float
    of_pods: bool = False
    of_tasks: bool = False

    @property
    def mark(self) -> re.Pattern[bytes]:
        """A launcher's log may itself have come with the kubelet's timestamps."""
        return re.compile(rb"(?:" + STAMP.encode() + rb" )?" + self.prefix)

    @property
    def lines(self) -> re.Pattern[bytes]:
        """Its groups are a line's mark, if it has one, and the rest."""
        return re.compile(rb"(?:" + self.mark.pattern + rb")?(.*\n)")


_FORMS = (
    Form(rb"\[pod/(\S+/\S+)\] ?", 0, of_pods=True),  # [pod/vllm-0/main] from kubectl logs --prefix
    Form(rb"\[(?:\d+|\S+@\d+),(\d+)\]<std\w+>:", 0, of_tasks=True),  # [1,2]<stderr>: from mpirun
    Form(rb" *(\d{1,6}):(?: |(?=\r?\n))", 1 / 3, of_tasks=True),  # " 2: " from srun -l
    Form(rb"((?:\d+\.){3}\d+|[a-z][\w.-]*[\d-][\w.-]*): ", 1 / 3),  # "node-2: " from pdsh
    # "vllm-0 main " from stern, which puts the namespace first if it reads several
    Form(rb"((?:%s )?[a-z][a-z0-9.]*-[a-z0-9.-]+ %s)(?: |(?=\r?\n))" % (_NAME, _NAME), 0.7, of_pods=True),
)


class Source(NamedTuple):
    """Who wrote some of a file's lines: a pod, a host or a task. The launcher's name is empty."""

    name: str
    container: str = ""


def form_of(head: bytes) -> Form | None:
    """By the file's first lines."""
    head = without_colours(head)
    lines = [line + b"\n" for line in head.split(b"\n") if line.strip()]
    for form in _FORMS:
        marks = [match[1] for match in map(form.mark.match, lines) if match]
        # Numbered lists and backtraces look like marks, but never repeat.
        do_repeat = form.share == 0 or len(set(marks)) < len(marks)
        if marks and do_repeat and len(marks) >= form.share * len(lines):
            return form
    return None


def scan_merged(pieces: Iterable[bytes], form: Form) -> dict[Source, Scan]:
    scanners: defaultdict[bytes, Scanner] = defaultdict(Scanner)
    waiting: defaultdict[bytes, list[bytes]] = defaultdict(list)
    pattern, last_mark, waiting_bytes = form.lines, b"", 0

    def feed_all() -> None:
        for mark, lines in waiting.items():
            scanners[mark].feed(b"".join(lines))
        waiting.clear()

    for piece in pieces:
        for mark, line in pattern.findall(without_colours(piece)):
            if mark:
                last_mark = mark
            waiting[last_mark if form.of_pods else mark].append(line)
        waiting_bytes += len(piece)
        # A scanner works best on a whole piece, and memory is bounded by a piece for each.
        if waiting_bytes >= PIECE * min(len(waiting), 1024):
            feed_all()
            waiting_bytes = 0
        if max(len(waiting), len(scanners)) > MOST_SOURCES:
            raise InputError(f"its lines come from more than the limit of {MOST_SOURCES} ranks")
    feed_all()
    return {_source(mark.decode(errors="replace"), form): scanner.finish() for mark, scanner in scanners.items()}


def _source(mark: str, form: Form) -> Source:
    return Source(*re.split("[/ ]", mark)[-2:]) if form.of_pods and mark else Source(mark)


def ranks_by_name(names: Sequence[str], form: Form) -> dict[str, int]:
    """A task's number, or the ordinal in a pod's name. Where those do not tell, the place in order, leaders first."""
    if form.of_tasks:
        return {name: int(name) for name in names}
    if form.of_pods and (ordinals := _ordinals(names)):
        return ordinals
    in_order = sorted(names, key=lambda name: (not is_leading(name), natural_order(name)))
    return {name: place for place, name in enumerate(in_order)}


def hostname_of(name: str) -> str:
    """An Indexed Job's pod has its name without the random end."""
    return _RANDOM_SUFFIX.sub("", name)


def _ordinals(pods: Sequence[str]) -> dict[str, int] | None:
    """Of `train-0` and `train-1`, or of the LWS group `vllm-0` and `vllm-0-1`."""
    parts = {pod: hostname_of(pod).rpartition("-") for pod in pods}
    leaders = {stem for stem, _, _ in parts.values()}.intersection(pods)
    followers = {pod: (stem, whole_number(ordinal)) for pod, (stem, _, ordinal) in parts.items() if pod not in leaders}
    ordinals = dict.fromkeys(leaders, 0) | {pod: rank for pod, (_, rank) in followers.items() if rank is not None}
    is_one_gang = len({stem for stem, _ in followers.values()}) == 1 and len(set(ordinals.values())) == len(pods)
    return ordinals if is_one_gang else None
