"""`lwsctl gang timeline`."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import groupby

import click

from lwsctl.cli.options import cluster_options, namespace_option, one_namespace, open_client
from lwsctl.cli.output import coloured, folded, listed, output_option, show, warn
from lwsctl.cli.targets import GANG_OR_WORKLOAD
from lwsctl.engines.table import StartPhase
from lwsctl.errors import InputError
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.inputs.targets import TargetName
from lwsctl.inputs.times import later
from lwsctl.reports.names import one_gang
from lwsctl.reports.slow_starts import read_start_logs, who_holds_up
from lwsctl.reports.source import Source
from lwsctl.reports.timeline import Span, timeline
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.wording import counted, some_of, span

_BAR = 60
_MOST_LOGS = 256
_ALIKE_WITHIN = 0.05
"""Of the whole start."""
_MARKS = {
    StartPhase.QUEUED: ("q", "white"),
    StartPhase.SCHEDULING: ("s", "white"),
    StartPhase.PULLING: ("P", "magenta"),
    StartPhase.INITIALIZING: ("i", "white"),
    StartPhase.RENDEZVOUS: ("R", "yellow"),
    StartPhase.LOADING: ("L", "cyan"),
    StartPhase.COMPILING: ("C", "blue"),
    StartPhase.WARMING_UP: ("W", "green"),
    StartPhase.STARTING: (".", None),
}


@click.command("timeline")
@click.argument("target", metavar="GANG", type=GANG_OR_WORKLOAD)
@output_option()
@namespace_option
@cluster_options
def timeline_command(target: TargetName, output: str | None) -> None:
    """Show where the time of a gang's latest start went, or is going."""
    client = open_client()
    namespace = one_namespace(client)
    target = one_gang(client, namespace, target)
    snapshot = Source(client, namespace).gangs(target)
    if (gang := snapshot.finder.find(namespace, target.name)) is None:
        raise InputError(f"{target} is between two attempts; try again")
    running = [pod for pod in gang.pods.values() if pod.status.phase != "Pending"]
    logs = read_start_logs(client, running[:_MOST_LOGS], KNOWN_ACCELERATORS)
    if unread := len(running) - len(logs):
        warn([f"there is no log of {counted(unread, 'rank')}, so their engines' phases count as Starting"])
    by_rank = timeline(gang, snapshot.events_by_uid, logs, REAL_CLOCK.now())
    spans = [part for own in by_rank.values() for part in own]

    def lines() -> list[str]:
        slow = who_holds_up(gang, by_rank, logs)
        return [*_picture(gang.name, by_rank), *(["", *folded(slow)] if slow else [])]

    show(listed(spans, lines, f"{target} has no pod whose start took any time."), output)


def _picture(name: str, by_rank: Mapping[int, Sequence[Span]]) -> list[str]:
    spans = [part for own in by_rank.values() for part in own]
    began = min(part.start for part in spans)
    total = max(1.0, *((later(part.start, part.seconds) - began).total_seconds() for part in spans))
    is_over = all(part.done for part in spans)
    lines = [f"gang {name} {'took' if is_over else 'has been starting for'} {span(total)}", ""]
    for ranks in _folded_ranks(by_rank, total):
        own = by_rank[ranks[0]]
        label = f"rank{'s' if len(ranks) > 1 else ''} {_as_ranges(ranks)}"
        lines += [label, f"  {_bar(own, began, total)}", *folded(_in_words(own), "  ")]
    shown = {part.phase for part in spans}
    key = (f"{coloured(mark, colour)} {phase}" for phase, (mark, colour) in _MARKS.items() if phase in shown)
    return [*lines, "", "  ".join(key)]


def _seconds_by_phase(own: Sequence[Span]) -> dict[StartPhase, float]:
    return {phase: sum(part.seconds for part in own if part.phase is phase) for phase in StartPhase}


def _folded_ranks(by_rank: Mapping[int, Sequence[Span]], total: float) -> list[list[int]]:
    def are_alike(own: Sequence[Span], other: Sequence[Span]) -> bool:
        pairs = zip(_seconds_by_phase(own).values(), _seconds_by_phase(other).values(), strict=True)
        is_as_long = all(abs(one - another) <= max(1.0, _ALIKE_WITHIN * total) for one, another in pairs)
        return is_as_long and _going_on(own) == _going_on(other)

    groups: list[list[int]] = []
    for rank, own in by_rank.items():
        if group := next((group for group in groups if are_alike(own, by_rank[group[0]])), None):
            group.append(rank)
        else:
            groups.append([rank])
    return groups


def _going_on(own: Sequence[Span]) -> StartPhase | None:
    return own[-1].phase if own and not own[-1].done else None


def _as_ranges(ranks: Sequence[int]) -> str:
    runs = [list(run) for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    return some_of([f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs], 8)


def _bar(own: Sequence[Span], began: datetime, total: float) -> str:
    def column(moment: datetime) -> int:
        return round((moment - began).total_seconds() / total * _BAR)

    bar = " " * column(own[0].start) if own else ""
    for part in own:
        mark, colour = _MARKS[part.phase]
        bar += coloured(mark * (column(later(part.start, part.seconds)) - column(part.start)), colour)
    return bar + (">" if _going_on(own) else "|")


def _in_words(own: Sequence[Span]) -> str:
    return ", ".join(
        f"{phase} {span(seconds)}{' so far' if phase is _going_on(own) else ''}"
        for phase, seconds in _seconds_by_phase(own).items()
        if seconds >= 1 or phase is _going_on(own)
    )
