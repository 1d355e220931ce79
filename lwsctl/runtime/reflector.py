"""Keeps a sink in step with a collection on the API server: list, then watch, for ever."""

import random
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import structlog

from lwsctl.errors import LwsctlError
from lwsctl.kube.client import EVERYTHING, PAGE_SIZE, Client, Scope
from lwsctl.kube.decoding import Page, Unreadable
from lwsctl.kube.errors import (
    ApiError,
    Forbidden,
    GarbledEvent,
    Gone,
    NotFound,
    ResourceVersionTooLarge,
    TooManyRequests,
    TransportError,
    Unreachable,
)
from lwsctl.kube.resources import Resource
from lwsctl.kube.watch import Watch, WatchEvent
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.metrics import LISTS
from lwsctl.runtime.ratelimit import Backoff
from lwsctl.runtime.threads import BUSY

T = TypeVar("T")

log = structlog.get_logger()

_SHORT_WATCH_SECONDS = 1.0
_SHORT_WATCHES_ALLOWED = 3
_LONGEST_PAUSE_SECONDS = 120.0


@dataclass(frozen=True)
class WatchTimings:
    """HTTP/1.1 has no pings, so a dead connection looks like a quiet one.

    The server is asked to end each watch after `shortest` to `longest` seconds, and sends a bookmark when it does.
    A connection that stays silent for `slack` longer than that is dead. `absent_poll` is how often an optional
    resource that is not installed is looked for.
    """

    shortest: int = 30
    longest: int = 40
    slack: float = 5.0
    absent_poll: float = 5.0


DEFAULT_TIMINGS = WatchTimings()

# The server's time limit for a watch runs while it sends the initial events too.
_STREAMING_SECONDS = 300


class Sink(Protocol[T]):
    def replace(self, objects: Sequence[T], resource_version: str, unreadable: Sequence[Unreadable] = ()) -> None: ...

    def apply(self, event: WatchEvent[T]) -> None: ...

    def unchanged(self, obj: T) -> T | None:
        """What it holds already, if that is this version of this object."""


