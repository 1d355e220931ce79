"""`lwsctl doctor`."""

import sys

import click

from lwsctl.cli.options import cluster_options, namespace_option, one_namespace, open_client
from lwsctl.cli.output import coloured, folded, structured
from lwsctl.errors import ExitCode
from lwsctl.install.doctor import check_cluster
from lwsctl.runtime.clock import REAL_CLOCK

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@click.command("doctor")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Output format.")
@namespace_option
@cluster_options
def command(output: str | None) -> None:
    """Say whether this cluster is ready for lwsctl, and how to fix what is not. Exits with 3 if there is a problem."""
    client = open_client()
    checks = check_cluster(client, one_namespace(client), REAL_CLOCK.now())
    if output:
        click.echo(structured({"items": checks}, output))
    else:
        width = max(len(each.name) for each in checks)
        for each in checks:
            lead = f"{each.state:9}{each.name:{width}}  "
            lines = folded(each.message, lead) + (folded(each.fix, f"{'-> ':>{len(lead)}}") if each.fix else [])
            click.echo("\n".join(lines).replace(each.state, coloured(each.state, _COLOURS[each.state]), 1))
    sys.exit(ExitCode.FOUND_PROBLEMS if any(each.state == "problem" for each in checks) else ExitCode.FINE)
