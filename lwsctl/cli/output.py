"""Printing results. Every cell goes through `printable`, and none is ever read as markup."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
import msgspec
import yaml
from rich.cells import cell_len

from lwsctl.cli.text import one_line, printable

FOUND_PROBLEMS = 3

SEVERITY_COLOURS = {"ok": "green", "waiting": "yellow", "failing": "red"}

output_option: Callable[[Any], Any] = click.option(
    "-o", "--output", type=click.Choice(["wide", "json", "yaml", "name"]), help="Output format."
)


def coloured(text: str, colour: str | None) -> str:
    """click drops the colour when the output is not a terminal."""
    plain = colour is None or "NO_COLOR" in os.environ or os.environ.get("TERM") == "dumb"
    return text if plain else click.style(text, fg=colour)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], colours: Sequence[str | None] = ()) -> list[str]:
    """Lines in columns, as kubectl prints them. `colours` tints the first cell of each row."""
    cells = [list(header), *([printable(str(cell)) if cell not in (None, "") else "-" for cell in row] for row in rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(header))]
    lines = []
    for number, row in enumerate(cells):
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded[0] = coloured(padded[0], colours[number - 1] if 0 < number <= len(colours) else None)
        lines.append("  ".join(padded).rstrip())
    return lines


def structured(data: object, output: str) -> str:
    """JSON or YAML. Both escape everything outside ASCII, which keeps terminal controls inert."""
    plain = msgspec.to_builtins(data)
    if output == "json":
        return json.dumps(plain, indent=2)
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(json.loads(json.dumps(plain)), Dumper=dumper, sort_keys=False).rstrip("\n")


def note(text: str) -> None:
    click.echo(one_line(text), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def some_of(names: Sequence[str], limit: int = 3) -> str:
    return ", ".join(names[:limit]) + (f" +{len(names) - limit}" if len(names) > limit else "")
