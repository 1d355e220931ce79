"""`lwsctl prepare-uninstall`."""

import sys
from contextlib import suppress

import click

from lwsctl.cli.options import chosen_namespace, cluster_options, dry_run_option, namespace_options, open_client
from lwsctl.cli.rollout.commands import release as release_rollouts
from lwsctl.cli.text import one_line
from lwsctl.errors import ExitCode, InputError
from lwsctl.gangs.admission.release import Releaser
from lwsctl.reports.holdings import holdings


@click.command("prepare-uninstall")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@dry_run_option
@namespace_options
@cluster_options
@click.pass_context
def command(ctx: click.Context, yes: bool, dry_run: str | None) -> None:
    """List all that lwsctl holds, let it go, and say what stays behind. Give -A for the whole cluster.

    It restarts no pod of a version that works. Exits with 3 while a workload would still need the controller.
    """
    client = open_client()
    found = holdings(client, chosen_namespace(client))
    for title, lines in (("lwsctl holds", found.held), ("To do yourself", found.to_do), ("What stays", found.staying)):
        click.echo("\n  ".join([f"{title}:", *map(one_line, lines)]) if lines else f"{title}: nothing")
    if found.held and not dry_run:
        if not (yes or sys.stdin.isatty()):
            raise InputError("nothing was changed; --yes lets it all go")
        if not yes:
            click.confirm("Let it all go?", abort=True, err=True)
        # Rollouts go first, so that a version that has failed is written over before any gate is lifted.
        with suppress(SystemExit):
            ctx.invoke(release_rollouts, everything=True)
        for namespace, gang in holdings(client, chosen_namespace(client)).releasable:
            for released in Releaser(client, namespace, ungrouped=False, writing=True).release(gang):
                click.echo(one_line(f"{gang} in {namespace} {released.error or 'released'}"))
        found = holdings(client, chosen_namespace(client))
        for line in found.held:
            click.echo(one_line(f"Still held: {line}"))
    sys.exit(ExitCode.FOUND_PROBLEMS if found.to_do or found.held else ExitCode.FINE)
