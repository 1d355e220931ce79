"""Log output: to stderr, as JSON unless that is a terminal."""

import sys
from contextlib import suppress
from typing import Any

import structlog

from lwsctl.cli.text import printable


class _StandardError:
    """Drops a line that cannot be written: a reader that went away must not end the thread that logs."""

    def msg(self, message: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(message + "\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = msg


def configure_logging(level: str, layout: str = "text") -> None:
    as_json = layout == "json" or (layout == "auto" and not sys.stderr.isatty())
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.JSONRenderer() if as_json else _as_text,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StandardError(),
    )


def _as_text(_logger: Any, _method: str, entry: structlog.typing.EventDict) -> str:
    trace = entry.pop("exception", "")
    head = f"{entry.pop('timestamp')[11:19]} {entry.pop('level'):7} {entry.pop('event')}"
    line = "  ".join([head, *(f"{name}={value}" for name, value in entry.items())])
    return "\n".join(map(printable, [line, *trace.splitlines()]))
