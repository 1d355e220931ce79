"""`lwsctl node`."""

import click

from lwsctl.cli import node_drain, node_read, node_write
from lwsctl.cli.options import cluster_options


@click.group("node", commands=[*node_read.COMMANDS, *node_write.COMMANDS, node_drain.command])
@cluster_options
def command() -> None:
    """List, label, taint, cordon and drain nodes, with your own credentials.

    Nodes are chosen by name, by InternalIP, by -l or by --all.
    """
