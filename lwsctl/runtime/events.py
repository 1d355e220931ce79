"""Records core/v1 Events in the background, counting repeats and holding back floods."""

import queue
import random
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, Literal, Protocol, TypeVar

import msgspec
import structlog

from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, ApiError, Conflict, LwsctlError, NotFound, TransportError
from lwsctl.kube.resources import EVENTS
from lwsctl.kube.types.meta import Json, Object, ObjectReference
from lwsctl.kube.types.objects import COMBINED_PREFIX
from lwsctl.runtime.clock import REAL_CLOCK, Clock, timestamp
from lwsctl.runtime.ratelimit import TokenBucket
from lwsctl.runtime.threads import ThreadGroup

V = TypeVar("V")

EventType = Literal["Normal", "Warning"]

log = structlog.get_logger()

_EVENTS = EVENTS.decoded_as(Object)
_BACKLOG = 1000
_REMEMBERED = 1024
_MAX_MESSAGE = 1024
_SIMILAR_BEFORE_COMBINING = 10
_SIMILAR_WINDOW_SECONDS = 600.0
_SPAM_BURST = 25
_SPAM_REFILL_SECONDS = 300.0
_TRIES = 12
_RETRY_SECONDS = 10.0


@dataclass(frozen=True)
class Note:
    """An Event to be recorded. An `essential` one is neither combined with others nor held back as spam."""

    about: ObjectReference
    type: EventType
    reason: str
    message: str
    essential: bool = False


class Recorder(Protocol):
    def record(self, note: Note) -> None:
        """Never blocks and never raises."""


def event_body(note: Note, component: str, now: datetime, count: int = 1) -> Json:
    """A new Event. Those about cluster-scoped objects live in the namespace `default`."""
    prefix = note.about.name[:200].rstrip(".-")
    # Timestamps are whole seconds, so it is the name that keeps a list of Events in order.
    suffix = f"{round(now.timestamp() * 1e6):014x}{random.getrandbits(24):06x}"
    return {
        "metadata": {"name": f"{prefix}.{suffix}", "namespace": note.about.namespace or "default"},
        "involvedObject": msgspec.to_builtins(note.about),
        "type": note.type,
        "reason": note.reason,
        "message": note.message[:_MAX_MESSAGE],
        "source": {"component": component},
        "reportingComponent": component,
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": count,
    }


class _Recent(Generic[V]):
    """The most recently used values, so that memory stays flat however many objects come and go."""

    def __init__(self, make: Callable[[], V]) -> None:
        self._make = make
        self._values: OrderedDict[tuple[object, ...], V] = OrderedDict()

    def __getitem__(self, key: tuple[object, ...]) -> V:
        if key not in self._values:
            self._values[key] = self._make()
            if len(self._values) > _REMEMBERED:
                self._values.popitem(last=False)
        self._values.move_to_end(key)
        return self._values[key]


@dataclass
class _Series:
    count: int = 0
    stored: Object | None = None


@dataclass
class _Similar:
    messages: set[str] = field(default_factory=set)
    last_seen: float = 0.0


class EventRecorder:
    """A Recorder that writes to the API server, as client-go's does.

    A repeat raises the count of the first Event. From the tenth different message with one object and reason, they
    are combined into one Event. Each object and reason may write 25 at once and then one every 5 minutes.
    """

    def __init__(self, api: Api, component: str, *, clock: Clock = REAL_CLOCK) -> None:
        self._api = api
        self._component = component
        self._clock = clock
        self._backlog: queue.SimpleQueue[tuple[Note, datetime] | None] = queue.SimpleQueue()
        self._series = _Recent(_Series)
        self._similar = _Recent(_Similar)
        self._budgets = _Recent(lambda: TokenBucket(1 / _SPAM_REFILL_SECONDS, _SPAM_BURST, clock=clock))

    def record(self, note: Note) -> None:
        report = log.warning if note.type == "Warning" else log.info
        about = f"{note.about.kind} {note.about.namespace}/{note.about.name}"
        report(note.message, reason=note.reason, about=about)
        if self._backlog.qsize() >= _BACKLOG:
            log.warning("dropping an Event: too many are waiting", reason=note.reason, about=about)
        else:
            self._backlog.put((note, self._clock.now()))

    def start(self, group: ThreadGroup) -> None:
        """Runs until the group stops. What is waiting then gets one try."""
        group.on_stop(lambda: self._backlog.put(None))
        group.go("events", lambda: self._run(group.stopping))

    def _run(self, stop: threading.Event) -> None:
        while (waiting := self._backlog.get()) is not None:
            note, when = waiting
            kind = (note.about, note.type, note.reason)
            combined = not note.essential and self._is_one_of_many(kind, note.message)
            series = self._series[kind if combined else (*kind, note.message)]
            series.count += 1
            if note.essential or self._budgets[kind].take():
                prefix = COMBINED_PREFIX if combined else ""
                body = event_body(note, self._component, when, series.count)
                self._write(series, body | {"message": prefix + body["message"]}, stop)

    def _is_one_of_many(self, kind: tuple[object, ...], message: str) -> bool:
        similar, now = self._similar[kind], self._clock.monotonic()
        if now - similar.last_seen > _SIMILAR_WINDOW_SECONDS:
            similar.messages.clear()
        similar.last_seen = now
        if len(similar.messages) < _SIMILAR_BEFORE_COMBINING:
            similar.messages.add(message)
        return len(similar.messages) >= _SIMILAR_BEFORE_COMBINING

    def _write(self, series: _Series, body: Json, stop: threading.Event) -> None:
        for attempt in range(_TRIES):
            try:
                series.stored = self._patch_or_create(series.stored, body)
                return
            except TransportError:
                # The first wait is random, so that clients do not return together after an outage.
                if self._clock.sleep(_RETRY_SECONDS * (1 if attempt else random.random()), stop):
                    return
            except LwsctlError as error:
                routine = isinstance(error, AlreadyExists) or (
                    isinstance(error, ApiError) and error.has_cause("NamespaceTerminating")
                )
                (log.debug if routine else log.warning)("dropping an Event", reason=body["reason"], error=str(error))
                return
        log.warning("dropping an Event: the API server stayed out of reach", reason=body["reason"])

    def _patch_or_create(self, stored: Object | None, body: Json) -> Object:
        if stored is not None:
            try:
                changes = {name: body[name] for name in ("count", "lastTimestamp", "message")}
                return self._api.patch(_EVENTS, stored, changes)
            except (NotFound, Conflict):
                pass  # Events expire
        return self._api.create(_EVENTS, body)
