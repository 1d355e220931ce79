"""How the node commands choose their nodes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from lwsctl.cli.options import cluster_options, selector_option, stack
from lwsctl.cli.output import note
from lwsctl.kube.client import Client
from lwsctl.kube.types.node import Node
from lwsctl.nodes.selection import NodeChoice, nodes_to_change
from lwsctl.wording import counted

choice_options: Callable[[Any], Any] = stack(
    selector_option("The nodes with these labels."),
    click.option("--all", "everything", is_flag=True, help="All nodes."),
    cluster_options,
)


def check_choice(targets: Sequence[str], selector: str | None, everything: bool, *, optional: bool = False) -> None:
    ways = bool(targets) + (selector is not None) + everything
    if ways > 1 or not (ways or optional):
        raise click.UsageError("choose nodes in one way: by name or address, with -l, or with --all")


def chosen_to_change(client: Client, targets: Sequence[str], flags: Mapping[str, Any]) -> list[Node]:
    choice = nodes_to_change(client, targets, flags["selector"], allow_protected=flags["allow_protected"])
    note_left_out(choice, "--allow-protected includes them")
    return choice.nodes


def note_left_out(choice: NodeChoice, way_to_include: str) -> None:
    if choice.left_out:
        note(f"{counted(choice.left_out, 'control-plane node')} left out; {way_to_include}.")
