"""`lwsctl disable`."""

from functools import partial
from typing import Any

import click

from lwsctl.cli.opt_in import carry_out, workload_options
from lwsctl.inputs.targets import parse_target
from lwsctl.install.opt_in import Features, disable
from lwsctl.workloads.registry import kind_names


@click.command("disable")
@click.option("--guard", is_flag=True, help="Leave rollouts to LWS.")
@click.option("--place", is_flag=True, help="Leave placement, and topology with it, to the scheduler.")
@click.option("--topology", is_flag=False, flag_value="any", metavar="[LABEL]", help="Let gangs span domains.")
@click.option("--recover", is_flag=True, help="Restart at once, wherever there is room.")
@click.option("--engine", is_flag=True, help="Stop watching for stalls, and judging a canary by its traffic.")
@workload_options
def command(guard: bool, place: bool, topology: str | None, recover: bool, engine: bool, **where: Any) -> None:
    """Opt a workload out of these features, or with none named, of lwsctl altogether.

    It says first whether pods will restart, and asks if so.
    """
    if topology and topology.startswith(("lws/", "sts/", "dset/", "disaggregatedset/")) and where["target"] is None:
        where["target"] = parse_target(topology, *kind_names())  # it stood right after the bare flag
    carry_out(
        partial(disable, features=Features(guard, place, topology, recover, on_stall="any" if engine else None)),
        **where,
    )
