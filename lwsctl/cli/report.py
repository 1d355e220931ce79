"""`lwsctl report`."""

import calendar
import csv
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import click

from lwsctl.cli.options import cluster_options, namespace_options
from lwsctl.cli.output import Result, output_option, show, table, warn
from lwsctl.cli.source import dump_option, open_source
from lwsctl.cli.text import printable
from lwsctl.incidents.history import KEPT_SECONDS
from lwsctl.incidents.model import INCIDENTS
from lwsctl.inputs.times import later, parse_duration, parse_time
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.reports.costs import KEYS, Cost, costs, sum_of, undercounts
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.wording import span

_BAR = 24
_CLOCKS_MAY_DIFFER_SECONDS = 3600
_LIKE_A_VALUE = re.compile(r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/.]?\d[\d/.-]*", re.I)


def _moment(_ctx: click.Context, _parameter: click.Parameter, text: str | None) -> datetime | None:
    """A time, a day in UTC, or a duration before now. As elsewhere, 0 is no limit."""
    if text is None or (seconds := parse_duration(text)) == 0:
        return None
    if seconds is not None:
        return REAL_CLOCK.now() - timedelta(seconds=seconds)
    if moment := parse_time(text):
        return moment
    raise click.BadParameter(f"{text!r} is not a duration such as 168h, a day such as 2026-06-15, or a time")


@click.command("report")
@click.option("--since", metavar="WHEN", callback=_moment, help="A day, a time, or how long ago, such as 168h.")
@click.option("--until", metavar="WHEN", callback=_moment, help="The same, for the window's end.")
@click.option("--month", type=click.DateTime(["%Y-%m"]), metavar="YYYY-MM", help="One month, in UTC.")
@click.option("--by", type=click.Choice(list(KEYS)), default="workload", show_default=True)
@dump_option
@output_option("csv")
@namespace_options
@cluster_options
def command(by: str, filenames: tuple[str, ...], output: str | None, **window: datetime | None) -> None:
    """Say what has cost the most accelerator time, worst first. An outage counts for its part within the window."""
    now = REAL_CLOCK.now()
    since, until = _window(now, **window)
    incidents = open_source(filenames).incidents(INCIDENTS)
    rows = costs(incidents, by, since, until, now)
    warn(undercounts(incidents, since))
    oldest = min((incident.report.last_seen for incident in incidents), default=now)
    if LONG_AGO < since < min(oldest, now - timedelta(seconds=KEPT_SECONDS)):
        warn([f"incidents are kept for {span(KEPT_SECONDS)} by default, so the window's earlier ones may be gone"])
    if output == "csv":
        _write_csv(by, rows)
        return
    header = (by.upper(), "INCIDENTS", "DOWN", "ACCELERATOR-HOURS", "SHARE")
    cells = [(*_cells(row), _bar(row, rows[0])) for row in rows]
    total = sum_of(rows)

    def lines() -> list[str]:
        return table(header, [*cells, (*_cells(sum_of(rows, "TOTAL")), " ")])

    show(Result({"items": rows, "total": total}, lines, nothing=None if rows else "No incidents found."), output)


def _window(
    now: datetime, *, since: datetime | None, until: datetime | None, month: datetime | None
) -> tuple[datetime, datetime]:
    if month and (since or until):
        raise click.UsageError("give --month, or else --since and --until")
    if month:
        first = month.replace(tzinfo=UTC)
        return first, later(first, 86400 * calendar.monthrange(month.year, month.month)[1])
    if since and until and since >= until:
        raise click.UsageError("--since must come before --until")
    return since or LONG_AGO, until or later(now, _CLOCKS_MAY_DIFFER_SECONDS)


def _cells(row: Cost) -> tuple[object, ...]:
    return row.key, row.incidents, span(row.down_seconds), f"{row.accelerator_hours:.2f}"


def _write_csv(by: str, rows: Sequence[Cost]) -> None:
    """With no total, which a sum over the column would count twice."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow((by, "incidents", "downSeconds", "acceleratorHours"))
    for row in rows:
        writer.writerow((_as_text(row.key), row.incidents, row.down_seconds, row.accelerator_hours))


def _as_text(name: str) -> str:
    """A spreadsheet would take `=cmd` for a formula, `1e5` for a number and `mar-1` for a date."""
    is_plain = name[:1].isalpha() and not _LIKE_A_VALUE.fullmatch(name)
    return printable(name) if is_plain else f"'{printable(name)}"


def _bar(row: Cost, worst: Cost) -> str:
    """By downtime, where no accelerator was lost."""
    by_hours = worst.accelerator_hours > 0
    share = (
        row.accelerator_hours / worst.accelerator_hours if by_hours else row.down_seconds / max(1, worst.down_seconds)
    )
    return "#" * max(1, round(_BAR * share))
