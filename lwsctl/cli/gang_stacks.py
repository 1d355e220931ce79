"""`lwsctl gang stacks`."""

import click
import msgspec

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
from lwsctl.cli.output import confirm, note, output_option, structured
from lwsctl.cli.targets import GANG_OR_WORKLOAD
from lwsctl.cli.text import one_line
from lwsctl.errors import InputError
from lwsctl.gangs.restart import read_gang
from lwsctl.incidents.stalls.gathering import add_collectors, read_collectors
from lwsctl.incidents.stalls.stacks import StackVerdict
from lwsctl.inputs.targets import TargetName
from lwsctl.install.installed import installed_image
from lwsctl.reports.names import one_gang
from lwsctl.wording import counted, some_of


@click.command("stacks")
@click.argument("target", metavar="GANG", type=GANG_OR_WORKLOAD)
@click.option("--image", help="lwsctl's image, which has the collector. By default, the installed controller's.")
@click.option("--timeout", type=DURATION, default="2m", show_default=True, help="For pulling and running it.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@output_option()
@dry_run_option
@accelerator_option
@namespace_option
@cluster_options
def stacks_command(
    target: TargetName, image: str | None, timeout: float | None, yes: bool, output: str | None, dry_run: str | None
) -> None:
    """Show where each rank of a stalled gang stands, and the odd one.

    It adds an ephemeral container to each member. Of a gang that is not stalled, the odd rank means nothing.
    """
    client = open_client()
    namespace = one_namespace(client)
    gang, _ = read_gang(client, namespace, one_gang(client, namespace, target).name)
    image = image or installed_image(client)
    if image is None:
        raise InputError("no installed controller can be seen, so name lwsctl's image with --image")
    pods = counted(len(gang.pods), "pod")
    note(f"This adds a container of {image} to {pods}. It ends by itself, but cannot be removed.")
    if not (yes or dry_run):
        confirm("Go ahead?", "nothing was changed; --yes goes ahead")
    if dry_run:
        if dry_run == "server":
            add_collectors(client.dry_run(), gang, image, given_hardware().accelerators)
        click.echo(f"gang/{gang.name} would get the collector{dry_run_suffix(dry_run)}")
        return
    name = add_collectors(client, gang, image, given_hardware().accelerators)
    verdict, unread = read_collectors(client, gang, name, timeout or 120)
    for why in sorted(set(unread.values())):
        ranks = some_of([str(rank) for rank in sorted(unread) if unread[rank] == why])
        note(one_line(f"Warning: rank {ranks} gave no stacks: {why}"))
    if len(unread) == len(gang.pods) and verdict.rank is None:
        raise InputError(f"no rank's stacks could be read with the image {image}")
    click.echo(structured(msgspec.to_builtins(verdict), output) if output else "\n".join(stacks_in_words(verdict)))


def stacks_in_words(verdict: StackVerdict) -> list[str]:
    who = "No rank is named" if verdict.rank is None else f"Rank {verdict.rank} holds the others up"
    return [one_line(f"{who}: {verdict.why}"), *(f"  {one_line(line)}" for line in verdict.groups)]
