"""Reading input files and printing results. Every cell goes through `printable`, and none is ever read as markup."""

import json
import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import click
import msgspec
import yaml
from rich.cells import cell_len

from lwsctl.cli.text import one_line, printable
from lwsctl.inputs.times import span
from lwsctl.runtime.clock import REAL_CLOCK

T = TypeVar("T")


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


def warn(texts: Iterable[str]) -> None:
    for text in texts:
        note(f"Warning: {text}")


def age(since: datetime | None) -> str:
    return span((REAL_CLOCK.now() - since).total_seconds()) if since else ""


def listing(
    items: Sequence[T],
    output: str | None,
    kind: str,
    columns: Mapping[str, Callable[[T], object]],
    *,
    wide_only: Container[str] = (),
    hidden: Container[str] = (),
) -> str:
    """The items in the format that `-o` asked for. `columns` needs one called NAME."""
    if output in ("json", "yaml"):
        return structured({"items": items}, output)
    if output == "name":
        return "\n".join(printable(f"{kind}/{columns['NAME'](item)}") for item in items)
    shown = [name for name in columns if name not in hidden and (output == "wide" or name not in wide_only)]
    return "\n".join(table(shown, ([columns[name](item) for name in shown] for item in items)))


def print_items(
    items: Sequence[T],
    output: str | None,
    kind: str,
    columns: Mapping[str, Callable[[T], object]],
    **layout: Container[str],
) -> None:
    if items or output in ("json", "yaml"):
        click.echo(listing(items, output, kind, columns, **layout))
    else:
        note(f"No {kind}s found.")
