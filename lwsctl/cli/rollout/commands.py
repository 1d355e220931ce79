"""`lwsctl rollout`."""

from collections.abc import Callable
from typing import Any

import click

from lwsctl.cli.options import (
    DURATION,
    chosen_namespace,
    cluster_options,
    dry_run_option,
    dry_run_suffix,
    given_namespace,
    namespace_option,
    namespace_options,
    one_namespace,
    open_client,
    stack,
)
from lwsctl.cli.output import age, note, output_option, print_items, structured
from lwsctl.cli.rollout.follow import follow_lws, follow_service
from lwsctl.cli.targets import TargetType
from lwsctl.inputs.documents import MIB, naming_input, read_input
from lwsctl.inputs.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import NotFound
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.service import edits
from lwsctl.rollouts.service.changes import (
    change_service,
    crd_installed,
    create_service,
    get_service,
    list_history,
    require_rolling,
)
from lwsctl.rollouts.service.manifest import placed, read_manifest
from lwsctl.rollouts.service.model import (
    ROLLING_SERVICES,
    RollingService,
)
from lwsctl.rollouts.service.revisions import revision_of, stored_template
from lwsctl.rollouts.templates import images_of
from lwsctl.rollouts.waiting import Goal

_MAX_MANIFEST_BYTES = 3 * MIB
_MAX_SERVICE_NAME = 63  # it becomes a label's value
_REPLICAS = click.IntRange(0, 2**31 - 1)


def _service_name(_ctx: click.Context, _parameter: click.Parameter, target: TargetName | None) -> str | None:
    if target and len(target.name) > _MAX_SERVICE_NAME:
        raise click.BadParameter(f"{target.name!r} is not the name of a RollingService")
    return target.name if target else None


_name_argument = click.argument("name", type=TargetType(Kind.SERVICE), callback=_service_name)
_timeout_option = click.option("--timeout", type=DURATION, help="Give up waiting after this long, such as 90s or 10m.")
_images_help = "[CONTAINER=]REF. Repeatable."
_writer_options: Callable[[Any], Any] = stack(
    click.option("--no-wait", is_flag=True, help="Return at once instead of following the rollout."),
    _timeout_option,
    dry_run_option,
    namespace_option,
    cluster_options,
)


@click.group("rollout")
@namespace_options
@cluster_options
def command() -> None:
    """Roll a RollingService to a new version, and back by itself if that is bad.

    Commands that change something follow the rollout, and exit with 3 if it fails. Ctrl-C only stops watching.
    """


def _get(client: Client, name: str) -> RollingService:
    return get_service(client, one_namespace(client), name)


def _change(
    client: Client, name: str, done: str, goal: Goal, edit: Callable[[RollingService], Json], flags: dict[str, Any]
) -> None:
    service, changed = change_service(client, one_namespace(client), name, edit, flags["dry_run"])
    _report(client, service, done if changed else None, goal, flags)


def _report(client: Client, service: RollingService, done: str | None, goal: Goal, flags: dict[str, Any]) -> None:
    """`done` is what was done to it, if anything."""
    click.echo(f"rollingservice/{service.metadata.name} {done or 'unchanged'}{dry_run_suffix(flags['dry_run'])}")
    if flags["dry_run"] or flags["no_wait"]:
        return
    if goal is Goal.ROLLED_OUT:
        require_rolling(service, changed=done is not None)
    follow_service(client, service, goal, timeout=flags["timeout"], pinned=goal is Goal.ROLLED_OUT)


@command.command()
@click.argument("name", required=False, type=TargetType(Kind.SERVICE), callback=_service_name)
@click.option("--image", "images", multiple=True, metavar="REF", help=_images_help)
@click.option("--replicas", type=_REPLICAS, help="By default 1.")
@click.option("-f", "--filename", metavar="FILE|-", help="A RollingService manifest.")
@_writer_options
def start(name: str | None, images: tuple[str, ...], replicas: int | None, filename: str | None, **flags: Any) -> None:
    """Create a service from --image or -f, or wake one that is stopped."""
    if (filename is None and name is None) or (filename is not None and (images or replicas is not None)):
        raise click.UsageError("give NAME, with --image for a new service, or else -f alone")
    manifest = read_input(filename, _MAX_MANIFEST_BYTES, read_manifest) if filename is not None else None
    client = open_client()
    if manifest is not None:
        with naming_input(str(filename)):
            manifest = placed(manifest, name=name, namespace=given_namespace(), default_namespace=one_namespace(client))
        _create(client, manifest, flags)
        return
    assert name is not None

    try:
        _get(client, name)
    except NotFound:
        if not images:
            raise InputError(f"there is no service {name} to wake; give --image to create it") from None
        _create(client, edits.new_service(one_namespace(client), name, images, replicas), flags)
    else:
        _change(client, name, "started", Goal.ROLLED_OUT, lambda service: edits.wake(service, images, replicas), flags)


def _create(client: Client, manifest: Json, flags: dict[str, Any]) -> None:
    if flags["dry_run"] == "client":
        click.echo(f"rollingservice/{manifest['metadata']['name']} created{dry_run_suffix('client')}")
    else:
        _report(
            client, create_service(client, manifest, dry_run=bool(flags["dry_run"])), "created", Goal.ROLLED_OUT, flags
        )


@command.command()
@_name_argument
@click.option("--image", "images", multiple=True, required=True, metavar="REF", help=_images_help)
@_writer_options
def upgrade(name: str, images: tuple[str, ...], **flags: Any) -> None:
    """Roll out a new image."""
    _change(open_client(), name, "updated", Goal.ROLLED_OUT, lambda service: edits.upgrade(service, images), flags)


