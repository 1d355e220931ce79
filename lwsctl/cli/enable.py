"""`lwsctl enable`."""

from functools import partial
from typing import Any

import click

from lwsctl.cli.opt_in import carry_out, workload_options
from lwsctl.cli.options import only_once
from lwsctl.install.opt_in import enable
from lwsctl.workloads.settings import (
    ENGINE_PORT,
    GUARD,
    ON_NODE_LOST,
    ON_STALL,
    PLACE,
    RECOVER,
    STALL_AFTER,
    TOPOLOGY,
    Setting,
)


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
@click.option(
    "--engine-port",
    type=click.IntRange(1, 65535),
    help="Where rank 0 serves. Catch gangs that are ready but stuck, and judge a canary by its traffic.",
)
@click.option(
    "--stall-after",
    metavar="DURATION",
    help=f"By default {STALL_AFTER.default_text}. Without a port, progress is a new log line.",
)
@click.option("--on-stall", type=click.Choice(["Report", "Restart"]), help=f"By default {ON_STALL.default_text}.")
@click.option(
    "--on-node-lost",
    type=click.Choice(["Wait", "Replace"]),
    help="Replace: restart a gang whose node has gone silent, and force out its pods there.",
)
@workload_options
def command(
    guard: bool,
    place: bool,
    topology: str | None,
    recover: bool,
    engine_port: int | None,
    on_stall: str | None,
    stall_after: str | None,
    on_node_lost: str | None,
    **where: Any,
) -> None:
    """Opt a workload in. With no feature named, it gets peer lists, and is recorded even without accelerators.

    It says first whether pods will restart, and asks if so. Only adding the scheduling gate restarts them:
    --place, --topology and --recover do, and so does --guard where there can be no partition.
    """
    switches = {GUARD: guard, PLACE: place, RECOVER: recover}
    given: dict[Setting[Any], object] = {
        TOPOLOGY: topology,
        ENGINE_PORT: engine_port,
        ON_STALL: on_stall,
        STALL_AFTER: stall_after,
        ON_NODE_LOST: on_node_lost,
    }
    values: dict[Setting[Any], str] = {setting: "true" for setting, is_on in switches.items() if is_on}
    values |= {setting: str(value) for setting, value in given.items() if value is not None}
    carry_out(partial(enable, values=values), **where)
