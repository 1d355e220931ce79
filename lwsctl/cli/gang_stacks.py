"""`lwsctl gang stacks`."""

import sys

import click
import msgspec

from lwsctl import __version__
from lwsctl.cli.hardware import accelerator_option, given_hardware
from lwsctl.cli.options import (
    DURATION,
    cluster_options,
    dry_run_option,
    dry_run_suffix,
    namespace_option,
    one_namespace,
    open_client,
)
from lwsctl.cli.output import note, structured
from lwsctl.cli.targets import GANG_OR_WORKLOAD
from lwsctl.cli.text import one_line
from lwsctl.errors import ExitCode, InputError
from lwsctl.gangs.restart import plan_restart
from lwsctl.incidents.stalls.gathering import add_collectors, read_collectors
from lwsctl.incidents.stalls.stacks import StackVerdict
from lwsctl.inputs.targets import TargetName
from lwsctl.reports.names import one_gang
from lwsctl.wording import counted, some_of


@click.command("stacks")
@click.argument("target", metavar="GANG", type=GANG_OR_WORKLOAD)
@click.option(
    "--image", default=f"lwsctl:{__version__}", show_default=True, help="lwsctl's image, which has the collector."
)
@click.option("--timeout", type=DURATION, default="2m", show_default=True, help="For pulling and running it.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Output format.")
@dry_run_option
@accelerator_option
@namespace_option
@cluster_options
def stacks_command(
    target: TargetName, image: str, timeout: float | None, yes: bool, output: str | None, dry_run: str | None
) -> None:
    """Show where each rank of a stalled gang stands, and the odd one.

    It adds an ephemeral container to each member. Of a gang that is not stalled, the odd rank means nothing.
    """
    client = open_client()
    namespace = one_namespace(client)
    gang = plan_restart(client, namespace, one_gang(client, namespace, target).name).gang
    note(f"This adds a container to {counted(len(gang.pods), 'pod')}. It ends by itself, but cannot be removed.")
    if not (yes or dry_run):
        if not sys.stdin.isatty():
            raise InputError("nothing was changed; --yes goes ahead")
        click.confirm("Go ahead?", abort=True, err=True)
    if dry_run:
        if dry_run == "server":
            add_collectors(client.dry_run(), gang, image, given_hardware().accelerators)
        click.echo(f"gang/{gang.name} would get the collector{dry_run_suffix(dry_run)}")
        return
    name = add_collectors(client, gang, image, given_hardware().accelerators)
    verdict, unread = read_collectors(client, gang, name, timeout or 120)
    if unread:
        note(f"Warning: container {name} printed nothing for rank {some_of(list(map(str, unread)))}; is --image right?")
    click.echo(structured(msgspec.to_builtins(verdict), output) if output else "\n".join(stacks_in_words(verdict)))
    sys.exit(ExitCode.COULD_NOT if len(unread) == len(gang.pods) else ExitCode.FINE)


def stacks_in_words(verdict: StackVerdict) -> list[str]:
    who = "No rank is named" if verdict.rank is None else f"Rank {verdict.rank} holds the others up"
    return [one_line(f"{who}: {verdict.why}"), *(f"  {one_line(line)}" for line in verdict.groups)]
