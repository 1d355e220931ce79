"""Read your own writes, although the informer has not seen them yet."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from lwsctl.kube.types.meta import ObjectMeta, join_key, key_of, meta_of
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.store import IndexFunction, Lister, Store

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
    """A Lister that lays the results of this process's writes over another, until that one has caught up.

    A read costs no more when many writes are waiting to be seen, or a watch that lags would be made to lag further.
    """

    def __init__(self, lister: Lister[T], clock: Clock = REAL_CLOCK) -> None:
        self._lister = lister
        self._clock = clock
        self._lock = threading.Lock()
        # The oldest first, which is nearly the order in which the lister will show them.
        self._writes: OrderedDict[str, _Write[T]] = OrderedDict()
        self._results: Store[T] = Store()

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
        key = join_key(namespace, name)
        with self._lock:
            version = self._forget_seen()
            cached = self._lister.get(namespace, name)
            return self._writes[key].result if self._is_pending(key, version, cached) else cached

    def list(self) -> Sequence[T]:
        with self._lock:
            version = self._forget_seen()
            return self._overlay(self._lister.list(), self._results.list(), version)

    def by_index(self, index: IndexFunction[T], value: str) -> Sequence[T]:
        with self._lock:
            version = self._forget_seen()
            cached = self._lister.by_index(index, value)
            return self._overlay(cached, self._results.by_index(index, value), version) if self._writes else cached

    def _note(self, meta: ObjectMeta, result: T | None) -> None:
        with self._lock:
            self._writes[meta.key] = _Write(meta, result, self._clock.monotonic() + _TTL_SECONDS)
            self._writes.move_to_end(meta.key)
            if result is None:
                self._results.delete(meta.key, "")
            else:
                self._results.put(result)

    def _forget_seen(self) -> str:
        """Returns the lister's version. Take that before reading the lister, or a write could fall between the two."""
        version = self._lister.resource_version
        while self._writes:
            key, write = next(iter(self._writes.items()))
            cached = self._lister.get(write.meta.namespace, write.meta.name) if write.result is None else None
            if self._is_pending(key, version, cached):
                break
            del self._writes[key]
            self._results.delete(key, "")
        return version

    def _is_pending(self, key: str, version: str, cached: T | None) -> bool:
        """Whether the lister, at `version` and holding `cached` under the key, lacks a write to it."""
        write = self._writes.get(key)
        if write is None or self._clock.monotonic() >= write.expires:
            return False
        if not has_reached(version, write.meta.resource_version):
            return True
        if write.result is not None or cached is None:
            return False
        return meta_of(cached).uid == write.meta.uid and not meta_of(cached).terminating

    def _overlay(self, cached: Sequence[T], results: Sequence[T], version: str) -> tuple[T, ...]:
        standing = [obj for obj in cached if not self._is_pending(key_of(obj), version, obj)]
        return (*standing, *(obj for obj in results if self._is_pending(key_of(obj), version, None)))
