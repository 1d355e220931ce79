"""`lwsctl disable`."""

from functools import partial
from typing import Any

import click

from lwsctl.cli.opt_in import carry_out, workload_options
from lwsctl.inputs.targets import parse_target
from lwsctl.install.opt_in import disable
from lwsctl.workloads.registry import kind_names
from lwsctl.workloads.settings import Feature


@click.command("disable")
@click.option("--guard", is_flag=True, help="Leave rollouts to LWS.")
@click.option("--place", is_flag=True, help="Leave placement, and topology with it, to the scheduler.")
@click.option("--topology", is_flag=False, flag_value="any", metavar="[LABEL]", help="Let gangs span domains.")
@click.option("--recover", is_flag=True, help="Restart at once, wherever there is room.")
@click.option("--engine", is_flag=True, help="Stop watching for stalls, and judging a canary by its traffic.")
@click.option("--on-node-lost", "lost_nodes", is_flag=True, help="Force no pod off a node that has gone silent.")
@workload_options
def command(
    guard: bool, place: bool, topology: str | None, recover: bool, engine: bool, lost_nodes: bool, **where: Any
) -> None:
    """Opt a workload out of these features, or with none named, of lwsctl altogether.

    It says first whether pods will restart, and asks if so.
    """
    if topology and topology.partition("/")[0] in {name for kind in kind_names() for name in kind.spellings}:
        where["target"] = where["target"] or parse_target(topology, *kind_names())  # it stood right after the bare flag
    named = {
        Feature.GUARD: guard,
        Feature.PLACE: place,
        Feature.TOPOLOGY: topology,
        Feature.RECOVER: recover,
        Feature.ENGINE: engine,
        Feature.LOST_NODES: lost_nodes,
    }
    features = Feature(sum(feature.value for feature, is_named in named.items() if is_named))
    carry_out(partial(disable, features=features), **where)
