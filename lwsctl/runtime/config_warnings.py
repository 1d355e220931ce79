"""What is wrong with how a workload is set up, and telling its owner once."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from lwsctl.kube.types.meta import ObjectReference
from lwsctl.runtime.events import Note, Recorder

_MAX_PER_REASON = 5


class ConfigWarning(NamedTuple):
    reason: str
    message: str


def foremost(warnings: Iterable[ConfigWarning]) -> list[ConfigWarning]:
    """Without repeats, and only the first few of each reason: one mistake may show on every member of a large gang."""
    by_reason: dict[str, list[ConfigWarning]] = {}
    for warning in dict.fromkeys(warnings):
        by_reason.setdefault(warning.reason, []).append(warning)
    return [warning for same in by_reason.values() for warning in same[:_MAX_PER_REASON]]


class WarningReporter:
    """Records a Warning Event when one appears, and not again while it lasts. Calls for one key must not overlap."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._reported: dict[str, set[Note]] = {}

    def report(self, key: str, about: ObjectReference, warnings: Iterable[ConfigWarning]) -> None:
        notes = [Note(about, "Warning", *warning, standing=True) for warning in foremost(warnings)]
        known = self._reported.pop(key, set())
        for note in notes:
            if note not in known:
                self._recorder.record(note)
        if notes:
            self._reported[key] = set(notes)

    def forget(self, key: str) -> None:
        self._reported.pop(key, None)

    def keep_only(self, keys: Collection[str]) -> None:
        self._reported = {key: notes for key, notes in self._reported.items() if key in keys}
