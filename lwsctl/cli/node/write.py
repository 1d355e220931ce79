"""`lwsctl node label`, `taint`, `cordon`, `uncordon`, `fence`, `lb` and `apply`."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from lwsctl.capacity.usage import UNFINISHED
from lwsctl.cli.live import unwind_on_sigterm
from lwsctl.cli.node.choice import check_choice, choice_options, chosen_to_change
from lwsctl.cli.options import cluster_options, dry_run_option, dry_run_suffix, only_once, open_client, stack
from lwsctl.cli.output import confirm, note, table
from lwsctl.cli.text import one_line
from lwsctl.errors import InputError
from lwsctl.hardware.site import DEFAULT_HARDWARE
from lwsctl.inputs.files import read_input
from lwsctl.inputs.text import is_ip
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.node import Node
from lwsctl.nodes.audit import NodeResult
from lwsctl.nodes.editor import NodeEditor
from lwsctl.nodes.edits import NodeEdit, parse_labels, parse_taints, require_fit_to_fence
from lwsctl.nodes.files import MAX_FILE_BYTES, read_edits
from lwsctl.nodes.selection import resolve
from lwsctl.reports.nodes import read_suspects, read_use
from lwsctl.wording import counted, some_of
from lwsctl.workloads.registry import workload_of

writer_options: Callable[[Any], Any] = stack(
    click.option("--reason", default="", help="Why, for the audit record. A cordon keeps it on the node."),
    click.option(
        "--allow-protected", is_flag=True, help="Allow control-plane nodes, and keys that Kubernetes reserves."
    ),
    click.option(
        "--audit-log",
        type=click.Path(path_type=Path),
        envvar="LWSCTL_AUDIT_LOG",
        show_envvar=True,
        help="Append a JSON line for each node, failures included.",
    ),
    dry_run_option,
)
_overwrite = click.option("--overwrite", is_flag=True, help="Allow changing a value that exists.")
_targets = click.argument("targets", nargs=-1, metavar="[NODE]...")


def new_editor(client: Client, flags: dict[str, Any]) -> NodeEditor:
    unwind_on_sigterm()
    return NodeEditor(
        client, allow_protected=flags["allow_protected"], dry_run=flags["dry_run"], audit_log=flags["audit_log"]
    )


def _edit_chosen(targets: Sequence[str], edit: NodeEdit, action: str, done: str, flags: dict[str, Any]) -> None:
    check_choice(targets, flags["selector"], flags["everything"])
    client = open_client()
    nodes = chosen_to_change(client, targets, flags)
    _carry_out(client, [(node, edit) for node in nodes], action, done, flags)


def _carry_out(
    client: Client, edits: list[tuple[Node, NodeEdit]], action: str, done: str, flags: dict[str, Any]
) -> None:
    def report(result: NodeResult) -> None:
        word = {"changed": done, "unchanged": "unchanged", "failed": f"failed: {result.error}"}[result.outcome]
        shows_changes = result.outcome == "changed" and (action == "apply" or flags["dry_run"])
        details = [*(map(str, result.changes) if shows_changes else ()), *result.remarks]
        said = f" ({'; '.join(details)})" if details else ""
        click.echo(one_line(f"node/{result.node} {word}{said}{dry_run_suffix(flags['dry_run'])}"))

    results = new_editor(client, flags).apply(edits, action, report)
    if failed := sum(result.outcome == "failed" for result in results):
        click.echo(f"Error: {failed} of {len(results)} nodes failed", err=True)
        sys.exit(1)


def _split(arguments: Sequence[str], example: str) -> tuple[list[str], list[str]]:
    """The nodes, and the changes that follow them."""

    def is_change(argument: str) -> bool:
        return not is_ip(argument) and ("=" in argument or ":" in argument or argument.endswith("-"))

    first = next((position for position, argument in enumerate(arguments) if is_change(argument)), None)
    if first is None:
        raise click.UsageError(f"give at least one change, such as {example}")
    return list(arguments[:first]), list(arguments[first:])


@click.command()
@click.argument("arguments", nargs=-1, metavar="[NODE]... KEY=VALUE|KEY-...")
@_overwrite
@writer_options
@choice_options
def label(arguments: tuple[str, ...], overwrite: bool, **flags: Any) -> None:
    """Set or remove labels."""
    targets, specs = _split(arguments, "rack=a7 or rack-")
    _edit_chosen(
        targets, NodeEdit(parse_labels(specs), reason=flags["reason"], overwrite=overwrite), "label", "labeled", flags
    )


@click.command()
@click.argument("arguments", nargs=-1, metavar="[NODE]... KEY[=VALUE]:EFFECT|KEY[:EFFECT]-...")
@_overwrite
@writer_options
@choice_options
def taint(arguments: tuple[str, ...], overwrite: bool, **flags: Any) -> None:
    """Add or remove taints."""
    targets, specs = _split(arguments, "repair=xid79:NoSchedule or repair-")
    added, removed = parse_taints(specs)
    edit = NodeEdit(add_taints=added, remove_taints=removed, reason=flags["reason"], overwrite=overwrite)
    _edit_chosen(targets, edit, "taint", "tainted" if added else "untainted", flags)


@click.command()
@_targets
@click.option("--overwrite", is_flag=True, help="Replace the author and reason of a cordon that exists.")
@writer_options
@choice_options
def cordon(targets: tuple[str, ...], overwrite: bool, **flags: Any) -> None:
    """Keep new pods off, and note who did it and why."""
    _edit_chosen(
        targets, NodeEdit(unschedulable=True, reason=flags["reason"], overwrite=overwrite), "cordon", "cordoned", flags
    )


@click.command()
@_targets
@click.option("--force", is_flag=True, help="With -l or --all, lift other people's cordons too.")
@writer_options
@choice_options
def uncordon(targets: tuple[str, ...], force: bool, **flags: Any) -> None:
    """Let pods on again, lift a fence, and say whose cordon that was. A suspect that is named is cleared."""
    edit = NodeEdit(unschedulable=False, reason=flags["reason"], lift_any_cordon=force or bool(targets))
    check_choice(targets, flags["selector"], flags["everything"])
    client = open_client()
    nodes = chosen_to_change(client, targets, flags)
    suspects = (
        {suspect.name for suspect in read_suspects(client, read_use(client), DEFAULT_HARDWARE) if suspect.incidents}
        if targets
        else ()
    )
    edits = [(node, replace(edit, clear_suspicion=node.name in suspects)) for node in nodes]
    _carry_out(client, edits, "uncordon", "uncordoned", flags)


@click.command()
@click.argument("targets", nargs=-1, metavar="NODE...", required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@writer_options
@cluster_options
def fence(targets: tuple[str, ...], yes: bool, **flags: Any) -> None:
    """Free the pods of a machine that is known to be off, so that their owners replace them.

    It cordons the node and taints it out-of-service. Kubernetes then deletes its pods and detaches their volumes,
    without waiting for them to stop. node uncordon lifts both.
    """
    client = open_client()
    nodes = list({node.name: node for node in resolve(client, targets)}.values())
    for node in nodes:
        require_fit_to_fence(node)
    for node in nodes:
        pods = client.list_all(PODS, Scope(fields=f"{UNFINISHED},spec.nodeName={node.name}"))
        note(f"node/{node.name} is {node.readiness}, with {counted(len(pods), 'pod')}")
        rows = [(pod.metadata.namespace, pod.metadata.name, workload_of(pod)) for pod in pods]
        for line in table(("NAMESPACE", "POD", "WORKLOAD"), rows, indent="  ") if rows else ():
            click.echo(line, err=True)
    if not (yes or flags["dry_run"]):
        question = "A pod that still runs could corrupt its data. Is each of these machines powered off?"
        confirm(question, "nothing was changed; once the machines are powered off, --yes goes ahead")
    edit = NodeEdit(unschedulable=True, reason=flags["reason"] or "fenced", fences=True)
    _carry_out(client, [(node, edit) for node in nodes], "fence", "fenced", flags)


@click.command()
@click.argument("operation", type=click.Choice(["add", "remove"]))
@_targets
@click.option(
    "--label",
    "pair",
    metavar="KEY=VALUE",
    default=["nodetype=lb"],
    show_default=True,
    multiple=True,
    callback=only_once,
)
@writer_options
@choice_options
def lb(operation: str, targets: tuple[str, ...], pair: str, **flags: Any) -> None:
    """Set or clear the load-balancer label. Another value of it is never touched."""
    key, equals, value = pair.partition("=")
    if not equals:
        raise click.UsageError("--label takes KEY=VALUE")
    edit = NodeEdit({key: value if operation == "add" else None}, reason=flags["reason"], only_if={key: value})
    _edit_chosen(targets, edit, f"lb {operation}", "labeled" if operation == "add" else "unlabeled", flags)


@click.command()
@click.option(
    "-f",
    "--filename",
    "filenames",
    metavar="FILE|-",
    required=True,
    multiple=True,
    help="YAML, JSON or CSV. Repeatable.",
)
@_overwrite
@writer_options
@cluster_options
def apply(filenames: tuple[str, ...], overwrite: bool, **flags: Any) -> None:
    """Give each node in a file its own labels, taints and schedulability. Whatever the file does not name stays."""
    parse = partial(read_edits, overwrite=overwrite, reason=flags["reason"])
    entries = [entry for filename in filenames for entry in read_input(filename, MAX_FILE_BYTES, parse)]
    client = open_client()
    nodes = resolve(client, [target for target, _ in entries])
    if repeated := [name for name, times in Counter(node.name for node in nodes).items() if times > 1]:
        raise InputError(f"{some_of(filenames)}: node {repeated[0]} is there more than once")
    _carry_out(
        client, [(node, edit) for node, (_, edit) in zip(nodes, entries, strict=True)], "apply", "configured", flags
    )


COMMANDS = [label, taint, cordon, uncordon, fence, lb, apply]
