"""What `lwsctl enable` and `lwsctl disable` share."""

import copy
import sys
from collections.abc import Callable
from functools import partial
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
from lwsctl.cli.output import note
from lwsctl.cli.targets import TargetType
from lwsctl.inputs.documents import MIB, read_input
from lwsctl.inputs.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.install.manifest_files import changed_manifest
from lwsctl.kube.patches import difference
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.lws.types import RAW_LEADER_WORKER_SETS, as_lws
from lwsctl.pods.labels import GUARD
from lwsctl.rollouts.guard.settings import is_guarded
from lwsctl.rollouts.guard.state import state_of, why_unguardable

_MAX_MANIFEST_BYTES = 4 * MIB

workload_options: Callable[[Any], Any] = stack(
    click.argument(
        "target", metavar="[lws/NAME|sts/NAME]", required=False, type=TargetType(Kind.LWS, Kind.STATEFUL_SET)
    ),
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
        raise click.UsageError("give lws/NAME, sts/NAME, or a manifest with -f")
    client = open_client()
    resource = RAW_LEADER_WORKER_SETS if target.kind is Kind.LWS else STATEFUL_SETS.decoded_as(dict)
    read = partial(client.get, resource, one_namespace(client), target.name)

    def planned() -> tuple[Json, Json]:
        after = copy.deepcopy(before := read())
        change(after)
        for each in (before, after):
            each["metadata"].setdefault("annotations", {})  # so that the patch names our key, and not the section
        return before, difference(before, after)

    before, patch = planned()
    if not patch:
        click.echo(f"{target} unchanged")
        return
    if "spec" in patch and before["spec"].get("replicas", 1):
        note(f"This changes the pod template, so every pod of {target} will restart, by its rolling update.")
        if not (yes or dry_run):
            if not sys.stdin.isatty():
                raise InputError("nothing was changed; --yes goes ahead")
            click.confirm("Go ahead?", abort=True, err=True)
    else:
        note("No pod will restart.")
    if target.kind is Kind.LWS and GUARD in patch.get("metadata", {}).get("annotations", {}):
        _mind_the_guard(before, is_enabling=not is_guarded(as_lws(before)))

    def write() -> None:
        # Its status changes all the time, and a person may have taken minutes to answer.
        current, again = planned()
        if again != patch:
            raise InputError(f"someone changed {target} meanwhile, so nothing was changed")
        (client.dry_run() if dry_run else client).patch(resource, current, patch, if_unchanged=True)

    if dry_run != "client":
        retry_on_conflict(write)
    click.echo(f"{target} configured{dry_run_suffix(dry_run)}")


def _mind_the_guard(before: Json, *, is_enabling: bool) -> None:
    lws = as_lws(before)
    if is_enabling and (why := why_unguardable(lws)):
        raise InputError(f"it cannot be guarded: {why}")
    if not is_enabling and (state := state_of(lws)) and not state.is_at_rest:
        raise InputError(
            "a rollout is being guarded, and LWS would take it to every group; lwsctl rollout release does that"
        )
