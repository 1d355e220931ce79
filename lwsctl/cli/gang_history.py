"""`lwsctl gang history` and `gang logs`."""

from datetime import timedelta

import click

from lwsctl.cli.options import (
    DURATION,
    cluster_options,
    namespace_option,
    namespace_options,
    one_namespace,
    only_once,
)
from lwsctl.cli.output import age, listed, note, output_option, show, table
from lwsctl.cli.source import dump_option, open_source
from lwsctl.cli.targets import GANG_OR_WORKLOAD
from lwsctl.cli.text import printable
from lwsctl.incidents.model import Incident
from lwsctl.inputs.targets import TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.types.meta import join_key
from lwsctl.reports.incidents import as_json, kept_log, read_history, with_id
from lwsctl.runtime.clock import REAL_CLOCK


@click.command()
@click.argument("target", metavar="[GANG|WORKLOAD]", required=False, type=GANG_OR_WORKLOAD)
@click.option("--since", type=DURATION, help="Only this far back, such as 24h.")
@click.option(
    "--node", metavar="NAME", help="Only those whose culprit was on this node, or that ran there and have none."
)
@dump_option
@output_option()
@namespace_options
@cluster_options
def history(
    target: TargetName | None, since: float | None, node: str | None, filenames: tuple[str, ...], output: str | None
) -> None:
    """List incidents, newest first: what failed, how often, and which rank started it."""
    source, now = open_source(filenames), REAL_CLOCK.now()
    incidents = read_history(source, target, since=now - timedelta(seconds=since) if since else None, node=node)

    def lines() -> list[str]:
        header = ("ID", "GANG", "LAST (UTC)", "COUNT", "CAUSE", "RANK", "NODE", "REVISION")
        rows = [_row(incident, with_namespace=source.namespace is None) for incident in incidents]
        culprits = [incident.report.culprit for incident in incidents]
        return table(header, rows, notes=[[culprit.line or ""] if culprit else [] for culprit in culprits])

    show(listed([as_json(incident, now) for incident in incidents], lines, "No incidents found."), output)


def _row(incident: Incident, *, with_namespace: bool) -> tuple[object, ...]:
    report, culprit = incident.report, incident.report.culprit
    gang = join_key(incident.metadata.namespace if with_namespace else "", report.gang)
    who = (culprit.rank, culprit.node) if culprit else (None, None)
    return (
        incident.id,
        gang,
        f"{report.last_seen:%m-%d %H:%M:%S}",
        report.count,
        report.signature or report.cause,
        *who,
        report.revision,
    )


@click.command()
@click.argument("gang", type=GANG_OR_WORKLOAD)
@click.option("--incident", "wanted", metavar="ID", help="By default the latest.")
@click.option("--rank", type=click.IntRange(0), multiple=True, callback=only_once, help="By default the culprit's.")
@dump_option
@namespace_option
@cluster_options
def logs(gang: TargetName, wanted: str | None, rank: int | None, filenames: tuple[str, ...]) -> None:
    """Print the log that was kept from one of a gang's incidents."""
    source = open_source(filenames)
    if isinstance(source.origin, Client):
        one_namespace(source.origin)
    past = read_history(source, gang)
    report, member = kept_log(past if wanted is None else [with_id(past, wanted)], gang, rank)
    note(f"Rank {member.rank} ({member.pod} on {member.node}), {age(report.last_seen)} ago:")
    click.echo("\n".join(printable(line.expandtabs()) for line in (member.log or "").split("\n")))
