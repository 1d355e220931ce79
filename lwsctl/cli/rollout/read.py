"""`lwsctl rollout status`, `list` and `history`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from lwsctl.cli.options import (
    DURATION,
    chosen_namespace,
    cluster_options,
    namespace_option,
    namespace_options,
    one_namespace,
    only_once,
    open_client,
)
from lwsctl.cli.output import age, note, output_option, print_items, structured, table
from lwsctl.cli.rollout.follow import follow_lws, follow_service
from lwsctl.cli.targets import TargetType
from lwsctl.cli.text import printable
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.types.meta import Json
from lwsctl.reports.rollouts import RolloutRow, lws_history, read_rollouts, rollout_rows, service_history
from lwsctl.rollouts.lws_commands.reading import GUARDABLE, get_whole
from lwsctl.rollouts.service.changes import get_service, list_history
from lwsctl.rollouts.waiting import Goal
from lwsctl.wording import brief

target_argument = click.argument("target", metavar="lws/NAME|dset/NAME|NAME", type=TargetType(Kind.SERVICE, *GUARDABLE))
timeout_option = click.option("--timeout", type=DURATION, help="Give up waiting after this long, such as 90s or 10m.")

_LIST_COLUMNS: dict[str, Callable[[RolloutRow], object]] = {
    "NAMESPACE": lambda it: it.namespace,
    "NAME": lambda it: it.name,
    "PHASE": lambda it: it.phase or "(no controller has answered)",
    "AVAILABLE": lambda it: f"{it.available}/{it.replicas}",
    "UPDATED": lambda it: it.updated,
    "IMAGES": lambda it: ",".join(it.images),
    "CAUSE": lambda it: it.cause,
    "AGE": lambda it: age(it.created),
    "MESSAGE": lambda it: it.message,
}
_HISTORY_COLUMNS: dict[str, Callable[[Json], object]] = {
    "NUMBER": lambda it: it["number"],
    "REVISION": lambda it: it["revision"],
    "ROLE": lambda it: ",".join(role for role in ("stable", "current") if it[role]),
    "PODS": lambda it: it["replicas"],
    "GROUPS": lambda it: it["replicas"],
    "WAS HEALTHY": lambda it: "yes" if it["wasHealthy"] else "no",
    "IMAGES": lambda it: ",".join(it["images"]),
    "AGE": lambda it: age(it["created"]),
    "NAME": lambda it: it["name"],
}
_MAX_CHANGES = 8


@click.command()
@target_argument
@click.option(
    "--image", metavar="REF", multiple=True, callback=only_once, help="First wait for this image to reach the spec."
)
@timeout_option
@click.option("--soak", type=DURATION, help="For lws/NAME: succeed only once every group has been ready for this long.")
@click.option(
    "--progress-deadline",
    type=DURATION,
    help="For an lws/NAME that is not guarded: fail after this long without progress. By default 10m plus its probes.",
)
@click.option(
    "-o", "--output", type=click.Choice(["json", "yaml"]), help="Print the object at the end, and no progress."
)
@namespace_option
@cluster_options
def status(
    target: TargetName, image: str | None, soak: float | None, progress_deadline: float | None, **flags: Any
) -> None:
    """Wait for a rollout. Exits with 0 once it has succeeded, and with 3 if it fails."""
    if image is not None and not image.strip():
        raise click.UsageError("--image is empty")
    if target.kind is Kind.SERVICE and (soak or progress_deadline):
        raise click.UsageError("--soak and --progress-deadline are for lws/NAME; a RollingService has them in its spec")
    client = open_client()
    if target.kind in GUARDABLE:
        lws = get_whole(client, one_namespace(client), target)
        follow_lws(client, lws, Goal.ROLLED_OUT, image=image, soak=soak or 0.0, deadline=progress_deadline, **flags)
    else:
        follow_service(
            client, get_service(client, one_namespace(client), target.name), Goal.ROLLED_OUT, image=image, **flags
        )


@click.command("list")
@output_option
@namespace_options
@cluster_options
def list_rollouts(output: str | None) -> None:
    """List the guarded workloads and the RollingServices, with their phases."""
    client = open_client()
    namespace = chosen_namespace(client)
    objects = read_rollouts(client, namespace)
    if output in ("json", "yaml"):
        click.echo(structured({"items": objects}, output))
    elif output == "name" and objects:
        click.echo("\n".join(printable(row.reference) for row in rollout_rows(client, objects)))
    else:
        hidden = {"NAMESPACE"} if namespace else set()
        print_items(
            list(rollout_rows(client, objects)),
            output,
            "rollingservice",
            _LIST_COLUMNS,
            wide_only={"MESSAGE"},
            hidden=hidden,
        )


@click.command()
@target_argument
@output_option
@namespace_option
@cluster_options
def history(target: TargetName, output: str | None) -> None:
    """List the revisions, and for lws/NAME what each one changed."""
    client = open_client()
    if target.kind is Kind.SERVICE:
        service = get_service(client, one_namespace(client), target.name)
        items = service_history(service, list_history(client, service))
        print_items(items, output, "replicationcontroller", _HISTORY_COLUMNS, wide_only={"NAME"}, hidden={"GROUPS"})
        if service.status.failure and output is None:
            note(service.status.message or "")
        return
    items = lws_history(client, get_whole(client, one_namespace(client), target))
    if output or not items:
        print_items(items, output, "controllerrevision", _HISTORY_COLUMNS, hidden={"PODS"})
        return
    shown = [name for name in _HISTORY_COLUMNS if name not in ("PODS", "NAME")]
    rows = [[_HISTORY_COLUMNS[name](item) for name in shown] for item in items]
    click.echo(
        "\n".join(table(shown, rows, notes=[[*_some_changes(item["changes"]), item["traffic"]] for item in items]))
    )


def _some_changes(changes: Sequence[str]) -> list[str]:
    more = [f"and {len(changes) - _MAX_CHANGES} more in -o json"] if len(changes) > _MAX_CHANGES else []
    return [*map(brief, changes[:_MAX_CHANGES]), *more]
