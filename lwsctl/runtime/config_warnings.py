"""What is wrong with how a workload is set up, and telling its owner once."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from lwsctl.kube.types.meta import ObjectReference
from lwsctl.runtime.events import Note, Recorder
from lwsctl.wording import quoted

_MAX_PER_REASON = 5


class ConfigWarning(NamedTuple):
    reason: str
    message: str


class AnnotationReader:
    """Reads settings from annotations. One that is not valid gives its default, and adds to the `mistakes`."""

    def __init__(self, annotations: Mapping[str, str], consequence: str = "") -> None:
        self._annotations = annotations
        self._consequence = consequence
        self.mistakes: list[ConfigWarning] = []

    def read(self, key: str, default: str, is_valid: Callable[[str], object], expected: str) -> str:
        text = self._annotations.get(key, default).strip()
        if key not in self._annotations or is_valid(text):
            return text
        message = f"annotation {key}: {quoted(text)} is not {expected}{self._consequence}"
        self.mistakes.append(ConfigWarning("InvalidAnnotation", message))
        return default

    def choose(self, key: str, default: str, *others: str) -> str:
        choices = (default, *others)
        return self.read(key, default, choices.__contains__, f"{', '.join(choices[:-1])} or {choices[-1]}")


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
