"""`lwsctl postmortem`."""

import sys
from collections.abc import Callable, Mapping, Sequence
from ipaddress import ip_address
from typing import Any

import click

from lwsctl.cli.gang_stacks import stacks_in_words
from lwsctl.cli.options import cluster_options
from lwsctl.cli.output import structured, warn
from lwsctl.cli.text import one_line, printable
from lwsctl.errors import ExitCode
from lwsctl.incidents.logs.culprit import LogVerdict, judge
from lwsctl.incidents.logs.excerpt import fit_to_keep, lines_to_keep
from lwsctl.incidents.postmortem import as_a_stall, assign_ranks, judge_stack_files, read_ranks
from lwsctl.inputs.text import whole_number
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
    "--stacks", multiple=True, metavar="RANK=FILE", callback=_by_rank(str), help="From py-spy dump --json. Repeatable."
)
@click.option("--stopped", type=click.IntRange(0), metavar="RANK", help="A rank whose process had the state T.")
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Output format.")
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

    Files without a RANK are ranks 0, 1, 2 and so on.
    """
    if (stacks or stopped is not None) and not stalled:
        raise click.UsageError("--stacks goes with --stalled, since stacks alone cannot show that a gang hangs")
    if not (files or stacks):
        raise click.UsageError("give a log for each rank, or --stalled with --stacks")
    by_rank = assign_ranks(files)
    found = judge(ranks := read_ranks(by_rank, exit_codes, addresses))
    warn([f"{by_rank[each.rank]} is empty" for each in ranks if each.scan and not each.scan.tail])
    of_stacks = judge_stack_files(stacks, stopped) if stacks else None
    found = as_a_stall(found, of_stacks, ranks) if stalled else found
    line = fit_to_keep(found.line) if found.line else None
    evidence = [{"rank": each.rank, "lines": lines_to_keep(each.lines)} for each in found.evidence]
    if output:
        culprit = None if found.rank is None else {"rank": found.rank, "line": line, "signal": found.signal}
        verdict = {"signature": found.signature, "culprit": culprit, "hint": found.hint, "evidence": evidence}
        click.echo(structured(verdict | ({"stacks": of_stacks.groups} if of_stacks else {}), output))
    else:
        _show(found, by_rank, stacks_in_words(of_stacks)[1:] if of_stacks else [])
    sys.exit(ExitCode.FOUND_PROBLEMS if found.failed else ExitCode.FINE)


def _show(found: LogVerdict, files: Mapping[int, str], stacks: Sequence[str]) -> None:
    if found.failed:
        who = "The logs name no rank" if found.rank is None else f"Rank {found.rank} started it"
        where = f" ({files[found.rank]})" if found.rank is not None and found.rank in files else ""
        what = ", ".join(filter(None, (found.signature or "no known signature", found.signal)))
        click.echo(one_line(f"{who}{where}: {what}"))
    else:
        click.echo(f"No failure is recognised in {counted(len(files), 'log')}. This is how each ends.")
    for line in stacks:
        click.echo(line)
    for each in found.evidence:
        click.echo(
            "\n".join(
                [f"  Rank {each.rank}:", *(f"    {printable(it.expandtabs())}" for it in lines_to_keep(each.lines))]
            )
        )
    if found.hint:
        click.echo(f"  -> {one_line(found.hint)}")