@command.command()
@_name_argument
@click.option("--replicas", type=_REPLICAS, required=True)
@_writer_options
def scale(name: str, replicas: int, **flags: Any) -> None:
    """Set the number of pods."""
    _change(open_client(), name, "scaled", Goal.SCALED, lambda _: {"replicas": replicas}, flags)


@command.command()
@_name_argument
@click.option("--to-revision", metavar="NUMBER", help="By default the last one that was healthy.")
@_writer_options
def undo(name: str, to_revision: str | None, **flags: Any) -> None:
    """Put an earlier revision's template back into the spec."""
    client = open_client()
    _change(
        client,
        name,
        "rolled back",
        Goal.ROLLED_OUT,
        lambda it: edits.undo(it, list_history(client, it), to_revision),
        flags,
    )


def _simple(verb: str, done: str, goal: Goal, edit: Callable[[RollingService], Json], summary: str) -> None:
    @command.command(verb, help=summary)
    @_name_argument
    @_writer_options
    def run(name: str, **flags: Any) -> None:
        _change(open_client(), name, done, goal, edit, flags)


_simple("pause", "paused", Goal.PAUSED, lambda _: {"paused": True}, "Hold a rollout where it is.")
_simple("resume", "resumed", Goal.ROLLED_OUT, lambda _: {"paused": False}, "Go on with a paused rollout.")
_simple("abort", "aborted", Goal.ROLLED_BACK, edits.abort, "Give up the rollout and return to the stable revision.")
_simple("retry", "retried", Goal.ROLLED_OUT, edits.retry, "Try a failed revision again.")
_simple("stop", "stopped", Goal.STOPPED, lambda _: {"stopped": True}, "Remove every pod, and keep the history.")


@command.command()
@click.argument("target", metavar="NAME|lws/NAME", type=TargetType(Kind.SERVICE, Kind.LWS))
@click.option("--image", metavar="REF", help="First wait for this image to reach the spec.")
@_timeout_option
@click.option(
    "-o", "--output", type=click.Choice(["json", "yaml"]), help="Print the object at the end, and no progress."
)
@namespace_option
@cluster_options
def status(target: TargetName, image: str | None, timeout: float | None, output: str | None) -> None:
    """Wait for a rollout. Exits with 0 once it has succeeded, and with 3 if it fails."""
    if image is not None and not image.strip():
        raise click.UsageError("--image is empty")
    client, name = open_client(), target.name
    if target.kind is Kind.LWS:
        follow_lws(client, one_namespace(client), name, image=image, timeout=timeout, output=output)
    else:
        follow_service(client, _get(client, name), Goal.ROLLED_OUT, image=image, timeout=timeout, output=output)


@command.command("list")
@output_option
@namespace_options
@cluster_options
def list_services(output: str | None) -> None:
    """List the services and their phases."""
    client = open_client()
    scope = Scope(chosen_namespace(client))
    with crd_installed():
        if output in ("json", "yaml"):
            click.echo(structured({"items": client.list_all(ROLLING_SERVICES.decoded_as(dict), scope)}, output))
            return
        services = client.list_all(ROLLING_SERVICES, scope)
    columns: dict[str, Callable[[RollingService], object]] = {
        "NAMESPACE": lambda it: it.metadata.namespace,
        "NAME": lambda it: it.metadata.name,
        "PHASE": lambda it: it.status.phase or "(no controller has answered)",
        "AVAILABLE": lambda it: f"{it.status.available_replicas or 0}/{it.spec.replicas}",
        "UPDATED": lambda it: it.status.updated_replicas or 0,
        "IMAGES": lambda it: ",".join(images_of(it.spec.template)),
        "CAUSE": lambda it: it.status.failure and it.status.failure.cause,
        "AGE": lambda it: age(it.metadata.creation_timestamp),
        "MESSAGE": lambda it: it.status.message,
    }
    hidden = {"NAMESPACE"} if scope.namespace else set()
    print_items(services, output, "rollingservice", columns, wide_only={"MESSAGE"}, hidden=hidden)


@command.command()
@_name_argument
@output_option
@namespace_option
@cluster_options
def history(name: str, output: str | None) -> None:
    """List a service's revisions."""
    client = open_client()
    service = _get(client, name)
    items = [
        {
            "name": each.metadata.name,
            "number": each.number,
            "revision": each.revision,
            "replicas": each.spec.replicas,
            "wasHealthy": each.was_healthy,
            "stable": each.revision == service.status.stable_revision,
            "current": each.revision == revision_of(service.spec.template),
            "images": images_of(stored_template(each) or {}),
            "created": each.metadata.creation_timestamp,
        }
        for each in list_history(client, service)
    ]
    columns: dict[str, Callable[[Json], object]] = {
        "NUMBER": lambda it: it["number"],
        "REVISION": lambda it: it["revision"],
        "ROLE": lambda it: ",".join(role for role in ("stable", "current") if it[role]),
        "PODS": lambda it: it["replicas"],
        "WAS HEALTHY": lambda it: "yes" if it["wasHealthy"] else "no",
        "IMAGES": lambda it: ",".join(it["images"]),
        "AGE": lambda it: age(it["created"]),
        "NAME": lambda it: it["name"],
    }
    print_items(items, output, "replicationcontroller", columns, wide_only={"NAME"})
    if service.status.failure and output is None:
        note(service.status.message or "")
