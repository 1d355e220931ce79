"""`lwsctl gang history` and `gang logs`."""

import click
import msgspec

from lwsctl.cli.options import (
    chosen_namespace,
    cluster_options,
    namespace_option,
    namespace_options,
    one_namespace,
    only_once,
    open_client,
)
from lwsctl.cli.output import age, note, structured, table
from lwsctl.cli.targets import TargetType
from lwsctl.cli.text import printable
from lwsctl.incidents.model import Incident
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.types.meta import join_key
from lwsctl.reports.incidents import kept_log, read_history
from lwsctl.workloads.registry import kind_names


@click.command()
@click.argument("target", metavar="[GANG|lws/NAME]", required=False, type=TargetType(Kind.GANG, *kind_names()))
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Output format.")
@namespace_options
@cluster_options
def history(target: TargetName | None, output: str | None) -> None:
    """List incidents, newest first: what failed, how often, and which rank started it."""
    client = open_client()
    namespace = chosen_namespace(client)
    incidents = read_history(client, namespace, target)
    if output:
        items = [{"namespace": each.metadata.namespace} | msgspec.to_builtins(each.report) for each in incidents]
        click.echo(structured({"items": items}, output))
    elif incidents:
        header = ("GANG", "LAST", "COUNT", "CAUSE", "SIGNATURE", "RANK", "NODE", "REVISION")
        rows = [_row(each, with_namespace=namespace is None) for each in incidents]
        lines = [[each.report.culprit.line or ""] if each.report.culprit else [] for each in incidents]
        click.echo("\n".join(table(header, rows, notes=lines)))
    else:
        note("No incidents found.")


def _row(incident: Incident, *, with_namespace: bool) -> tuple[object, ...]:
    report, culprit = incident.report, incident.report.culprit
    gang = join_key(incident.metadata.namespace if with_namespace else "", report.gang)
    who = (culprit.rank, culprit.node) if culprit else (None, None)
    return gang, age(report.last_seen), report.count, report.cause, report.signature, *who, report.revision


@click.command()
@click.argument("gang", type=TargetType(Kind.GANG))
@click.option("--rank", type=click.IntRange(0), multiple=True, callback=only_once, help="By default the culprit's.")
@namespace_option
@cluster_options
def logs(gang: TargetName, rank: int | None) -> None:
    """Print the log that was kept from a gang's latest incident."""
    client = open_client()
    report, member = kept_log(read_history(client, one_namespace(client), gang), gang, rank)
    note(f"Rank {member.rank} ({member.pod} on {member.node}), {age(report.last_seen)} ago:")
    click.echo("\n".join(printable(line.expandtabs()) for line in (member.log or "").split("\n")))
