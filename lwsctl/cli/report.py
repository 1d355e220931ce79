"""`lwsctl report`."""

from datetime import timedelta

import click

from lwsctl.cli.options import DURATION, chosen_namespace, cluster_options, namespace_options, open_client
from lwsctl.cli.output import listed, output_option, show, table, warn
from lwsctl.incidents.model import INCIDENTS
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.reports.costs import KEYS, Cost, costs, undercounts
from lwsctl.reports.incidents import read_incidents
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.wording import span

_BAR = 24


@click.command("report")
@click.option("--since", type=DURATION, help="Only this far back, such as 168h. By default all that is kept.")
@click.option("--by", type=click.Choice(list(KEYS)), default="workload", show_default=True)
@output_option()
@namespace_options
@cluster_options
def command(since: float | None, by: str, output: str | None) -> None:
    """Say which workloads, causes or nodes have cost the most accelerator time, worst first."""
    client, now = open_client(), REAL_CLOCK.now()
    incidents = read_incidents(client, INCIDENTS, chosen_namespace(client))
    start = now - timedelta(seconds=since) if since else LONG_AGO
    rows = costs(incidents, by, start, now)
    warn(undercounts(incidents, start))
    header = (by.upper(), "INCIDENTS", "DOWN", "ACCELERATOR-HOURS", "SHARE")
    cells = [
        (row.key, row.incidents, span(row.down_seconds), f"{row.accelerator_hours:.2f}", _bar(row, rows[0]))
        for row in rows
    ]
    show(listed(rows, lambda: table(header, cells), "No incidents found."), output)


def _bar(row: Cost, worst: Cost) -> str:
    """By downtime, where no accelerator was lost."""
    by_hours = worst.accelerator_hours > 0
    share = (
        row.accelerator_hours / worst.accelerator_hours if by_hours else row.down_seconds / max(1, worst.down_seconds)
    )
    return "#" * max(1, round(_BAR * share))
