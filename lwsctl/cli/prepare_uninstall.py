"""`lwsctl prepare-uninstall`."""

import time
from collections.abc import Sequence

import click

from lwsctl.cli.options import chosen_namespace, cluster_options, dry_run_option, namespace_options, open_client
from lwsctl.cli.output import confirm, exit_with_problems_if, note
from lwsctl.cli.rollout.commands import release_and_say
from lwsctl.cli.text import one_line
from lwsctl.gangs.admission.release import Releaser
from lwsctl.install.stand_down import controllers_for, stand_down, watched_by
from lwsctl.kube.client import Client
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.types.meta import MANAGER
from lwsctl.reports.holdings import Holdings, holdings
from lwsctl.rollouts.lookup import orphan_pods
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.election import DEFAULT_LEASE_TIMINGS, STOOD_DOWN, Lease


@click.command("prepare-uninstall")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@dry_run_option
@namespace_options
@cluster_options
def command(yes: bool, dry_run: str | None) -> None:
    """Make the controller stand down, let go of all that it holds, and say what stays. Give -A for the whole cluster.

    It restarts no pod of a version that works. Exits with 3 while a workload would still need the controller.
    """
    client = open_client()
    namespace = chosen_namespace(client)
    found = holdings(client, namespace)
    leases, to_do = _controllers(client, namespace)
    sections = {
        "Stands down": [f"the controller in {lease.metadata.namespace}" for lease in leases],
        "lwsctl holds": found.held,
        "Take out of Git": found.to_leave_git,
        "To do yourself": [*to_do, *found.to_do],
        "What stays": found.staying,
    }
    for title, lines in sections.items():
        click.echo("\n  ".join([f"{title}:", *map(one_line, lines)]) if lines else f"{title}: nothing")
    if (leases or found.held) and not dry_run:
        if not yes:
            confirm("Let it all go?", "nothing was changed; --yes lets it all go")
        _stand_down(client, leases)
        found = _let_go(client, namespace)
    exit_with_problems_if(to_do or found.to_do or found.held)


def _controllers(client: Client, namespace: str | None) -> tuple[list[Lease], list[str]]:
    """The leases of those that are to stand down, and what to do about one that cannot."""
    try:
        running = [lease for lease in controllers_for(client, namespace) if lease.spec.holder_identity != STOOD_DOWN]
    except Forbidden:
        return [], ["stop the controller, and run this again: you may not list its Lease"]
    own = [lease for lease in running if namespace is None or watched_by(lease)]
    if len(own) < len(running):
        note("The controller serves other namespaces too, so it goes on. Before you uninstall it, give -A.")
    return own, []


def _stand_down(client: Client, leases: Sequence[Lease]) -> None:
    was_leading = False
    for lease in leases:
        was_leading |= stand_down(client, lease, REAL_CLOCK.now())
        home = lease.metadata.namespace
        click.echo(one_line(f"the controller in {home} stands down; to undo: kubectl delete lease -n {home} {MANAGER}"))
    if was_leading:
        time.sleep(2 * DEFAULT_LEASE_TIMINGS.retry_period)  # until it has tried to renew


def _let_go(client: Client, namespace: str | None) -> Holdings:
    """Returns what is left."""
    found = holdings(client, namespace)
    # Rollouts go first, so that a version that has failed is written over before any gate is lifted.
    for rollout in found.rollouts:
        release_and_say(client, rollout, None, ships_rejected=False)
    for service in found.services:
        orphan_pods(client, service)
        click.echo(one_line(f"the pods of {service.target} in {service.metadata.namespace} are orphaned"))
    for home, gang in holdings(client, namespace).releasable:
        for released in Releaser(client, home, ungrouped=False, writing=True).release(gang):
            click.echo(one_line(f"{gang} in {home} {released.error or 'released'}"))
    left = holdings(client, namespace)
    for line in left.held:
        click.echo(one_line(f"Still held: {line}"))
    return left
