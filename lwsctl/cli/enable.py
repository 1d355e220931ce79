"""`lwsctl enable`."""

from functools import partial
from typing import Any

import click

from lwsctl.cli.opt_in import carry_out, workload_options
from lwsctl.cli.options import only_once
from lwsctl.install.opt_in import Features, enable


@click.command("enable")
@click.option("--guard", is_flag=True, help="Try each new version on one group first, and roll a bad one back.")
@click.option("--place", is_flag=True, help="Place each gang whole or not at all.")
@click.option(
    "--topology",
    metavar="LABEL",
    multiple=True,
    callback=only_once,
    help="Place each gang within one value of this node label.",
)
@click.option("--recover", is_flag=True, help="After a crash, keep the gang off the culprit's node, and back off.")
@workload_options
def command(guard: bool, place: bool, topology: str | None, recover: bool, **where: Any) -> None:
    """Opt a workload in. With no feature named, it gets peer lists and a record of its failures.

    It says first whether pods will restart, and asks if so. Only adding the scheduling gate restarts them:
    --place, --topology and --recover do, and so does --guard where there can be no partition.
    """
    carry_out(partial(enable, features=Features(guard, place, topology, recover)), **where)
