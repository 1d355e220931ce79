"""`lwsctl incident`."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

import click

from lwsctl.cli.options import cluster_options, namespace_options
from lwsctl.cli.output import Result, output_option, show
from lwsctl.cli.source import dump_option, open_source
from lwsctl.cli.text import printable
from lwsctl.incidents.model import WholeIncident
from lwsctl.inputs.times import timestamp
from lwsctl.reports.incidents import as_json, find_incident
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.wording import counted, some_of, span

_MOST_MEMBERS = 32


@click.command("incident")
@click.argument("wanted", metavar="ID")
@output_option("markdown")
@dump_option
@namespace_options
@cluster_options
def command(wanted: str, filenames: tuple[str, ...], output: str | None) -> None:
    """Show one incident whole. lwsctl gang history lists the IDs."""
    incident, now = find_incident(open_source(filenames), wanted), REAL_CLOCK.now()
    show(Result(as_json(incident, now), lambda: _lines(incident, now, as_markdown=output == "markdown")), output)


def _lines(incident: WholeIncident, now: datetime, *, as_markdown: bool) -> Iterator[str]:
    title = printable(f"Incident {incident.id}: {incident.report.workload} in {incident.metadata.namespace}")
    yield f"# {title}" if as_markdown else title
    for heading, lines in _sections(incident, now):
        if shown := [printable(line.expandtabs()) for line in lines if line]:
            yield _as_markdown(heading, shown) if as_markdown else "\n  ".join([f"\n{heading}:", *shown])


def _as_markdown(heading: str, lines: Sequence[str]) -> str:
    """Fenced by more backticks than the text has in a row, so that no log line can get out."""
    fence = "`" * max([3, *(len(run) + 1 for line in lines for run in re.findall("`+", line))])
    return "\n".join([f"\n## {heading}\n", fence, *lines, fence])


def _sections(incident: WholeIncident, now: datetime) -> Iterator[tuple[str, Sequence[str]]]:
    report, culprit, where = incident.report, incident.report.culprit, f"-n {incident.metadata.namespace}"
    down = report.seconds_down(now)
    held = counted(report.accelerators, "accelerator")
    cost = f"Down for {span(down)}{' so far' if report.down_since else ''}, on {held}"
    yield (
        "Verdict",
        [
            f"Gang {report.gang}, revision {report.revision or 'unknown'}: {report.story}",
            f"It ended by {culprit.signal}" if culprit and culprit.signal else "",
            f"{counted(report.count, 'time')}, from {timestamp(report.first_seen)} to {timestamp(report.last_seen)}",
            cost if down else "",
        ],
    )
    for block in report.evidence:
        yield f"Evidence, rank {block.rank}", block.lines
    yield "Evidence", ["The log text has expired, or is not kept."] if report.text_dropped else []
    yield "Stacks", report.stacks
    members = sorted(report.members, key=lambda member: member.rank)[:_MOST_MEMBERS]
    ends = ("" if member.exit_code is None else f", exit code {member.exit_code}" for member in members)
    yield (
        "Members",
        [
            f"rank {member_report.rank}: {member_report.pod} on {member_report.node}{end}"
            for member_report, end in zip(members, ends, strict=True)
        ],
    )
    yield "Nodes", [some_of(report.nodes, _MOST_MEMBERS)]
    restarts = [f"Restarted the gang at {timestamp(moment)}" for moment in report.restarts]
    yield "What lwsctl did", restarts or ["Recorded it. Rollbacks and moves are in the workload's Events."]
    logs = f"lwsctl gang logs {where} {report.gang} --incident {incident.id}"
    yield (
        "What to do next",
        [report.hint, logs, f"lwsctl node describe {culprit.node}" if culprit and culprit.node else ""],
    )
