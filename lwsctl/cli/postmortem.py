"""`lwsctl postmortem`."""

from collections.abc import Callable, Sequence
from ipaddress import ip_address
from typing import Any

import click

from lwsctl.cli.gang_stacks import stacks_in_words
from lwsctl.cli.options import cluster_options
from lwsctl.cli.output import exit_with_problems_if, output_option, structured, warn
from lwsctl.cli.text import one_line, printable
from lwsctl.incidents.logs.excerpt import fit_to_keep, lines_to_keep
from lwsctl.incidents.logs.verdict import LogVerdict, RankLines
from lwsctl.incidents.postmortem import LAUNCHER, SavedLogs, judge_logs, judge_stack_files, read_logs
from lwsctl.inputs.text import whole_number
from lwsctl.kube.types.meta import Json
from lwsctl.wording import counted


def _by_rank(convert: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, Sequence[str]], Any]:
    def parse(_ctx: click.Context, parameter: click.Parameter, pairs: Sequence[str]) -> dict[int, Any]:
        values: dict[int, Any] = {}
        for pair in pairs:
            rank, _, text = pair.partition("=")
            try:
                number, value = whole_number(rank), convert(text)
            except ValueError:
                number = None
            if number is None:
                raise click.BadParameter(f"{pair!r} is not {parameter.metavar}")
            if values.setdefault(number, value) != value:
                raise click.BadParameter(f"rank {number} is given twice")
        return values

    return parse


@click.command("postmortem")
@click.argument("files", nargs=-1, metavar="[RANK=]FILE...")
@click.option("--exit-code", "exit_codes", multiple=True, metavar="RANK=N", callback=_by_rank(int), help="Repeatable.")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="RANK=IP",
    callback=_by_rank(lambda text: str(ip_address(text))),
    help="Repeatable. With these, a line that names a peer's address names its rank.",
)
@click.option("--stalled", is_flag=True, help="The gang hung. Show how each log ends, and judge the stacks.")
@click.option(
    "--stacks", multiple=True, metavar="RANK=FILE", callback=_by_rank(str), help="From py-spy dump. Repeatable."
)
@click.option("--stopped", type=click.IntRange(0), metavar="RANK", help="A rank whose process had the state T.")
@output_option()
@cluster_options
def command(
    files: tuple[str, ...],
    exit_codes: dict[int, int],
    addresses: dict[int, str],
    stalled: bool,
    stacks: dict[int, str],
    stopped: int | None,
    output: str | None,
) -> None:
    """Name the rank that started a failure, from saved logs. Exits with 3 if they show one. It needs no cluster.

    Files without a RANK are ranks 0, 1, 2 and so on. One file may hold all ranks, with the prefixes of
    kubectl logs --prefix, stern, srun -l, mpirun or pdsh. The file - is standard input.
    """
    if (stacks or stopped is not None) and not stalled:
        raise click.UsageError("--stacks goes with --stalled, since stacks alone cannot show that a gang hangs")
    if not (files or stacks):
        raise click.UsageError("give the ranks' logs, or --stalled with --stacks")
    logs = read_logs(files)
    warn([f"{filename} is empty" for rank, filename in logs.files.items() if not logs.scans[rank].tail])
    of_stacks = judge_stack_files(stacks, stopped) if stacks else None
    found = judge_logs(logs, exit_codes, addresses, of_stacks, stalled=stalled)
    if output:
        click.echo(structured(_as_json(found, logs) | ({"stacks": of_stacks.groups} if of_stacks else {}), output))
    else:
        _show(found, logs, stacks_in_words(of_stacks)[1:] if of_stacks else [])
    exit_with_problems_if(found.failed)


def _as_json(found: LogVerdict, logs: SavedLogs) -> Json:
    def who(rank: int) -> Json:
        name = {"name": logs.names[rank]} if rank in logs.names else {}
        return {"rank": None if rank == LAUNCHER else rank} | name

    line = fit_to_keep(found.line) if found.line else None
    return {
        "signature": found.signature,
        "culprit": None if found.rank is None else who(found.rank) | {"line": line, "signal": found.signal},
        "hint": found.hint,
        "evidence": [who(block.rank) | {"lines": lines_to_keep(block.lines)} for block in found.evidence],
    }


def _show(found: LogVerdict, logs: SavedLogs, stacks: Sequence[str]) -> None:
    what = ", ".join(filter(None, (found.signature or "no known signature", found.signal)))
    if not found.failed:
        click.echo(f"No failure is recognised in {counted(len(logs.scans), 'log')}. This is how each ends.")
    elif found.rank is None:
        click.echo(f"The logs name no rank: {what}")
    else:
        click.echo(one_line(f"Rank {found.rank} started it{_in_brackets(logs.label_of(found.rank))}: {what}"))
    for line in stacks:
        click.echo(line)
    for block in found.evidence:
        _show_block(block, logs)
    if found.hint:
        click.echo(f"  -> {one_line(found.hint)}")


def _show_block(block: RankLines, logs: SavedLogs) -> None:
    who = "The launcher" if block.rank == LAUNCHER else f"Rank {block.rank}{_in_brackets(logs.names.get(block.rank))}"
    click.echo(f"  {one_line(who)}:")
    for line in lines_to_keep(block.lines):
        click.echo(f"    {printable(line.expandtabs())}")


def _in_brackets(text: str | None) -> str:
    return f" ({text})" if text else ""
