"""`lwsctl node drain`."""

import sys
from typing import Any

import click

from lwsctl.cli.node.choice import check_choice, choice_options, chosen_to_change
from lwsctl.cli.node.write import new_editor, writer_options
from lwsctl.cli.options import DURATION, dry_run_suffix, open_client
from lwsctl.cli.output import confirm, note, table
from lwsctl.cli.text import one_line
from lwsctl.errors import InputError
from lwsctl.hardware.site import DEFAULT_HARDWARE
from lwsctl.inputs.text import whole_number
from lwsctl.nodes.drain import DEFAULT_TIMEOUT, drain
from lwsctl.nodes.drain_plan import DrainPlan, GangImpact, plan_drain
from lwsctl.nodes.edits import NodeEdit
from lwsctl.nodes.moves import Prospect
from lwsctl.reports.nodes import read_suspects, read_use
from lwsctl.wording import counted, some_of


def _amount(_ctx: click.Context, _parameter: click.Parameter, text: str | None) -> int | str | None:
    if text is not None and not whole_number(text.removesuffix("%")):
        raise click.BadParameter(f"{text!r} is not a number above 0, or a percentage")
    return whole_number(text) or text


@click.command("drain")
@click.argument("targets", nargs=-1, metavar="[NODE]...")
@click.option(
    "--timeout", type=DURATION, default=f"{DEFAULT_TIMEOUT / 60:g}m", show_default=True, help="0 waits for ever."
)
@click.option("--force", is_flag=True, help="Also evict pods that no controller would recreate.")
@click.option("--delete-emptydir-data", is_flag=True, help="Also evict pods with local data, which is lost.")
@click.option(
    "--grace-period", type=click.IntRange(-1), default=-1, help="Seconds for each pod to stop; by default its own."
)
@click.option(
    "--ignore-daemonsets", is_flag=True, expose_value=False, help="Accepted for kubectl's sake: they always stay."
)
@click.option(
    "--max-unavailable",
    metavar="N|N%",
    callback=_amount,
    help="Groups of one LeaderWorkerSet that may be down at once. By default its maxUnavailable.",
)
@click.option(
    "-y", "--yes", is_flag=True, help="Do not ask, though a last ready gang goes down or a gang has nowhere to go."
)
@click.option("--without-lease", is_flag=True, help="Move gangs though you may not write the drains' Lease.")
@writer_options
@choice_options
def command(
    targets: tuple[str, ...],
    timeout: float | None,
    force: bool,
    delete_emptydir_data: bool,
    grace_period: int,
    yes: bool,
    **flags: Any,
) -> None:
    """Show what a drain takes down, then cordon and evict, honouring disruption budgets.

    Each workload's gangs move one at a time. After Ctrl-C or a timeout, the same command carries on.
    """
    check_choice(targets, flags["selector"], flags["everything"])
    client = open_client()
    nodes = chosen_to_change(client, targets, flags)
    editor, suffix = new_editor(client, flags), dry_run_suffix(flags["dry_run"])
    editor.check([(node, NodeEdit(unschedulable=True, reason=flags["reason"])) for node in nodes])
    plan = plan_drain(
        client, nodes, force=force, delete_emptydir_data=delete_emptydir_data, max_unavailable=flags["max_unavailable"]
    )
    _show(plan)
    counted_on = {node for impact in plan.gangs for node, _ in impact.move.spots}
    for suspect in read_suspects(client, read_use(client), DEFAULT_HARDWARE) if counted_on else ():
        if suspect.name in counted_on:
            click.echo(one_line(f"Warning: the room on {suspect.name} is a suspect's: {'; '.join(suspect.reasons)}"))
    if plan.blockers:
        raise InputError(
            f"nothing was changed, since {counted(len(plan.blockers), 'thing')} above must be allowed first"
        )
    if flags["dry_run"] == "client":
        click.echo(f"Nothing was changed{suffix}")
        return
    if plan.concerns and not (yes or flags["dry_run"]):
        confirm("Drain anyway?", f"nothing was changed: {next(iter(plan.concerns.values()))}; --yes goes ahead anyway")
    results = drain(
        editor,
        plan,
        reason=flags["reason"],
        timeout=timeout,
        grace_seconds=None if grace_period < 0 else grace_period,
        without_lease=flags["without_lease"],
        tell=lambda line: click.echo(one_line(line + suffix)),
    )
    for result in results:
        click.echo(one_line(f"node/{result.node} {'drained' if result.drained else 'is not drained'}{suffix}"))
        for why in filter(None, (result.error, *(f"{key} {state}" for key, state in result.remaining.items()))):
            note(f"Error: node/{result.node}: {why}")
    not_back = {gang: why for result in results for gang, why in result.not_back.items()}
    for gang, why in not_back.items():
        note(f"Error: gang {gang} has not come back: still {why}")
    sys.exit(0 if all(result.drained for result in results) and not not_back else 1)


def _show(plan: DrainPlan) -> None:
    staying = f"; {len(plan.staying)} of DaemonSets or the kubelet will stay" if plan.staying else ""
    click.echo(
        one_line(
            f"Draining {some_of([node.name for node in plan.nodes])} evicts {counted(len(plan.evict), 'pod')}{staying}."
        )
    )
    if plan.gangs:
        rows = [
            (
                impact.gang,
                impact.workload,
                impact.here,
                impact.elsewhere,
                "restarts" if impact.restarts else "is incomplete for a time",
            )
            for impact in plan.gangs
        ]
        notes = [[_move_in_words(impact)] for impact in plan.gangs]
        click.echo("\n".join(table(("GANG", "WORKLOAD", "PODS HERE", "ELSEWHERE", "EFFECT"), rows, notes=notes)))
        elsewhere = sum(impact.elsewhere for impact in plan.gangs if impact.restarts)
        click.echo(f"That takes down {counted(elsewhere, 'pod')} on other nodes.")
    for prefix, lines in (("Warning", plan.concerns.values()), ("Blocked", plan.blockers)):
        for line in lines:
            click.echo(one_line(f"{prefix}: {line}"))


def _move_in_words(impact: GangImpact) -> str:
    words = {
        Prospect.MOVES: f"there is room on {impact.move.where}",
        Prospect.NOWHERE: f"it has nowhere to go: {impact.move.where}",
        Prospect.UNKNOWN: "nodes may not be listed, so it is not known where it will go",
    }[impact.move.prospect]
    return f"-> {words}; it is its workload's only gang" if impact.only else f"-> {words}"
