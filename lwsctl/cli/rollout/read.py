"""`lwsctl rollout status`, `list` and `history`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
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
from lwsctl.cli.output import age, note, output_option, show, table, tabulated
from lwsctl.cli.rollout.follow import follow
from lwsctl.cli.targets import TargetType
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import Forbidden, NotFound
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.types.meta import Object
from lwsctl.rollouts.lookup import (
    GUARD_RECORDS,
    ROLLING_SERVICES,
    crd_installed,
    guard_views,
    read_rollout,
    rollout_resources,
    service_views,
)
from lwsctl.rollouts.view import HistoryEntry, RolloutView
from lwsctl.rollouts.waiting import Wait
from lwsctl.wording import brief
from lwsctl.workloads.objects import ServerObjects
from lwsctl.workloads.owner import Guardable
from lwsctl.workloads.registry import kind_names, owners_that_are


class _RolloutName(TargetType):
    """A bare name stays without a kind, as a gang's, until `rollout_named` has asked the cluster."""

    def __init__(self) -> None:
        super().__init__(Kind.SERVICE, *kind_names(Guardable))

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> TargetName:
        target = super().convert(value, param, ctx)
        return target if "/" in value else TargetName(Kind.GANG, target.name)


def rollout_named(client: Client, target: TargetName) -> TargetName:
    """A bare name is a RollingService's if there is one, and else that of whichever workload has it."""
    if target.kind is not Kind.GANG:
        return target
    kinds = {Kind.SERVICE: ROLLING_SERVICES} | {owner.kind: owner.resource for owner in owners_that_are(Guardable)}
    for kind, resource in kinds.items():
        with suppress(NotFound, Forbidden):
            client.get(resource.decoded_as(Object), one_namespace(client), target.name)
            return TargetName(kind, target.name)
    return TargetName(Kind.SERVICE, target.name)


target_argument = click.argument("target", metavar="lws/NAME|dset/NAME|NAME", type=_RolloutName())
timeout_option = click.option("--timeout", type=DURATION, help="Give up waiting after this long, such as 90s or 10m.")

_LIST_COLUMNS: dict[str, Callable[[RolloutView], object]] = {
    "NAMESPACE": lambda rollout: rollout.metadata.namespace,
    "NAME": lambda rollout: rollout.name,
    "PHASE": lambda rollout: (
        "(cannot be guarded)" if rollout.why_unguardable else rollout.phase or "(no controller has answered)"
    ),
    "AVAILABLE": lambda rollout: f"{rollout.available}/{rollout.desired}",
    "UPDATED": lambda rollout: rollout.updated,
    "IMAGES": lambda rollout: ",".join(rollout.images),
    "CAUSE": lambda rollout: rollout.failure and rollout.failure.name,
    "AGE": lambda rollout: age(rollout.metadata.creation_timestamp),
    "MESSAGE": lambda rollout: rollout.why_unguardable or (rollout.obstacle or rollout).message,
}
_HISTORY_COLUMNS: dict[str, Callable[[HistoryEntry], object]] = {
    "NUMBER": lambda entry: entry.number,
    "REVISION": lambda entry: entry.revision,
    "ROLE": lambda entry: ",".join(role for role in ("stable", "current") if getattr(entry, role)),
    "PODS": lambda entry: entry.replicas,
    "GROUPS": lambda entry: entry.replicas,
    "WAS HEALTHY": lambda entry: "yes" if entry.was_healthy else "no",
    "IMAGES": lambda entry: ",".join(entry.images),
    "AGE": lambda entry: age(entry.created),
    "NAME": lambda entry: entry.name,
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
@output_option(help_text="Print the object at the end, and no progress.")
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
    wait = Wait(image=image, soak=soak or 0.0, deadline=progress_deadline)
    follow(client, read_rollout(client, one_namespace(client), rollout_named(client, target)), wait, **flags)


@click.command("list")
@output_option("wide", "name")
@namespace_options
@cluster_options
def list_rollouts(output: str | None) -> None:
    """List the guarded workloads and the RollingServices, with their phases."""
    client = open_client()
    namespace = chosen_namespace(client)
    with crd_installed():
        objects = ServerObjects(
            client.list_all, Scope(namespace), {CONFIG_MAPS.kind: Scope(namespace, GUARD_RECORDS)}
        ).require(ROLLING_SERVICES)
    rollouts = [*service_views(objects), *guard_views(objects, managed_only=True)]
    hidden = {"NAMESPACE"} if namespace else set()
    result = tabulated(rollouts, output, "rollingservice", _LIST_COLUMNS, wide_only={"MESSAGE"}, hidden=hidden)
    whole = []
    if output in ("json", "yaml"):
        shown = {rollout.metadata.uid for rollout in rollouts}
        lists = (objects.listing(resource.decoded_as(dict)).items for resource in rollout_resources())
        whole = [raw for items in lists for raw in items if raw["metadata"]["uid"] in shown]
    show(replace(result, data={"items": whole}, names=[rollout.kubectl_name for rollout in rollouts]), output)


@click.command()
@target_argument
@output_option("wide", "name")
@namespace_option
@cluster_options
def history(target: TargetName, output: str | None) -> None:
    """List the revisions, and for lws/NAME what each one changed."""
    client = open_client()
    rollout = read_rollout(client, one_namespace(client), rollout_named(client, target))
    view, entries = rollout.view(), rollout.history()
    kind, other_count = ("replicationcontroller", "GROUPS") if view.is_service else ("controllerrevision", "PODS")
    result = tabulated(entries, output, kind, _HISTORY_COLUMNS, wide_only={"NAME"}, hidden={other_count})
    if output is None:
        shown = [name for name in _HISTORY_COLUMNS if name not in (other_count, "NAME")]
        rows = [[_HISTORY_COLUMNS[name](entry) for name in shown] for entry in entries]
        details = [[*_some_changes(entry.changes or ()), entry.traffic or ""] for entry in entries]
        result = replace(result, lines=lambda: table(shown, rows, notes=details))
    show(result, output)
    if view.is_service and view.failure and output is None:
        note(view.message or "")


def _some_changes(changes: Sequence[str]) -> list[str]:
    more = [f"and {len(changes) - _MAX_CHANGES} more in -o json"] if len(changes) > _MAX_CHANGES else []
    return [*map(brief, changes[:_MAX_CHANGES]), *more]
