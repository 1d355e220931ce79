"""`lwsctl doctor`."""

from collections.abc import Iterator, Sequence

import click

from lwsctl.cli.options import cluster_options, namespace_option, one_namespace, open_client
from lwsctl.cli.output import Result, coloured, exit_with_problems_if, folded, output_option, show
from lwsctl.install.check import Check
from lwsctl.install.doctor import check_cluster
from lwsctl.runtime.clock import REAL_CLOCK

_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


@click.command("doctor")
@output_option()
@namespace_option
@cluster_options
def command(output: str | None) -> None:
    """Say whether this cluster is ready for lwsctl, and how to fix what is not. Exits with 3 if there is a problem."""
    client = open_client()
    checks = check_cluster(client, one_namespace(client), REAL_CLOCK.now())
    show(Result({"items": checks}, lambda: _lines(checks)), output)
    exit_with_problems_if(any(check.state == "problem" for check in checks))


def _lines(checks: Sequence[Check]) -> Iterator[str]:
    width = max(len(check.name) for check in checks)
    for check in checks:
        lead = f"{check.state:9}{check.name:{width}}  "
        first, *rest = folded(check.message, lead)
        yield first.replace(check.state, coloured(check.state, _COLOURS[check.state]), 1)
        yield from rest
        yield from folded(check.fix, f"{'-> ':>{len(lead)}}") if check.fix else ()
