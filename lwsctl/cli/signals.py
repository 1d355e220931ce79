"""Ending cleanly on SIGTERM and Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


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
