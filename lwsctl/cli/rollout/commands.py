"""`lwsctl rollout`."""

import sys
from collections.abc import Callable
from typing import Any

import click

from lwsctl.cli.options import (
    chosen_namespace,
    cluster_options,
    dry_run_option,
    dry_run_suffix,
    given,
    given_namespace,
    namespace_option,
    namespace_options,
    one_namespace,
    only_once,
    open_client,
    stack,
)
from lwsctl.cli.output import note, warn
from lwsctl.cli.rollout.follow import follow
from lwsctl.cli.rollout.read import history, list_rollouts, rollout_named, status, target_argument, timeout_option
from lwsctl.cli.targets import TargetType
from lwsctl.errors import ExitCode, InputError
from lwsctl.inputs.files import MIB, naming_input, read_input
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.errors import ApiError, NotFound
from lwsctl.kube.types.meta import Json
from lwsctl.reports.holds import held_rollouts
from lwsctl.reports.snapshot import read_cluster
from lwsctl.rollouts.lookup import (
    change_rollout,
    create_service,
    new_service,
    placed,
    read_manifest,
    read_rollout,
    release_rollout,
)
from lwsctl.rollouts.protocol import Edit, Rollout, Verb
from lwsctl.rollouts.view import RolloutView
from lwsctl.rollouts.waiting import Goal, Wait
from lwsctl.workloads.owner import Guardable
from lwsctl.workloads.registry import kind_names

_MAX_MANIFEST_BYTES = 3 * MIB
_MAX_SERVICE_NAME = 63  # it becomes a label's value
_REPLICAS = click.IntRange(0, 2**31 - 1)


def _service_name(_ctx: click.Context, _parameter: click.Parameter, target: TargetName | None) -> str | None:
    if target and len(target.name) > _MAX_SERVICE_NAME:
        raise click.BadParameter(f"{target.name!r} is not the name of a RollingService")
    return target.name if target else None


_name_argument = click.argument("name", type=TargetType(Kind.SERVICE), callback=_service_name)
_images_help = "[CONTAINER=]REF. Repeatable."
_writer_options: Callable[[Any], Any] = stack(
    click.option("--no-wait", is_flag=True, help="Return at once instead of following the rollout."),
    timeout_option,
    dry_run_option,
    namespace_option,
    cluster_options,
)


@click.group("rollout", commands=[status, list_rollouts, history])
@namespace_options
@cluster_options
def command() -> None:
    """Roll a workload to a new version, and back by itself if that is bad.

    Name a workload as lws/NAME, dset/NAME or rsvc/NAME. A bare name is looked for among them.

    Commands that change something follow the rollout, and exit with 3 if it fails. Ctrl-C only stops watching.
    """


def _change(target: TargetName, edit: Edit, flags: dict[str, Any]) -> None:
    client = open_client()
    rollout, changed = change_rollout(
        client, one_namespace(client), rollout_named(client, target), edit, flags["dry_run"]
    )
    _report(client, rollout, edit.verb.done if changed else None, edit.verb.goal, flags)


def _report(client: Client, rollout: Rollout, done: str | None, goal: Goal, flags: dict[str, Any]) -> None:
    """`done` is what was done to it, if anything."""
    view = rollout.view()
    click.echo(f"{view.kubectl_name} {done or 'unchanged'}{dry_run_suffix(flags['dry_run'])}")
    if flags["dry_run"] or flags["no_wait"]:
        return
    if goal is Goal.ROLLED_OUT and (view.standstill == "stopped" or (view.standstill and done)):
        way_on = f"lwsctl rollout {'start' if view.standstill == 'stopped' else 'resume'} {view.name}"
        raise InputError(f"{view.name} is {view.standstill}, so nothing rolls out until {way_on}")
    follow(client, rollout, Wait(goal, pinned=goal is Goal.ROLLED_OUT), timeout=flags["timeout"])


@command.command()
@click.argument("name", required=False, type=TargetType(Kind.SERVICE), callback=_service_name)
@click.option("--image", "images", multiple=True, metavar="REF", help=_images_help)
@click.option("--replicas", type=_REPLICAS, help="By default 1.")
@click.option(
    "-f", "--filename", metavar="FILE|-", multiple=True, callback=only_once, help="A RollingService manifest."
)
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

    target = TargetName(Kind.SERVICE, name)
    try:
        read_rollout(client, one_namespace(client), target)
    except NotFound:
        if not images:
            raise InputError(f"there is no service {name} to wake; give --image to create it") from None
        _create(client, new_service(one_namespace(client), name, images, replicas), flags)
    else:
        _change(target, Edit(Verb.START, images, replicas=replicas), flags)


