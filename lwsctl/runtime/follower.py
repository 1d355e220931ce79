"""Informers for a command that follows a few objects for a while."""

import threading
import time
from collections.abc import Iterator
from typing import Self, TypeVar

from lwsctl.kube.client import Client, Scope
from lwsctl.kube.resources import Resource
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.store import Lister
from lwsctl.runtime.threads import ThreadGroup

T = TypeVar("T")

_POLL_SECONDS = 0.02


class Follower:
    """Informers for the life of a `with` block. They ride out API outages, with a warning on stderr."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._group = ThreadGroup(grace=0.1)
        self._changed = threading.Event()
        self._synced: list[threading.Event] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._group.__exit__(kind, error, trace)

    def follow(self, resource: Resource[T], scope: Scope) -> Lister[T]:
        informer = SharedInformer(self._client, resource, scope=scope)
        informer.add_handler(lambda _: self._changed.set())
        informer.start(self._group)
        self._synced.append(informer.synced)
        return informer.lister

    def changes(self, *, timeout: float | None = None, every: float = 1.0, pace: float = 0.05) -> Iterator[None]:
        """Yields once the caches are filled, then after each change and `every` seconds anyway, `pace` apart.

        It ends after `timeout` seconds.
        """
        deadline = time.monotonic() + timeout if timeout is not None else float("inf")
        while not self._group.stopping.is_set():
            if synced := all(event.is_set() for event in self._synced):
                self._changed.clear()
                yield
            if (left := deadline - time.monotonic()) <= 0:
                return
            self._group.stopping.wait(min(pace if synced else _POLL_SECONDS, left))
            if synced:
                self._changed.wait(min(every, deadline - time.monotonic()))
