"""`-f`, by which a read-only command looks at saved output in place of the cluster."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from lwsctl.cli.options import chosen_namespace, given, given_namespace, open_client
from lwsctl.cli.output import warn
from lwsctl.reports.dumps import read_saved
from lwsctl.reports.source import Source

dump_option: Callable[[Any], Any] = click.option(
    "-f",
    "--filename",
    "filenames",
    metavar="PATH|-",
    multiple=True,
    help="Read saved kubectl output (get -o json|yaml, cluster-info dump): files, folders or archives. Repeatable.",
)


def open_source(filenames: Sequence[str]) -> Source:
    if not filenames:
        client = open_client()
        return Source(client, chosen_namespace(client))
    saved = read_saved(filenames)
    warn(saved.unreadable)
    return Source(saved, None if given("all_namespaces") else given_namespace())