def _create(client: Client, manifest: Json, flags: dict[str, Any]) -> None:
    if flags["dry_run"] == "client":
        click.echo(f"rollingservice/{manifest['metadata']['name']} created{dry_run_suffix('client')}")
    else:
        _report(
            client, create_service(client, manifest, dry_run=bool(flags["dry_run"])), "created", Goal.ROLLED_OUT, flags
        )


@command.command()
@target_argument
@click.option("--image", "images", multiple=True, required=True, metavar="REF", help=_images_help)
@_writer_options
def upgrade(target: TargetName, images: tuple[str, ...], **flags: Any) -> None:
    """Roll out a new image."""
    _change(target, Edit(Verb.UPGRADE, images), flags)


@command.command()
@_name_argument
@click.option("--replicas", type=_REPLICAS, required=True)
@_writer_options
def scale(name: str, replicas: int, **flags: Any) -> None:
    """Set the number of pods."""
    _change(TargetName(Kind.SERVICE, name), Edit(Verb.SCALE, replicas=replicas), flags)


@command.command()
@target_argument
@click.option(
    "--to-revision",
    metavar="NUMBER",
    multiple=True,
    callback=only_once,
    help="By default the last one that was healthy.",
)
@_writer_options
def undo(target: TargetName, to_revision: str | None, **flags: Any) -> None:
    """Put an earlier revision's template back into the spec."""
    _change(target, Edit(Verb.UNDO, to_revision=to_revision and to_revision.rpartition("/")[2]), flags)


@command.command()
@_name_argument
@_writer_options
def stop(name: str, **flags: Any) -> None:
    """Remove every pod, and keep the history."""
    _change(TargetName(Kind.SERVICE, name), Edit(Verb.STOP), flags)


@command.command()
@click.argument("target", metavar="[lws/NAME|dset/NAME]", required=False, type=TargetType(*kind_names(Guardable)))
@click.option("--all", "everything", is_flag=True, help="Every workload that is guarded or still held.")
@dry_run_option
@namespace_options
@cluster_options
@click.option("--force", is_flag=True, help="Let even a version that has failed go to every group.")
def release(target: TargetName | None, everything: bool, force: bool, dry_run: str | None) -> None:
    """Stop guarding, and undo every hold: the partition, the pause and the gates. It needs no controller.

    LWS then rolls out the template in the spec by itself. If that has failed or was aborted, the stable one is
    written back first.
    """
    if (target is None) != everything:
        raise click.UsageError("give lws/NAME, or --all")
    client = open_client()
    if target:
        rollouts = [read_rollout(client, one_namespace(client), target).view()]
    else:
        rollouts = held_rollouts(read_cluster(client, chosen_namespace(client), required=()).objects)
    if not rollouts:
        note("No guarded LeaderWorkerSets found.")
    has_failed = [not release_and_say(client, rollout, dry_run, ships_rejected=force) for rollout in rollouts]
    sys.exit(ExitCode.COULD_NOT if any(has_failed) else ExitCode.FINE)


def release_and_say(client: Client, rollout: RolloutView, dry_run: str | None, *, ships_rejected: bool) -> bool:
    """Returns whether it worked."""
    namespace = rollout.metadata.namespace
    name = f"{rollout.kubectl_name} in {namespace}" if given("all_namespaces") else rollout.kubectl_name
    try:
        released = release_rollout(client, namespace, rollout.target, ships_rejected=ships_rejected, dry_run=dry_run)
    except (ApiError, InputError) as error:
        note(f"Error: {name}: {error}")
        return False
    warn(f"{name}: {warning}" for warning in released.warnings)
    if released.keeps_the_gate:
        note("Its pod templates keep the gate, so new pods need the controller, or lwsctl gang release.")
    done = "released" if released.changed else "unchanged"
    if released.written_back:
        stable, failed = released.written_back
        done += f", with stable revision {stable} written back over failed {failed}; Git needs the same revert"
    click.echo(f"{name} {done}{dry_run_suffix(dry_run)}")
    return True


def _add_command(name: str, verb: Verb, summary: str) -> None:
    @command.command(name, help=summary)
    @target_argument
    @_writer_options
    def run(target: TargetName, **flags: Any) -> None:
        _change(target, Edit(verb), flags)


_add_command("pause", Verb.PAUSE, "Hold a rollout where it is.")
_add_command("resume", Verb.RESUME, "Go on with a paused rollout.")
_add_command("abort", Verb.ABORT, "Give up the rollout and return to the stable revision.")
_add_command("retry", Verb.RETRY, "Try a failed revision again.")
