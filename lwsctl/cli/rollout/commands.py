"""`lwsctl rollout`."""

import sys
from collections.abc import Callable
from functools import partial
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
from lwsctl.cli.output import note
from lwsctl.cli.rollout.follow import follow_lws, follow_service
from lwsctl.cli.rollout.read import history, list_rollouts, status, target_argument, timeout_option
from lwsctl.cli.targets import TargetType
from lwsctl.errors import ExitCode, InputError
from lwsctl.inputs.files import MIB, naming_input, read_input
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.errors import ApiError, NotFound
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.rollouts.gate.observe import target_of
from lwsctl.rollouts.guard.settings import guard_settings
from lwsctl.rollouts.guard.subject import AtTheGate, Subject, resource_of
from lwsctl.rollouts.lws_commands.changes import (
    LwsEdit,
    abort_lws,
    change_lws,
    guarded_or_held,
    let_go_at_the_gate,
    pause_lws,
    rejected_revision,
    release_lws,
    resume_lws,
    retry_lws,
    undo_lws,
    upgrade_lws,
)
from lwsctl.rollouts.lws_commands.reading import GUARDABLE, get_whole, live_subject
from lwsctl.rollouts.service import edits
from lwsctl.rollouts.service.changes import (
    change_service,
    create_service,
    get_service,
    list_history,
    require_rolling,
)
from lwsctl.rollouts.service.manifest import placed, read_manifest
from lwsctl.rollouts.service.model import (
    RollingService,
)
from lwsctl.rollouts.waiting import Goal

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

    Name a LeaderWorkerSet as lws/NAME, a DisaggregatedSet as dset/NAME, and a RollingService by its bare name.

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


def _change_either(
    target: TargetName,
    done: str,
    goal: Goal,
    service_edit: Callable[[Client, RollingService], Json],
    lws_edit: Callable[[Client, Subject, Json], Json],
    flags: dict[str, Any],
) -> None:
    client = open_client()
    if target.kind is Kind.SERVICE:
        _change(client, target.name, done, goal, partial(service_edit, client), flags)
        return
    raw, changed = change_lws(client, one_namespace(client), target, partial(lws_edit, client), flags["dry_run"])
    click.echo(
        f"{raw['kind'].lower()}/{target.name} {done if changed else 'unchanged'}{dry_run_suffix(flags['dry_run'])}"
    )
    if flags["dry_run"] or flags["no_wait"]:
        return
    if goal is Goal.ROLLED_OUT and changed and guard_settings(meta_of(raw).annotations).paused:
        raise InputError(f"{target} is paused, so nothing rolls out until lwsctl rollout resume {target}")
    follow_lws(client, raw, goal, timeout=flags["timeout"], pinned=goal is Goal.ROLLED_OUT)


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
@target_argument
@click.option("--image", "images", multiple=True, required=True, metavar="REF", help=_images_help)
@_writer_options
def upgrade(target: TargetName, images: tuple[str, ...], **flags: Any) -> None:
    """Roll out a new image."""
    _change_either(
        target,
        "updated",
        Goal.ROLLED_OUT,
        lambda _, service: edits.upgrade(service, images),
        lambda _, lws, spec: upgrade_lws(lws, spec, images),
        flags,
    )


@command.command()
@_name_argument
@click.option("--replicas", type=_REPLICAS, required=True)
@_writer_options
def scale(name: str, replicas: int, **flags: Any) -> None:
    """Set the number of pods."""
    _change(open_client(), name, "scaled", Goal.SCALED, lambda _: {"replicas": replicas}, flags)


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
    to = to_revision and to_revision.rpartition("/")[2]
    _change_either(
        target,
        "rolled back",
        Goal.ROLLED_OUT,
        lambda client, service: edits.undo(service, list_history(client, service), to),
        lambda client, lws, spec: undo_lws(client, lws, spec, to),
        flags,
    )


@command.command()
@target_argument
@_writer_options
def retry(target: TargetName, **flags: Any) -> None:
    """Try a failed revision again."""
    _change_either(
        target,
        "retried",
        Goal.ROLLED_OUT,
        lambda _, service: edits.retry(service),
        retry_lws,
        flags,
    )


