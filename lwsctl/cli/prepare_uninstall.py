"""`lwsctl prepare-uninstall`."""

import click

from lwsctl.cli.options import chosen_namespace, cluster_options, dry_run_option, namespace_options, open_client
from lwsctl.cli.output import confirm, exit_with_problems_if
from lwsctl.cli.rollout.commands import release_and_say
from lwsctl.cli.text import one_line
from lwsctl.gangs.admission.release import Releaser
from lwsctl.reports.holdings import holdings


@click.command("prepare-uninstall")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@dry_run_option
@namespace_options
@cluster_options
def command(yes: bool, dry_run: str | None) -> None:
    """List all that lwsctl holds, let it go, and say what stays behind. Give -A for the whole cluster.

    It restarts no pod of a version that works. Exits with 3 while a workload would still need the controller.
    """
    client = open_client()
    found = holdings(client, chosen_namespace(client))
    for title, lines in (("lwsctl holds", found.held), ("To do yourself", found.to_do), ("What stays", found.staying)):
        click.echo("\n  ".join([f"{title}:", *map(one_line, lines)]) if lines else f"{title}: nothing")
    if found.held and not dry_run:
        if not yes:
            confirm("Let it all go?", "nothing was changed; --yes lets it all go")
        # Rollouts go first, so that a version that has failed is written over before any gate is lifted.
        for rollout in found.rollouts:
            release_and_say(client, rollout, None, ships_rejected=False)
        for namespace, gang in holdings(client, chosen_namespace(client)).releasable:
            for released in Releaser(client, namespace, ungrouped=False, writing=True).release(gang):
                click.echo(one_line(f"{gang} in {namespace} {released.error or 'released'}"))
        found = holdings(client, chosen_namespace(client))
        for line in found.held:
            click.echo(one_line(f"Still held: {line}"))
    exit_with_problems_if(found.to_do or found.held)
