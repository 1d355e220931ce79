"""`lwsctl rollout`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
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
from lwsctl.cli.output import age, note, output_option, print_items, read_input, structured
from lwsctl.cli.rollout.follow import follow_lws, follow_service
from lwsctl.inputs.documents import MIB, typed_scalar, yaml_documents
from lwsctl.inputs.names import is_subdomain
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import AlreadyExists, InputError, NotFound
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.service import edits
from lwsctl.rollouts.service.follow import Goal
from lwsctl.rollouts.service.model import (
    REPLICATION_CONTROLLERS,
    ROLLING_SERVICES,
    ReplicationController,
    RollingService,
    history_of,
)
from lwsctl.rollouts.service.templates import images_of, revision_of, stored_template

_MAX_MANIFEST_BYTES = 3 * MIB
_REPLICAS = click.IntRange(0, 2**31 - 1)


def _service_name(_ctx: click.Context | None, _parameter: object, text: str | None) -> str | None:
    if text is None:
        return None
    kind, _, name = text.rpartition("/")
    if (
        kind.lower() not in ("", "rsvc", "rollingservice", "rollingservices")
        or not is_subdomain(name)
        or len(name) > 63
    ):
        raise click.BadParameter(f"{text!r} is not the name of a RollingService")
    return name


_name_argument = click.argument("name", callback=_service_name)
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


@contextmanager
def _crd_installed() -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        if not error.whole_resource:
            raise
        raise InputError("the RollingService CRD is not installed: lwsctl manifests | kubectl apply -f -") from None


def _get(client: Client, name: str) -> RollingService:
    with _crd_installed():
        return client.get(ROLLING_SERVICES, one_namespace(client), name)


def _history(client: Client, service: RollingService) -> list[ReplicationController]:
    return history_of(
        service, client.list_all(REPLICATION_CONTROLLERS, Scope(service.metadata.namespace, service.selector))
    )


def _change(
    client: Client, name: str, done: str, goal: Goal, edit: Callable[[RollingService], Json], flags: dict[str, Any]
) -> None:
    writer = client.dry_run() if flags["dry_run"] == "server" else client

    def attempt() -> tuple[RollingService, bool]:
        before = _get(client, name)
        changes = edit(before)
        if not changes or flags["dry_run"] == "client":
            return before, bool(changes)
        after = writer.patch(ROLLING_SERVICES, before, {"spec": changes}, if_unchanged=True)
        return after, after.spec != before.spec

    service, changed = retry_on_conflict(attempt)
    _report(client, service, done if changed else "unchanged", goal, flags)


def _report(client: Client, service: RollingService, done: str, goal: Goal, flags: dict[str, Any]) -> None:
    name = service.metadata.name
    click.echo(f"rollingservice/{name} {done}{dry_run_suffix(flags['dry_run'])}")
    if flags["dry_run"] or flags["no_wait"]:
        return
    if goal == "rolled out" and (service.spec.stopped or (service.spec.paused and done != "unchanged")):
        state, way_on = ("stopped", "start") if service.spec.stopped else ("paused", "resume")
        raise InputError(f"{name} is {state}, so nothing rolls out until lwsctl rollout {way_on} {name}")
    follow_service(client, service, goal, timeout=flags["timeout"], pinned=goal == "rolled out")


@command.command()
@click.argument("name", required=False, callback=_service_name)
@click.option("--image", "images", multiple=True, metavar="REF", help=_images_help)
@click.option("--replicas", type=_REPLICAS, help="By default 1.")
@click.option("-f", "--filename", metavar="FILE|-", help="A RollingService manifest.")
@_writer_options
def start(name: str | None, images: tuple[str, ...], replicas: int | None, filename: str | None, **flags: Any) -> None:
    """Create a service from --image or -f, or wake one that is stopped."""
    if (filename is None and name is None) or (filename is not None and (images or replicas is not None)):
        raise click.UsageError("give NAME, with --image for a new service, or else -f alone")
    manifest = read_input(filename, _MAX_MANIFEST_BYTES, _read_manifest) if filename is not None else None
    client = open_client()
    if manifest is not None:
        _place(manifest["metadata"], name, one_namespace(client), Path(str(filename)))
        _create(client, manifest, flags)
        return
    assert name is not None

    def wake(service: RollingService) -> Json:
        if not service.spec.stopped and (images or replicas is not None):
            raise InputError(f"{name} is already running; use lwsctl rollout upgrade or scale")
        scaled = {} if replicas is None else {"replicas": replicas}
        return {"stopped": False} | scaled | (edits.upgrade(service, images) if images else {})

    try:
        _get(client, name)
    except NotFound:
        if not images:
            raise InputError(f"there is no service {name} to wake; give --image to create it") from None
        _create(client, edits.new_service(one_namespace(client), name, images, replicas), flags)
    else:
        _change(client, name, "started", "rolled out", wake, flags)


def _read_manifest(text: str) -> Json:
    documents = list(yaml_documents(text, typed_scalar))
    manifest = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
    if manifest.get("kind") != ROLLING_SERVICES.kind or not isinstance(manifest.get("metadata"), dict):
        raise InputError("it must hold one RollingService with metadata, and nothing else")
    # What `kubectl get -o yaml` adds would be refused on create.
    meta = {key: manifest["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
    return {key: value for key, value in manifest.items() if key != "status"} | {"metadata": meta}


def _place(meta: Json, name: str | None, namespace: str, path: Path) -> None:
    for field, asked in (("name", name), ("namespace", given_namespace())):
        if asked and meta[field] and asked != meta[field]:
            raise InputError(f"{path} has the {field} {meta[field]}, not {asked}")
    meta["name"], meta["namespace"] = str(meta["name"] or name or ""), str(meta["namespace"] or namespace)
    if not is_subdomain(meta["name"]):
        raise InputError(f"{path} has no valid metadata.name")


def _create(client: Client, manifest: Json, flags: dict[str, Any]) -> None:
    name = manifest["metadata"]["name"]
    if flags["dry_run"] == "client":
        click.echo(f"rollingservice/{name} created{dry_run_suffix('client')}")
        return
    try:
        with _crd_installed():
            service = (client.dry_run() if flags["dry_run"] else client).strict().create(ROLLING_SERVICES, manifest)
    except AlreadyExists:
        raise InputError(f"{name} already exists; change it with kubectl apply or lwsctl rollout upgrade") from None
    _report(client, service, "created", "rolled out", flags)


@command.command()
@_name_argument
@click.option("--image", "images", multiple=True, required=True, metavar="REF", help=_images_help)
@_writer_options
def upgrade(name: str, images: tuple[str, ...], **flags: Any) -> None:
    """Roll out a new image."""
    _change(open_client(), name, "updated", "rolled out", lambda service: edits.upgrade(service, images), flags)


@command.command()
@_name_argument
@click.option("--replicas", type=_REPLICAS, required=True)
@_writer_options
def scale(name: str, replicas: int, **flags: Any) -> None:
    """Set the number of pods."""
    _change(open_client(), name, "scaled", "scaled", lambda _: {"replicas": replicas}, flags)


@command.command()
@_name_argument
@click.option("--to-revision", metavar="NUMBER", help="By default the last one that was healthy.")
@_writer_options
def undo(name: str, to_revision: str | None, **flags: Any) -> None:
    """Put an earlier revision's template back into the spec."""
    client = open_client()
    _change(
        client, name, "rolled back", "rolled out", lambda it: edits.undo(it, _history(client, it), to_revision), flags
    )


