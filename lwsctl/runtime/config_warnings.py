"""What is wrong with a gang's setup, and telling its owner once."""

from collections.abc import Iterable
from typing import NamedTuple

from lwsctl.kube.types.meta import ObjectReference
from lwsctl.runtime.events import Note, Recorder

_MAX_QUOTED = 80
_MAX_PER_REASON = 5


class Problem(NamedTuple):
    reason: str
    message: str


def quoted(value: str) -> str:
    """A user's value, made fit to stand in a message."""
    return repr(value if len(value) <= _MAX_QUOTED else f"{value[:_MAX_QUOTED]}...")


def foremost(problems: Iterable[Problem]) -> list[Problem]:
    """Without repeats, and only the first few of each reason: one mistake may show on every member of a large gang."""
    by_reason: dict[str, list[Problem]] = {}
    for problem in dict.fromkeys(problems):
        by_reason.setdefault(problem.reason, []).append(problem)
    return [problem for same in by_reason.values() for problem in same[:_MAX_PER_REASON]]


class ProblemReporter:
    """Records a Warning when a problem appears, and not again while it lasts. Calls for one key must not overlap."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._reported: dict[str, set[Note]] = {}

    def report(self, key: str, about: ObjectReference, problems: Iterable[Problem]) -> None:
        notes = [Note(about, "Warning", *problem) for problem in foremost(problems)]
        known = self._reported.pop(key, set())
        for note in notes:
            if note not in known:
                self._recorder.record(note)
        if notes:
            self._reported[key] = set(notes)

    def forget(self, key: str) -> None:
        self._reported.pop(key, None)
