"""Read your own writes, although the informer has not seen them yet."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from lwsctl.kube.types.meta import ObjectMeta, join_key, key_of, meta_of
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.store import IndexFunction, Lister

T = TypeVar("T")

# Bounds the harm if versions ever run backwards, as they do when etcd is restored from a backup.
_TTL_SECONDS = 300.0


def has_reached(version: str, wanted: str) -> bool:
    """Whether a resourceVersion is at or past another of the same resource. Those that are not numbers count as so."""
    return not (version.isdecimal() and wanted.isdecimal()) or int(version) >= int(wanted)


@dataclass(frozen=True)
class _Write(Generic[T]):
    meta: ObjectMeta
    result: T | None
    expires: float


class MutationCache(Generic[T]):
    """A Lister that lays the results of this process's writes over another, until that one has caught up."""

    def __init__(self, lister: Lister[T], clock: Clock = REAL_CLOCK) -> None:
        self._lister = lister
        self._clock = clock
        self._lock = threading.Lock()
        self._writes: dict[str, _Write[T]] = {}

    @property
    def resource_version(self) -> str:
        return self._lister.resource_version

    def wrote(self, obj: T) -> T:
        """Notes what the server answered to a create, a patch or a live read, and returns it."""
        self._note(meta_of(obj), obj)
        return obj

    def deleted(self, obj: T) -> None:
        self._note(meta_of(obj), None)

    def get(self, namespace: str, name: str) -> T | None:
        write = self._pending().get(join_key(namespace, name))
        return write.result if write else self._lister.get(namespace, name)

    def list(self) -> Sequence[T]:
        pending = self._pending()
        return self._overlay(self._lister.list(), pending) + tuple(_results(pending))

    def by_index(self, index: IndexFunction[T], value: str) -> Sequence[T]:
        pending = self._pending()
        cached = self._lister.by_index(index, value)
        if not pending:
            return cached
        return self._overlay(cached, pending) + tuple(obj for obj in _results(pending) if value in index(obj))

    def _note(self, meta: ObjectMeta, result: T | None) -> None:
        with self._lock:
            self._writes[meta.key] = _Write(meta, result, self._clock.monotonic() + _TTL_SECONDS)

    def _pending(self) -> dict[str, _Write[T]]:
        """The writes that the lister lacks. Take this before reading the lister, or one could fall between the two."""
        if not self._writes:
            return {}
        with self._lock:
            now = self._clock.monotonic()
            self._writes = {key: w for key, w in self._writes.items() if now < w.expires and not self._seen(w)}
            return dict(self._writes)

    def _seen(self, write: _Write[T]) -> bool:
        if not has_reached(self._lister.resource_version, write.meta.resource_version):
            return False
        if write.result is not None:
            return True
        cached = self._lister.get(write.meta.namespace, write.meta.name)
        return cached is None or meta_of(cached).uid != write.meta.uid or meta_of(cached).terminating

    @staticmethod
    def _overlay(cached: Sequence[T], pending: dict[str, _Write[T]]) -> tuple[T, ...]:
        return tuple(obj for obj in cached if key_of(obj) not in pending)


def _results(pending: dict[str, _Write[T]]) -> list[T]:
    return [write.result for write in pending.values() if write.result is not None]
