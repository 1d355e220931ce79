"""Reads the phases of a start from a log that has the kubelet's timestamps. It is pure."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from lwsctl.engines.table import ENGINES, TORCHRUN_START, StartPhase
from lwsctl.inputs.times import parse_time

_WORDINGS = (*(wording for engine in ENGINES for wording in engine.start), *TORCHRUN_START)
_RULES = [
    (re.compile(pattern), wording.phase, begins)
    for wording in _WORDINGS
    for pattern, begins in ((wording.begins, True), (wording.ends, False))
]
_ANY_RULE = re.compile("|".join(pattern.pattern for pattern, _, _ in _RULES))
_PROCESS = re.compile(r"pid=\d+|\b(?:[A-Z]{2}\d+ ?)+\]")
_ORDER = list(StartPhase)


class Turn(NamedTuple):
    at: datetime
    phase: StartPhase


def turns_in(log: str) -> Iterator[Turn]:
    """A pod runs a process for each of its accelerators, and is in a phase until the last of them has left it."""
    phase, furthest = StartPhase.STARTING, StartPhase.QUEUED
    busy: set[str] = set()
    for line in filter(_ANY_RULE.search, log.split("\n")):
        if (at := parse_time(line.partition(" ")[0])) is None:
            continue
        process = found.group() if (found := _PROCESS.search(line)) else ""
        told, begins = next((told, begins) for pattern, told, begins in _RULES if pattern.search(line))
        if begins and _ORDER.index(told) >= _ORDER.index(furthest):
            if told is not phase:
                phase, furthest, busy = told, told, set()
                yield Turn(at, phase)
            busy.add(process)
        elif not begins and phase is not StartPhase.STARTING and _ORDER.index(told) >= _ORDER.index(phase):
            # A line from a process that began nothing speaks for them all.
            busy = busy - {process} if process in busy else set()
            if not busy:
                phase = StartPhase.STARTING
                yield Turn(at, phase)
