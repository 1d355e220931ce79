"""What `lwsctl enable` and `lwsctl disable` share."""

from collections.abc import Callable
from typing import Any

import click

from lwsctl.cli.options import (
    cluster_options,
    dry_run_option,
    dry_run_suffix,
    namespace_option,
    one_namespace,
    only_once,
    open_client,
    stack,
)
from lwsctl.cli.output import confirm, note
from lwsctl.cli.targets import TargetType
from lwsctl.gangs.placement.demands import is_placed_by_lwsctl
from lwsctl.inputs.files import MIB, read_input
from lwsctl.inputs.targets import TargetName
from lwsctl.install.live_opt_in import GATE_NOTE, SURGE_NOTE, WorkloadEdit
from lwsctl.install.manifest_files import changed_manifest
from lwsctl.install.still_fits import require_room
from lwsctl.kube.types.meta import Json
from lwsctl.workloads.registry import kind_names

_MAX_MANIFEST_BYTES = 4 * MIB

workload_options: Callable[[Any], Any] = stack(
    click.argument("target", metavar="[WORKLOAD]", required=False, type=TargetType(*kind_names())),
    click.option(
        "-f",
        "--filename",
        metavar="FILE|-",
        multiple=True,
        callback=only_once,
        help="Print this manifest, changed. No cluster is asked.",
    ),
    click.option("-y", "--yes", is_flag=True, help="Go ahead even if pods will restart."),
    dry_run_option,
    namespace_option,
    cluster_options,
)


def carry_out(
    change: Callable[[Json], None], target: TargetName | None, filename: str | None, yes: bool, dry_run: str | None
) -> None:
    if filename is not None:
        text, restarts = read_input(filename, _MAX_MANIFEST_BYTES, lambda text: changed_manifest(text, target, change))
        note("Applying this restarts running pods." if restarts else "Applying this restarts no pods.")
        click.echo(text, nl=False)
        return
    if target is None:
        raise click.UsageError("give lws/NAME, dset/NAME, sts/NAME, jobset/NAME, or a manifest with -f")
    client = open_client()
    edit = WorkloadEdit(client, one_namespace(client), target, change)
    if not edit.patch:
        click.echo(f"{target} unchanged")
        return
    if edit.restarts_pods:
        if edit.changed and is_placed_by_lwsctl(edit.changed):
            require_room(client, edit.changed)
        if edit.guards_at_the_gate:
            note(GATE_NOTE)
        note(f"This changes the pod template, so every pod of {target} will restart, by its rolling update.")
        if not (yes or dry_run):
            confirm("Go ahead?", "nothing was changed; --yes goes ahead")
    else:
        note("No pod will restart.")
    if edit.guards_with_surge:
        note(SURGE_NOTE)
    if dry_run != "client":
        edit.write(client.dry_run() if dry_run else client)
    click.echo(f"{target} configured{dry_run_suffix(dry_run)}")
