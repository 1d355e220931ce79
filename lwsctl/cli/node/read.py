"""`lwsctl node list`, `describe`, `labels` and `taints`."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
import msgspec

from lwsctl.cli.hardware import accelerator_option, given_hardware, hardware_options
from lwsctl.cli.node.choice import check_choice, choice_options, note_left_out
from lwsctl.cli.options import cluster_options, only_once, open_client
from lwsctl.cli.output import (
    age,
    exit_with_problems_if,
    folded,
    listed,
    output_option,
    show,
    table,
    tabulated,
    terminal_width,
    warn,
)
from lwsctl.cli.source import dump_option
from lwsctl.cli.text import printable
from lwsctl.hardware.health import is_faulty
from lwsctl.incidents.model import Incident, by_gang_key
from lwsctl.incidents.suspects import Suspect
from lwsctl.kube.types.node import Node
from lwsctl.nodes.edits import is_protected
from lwsctl.nodes.inventory import NodeSummary
from lwsctl.nodes.selection import nodes_to_list, select_nodes
from lwsctl.reports.dumps import read_saved
from lwsctl.reports.nodes import (
    NodeDescription,
    cordon_command,
    descriptions_of,
    read_suspects,
    read_use,
    summaries_of,
    total_of,
    what_is_unknown,
)
from lwsctl.reports.snapshot import Snapshot
from lwsctl.wording import some_of
from lwsctl.workloads.objects import Objects

_targets = click.argument("targets", nargs=-1, metavar="[NODE]...")


def _free_of_total(node: NodeSummary) -> str:
    count = node.accelerators
    if not (count.total or count.used or count.lost):
        return ""
    lost = f" ({count.lost} lost)" if count.lost else ""
    return f"{'unknown' if count.free is None else count.free}/{count.total}{lost}"


_COLUMNS: dict[str, Callable[[NodeSummary], object]] = {
    "NAME": lambda summary: summary.name,
    "IP": lambda summary: summary.internal_ip,
    "STATUS": lambda summary: f"{summary.status},Suspect" if summary.suspect else summary.status,
    "SCHEDULABLE": lambda summary: "no" if summary.unschedulable else "yes",
    "ROLES": lambda summary: ",".join(summary.roles),
    "ACCELERATOR": lambda summary: summary.accelerator_model,
    "FREE/TOTAL": _free_of_total,
    "TAINTS": lambda summary: ",".join(map(str, summary.taints)),
    "NICS": lambda summary: ",".join(nic.ip for nic in summary.nics),
    "GANGS": lambda summary: some_of(summary.gangs),
    "CORDON REASON": lambda summary: summary.cordon and summary.cordon.reason,
}


@click.command("list")
@_targets
@click.option(
    "--role",
    type=click.Choice(["control-plane", "worker", "all"]),
    multiple=True,
    callback=only_once,
    help="By default workers, if there are any.",
)
@output_option("wide", "name")
@hardware_options
@choice_options
def list_nodes(
    targets: tuple[str, ...], role: str | None, output: str | None, selector: str | None, everything: bool
) -> None:
    """List nodes with their free accelerators."""
    check_choice(targets, selector, everything, optional=True)
    client = open_client()
    choice = nodes_to_list(client, targets, selector, role)
    note_left_out(choice, "--role all shows them")
    has_details = bool(choice.nodes) and output != "name"
    snapshot = read_use(client) if has_details else Snapshot(Objects({}))
    marked = read_suspects(client, snapshot, given_hardware(), choice.fleet) if has_details else []
    summaries = summaries_of(choice.nodes, snapshot, given_hardware(), marked, with_gangs=bool(output))
    warn(what_is_unknown(snapshot))
    show(tabulated(summaries, output, "node", _COLUMNS, wide_only={"NICS", "GANGS"}), output)
    if summaries and output in (None, "wide"):
        click.echo(total_of(summaries))


@click.command()
@_targets
@output_option()
@hardware_options
@choice_options
def describe(targets: tuple[str, ...], output: str | None, selector: str | None, everything: bool) -> None:
    """Show what a node has, what runs on it, and who changed it lately."""
    check_choice(targets, selector, everything)
    client = open_client()
    nodes = select_nodes(client, targets or None, selector=selector)
    snapshot = read_use(client, nodes)
    found = descriptions_of(nodes, snapshot, given_hardware(), read_suspects(client, snapshot, given_hardware()))
    warn(what_is_unknown(snapshot))
    items = [description.as_json() for description in found]
    texts = ("\n".join(_describe(description)) for description in found)
    show(listed(items, lambda: ["\n\n".join(texts)], "No nodes found."), output)


def _section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]] | None) -> list[str]:
    if rows is None:
        return [f"{title}: unknown"]
    listed = list(rows)
    return [f"{title}:", *table(header, listed, indent="  ")] if listed else [f"{title}: none"]


def _describe(it: NodeDescription) -> Iterable[str]:
    node, summary, count = it.node, it.summary, it.summary.accelerators
    free = "unknown" if count.free is None else count.free
    lost = f", and {count.lost} lost" if count.lost else ""
    yield printable(f"Name:         {node.name}")
    yield printable(f"Address:      {', '.join(node.internal_ips) or 'none'}")
    yield printable(f"Status:       {node.readiness}, {node.cordon or 'schedulable'}")
    yield printable(f"Roles:        {', '.join(node.roles) or 'none'}")
    yield printable(f"Accelerators: {free} of {count.total} free ({summary.accelerator_model or 'none'}){lost}")
    for reason in it.suspect_reasons:
        yield from folded(reason, "Suspect:      ")
    yield from _section("System", ("FIELD", "VALUE"), (pair for pair in node.status.node_info.items() if pair[1]))
    conditions = (
        (
            c.type,
            f"{c.status} (a fault)" if is_faulty(c) else c.status,
            age(c.last_transition_time),
            c.reason,
            c.message,
        )
        for c in node.status.conditions
    )
    yield from _section("Conditions", ("TYPE", "STATUS", "FOR", "REASON", "MESSAGE"), conditions)
    incidents = None if it.incidents is None else map(_incident_row, it.incidents)
    yield from _section("Incidents whose culprit it held", ("GANG", "LAST", "COUNT", "CAUSE", "SIGNATURE"), incidents)
    yield from _section("Labels", ("LABEL", "PROTECTED"), _label_rows(node))
    annotations = ((f"{key}={value}",) for key, value in sorted(node.metadata.annotations.items()))
    yield from _section("Annotations", ("ANNOTATION",), annotations)
    yield from _section("Taints", ("TAINT", "AGE"), _taint_rows(node))
    yield from _section("NICs", ("INDEX", "IP", "NAME"), map(msgspec.structs.astuple, summary.nics))
    pods = None if it.pods is None else map(msgspec.structs.astuple, it.pods)
    yield from _section("Pods", ("NAMESPACE", "NAME", "PHASE", "ACCELERATORS", "GANG"), pods)
    images = (((image.names or ("",))[-1], f"{image.size_bytes / 2**20:.0f}Mi") for image in node.status.images)
    yield from _section("Images", ("NAME", "SIZE"), images)
    changes = (
        None
        if it.recent_changes is None
        else [(age(recent_change.time), recent_change.message) for recent_change in it.recent_changes]
    )
    yield from _section("Recent changes through lwsctl", ("AGE", "CHANGE"), changes)


def _incident_row(incident: Incident) -> Sequence[object]:
    report = incident.report
    return *by_gang_key(incident), age(report.last_seen), report.count, report.cause, report.signature


def _label_rows(node: Node) -> Iterable[Sequence[object]]:
    return [
        (f"{key}={value}", "protected" if is_protected(key) else "")
        for key, value in sorted(node.metadata.labels.items())
    ]


def _taint_rows(node: Node) -> Iterable[Sequence[object]]:
    return [(taint, age(taint.time_added)) for taint in node.spec.taints]


def _only(
    field: str, header: Sequence[str], rows: Callable[[Node], Iterable[Sequence[object]]], value: Callable[[Node], Any]
) -> click.Command:
    @click.command(field, help=f"Print the {field} of the chosen nodes, by default of all.")
    @_targets
    @output_option("wide", "name")
    @choice_options
    def command(targets: tuple[str, ...], output: str | None, selector: str | None, everything: bool) -> None:
        check_choice(targets, selector, everything, optional=True)
        nodes = select_nodes(open_client(), targets or None, selector=selector)
        items = [{"name": node.name, field: value(node)} for node in nodes]
        cells = ((node.name, *row) for node in nodes for row in list(rows(node)) or [("", "")])
        names = [f"node/{node.name}" for node in nodes]
        show(listed(items, lambda: table(("NODE", *header), cells), "No nodes found.", names), output)

    return command


@click.command()
@dump_option
@output_option("name")
@accelerator_option
@cluster_options
def suspects(filenames: tuple[str, ...], output: str | None) -> None:
    """List the nodes that the evidence points at, and how to cordon each. Exits with 3 if there is one."""
    if filenames:
        snapshot = read_saved(filenames)
        found = read_suspects(snapshot, snapshot, given_hardware())
    else:
        snapshot = read_use(client := open_client())
        found = read_suspects(client, snapshot, given_hardware(), select_nodes(client))
    warn(what_is_unknown(snapshot, of_suspects=True))
    lines = (line for suspect in found for line in _about(suspect))
    show(listed(found, lambda: lines, "No suspects found.", [f"node/{suspect.name}" for suspect in found]), output)
    exit_with_problems_if(found)


def _about(suspect: Suspect) -> list[str]:
    reasons = [line for reason in suspect.reasons for line in folded(reason, "  ")]
    command, why = map(printable, cordon_command(suspect))
    gap = " " if len(f"  -> {command} {why}") <= (terminal_width() or math.inf) else " \\\n     "
    caution = ["  Once the machine is known to be off:"] if suspect.silent else []
    return [printable(suspect.name), *reasons, *caution, f"  -> {command}{gap}{why}"]


COMMANDS = [
    suspects,
    list_nodes,
    describe,
    _only("labels", ("LABEL", "PROTECTED"), _label_rows, lambda node: node.metadata.labels),
    _only("taints", ("TAINT", "AGE"), _taint_rows, lambda node: node.spec.taints),
]
