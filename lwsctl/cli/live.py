"""Commands that run until they are stopped: their screen, and their end on SIGTERM or Ctrl-C."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

import click


class Screen:
    """Shows a view that changes: redrawn in place on a terminal, and printed anew on each change in a pipe."""

    def __init__(self, *, redraw: bool = True) -> None:
        self.redraws = redraw and sys.stdout.isatty()
        self._shown: object = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self.redraws:
            from rich.live import Live

            self._live = self._cleanup.enter_context(Live(auto_refresh=False))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def show(self, text: str, *, gist: object = None) -> None:
        """`gist` is what counts as a change in a pipe, for a text that also holds a running clock."""
        if self.redraws:
            from rich.text import Text

            self._live.update(Text.from_ansi(text), refresh=True)
        elif (gist or text) != self._shown:
            click.echo(text)
        self._shown = gist or text


def unwind_on_sigterm() -> None:
    """Makes SIGTERM and a closed terminal act as Ctrl-C does, so that `with` blocks clean up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)


@contextmanager
def until_signalled() -> Iterator[None]:
    """For a command that is meant to be ended by a signal, at whatever point that comes."""
    unwind_on_sigterm()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `&` leaves it ignored
    with suppress(KeyboardInterrupt):
        yield
