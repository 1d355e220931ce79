"""Keeps a sink in step with a collection on the API server: list, then watch, for ever."""

import random
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

import structlog

from lwsctl.kube.client import EVERYTHING, PAGE_SIZE, Client, Scope
from lwsctl.kube.errors import (
    ApiError,
    Gone,
    LwsctlError,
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


class Sink(Protocol[T]):
    def replace(self, objects: Sequence[T], resource_version: str) -> None: ...

    def apply(self, event: WatchEvent[T]) -> None: ...


class Reflector(Generic[T]):
    """Never gives up: every failure is logged with the resource's name and tried again after a backoff.

    An `optional` resource that the server does not have counts as an empty collection, with `installed` false.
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
    ) -> None:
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
        self.installed = True

    def run(self) -> None:
        """Returns only after `stop`."""
        while not self._stop.is_set():
            try:
                self._list()
                self._watch_until_relist()
            except LwsctlError as error:
                if self._optional and isinstance(error, NotFound):
                    self._wait_for_install()
                else:
                    self._pause(error)

    def stop(self) -> None:
        self._stop.set()
        if watch := self._watch:
            watch.abort()

    def _list(self) -> None:
        # "0" is any state that the server has cached; a real version means "no older", so the sink never goes back.
        # A limit at a real version would push the read past the server's cache, down to etcd.
        page_size = PAGE_SIZE if self._server_pages or not self._version else 0
        read = partial(self._client.snapshot, self._resource, self._scope, retry=False, transform=self._transform)
        try:
            snapshot, paged = read(resource_version=self._version or "0", page_size=page_size)
        except (Gone, ResourceVersionTooLarge):
            snapshot, paged = read()
        if not self._version:
            self._server_pages = paged
        if not self.installed:
            log.info("the resource is now installed", resource=str(self._resource))
            self.installed = True
        LISTS.labels(str(self._resource)).inc()
        with BUSY:
            self._sink.replace(snapshot.items, snapshot.resource_version)
        self._version = snapshot.resource_version

    def _watch_until_relist(self) -> None:
        while not self._stop.is_set():
            started, version = self._clock.monotonic(), self._version
            try:
                self._follow_one_watch()
            except (TransportError, TooManyRequests) as error:
                self._pause(error)
                continue
            if self._version == version and self._clock.monotonic() - started < _SHORT_WATCH_SECONDS:
                raise TransportError("the watch ended at once, with no event")

    def _follow_one_watch(self) -> None:
        seconds = random.randint(self._timings.shortest, self._timings.longest)
        self._watch = self._client.watch(
            self._resource,
            self._scope,
            resource_version=self._version,
            seconds=seconds,
            silence=seconds + self._timings.slack,
        )
        if self._stop.is_set():  # it was set while there was no watch to abort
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
        self._clock.sleep(self._timings.absent_poll, self._stop)

    def _pause(self, error: LwsctlError) -> None:
        if self._stop.is_set():
            return
        backoff = self._redial if isinstance(error, Unreachable) else self._backoff
        seconds = max(backoff.next(), (error.retry_after or 0) if isinstance(error, ApiError) else 0)
        report = log.debug if isinstance(error, Gone) else log.warning
        report("cannot list or watch", resource=str(self._resource), error=str(error), retry_in=round(seconds, 1))
        self._clock.sleep(seconds, self._stop)
