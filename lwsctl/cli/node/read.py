"""`lwsctl node list`, `describe`, `labels` and `taints`."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
import msgspec

from lwsctl.cli.hardware import accelerator_option, given_hardware, hardware_options
from lwsctl.cli.node.choice import check_choice, choice_options, note_left_out
from lwsctl.cli.options import cluster_options, only_once, open_client
from lwsctl.cli.output import (
    age,
    folded,
    listing,
    note,
    output_option,
    print_items,
    structured,
    table,
    terminal_width,
    warn,
)
from lwsctl.cli.text import printable
from lwsctl.errors import ExitCode
from lwsctl.hardware.health import is_faulty
from lwsctl.incidents.model import Incident, by_gang_key
from lwsctl.kube.types.node import Node
from lwsctl.nodes.edits import is_protected
from lwsctl.nodes.inventory import NodeSummary
from lwsctl.nodes.selection import nodes_to_list, select_nodes
from lwsctl.reports.nodes import (
    NodeDescription,
    cordon_command,
    describe_wants,
    descriptions_of,
    list_wants,
    read_suspects,
    summaries_of,
    total_of,
)
from lwsctl.reports.snapshot import LiveSource
from lwsctl.wording import some_of

_targets = click.argument("targets", nargs=-1, metavar="[NODE]...")


def _free_of_total(node: NodeSummary) -> str:
    count = node.accelerators
    if not (count.total or count.used or count.lost):
        return ""
    lost = f" ({count.lost} lost)" if count.lost else ""
    return f"{'unknown' if count.free is None else count.free}/{count.total}{lost}"


_COLUMNS: dict[str, Callable[[NodeSummary], object]] = {
    "NAME": lambda it: it.name,
    "IP": lambda it: it.internal_ip,
    "STATUS": lambda it: f"{it.status},Suspect" if it.suspect else it.status,
    "SCHEDULABLE": lambda it: "no" if it.unschedulable else "yes",
    "ROLES": lambda it: ",".join(it.roles),
    "ACCELERATOR": lambda it: it.accelerator_model,
    "FREE/TOTAL": _free_of_total,
    "TAINTS": lambda it: ",".join(map(str, it.taints)),
    "NICS": lambda it: ",".join(nic.ip for nic in it.nics),
    "GANGS": lambda it: some_of(it.gangs),
    "CORDON REASON": lambda it: it.cordon and it.cordon.reason,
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
@output_option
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
    snapshot = LiveSource(
        client, list_wants(with_gangs=bool(output)) if choice.nodes and output != "name" else ()
    ).read()
    warn(snapshot.notes)
    marked = read_suspects(client, given_hardware(), choice.fleet)[0] if choice.nodes and output != "name" else []
    summaries = summaries_of(choice.nodes, snapshot, given_hardware(), marked)
    print_items(summaries, output, "node", _COLUMNS, wide_only={"NICS", "GANGS"})
    if summaries and output in (None, "wide"):
        click.echo(total_of(summaries))


@click.command()
@_targets
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Output format.")
@hardware_options
@choice_options
def describe(targets: tuple[str, ...], output: str | None, selector: str | None, everything: bool) -> None:
    """Show what a node has, what runs on it, and who changed it lately."""
    check_choice(targets, selector, everything)
    client = open_client()
    nodes = select_nodes(client, targets or None, selector=selector)
    snapshot = LiveSource(client, describe_wants(nodes)).read()
    warn(snapshot.notes)
    descriptions = descriptions_of(nodes, snapshot, given_hardware(), *read_suspects(client, given_hardware()))
    if output:
        click.echo(structured({"items": [each.as_json() for each in descriptions]}, output))
    elif descriptions:
        click.echo("\n\n".join("\n".join(_describe(each)) for each in descriptions))
    else:
        note("No nodes found.")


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
    images = (((each.names or ("",))[-1], f"{each.size_bytes / 2**20:.0f}Mi") for each in node.status.images)
    yield from _section("Images", ("NAME", "SIZE"), images)
    changes = None if it.recent_changes is None else [(age(each.time), each.message) for each in it.recent_changes]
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
    @output_option
    @choice_options
    def show(targets: tuple[str, ...], output: str | None, selector: str | None, everything: bool) -> None:
        check_choice(targets, selector, everything, optional=True)
        nodes = select_nodes(open_client(), targets or None, selector=selector)
        if output in (None, "wide") and nodes:
            lines = [(node.name, *row) for node in nodes for row in list(rows(node)) or [("", "")]]
            click.echo("\n".join(table(("NODE", *header), lines)))
        else:
            items = [{"name": node.name, field: value(node)} for node in nodes]
            print_items(items, output, "node", {"NAME": lambda item: item["name"]})

    return show


@click.command()
@click.option("-o", "--output", type=click.Choice(["json", "yaml", "name"]), help="Output format.")
@accelerator_option
@cluster_options
def suspects(output: str | None) -> None:
    """List the nodes that the evidence points at, and how to cordon each. Exits with 3 if there is one."""
    client = open_client()
    found, snapshot = read_suspects(client, given_hardware(), select_nodes(client))
    warn(snapshot.notes)
    if output:
        click.echo(listing(found, output, "node", {"NAME": lambda it: it.name}))
    for suspect in () if output else found:
        lines = [line for reason in suspect.reasons for line in folded(reason, "  ")]
        command, why = map(printable, cordon_command(suspect))
        gap = " " if len(f"  -> {command} {why}") <= (terminal_width() or math.inf) else " \\\n     "
        click.echo("\n".join([printable(suspect.name), *lines, f"  -> {command}{gap}{why}"]))
    if not (found or output):
        note("No suspects found.")
    sys.exit(ExitCode.FOUND_PROBLEMS if found else ExitCode.FINE)


COMMANDS = [
    suspects,
    list_nodes,
    describe,
    _only("labels", ("LABEL", "PROTECTED"), _label_rows, lambda node: node.metadata.labels),
    _only("taints", ("TAINT", "AGE"), _taint_rows, lambda node: node.spec.taints),
]
