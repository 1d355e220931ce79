"""`lwsctl node list`, `describe`, `labels` and `taints`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import click
import msgspec

from lwsctl.cli.hardware import given_hardware, hardware_options
from lwsctl.cli.node.choice import check_choice, choice_options, without_control_plane
from lwsctl.cli.options import open_client
from lwsctl.cli.output import age, counted, note, output_option, print_items, some_of, structured, table
from lwsctl.cli.text import printable
from lwsctl.gangs.membership import Gang, GangFinder
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.resources import PODS, STATEFUL_SETS
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.nodes.audit import recent_changes
from lwsctl.nodes.edits import is_protected
from lwsctl.nodes.inventory import NodeSummary, summarise
from lwsctl.nodes.selection import select_nodes

T = TypeVar("T")

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_targets = click.argument("targets", nargs=-1, metavar="[NODE]...")


def _free_of_total(node: NodeSummary) -> str:
    count = node.accelerators
    return f"{'unknown' if count.free is None else count.free}/{count.total}" if count.total or count.used else ""


_COLUMNS: dict[str, Callable[[NodeSummary], object]] = {
    "NAME": lambda it: it.name,
    "IP": lambda it: it.internal_ip,
    "STATUS": lambda it: it.status,
    "SCHEDULABLE": lambda it: "no" if it.unschedulable else "yes",
    "ROLES": lambda it: ",".join(it.roles),
    "ACCELERATOR": lambda it: it.accelerator_model,
    "FREE/TOTAL": _free_of_total,
    "TAINTS": lambda it: ",".join(map(str, it.taints)),
    "NICS": lambda it: ",".join(nic.ip for nic in it.nics),
    "GANGS": lambda it: some_of(it.gangs),
    "CORDON REASON": lambda it: it.cordon and it.cordon.reason,
}


def _if_allowed(read: Callable[[], T], otherwise: str) -> T | None:
    try:
        return read()
    except Forbidden:
        note(f"Warning: {otherwise}")
        return None


def _pods(client: Client, fields: str) -> list[Pod] | None:
    return _if_allowed(lambda: client.list_all(PODS, Scope(fields=fields)), "pods may not be listed, so use is unknown")


def _gangs(client: Client, pods: list[Pod] | None) -> list[Gang]:
    if not pods:
        return []
    statefulsets = _if_allowed(
        lambda: client.list_all(STATEFUL_SETS), "statefulsets may not be listed, so gangs are missing"
    )
    return GangFinder.over(statefulsets or (), pods).all()


@click.command("list")
@_targets
@click.option(
    "--role", type=click.Choice(["control-plane", "worker", "all"]), help="By default workers, if there are any."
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
    nodes = select_nodes(client, targets or None, selector=selector)
    if role in ("control-plane", "worker"):
        nodes = [node for node in nodes if node.is_control_plane == (role == "control-plane")]
    elif role is None and not targets:
        nodes = without_control_plane(nodes, "--role all shows them")
    pods = _pods(client, _UNFINISHED) if nodes and output != "name" else None
    summaries = summarise(nodes, pods, _gangs(client, pods) if output else (), given_hardware())
    print_items(summaries, output, "node", _COLUMNS, wide_only={"NICS", "GANGS"})
    if summaries and output in (None, "wide"):
        click.echo(_total(summaries, known=pods is not None))


def _total(nodes: Sequence[NodeSummary], *, known: bool) -> str:
    total = sum(node.accelerators.total for node in nodes)
    free = sum(node.accelerators.free or 0 for node in nodes if node.takes_pods)
    idle = sum(node.accelerators.free or 0 for node in nodes if not node.takes_pods)
    stranded = f" ({idle} more are idle on nodes that are cordoned or not ready)" if idle else ""
    return (
        f"Total: {counted(len(nodes), 'node')}, {free if known else 'unknown'} of {total} accelerators free{stranded}"
    )


@click.command()
@_targets
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Output format.")
@hardware_options
@choice_options
def describe(targets: tuple[str, ...], output: str | None, selector: str | None, everything: bool) -> None:
    """Show what a node has, what runs on it, and who changed it lately."""
    check_choice(targets, selector, everything)
    client = open_client()
    nodes, hardware = select_nodes(client, targets or None, selector=selector), given_hardware()
    pods = _pods(client, f"{_UNFINISHED},spec.nodeName={nodes[0].name}" if len(nodes) == 1 else _UNFINISHED)
    gangs = _gangs(client, pods)
    gang_of = {pod.metadata.uid: gang.name for gang in gangs for pod in gang.pods.values()}
    items = []
    for node, summary in zip(nodes, summarise(nodes, pods, gangs, hardware), strict=True):
        here = [
            {
                "namespace": pod.metadata.namespace,
                "name": pod.metadata.name,
                "phase": "Terminating" if pod.metadata.terminating else pod.status.phase,
                "accelerators": hardware.accelerators.held_by(pod.spec),
                "gang": gang_of.get(pod.metadata.uid),
            }
            for pod in pods or ()
            if pod.spec.node_name == node.name
        ]
        items.append(_description(client, node, summary, None if pods is None else here))
    if output:
        click.echo(structured({"items": items}, output))
    elif items:
        click.echo("\n\n".join("\n".join(_describe(*pair)) for pair in zip(nodes, items, strict=True)))
    else:
        note("No nodes found.")


def _description(client: Client, node: Node, summary: NodeSummary, pods: list[Json] | None) -> Json:
    changes = _if_allowed(
        lambda: recent_changes(client, node), "events may not be listed, so recent changes are unknown"
    )
    return dict(msgspec.to_builtins(summary)) | {
        "protectedLabels": sorted(filter(is_protected, node.metadata.labels)),
        "annotations": node.metadata.annotations,
        "systemInfo": node.status.node_info,
        "conditions": node.status.conditions,
        "images": node.status.images,
        "pods": pods,
        "recentChanges": None
        if changes is None
        else [{"time": each.last_seen, "message": each.text} for each in changes],
    }


def _describe(node: Node, item: Json) -> Iterable[str]:
    def section(title: str, header: Sequence[str], rows: Iterable[Sequence[object]] | None) -> Iterable[str]:
        listed = None if rows is None else list(rows)
        yield f"{title}:{'' if listed else ' unknown' if listed is None else ' none'}"
        yield from (f"  {line}" for line in (table(header, listed) if listed else ()))

    def rows_of(entries: list[Json] | None, row: Callable[[Json], Sequence[object]]) -> list[Sequence[object]] | None:
        return None if entries is None else [row(entry) for entry in entries]

    count = item["accelerators"]
    free = "unknown" if count["free"] is None else count["free"]
    yield printable(f"Name:         {node.name}")
    yield printable(f"Address:      {', '.join(node.internal_ips) or 'none'}")
    yield printable(f"Status:       {node.readiness}, {node.cordon or 'schedulable'}")
    yield printable(f"Roles:        {', '.join(node.roles) or 'none'}")
    yield printable(f"Accelerators: {free} of {count['total']} free ({item['acceleratorModel'] or 'none'})")
    yield from section("System", ("FIELD", "VALUE"), (pair for pair in node.status.node_info.items() if pair[1]))
    conditions = ((c.type, c.status, age(c.last_transition_time), c.reason, c.message) for c in node.status.conditions)
    yield from section("Conditions", ("TYPE", "STATUS", "FOR", "REASON", "MESSAGE"), conditions)
    yield from section("Labels", ("LABEL", "PROTECTED"), _label_rows(node))
    yield from section(
        "Annotations", ("ANNOTATION",), ((f"{k}={v}",) for k, v in sorted(node.metadata.annotations.items()))
    )
    yield from section("Taints", ("TAINT", "AGE"), _taint_rows(node))
    yield from section("NICs", ("INDEX", "IP", "NAME"), rows_of(item["nics"], lambda nic: list(nic.values())))
    header = ("NAMESPACE", "NAME", "PHASE", "ACCELERATORS", "GANG")
    yield from section("Pods", header, rows_of(item["pods"], lambda pod: list(pod.values())))
    images = (((each.names or ("",))[-1], f"{each.size_bytes / 2**20:.0f}Mi") for each in node.status.images)
    yield from section("Images", ("NAME", "SIZE"), images)
    changes = rows_of(item["recentChanges"], lambda change: (age(change["time"]), change["message"]))
    yield from section("Recent changes through lwsctl", ("AGE", "CHANGE"), changes)


def _label_rows(node: Node) -> Iterable[Sequence[object]]:
    return [(f"{key}={value}", "protected" * is_protected(key)) for key, value in sorted(node.metadata.labels.items())]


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


COMMANDS = [
    list_nodes,
    describe,
    _only("labels", ("LABEL", "PROTECTED"), _label_rows, lambda node: node.metadata.labels),
    _only("taints", ("TAINT", "AGE"), _taint_rows, lambda node: node.spec.taints),
]
