"""How the node commands choose their nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from lwsctl.cli.options import cluster_options, stack
from lwsctl.cli.output import counted, note
from lwsctl.kube.client import Client
from lwsctl.kube.errors import InputError
from lwsctl.kube.types.node import Node
from lwsctl.nodes.selection import select_nodes

choice_options: Callable[[Any], Any] = stack(
    click.option("-l", "--selector", help="The nodes with these labels."),
    click.option("--all", "everything", is_flag=True, help="All nodes."),
    cluster_options,
)


def check_choice(targets: Sequence[str], selector: str | None, everything: bool, *, optional: bool = False) -> None:
    ways = bool(targets) + (selector is not None) + everything
    if ways > 1 or not (ways or optional):
        raise click.UsageError("choose nodes in one way: by name or address, with -l, or with --all")


def nodes_to_change(client: Client, targets: Sequence[str], selector: str | None, allow_protected: bool) -> list[Node]:
    """A sweep passes over control-plane nodes. One that is named, or all there is, is left for the editor to refuse."""
    nodes = select_nodes(client, targets or None, selector=selector)
    if not nodes:
        raise InputError("no node matches")
    return nodes if targets or allow_protected else without_control_plane(nodes, "--allow-protected includes them")


def without_control_plane(nodes: list[Node], way_to_include: str) -> list[Node]:
    workers = [node for node in nodes if not node.is_control_plane]
    if 0 < len(workers) < len(nodes):
        note(f"{counted(len(nodes) - len(workers), 'control-plane node')} left out; {way_to_include}.")
    return workers or nodes
