"""Stand-ins for unit tests of reconcilers: fill the listers, call the reconciler, look at what it asked for."""

import itertools
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

import msgspec

from lwsctl.kube.client import EVERYTHING, Propagation, Scope
from lwsctl.kube.decoding import decode_object
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import MANAGER, Json, join_key, key_of, meta_of
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.events import Note
from lwsctl.runtime.store import Store

__all__ = ["Action", "FakeClock", "FakeLister", "FakeRecorder", "RecordingClient"]

T = TypeVar("T")

_POLL_SECONDS = 0.001
# Shared by all fakes, as one etcd's revisions are shared by all resources.
_versions = itertools.count(1_000_000)


class FakeClock(Clock):
    """Moves only by `advance`, or with `auto_advance` by each sleep. `sleeps` lists the sleeps asked for."""

    def __init__(self, start: datetime = datetime(2026, 1, 1, tzinfo=UTC), *, auto_advance: bool = False) -> None:
        self.sleeps: list[float] = []
        self._start = start
        self._elapsed = 0.0
        self._auto_advance = auto_advance

    def advance(self, seconds: float) -> None:
        self._elapsed += seconds

    def now(self) -> datetime:
        return self._start + timedelta(seconds=self._elapsed)

    def monotonic(self) -> float:
        return self._elapsed

    def sleep(self, seconds: float, stop: threading.Event) -> bool:
        until = self._elapsed + seconds
        self.sleeps.append(seconds)
        if self._auto_advance:
            self.advance(seconds)
        while self._elapsed < until and not stop.wait(_POLL_SECONDS):
            pass
        return stop.is_set()

    def wait(self, condition: threading.Condition, seconds: float | None) -> None:
        condition.wait(None if seconds is None else _POLL_SECONDS)


class FakeLister(Store[T], Generic[T]):
    """A Lister that the test fills, with manifests as dicts or with decoded objects."""

    def __init__(self, resource: Resource[T], *objects: T | Json) -> None:
        super().__init__()
        self._resource = resource
        self.resource_version = "0"
        self.add(*objects)

    def add(self, *objects: T | Json) -> None:
        """Adds or replaces. The lister's resourceVersion moves on to the newest object's."""
        for obj in objects:
            reached = self.resource_version
            self.put(_decode(self._resource, obj))
            self.resource_version = str(max(int(reached), int(self.resource_version or 0)))

    def remove(self, namespace: str, name: str) -> None:
        self.delete(join_key(namespace, name), str(next(_versions)))


@dataclass(frozen=True)
class Action:
    """One request. `result` is what the fake answered, ready to be put into a FakeLister."""

    verb: str
    resource: str
    key: str
    body: Any = None
    if_unchanged: bool = False
    subresource: str | None = None
    result: Any = None


class RecordingClient:
    """An Api that records requests and keeps no state: a write is answered with what it would have made.

    A read finds nothing, and any request succeeds, unless `reply` says otherwise.
    """

    def __init__(self) -> None:
        self.actions: list[Action] = []
        self._replies: defaultdict[tuple[str, str], deque[Any]] = defaultdict(deque)

    @property
    def writes(self) -> list[Action]:
        return [action for action in self.actions if action.verb not in ("get", "list")]

    def reply(self, verb: str, resource: Resource[Any], *replies: Any) -> None:
        """Scripts the next such requests: an exception is raised, None is the usual answer, the rest is returned."""
        self._replies[verb, resource.plural].extend(replies)

    def get(self, resource: Resource[T], namespace: str | None, name: str) -> T:
        missing = NotFound(f'{resource.plural} "{name}" not found', code=404)
        found: T = self._answer(Action("get", resource.plural, join_key(namespace or "", name)), resource, missing)
        return found

    def list_all(self, resource: Resource[T], scope: Scope = EVERYTHING) -> list[T]:
        found: list[T] = self._answer(Action("list", resource.plural, scope.namespace or "", scope), resource, [])
        return found

    def create(self, resource: Resource[T], body: Json, *, as_sent: bool = False) -> T:
        version = str(next(_versions))
        made = _merge(msgspec.to_builtins(body), {"metadata": {"uid": f"uid-{version}", "resourceVersion": version}})
        created: T = self._answer(Action("create", resource.plural, key_of(made), body), resource, made)
        return created

    def patch(
        self,
        resource: Resource[T],
        obj: T,
        changes: Json,
        *,
        if_unchanged: bool = False,
        subresource: str | None = None,
        manager: str = MANAGER,
    ) -> T:
        made = _merge(msgspec.to_builtins(obj), msgspec.to_builtins(changes))
        made["metadata"]["resourceVersion"] = str(next(_versions))
        action = Action("patch", resource.plural, key_of(obj), changes, if_unchanged, subresource)
        patched: T = self._answer(action, resource, made)
        return patched

    def delete(
        self,
        resource: Resource[T],
        obj: T,
        *,
        propagation: Propagation = "Background",
        grace_seconds: int | None = None,
    ) -> None:
        options: Json = {"uid": meta_of(obj).uid, "propagation": propagation}
        options |= {} if grace_seconds is None else {"grace_seconds": grace_seconds}
        self._answer(Action("delete", resource.plural, key_of(obj), options), resource, None)

    def _answer(self, action: Action, resource: Resource[T], usual: Any) -> Any:
        scripted = self._replies[action.verb, action.resource]
        answer = scripted.popleft() if scripted else None
        answer = usual if answer is None else answer
        if isinstance(answer, Exception):
            self.actions.append(action)
            raise answer
        result = [_decode(resource, obj) for obj in answer] if isinstance(answer, list) else _decode(resource, answer)
        self.actions.append(replace(action, result=result))
        return result


class FakeRecorder:
    """A Recorder that keeps its notes in a list."""

    def __init__(self) -> None:
        self.notes: list[Note] = []

    @property
    def reasons(self) -> list[str]:
        return [note.reason for note in self.notes]

    def record(self, note: Note) -> None:
        self.notes.append(note)


def _decode(resource: Resource[T], obj: Any) -> T:
    decoded: T = decode_object(msgspec.json.encode(obj), resource.view) if isinstance(obj, dict) else obj
    return decoded


def _merge(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value)
    return merged
