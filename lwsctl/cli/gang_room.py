"""`lwsctl gang fit` and `gang restart`."""

import click

from lwsctl.cli.hardware import accelerator_option, given_hardware
from lwsctl.cli.options import (
    cluster_options,
    dry_run_option,
    dry_run_suffix,
    given_namespace,
    namespace_option,
    one_namespace,
    open_client,
    with_globbed,
)
from lwsctl.cli.output import Result, exit_with_problems_if, folded, note, output_option, show, table, warn
from lwsctl.cli.targets import GANG_OR_WORKLOAD, TargetType
from lwsctl.errors import InputError
from lwsctl.gangs.restart import plan_restart, restart
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.inputs.targets import Kind, TargetName, parse_target
from lwsctl.pods.rules.removal import FENCE_HINT, is_on_a_silent_node
from lwsctl.reports.dumps import read_saved
from lwsctl.reports.fit import WorkloadFit, fits_of, held_in_words
from lwsctl.reports.names import one_gang
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.wording import counted, some_of
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import kind_names


@click.command("fit")
@click.argument("words", metavar="[WORKLOAD]", nargs=-1)
@click.option(
    "-f",
    "--filename",
    "filenames",
    metavar="FILE|-",
    multiple=True,
    help="A manifest that is not applied yet, or a saved dump. With Nodes in it, no cluster is asked. Repeatable.",
)
@output_option()
@accelerator_option
@namespace_option
@cluster_options
def fit_command(words: tuple[str, ...], filenames: tuple[str, ...], output: str | None) -> None:
    """Say how many of a workload's groups fit and where, or what is short.

    Exits with 3 if not all do. It writes nothing.
    """
    filenames, word = with_globbed(filenames, words)
    target = TargetType(*kind_names(Placeable))(word)
    if not (target or filenames):
        raise click.UsageError("give lws/NAME, sts/NAME, or a manifest with -f")
    snapshot = read_saved(filenames)
    warn(snapshot.warnings())
    client = None if snapshot.nodes else open_client()
    namespace = one_namespace(client) if client else given_namespace()
    accelerators = given_hardware().accelerators
    fits = fits_of(snapshot, client, target, namespace, accelerators)
    show(Result({"items": fits}, lambda: (line for found in fits for line in _in_words(found, accelerators))), output)
    exit_with_problems_if(any(found.shortage for found in fits))


def _in_words(found: WorkloadFit, accelerators: Accelerators) -> list[str]:
    lines = folded(
        f"{found.workload}: {found.fits} of {counted(found.desired, 'group')} {'fits' if found.fits == 1 else 'fit'}"
    )
    rows = [
        (
            f"{group.role} {group.group}".strip(),
            "running" if group.placed else "would fit",
            "/".join(group.domain.values()),
            some_of(group.nodes, 4),
        )
        for group in found.groups
    ]
    lines += table(("GROUP", "STATE", "DOMAIN", "NODES"), rows, indent="  ") if rows else []
    if found.shortage:
        lines += folded(found.summary, "  The next one: " if found.fits else "  ")
        lines += folded(held_in_words(found.holders, found.resource, accelerators), "  ") if found.holders else []
    return lines + (folded(f"It cannot know about {', '.join(found.unknown)}.", "  ") if found.unknown else [])


@click.command("restart")
@click.argument("gang", type=GANG_OR_WORKLOAD)
@click.option(
    "--avoid",
    metavar="NODE",
    multiple=True,
    help="For an hour, keep its next pods off this node if they fit elsewhere. Repeatable.",
)
@dry_run_option
@namespace_option
@cluster_options
def restart_command(gang: TargetName, avoid: tuple[str, ...], dry_run: str | None) -> None:
    """Recreate one gang. That is no incident."""
    client = open_client()
    gang = one_gang(client, one_namespace(client), gang)
    planned = plan_restart(client, one_namespace(client), gang.name)
    if lost := next(filter(is_on_a_silent_node, planned.gang.pods.values()), None):
        why = f"{lost.metadata.name} is on a silent node and cannot be replaced"
        raise InputError(f"nothing was restarted, since {why}. {FENCE_HINT.format(node=lost.spec.node_name)}")
    nodes = [parse_target(node, Kind.NODE).name for node in avoid]
    if nodes and not planned.can_avoid:
        way = f"lwsctl enable {planned.gang.workload_name} --recover adds one"
        raise InputError(f"nothing was restarted, since {gang} has no gate to steer it with; {way}")
    for node in set(nodes) - {pod.spec.node_name for pod in planned.gang.pods.values()}:
        note(f"Warning: {gang} has no pod on {node}")
    if dry_run != "client":
        restart(client.dry_run() if dry_run else client, planned, nodes, REAL_CLOCK.now())
    click.echo(f"{gang} {'restarted' if planned.deletions else 'is restarting already'}{dry_run_suffix(dry_run)}")
