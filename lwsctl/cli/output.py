"""Printing results, and asking before a change. Every cell goes through `printable`, and none is read as markup."""

import json
import math
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NoReturn, TypeVar

import click
import msgspec
import yaml
from rich.cells import cell_len

from lwsctl.cli.text import one_line, printable
from lwsctl.errors import ExitCode, InputError
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.wording import span

T = TypeVar("T")


_NARROWEST = 40
_IDENTIFYING = ("NAME", "WORKLOAD", "GANG")
_PROSE = ("SUMMARY", "MESSAGE")
SEVERITY_COLOURS = {"ok": "green", "waiting": "yellow", "failing": "red"}

_STRUCTURED = ("json", "yaml")


def output_option(*formats: str, help_text: str = "Output format.") -> Callable[[Any], Any]:
    """`-o`, with these formats besides JSON and YAML."""
    return click.option("-o", "--output", type=click.Choice([*_STRUCTURED, *formats]), help=help_text)


def coloured(text: str, colour: str | None) -> str:
    """click drops the colour when the output is not a terminal."""
    plain = colour is None or "NO_COLOR" in os.environ or os.environ.get("TERM") == "dumb"
    return text if plain else click.style(text, fg=colour)


def terminal_width() -> int | None:
    """None in a pipe, where nothing is folded."""
    return max(_NARROWEST, shutil.get_terminal_size().columns) if sys.stdout.isatty() else None


def folded(text: str, lead: str = "") -> list[str]:
    """One line after `lead`, or on a terminal as many as it takes. It breaks at spaces only, so no name is cut."""
    line, width = one_line(text), terminal_width()
    if width is None:
        return [lead + line]
    return textwrap.wrap(
        line,
        width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    colours: Sequence[str | None] = (),
    *,
    notes: Sequence[Sequence[str]] = (),
    indent: str = "",
) -> list[str]:
    """Lines in columns, as kubectl prints them. `colours` tints the first cell of each row; `notes` go under it.

    On a terminal that is too narrow, the widest columns after the first move under their rows. Nothing is ever cut.
    """
    cells = [list(header), *([printable(str(cell)) if cell not in (None, "") else "-" for cell in row] for row in rows)]
    widths = {column: max(cell_len(row[column]) for row in cells) for column in range(len(header))}
    room, moved = (terminal_width() or math.inf) - len(indent), []

    def cost(column: int) -> int:
        """An empty cell needs no line of its own."""
        return sum(row[column] != "-" for row in cells)

    while len(widths) > 1 and sum(widths.values()) + 2 * (len(widths) - 1) > room:
        moved.append(
            max(
                list(widths)[1:], key=lambda column: (header[column] not in _IDENTIFYING, widths[column] / cost(column))
            )
        )
        del widths[moved[-1]]

    lines = []
    for number, row in enumerate(cells):
        padded = [row[column] + " " * (width - cell_len(row[column])) for column, width in widths.items()]
        padded[0] = coloured(padded[0], colours[number - 1] if 0 < number <= len(colours) else None)
        lines.append(indent + "  ".join(padded).rstrip())
        for column in sorted(moved) if number else ():
            label = "" if header[column] in _PROSE else f"{header[column].lower()}: "
            lines += folded(row[column], f"{indent}  {label}") if row[column] != "-" else []
        for text in filter(None, notes[number - 1] if 0 < number <= len(notes) else ()):
            lines += folded(text, f"{indent}  ")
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


@dataclass(frozen=True)
class Result:
    """What a command found, in each form that `-o` can ask for. If there is `nothing`, that says so."""

    data: object
    lines: Callable[[], Iterable[str]]
    names: Iterable[str] = ()
    nothing: str | None = None

    def text(self, output: str | None) -> str:
        if output in _STRUCTURED:
            return structured(self.data, str(output))
        return "\n".join(map(printable, self.names) if output == "name" else self.lines())


def listed(items: Sequence[T], lines: Callable[[], Iterable[str]], nothing: str, names: Iterable[str] = ()) -> Result:
    return Result({"items": items}, lines, names, None if items else nothing)


def tabulated(
    items: Sequence[T],
    output: str | None,
    kind: str,
    columns: Mapping[str, Callable[[T], object]],
    *,
    wide_only: Container[str] = (),
    hidden: Container[str] = (),
) -> Result:
    """A row for each item. `columns` needs one called NAME."""
    shown = [name for name in columns if name not in hidden and (output == "wide" or name not in wide_only)]
    rows = ([columns[name](item) for name in shown] for item in items)
    names = (f"{kind}/{columns['NAME'](item)}" for item in items)
    return listed(items, lambda: table(shown, rows), f"No {kind}s found.", names)


def show(result: Result, output: str | None) -> None:
    if result.nothing and output not in _STRUCTURED:
        note(result.nothing)
    else:
        click.echo(result.text(output))


def exit_with_problems_if(found: object) -> NoReturn:
    sys.exit(ExitCode.FOUND_PROBLEMS if found else ExitCode.FINE)


def confirm(question: str, otherwise: str) -> None:
    """Returns only on a yes. Where nobody can be asked, the error says `otherwise`."""
    if not sys.stdin.isatty():
        raise InputError(otherwise)
    click.confirm(question, abort=True, err=True)
