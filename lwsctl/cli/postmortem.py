"""`lwsctl postmortem`."""

import sys
from collections.abc import Callable, Sequence
from ipaddress import ip_address
from typing import Any

import click

from lwsctl.cli.options import cluster_options
from lwsctl.cli.output import structured
from lwsctl.cli.text import one_line
from lwsctl.errors import ExitCode
from lwsctl.incidents.logs.excerpt import fit_to_keep
from lwsctl.incidents.postmortem import assign_ranks, postmortem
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
@click.argument("files", nargs=-1, required=True, metavar="[RANK=]FILE...")
@click.option("--exit-code", "exit_codes", multiple=True, metavar="RANK=N", callback=_by_rank(int), help="Repeatable.")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="RANK=IP",
    callback=_by_rank(lambda text: str(ip_address(text))),
    help="Repeatable. With these, a line that names a peer's address names its rank.",
)
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Output format.")
@cluster_options
def command(files: tuple[str, ...], exit_codes: dict[int, int], addresses: dict[int, str], output: str | None) -> None:
    """Name the rank that started a failure, from saved logs. Exits with 3 if they show one. It needs no cluster.

    Files without a RANK are ranks 0, 1, 2 and so on.
    """
    by_rank = assign_ranks(files)
    found = postmortem(by_rank, exit_codes, addresses)
    line = fit_to_keep(found.line) if found.line else None
    if output:
        culprit = None if found.rank is None else {"rank": found.rank, "line": line}
        click.echo(structured({"signature": found.signature, "culprit": culprit, "hint": found.hint}, output))
    elif found.failed:
        who = "The logs name no rank" if found.rank is None else f"Rank {found.rank} started it"
        where = f" ({by_rank[found.rank]})" if found.rank in by_rank else ""
        click.echo(one_line(f"{who}{where}: {found.signature or 'no known signature'}"))
        for detail in filter(None, (line, f"-> {found.hint}")):
            click.echo(f"  {one_line(detail)}")
    else:
        click.echo(f"No failure shows in {counted(len(by_rank), 'log')}.")
    sys.exit(ExitCode.FOUND_PROBLEMS if found.failed else ExitCode.FINE)