@command.command()
@_name_argument
@_writer_options
def stop(name: str, **flags: Any) -> None:
    """Remove every pod, and keep the history."""
    _change(open_client(), name, "stopped", Goal.STOPPED, lambda _: {"stopped": True}, flags)


@command.command()
@click.argument("target", metavar="[lws/NAME|dset/NAME]", required=False, type=TargetType(*GUARDABLE))
@click.option("--all", "everything", is_flag=True, help="Every workload that is guarded or still held.")
@dry_run_option
@namespace_options
@cluster_options
def release(target: TargetName | None, everything: bool, dry_run: str | None) -> None:
    """Stop guarding, and undo every hold: the partition, the pause and the gates. It needs no controller.

    LWS then rolls out the template in the spec by itself. If that has failed or was aborted, --all first writes the
    stable one back, whereas lws/NAME lets it go to every group.
    """
    if (target is None) != everything:
        raise click.UsageError("give lws/NAME, or --all")
    client, failed = open_client(), False
    if target:
        sets = [live_subject(client, get_whole(client, one_namespace(client), target))]
    else:
        sets = guarded_or_held(client, chosen_namespace(client))
    for lws in sets:
        meta = lws.metadata
        name = f"{resource_of(lws).kind.lower()}/{meta.name}" + (
            f" in {meta.namespace}" if given("all_namespaces") else ""
        )
        try:
            _release(client, lws, name, dry_run, ships_rejected=target is not None)
        except (ApiError, InputError) as error:
            note(f"Error: {name}: {error}")
            failed = True
    if not sets:
        note("No guarded LeaderWorkerSets found.")
    sys.exit(ExitCode.COULD_NOT if failed else ExitCode.FINE)


def _release(client: Client, lws: Subject, name: str, dry_run: str | None, *, ships_rejected: bool) -> None:
    remark = ""

    def edit(current: Subject, spec: Json) -> Json:
        nonlocal remark
        remark = ""
        if (rejected := rejected_revision(client, current)) is None:
            return release_lws(current, spec)
        revision, stable = rejected
        if ships_rejected:
            note(f"Warning: {name}: LWS now rolls out revision {revision}, which had failed")
            return release_lws(current, spec)
        if stable is None:
            raise InputError(
                f"it stays held, since revision {revision} has failed and the stable template is not kept; "
                "apply a good one, or release it by name"
            )
        remark = f", with stable revision {stable.hash} written back over failed {revision}; Git needs the same revert"
        return release_lws(current, spec, stable)

    _, changed = change_lws(client, lws.metadata.namespace, target_of(lws), edit, dry_run)
    if isinstance(lws, AtTheGate) and not dry_run:
        # The groups that wait after a write-back are the failed revision's, and their controller removes them.
        for released in let_go_at_the_gate(client, lws, lift_gates=not remark):
            if released.error:
                note(f"Warning: {released.target} stays gated: {released.error}")
        note("Its pod templates keep the gate, so new pods need the controller, or lwsctl gang release.")
    click.echo(f"{name} {'released' if changed else 'unchanged'}{remark}{dry_run_suffix(dry_run)}")


def _simple(
    verb: str, done: str, goal: Goal, edit: Callable[[RollingService], Json], lws_edit: LwsEdit, summary: str
) -> None:
    @command.command(verb, help=summary)
    @target_argument
    @_writer_options
    def run(target: TargetName, **flags: Any) -> None:
        _change_either(target, done, goal, lambda _, it: edit(it), lambda _, lws, spec: lws_edit(lws, spec), flags)


_simple("pause", "paused", Goal.PAUSED, lambda _: {"paused": True}, pause_lws, "Hold a rollout where it is.")
_simple("resume", "resumed", Goal.ROLLED_OUT, lambda _: {"paused": False}, resume_lws, "Go on with a paused rollout.")
_simple(
    "abort",
    "aborted",
    Goal.ROLLED_BACK,
    edits.abort,
    abort_lws,
    "Give up the rollout and return to the stable revision.",
)