class Reflector(Generic[T]):
    """Never gives up: every failure is logged with the resource's name and tried again after a backoff.

    An `optional` resource that the server does not have counts as an empty collection, with `installed` false.
    While reading is `forbidden` the sink keeps what it has, which for an optional one that was never read is nothing.
    A `large` collection is listed as a stream or in pages, so that no reply has to be held whole.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource[T],
        sink: Sink[T],
        *,
        scope: Scope = EVERYTHING,
        optional: bool = False,
        transform: Callable[[T], T] | None = None,
        timings: WatchTimings = DEFAULT_TIMINGS,
        clock: Clock = REAL_CLOCK,
        large: bool = False,
    ) -> None:
        self._large = large
        self._client = client
        self._resource = resource
        self._sink = sink
        self._scope = scope
        self._optional = optional
        self._transform = transform
        self._timings = timings
        self._clock = clock
        self._backoff = Backoff(clock, cap=30.0)
        # Knocking at a closed port costs the server nothing, so the end of an outage can be noticed sooner.
        self._redial = Backoff(clock, cap=2.0)
        self._stop = threading.Event()
        self._watch: Watch[T] | None = None
        self._version = ""
        self._server_pages = False
        self._has_listed = False
        self._refreshes: deque[threading.Event] = deque()
        self.installed = True
        self.forbidden = False

    def run(self) -> None:
        """Returns only after `stop`."""
        while not self._stop.is_set():
            listed = False
            try:
                self._list()
                listed = True
                self._watch_until_relist()
            except LwsctlError as error:
                if self._optional and isinstance(error, NotFound):
                    self._wait_for_install()
                elif isinstance(error, Forbidden):
                    self._wait_for_permission(error, list_worked=listed)
                else:
                    self._pause(error)

    def stop(self) -> None:
        self._stop.set()
        if watch := self._watch:
            watch.abort()

    def refresh(self) -> threading.Event:
        """Lists afresh, past the server's stale replicas. The event is set once the sink has that list."""
        self._refreshes.append(done := threading.Event())
        if watch := self._watch:
            watch.abort()
        return done

    def _answer_refreshes(self, count: int) -> None:
        for _ in range(count):
            self._refreshes.popleft().set()

    def _list(self) -> None:
        asked = len(self._refreshes)
        # Someone waits for the first list, and a stream takes a third longer than pages from the server's cache.
        streams = self._large and (self._has_listed or not self._client.pages_from_its_cache())
        snapshot = (streams and self._stream(fresh=bool(asked))) or self._read_pages(fresh=bool(asked))
        if not self.installed:
            log.info("the resource is now installed", resource=str(self._resource))
            self.installed = True
        LISTS.labels(str(self._resource)).inc()
        with BUSY:
            self._sink.replace(snapshot.items, snapshot.resource_version, snapshot.unreadable)
        self._version, self._has_listed = snapshot.resource_version, True
        self._answer_refreshes(asked)

    def _slim(self, obj: T) -> T:
        """In a relist most objects are as they were, and would otherwise be held twice until it ends."""
        known = self._sink.unchanged(obj) if self._has_listed else None
        if known is not None:
            return known
        return self._transform(obj) if self._transform else obj

    def _stream(self, *, fresh: bool) -> Page[T] | None:
        """None if the server cannot do that now. It is served from the server's cache, and yet is never stale."""
        try:
            try:
                return self._read_stream("" if fresh else self._version)
            except (Gone, ResourceVersionTooLarge):
                return self._read_stream("")
        except (TooManyRequests, Unreachable):
            raise  # a list would add to the server's trouble
        except LwsctlError as error:
            if self._stop.is_set():
                raise
            log.debug("listing in pages, since streaming failed", resource=str(self._resource), error=str(error))
            return None

    def _read_stream(self, version: str) -> Page[T]:
        """Unlike client-go it then watches anew, since a short watch is what shows a dead connection here."""
        self._watch = self._client.watch(
            self._resource,
            self._scope,
            resource_version=version,
            seconds=_STREAMING_SECONDS,
            silence=self._timings.shortest,
            with_initial_events=True,
        )
        found: dict[str, T] = {}
        unreadable: dict[str, Unreadable] = {}
        with closing(self._watch.__iter__()) as events:
            for event in events:
                uid = event.meta.uid
                if event.ends_initial_events:
                    return Page(list(found.values()), event.meta.resource_version, "", list(unreadable.values()))
                if event.type == "BOOKMARK" or self._stop.is_set():
                    break  # a server that ignores the request would never send the end
                found.pop(uid, None)
                unreadable.pop(uid, None)
                if event.type == "DELETED":
                    continue
                if event.object is None:
                    unreadable[uid] = Unreadable(event.meta, event.error)
                else:
                    found[uid] = self._slim(event.object)
        raise TransportError("the stream did not mark the end of its initial events")

    def _read_pages(self, *, fresh: bool) -> Page[T]:
        # "0" is any state that the server has cached; a real version means "no older", so the sink never goes back.
        # A limit at a real version would push the read past the server's cache, down to etcd.
        page_size = PAGE_SIZE if self._server_pages or not self._version else 0
        version = "" if fresh else self._version or "0"
        if self._large:
            # At any version, the server may ignore the limit and send one reply, many times the size of the cache.
            version, page_size = "", PAGE_SIZE
        read = partial(self._client.snapshot, self._resource, self._scope, retry=False, transform=self._slim)
        try:
            snapshot, paged = read(resource_version=version, page_size=page_size)
        except (Gone, ResourceVersionTooLarge):
            snapshot, paged = read()
        if not self._version:
            self._server_pages = paged
        return snapshot

    def _watch_until_relist(self) -> None:
        short_watches = 0
        while not (self._stop.is_set() or self._refreshes):
            started, version = self._clock.monotonic(), self._version
            try:
                self._follow_one_watch()
            except (TransportError, TooManyRequests) as error:
                if isinstance(error, GarbledEvent):
                    raise  # it may have been a delete, which only a list can show
                if not self._refreshes:
                    self._pause(error)
                continue
            if self._refreshes or self._clock.monotonic() - started >= _SHORT_WATCH_SECONDS:
                short_watches = 0
            elif self._version == version:
                # In a burst the server drops any watcher whose small buffer fills, even before its first event.
                # That cannot be told from a version that it no longer serves, so like client-go this lists again.
                raise TransportError("the watch ended at once, with no event")
            else:
                short_watches += 1
                if short_watches > _SHORT_WATCHES_ALLOWED:
                    self._pause(TransportError("watches keep ending at once"))

    def _follow_one_watch(self) -> None:
        seconds = random.randint(self._timings.shortest, self._timings.longest)
        self._watch = self._client.watch(
            self._resource,
            self._scope,
            resource_version=self._version,
            seconds=seconds,
            silence=seconds + self._timings.slack,
        )
        if self.forbidden:
            log.info("the resource may now be read", resource=str(self._resource))
            self.forbidden = False
        if self._stop.is_set() or self._refreshes:  # asked for while there was no watch to abort
            self._watch.abort()
        for event in self._watch:
            with BUSY:
                if self._transform and event.object is not None:
                    event.object = self._transform(event.object)
                self._sink.apply(event)
            self._version = event.meta.resource_version or self._version

    def _wait_for_install(self) -> None:
        if self.installed:
            log.info("the resource is not installed; what needs it is off until it is", resource=str(self._resource))
            self.installed = False
            self._version = ""
            self._sink.replace((), "")
        self._answer_refreshes(len(self._refreshes))
        self._clock.sleep(self._timings.absent_poll, self._stop)

    def _wait_for_permission(self, error: Forbidden, *, list_worked: bool) -> None:
        if not self.forbidden:
            log.warning("cannot list or watch", resource=str(self._resource), error=str(error))
            self.forbidden = True
        if self._optional:
            if not self._has_listed:
                self._sink.replace((), "")
            self._answer_refreshes(len(self._refreshes))
        # A refused list costs the server nothing, unlike one that works and is followed by a refused watch.
        self._clock.sleep(max(self._timings.absent_poll, self._backoff.next() if list_worked else 0), self._stop)

    def _pause(self, error: LwsctlError) -> None:
        if self._stop.is_set():
            return
        backoff = self._redial if isinstance(error, Unreachable) else self._backoff
        asked = (error.retry_after or 0) if isinstance(error, ApiError) else 0
        seconds = max(backoff.next(), min(asked, _LONGEST_PAUSE_SECONDS))
        report = log.debug if isinstance(error, Gone) else log.warning
        report("cannot list or watch", resource=str(self._resource), error=str(error), retry_in=round(seconds, 1))
        self._clock.sleep(seconds, self._stop)
