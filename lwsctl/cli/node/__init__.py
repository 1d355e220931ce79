"""`lwsctl node`."""

import click

from lwsctl.cli.node import drain, read, write
from lwsctl.cli.options import cluster_options


@click.group("node", commands=[*read.COMMANDS, *write.COMMANDS, drain.command])
@cluster_options
def command() -> None:
    """List, label, taint, cordon and drain nodes, with your own credentials.

    Nodes are chosen by name, by InternalIP, by -l or by --all.
    """