def _simple(verb: str, done: str, goal: Goal, edit: Callable[[RollingService], Json], summary: str) -> None:
    @command.command(verb, help=summary)
    @_name_argument
    @_writer_options
    def run(name: str, **flags: Any) -> None:
        _change(open_client(), name, done, goal, edit, flags)


_simple("pause", "paused", "paused", lambda _: {"paused": True}, "Hold a rollout where it is.")
_simple("resume", "resumed", "rolled out", lambda _: {"paused": False}, "Go on with a paused rollout.")
_simple("abort", "aborted", "rolled back", edits.abort, "Give up the rollout and return to the stable revision.")
_simple("retry", "retried", "rolled out", edits.retry, "Try a failed revision again.")
_simple("stop", "stopped", "stopped", lambda _: {"stopped": True}, "Remove every pod, and keep the history.")


@command.command()
@click.argument("target", metavar="NAME|lws/NAME")
@click.option("--image", metavar="REF", help="First wait for this image to reach the spec.")
@_timeout_option
@click.option(
    "-o", "--output", type=click.Choice(["json", "yaml"]), help="Print the object at the end, and no progress."
)
@namespace_option
@cluster_options
def status(target: str, image: str | None, timeout: float | None, output: str | None) -> None:
    """Wait for a rollout. Exits with 0 once it has succeeded, and with 3 if it fails."""
    if image is not None and not image.strip():
        raise click.UsageError("--image is empty")
    kind, _, name = target.rpartition("/")
    if kind.lower() in ("lws", "leaderworkerset", "leaderworkersets") and is_subdomain(name):
        client = open_client()
        follow_lws(client, one_namespace(client), name, image=image, timeout=timeout, output=output)
    else:
        name = str(_service_name(None, None, target))
        client = open_client()
        follow_service(client, _get(client, name), "rolled out", image=image, timeout=timeout, output=output)


@command.command("list")
@output_option
@namespace_options
@cluster_options
def list_services(output: str | None) -> None:
    """List the services and their phases."""
    client = open_client()
    scope = Scope(chosen_namespace(client))
    with _crd_installed():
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
        for each in _history(client, service)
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
