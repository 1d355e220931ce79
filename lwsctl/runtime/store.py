"""The cache behind an informer, and the read-only view that reconcilers get of it."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from lwsctl.kube.types.meta import join_key, key_of, meta_of

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

IndexFunction = Callable[[T], Iterable[str]]


def by_owner_uid(obj: Any) -> Iterable[str]:
    """Indexes an object under the UID of its controller."""
    owner = meta_of(obj).controller
    return (owner.uid,) if owner else ()


class Lister(Protocol[T_co]):
    """Reads a cache. Each call sees one snapshot; the objects are shared and must not be changed.

    A miss does not prove absence: the cache may be behind, or filtered by a selector.
    """

    def get(self, namespace: str, name: str) -> T_co | None:
        """The namespace of a cluster-scoped object is empty."""

    def list(self) -> Sequence[T_co]:
        """Every object, in no particular order."""

    def by_index(self, index: IndexFunction[T_co], value: str) -> Sequence[T_co]:
        """The objects for which `index` gives `value`. An index is built at its first use and kept up from then on.

        The function itself names the index, so pass the same one each time, not a fresh lambda.
        """

    @property
    def resource_version(self) -> str:
        """How far the cache has come, bookmarks included."""


class Store(Generic[T]):
    """A thread-safe map from `namespace/name` to object, with indexes. It is a Lister."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._objects: dict[str, T] = {}
        self._indexes: dict[IndexFunction[T], dict[str, dict[str, T]]] = {}
        self.resource_version = ""

    @classmethod
    def of(cls, objects: Iterable[T]) -> "Store[T]":
        store = cls()
        store.replace(objects, "")
        return store

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, namespace: str, name: str) -> T | None:
        return self.get_by_key(join_key(namespace, name))

    def get_by_key(self, key: str) -> T | None:
        with self._lock:
            return self._objects.get(key)

    def list(self) -> Sequence[T]:
        with self._lock:
            return tuple(self._objects.values())

    def by_index(self, index: IndexFunction[T], value: str) -> Sequence[T]:
        with self._lock:
            if index not in self._indexes:
                self._indexes[index] = _build(index, self._objects)
            bucket = self._indexes[index].get(value)
            return tuple(bucket.values()) if bucket else ()

    def put(self, obj: T) -> T | None:
        """Adds or updates, and returns the object that had the key before."""
        meta = meta_of(obj)
        key = meta.key
        with self._lock:
            old = self._remove(key)
            self._objects[key] = obj
            for index, buckets in self._indexes.items():
                for value in index(obj):
                    buckets.setdefault(value, {})[key] = obj
            self.resource_version = meta.resource_version
        return old

    def delete(self, key: str, resource_version: str) -> T | None:
        with self._lock:
            self.resource_version = resource_version
            return self._remove(key)

    def replace(self, objects: Iterable[T], resource_version: str) -> Mapping[str, T]:
        """Swaps contents, indexes and version in one step, and returns the former contents."""
        fresh = {key_of(obj): obj for obj in objects}
        with self._lock:
            former, self._objects = self._objects, fresh
            self._indexes = {index: _build(index, fresh) for index in self._indexes}
            self.resource_version = resource_version
        return former

    def _remove(self, key: str) -> T | None:
        old = self._objects.pop(key, None)
        if old is not None:
            for index, buckets in self._indexes.items():
                for value in set(index(old)):
                    del buckets[value][key]
                    if not buckets[value]:
                        del buckets[value]
        return old


def _build(index: IndexFunction[T], objects: Mapping[str, T]) -> dict[str, dict[str, T]]:
    buckets: dict[str, dict[str, T]] = {}
    for key, obj in objects.items():
        for value in index(obj):
            buckets.setdefault(value, {})[key] = obj
    return buckets
