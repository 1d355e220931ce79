"""Delivers an informer's notifications to one handler, by default on a thread of its own."""

import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from lwsctl.runtime.threads import BUSY, log_crash

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Change(msgspec.Struct, Generic[T_co], frozen=True):
    """An add (no `old`), a delete (no `new`) or an update. A resync is an update whose two sides are the same.

    Both sides of an update have one UID: a name that was reused arrives as a delete and then an add.
    `tombstone` marks a delete that was missed, so that `old` is the last state seen rather than the final one.
    """

    old: T_co | None
    new: T_co | None
    tombstone: bool = False

    @property
    def sides(self) -> tuple[T_co, ...]:
        """Whichever of `old` and `new` exist."""
        if self.old is None:
            return () if self.new is None else (self.new,)
        return (self.old,) if self.new is None else (self.old, self.new)


Handler = Callable[[Change[T]], None]


class Registration(Generic[T]):
    """One handler's place on an informer. Its buffer is unbounded, so a handler should do no more than enqueue keys.

    `synced` is set once the handler has been told of every object in the first snapshot that it was offered.
    """

    def __init__(self, handler: Handler[T], resync_seconds: float, now: float, *, inline: bool) -> None:
        self.synced = threading.Event()
        self.inline = inline
        self.resync_seconds = resync_seconds
        self.next_resync = now + resync_seconds
        self._handler = handler
        self._buffer: queue.SimpleQueue[Change[T] | threading.Event | None] = queue.SimpleQueue()
        self._closed = False
        self.offer: Callable[[Change[T] | threading.Event], None] = self._deliver if inline else self._buffer.put

    def offer_sync_mark(self) -> None:
        self.offer(self.synced)

    def close(self) -> None:
        self._closed = True
        self._buffer.put(None)

    def run(self) -> None:
        """Returns after `close`."""
        while (item := self._buffer.get()) is not None:
            with BUSY:
                self._deliver(item)

    def _deliver(self, item: Change[T] | threading.Event) -> None:
        """A handler that raises loses that one notification."""
        if self._closed:
            return
        if isinstance(item, threading.Event):
            item.set()
            return
        try:
            self._handler(item)
        except Exception:
            log_crash("an event handler failed")
