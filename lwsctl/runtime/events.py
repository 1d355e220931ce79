"""Records core/v1 Events in the background, counting repeats and holding back floods."""

import hashlib
import queue
import random
import threading
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, Literal, Protocol, TypeVar

import msgspec
import structlog

from lwsctl.errors import LwsctlError
from lwsctl.inputs.times import timestamp
from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, ApiError, Conflict, NotFound, ServerError, TooManyRequests, TransportError
from lwsctl.kube.resources import EVENTS
from lwsctl.kube.types.meta import Json, Object, ObjectReference
from lwsctl.kube.types.objects import COMBINED_PREFIX
from lwsctl.runtime.clock import REAL_CLOCK, Clock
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
_DEFER_SECONDS = 2.0
_DEFERRED_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Note:
    """An Event to be recorded. An `essential` one is neither combined with others nor held back as spam.

    `facts` become its annotations, so that a program need not read the message. A `standing` one describes a state:
    it is retried until it is stored, and one Event serves every process that records it.
    """

    about: ObjectReference
    type: EventType
    reason: str
    message: str
    essential: bool = False
    facts: tuple[tuple[str, str], ...] = ()
    standing: bool = False


class Recorder(Protocol):
    def record(self, note: Note) -> None:
        """Never blocks and never raises."""


def event_body(note: Note, component: str, now: datetime, count: int = 1) -> Json:
    """A new Event. Those about cluster-scoped objects live in the namespace `default`."""
    prefix = note.about.name[:200].rstrip(".-")
    # Timestamps are whole seconds, so it is the name that keeps a list of Events in order.
    suffix = f"{round(now.timestamp() * 1e6):014x}{random.getrandbits(24):06x}"
    if note.standing:
        identity = (note.about, note.reason, note.message, *note.facts)
        suffix = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:20]
    metadata: Json = {"name": f"{prefix}.{suffix}", "namespace": note.about.namespace or "default"}
    return {
        "metadata": metadata | ({"annotations": dict(note.facts)} if note.facts else {}),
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


@dataclass
class _Write:
    series: _Series
    body: Json
    standing: bool
    tries: int = 0
    due: float = 0.0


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
        self._deferred: deque[_Write] = deque()
        self._series = _Recent(_Series)
        self._similar = _Recent(_Similar)
        self._budgets = _Recent(lambda: TokenBucket(1 / _SPAM_REFILL_SECONDS, _SPAM_BURST, clock=clock))

    def record(self, note: Note) -> None:
        report = log.warning if note.type == "Warning" else log.info
        about = f"{note.about.kind} {note.about.namespace}/{note.about.name}"
        report(note.message, reason=note.reason, about=about)
        if self._backlog.qsize() >= _BACKLOG and not note.standing:
            log.warning("dropping an Event: too many are waiting", reason=note.reason, about=about)
        else:
            self._backlog.put((note, self._clock.now()))

    def start(self, group: ThreadGroup) -> None:
        """Runs until the group stops. What is waiting then gets one try."""
        group.on_stop(lambda: self._backlog.put(None))
        group.go("events", lambda: self._run(group.stopping))

    def _run(self, stop: threading.Event) -> None:
        while (waiting := self._next(stop)) is not None:
            note, when = waiting
            kind = (note.about, note.type, note.reason)
            combined = not (note.essential or note.standing) and self._is_one_of_many(kind, note.message)
            series = self._series[kind if combined else (*kind, note.message, note.facts)]
            series.count += 1
            if note.essential or self._budgets[kind].take():
                prefix = COMBINED_PREFIX if combined else ""
                body = event_body(note, self._component, when, series.count)
                self._write(_Write(series, body | {"message": prefix + body["message"]}, note.standing), stop)

    def _is_one_of_many(self, kind: tuple[object, ...], message: str) -> bool:
        similar, now = self._similar[kind], self._clock.monotonic()
        if now - similar.last_seen > _SIMILAR_WINDOW_SECONDS:
            similar.messages.clear()
        similar.last_seen = now
        if len(similar.messages) < _SIMILAR_BEFORE_COMBINING:
            similar.messages.add(message)
        return len(similar.messages) >= _SIMILAR_BEFORE_COMBINING

    def _next(self, stop: threading.Event) -> tuple[Note, datetime] | None:
        """The next note. Deferred writes are tried again meanwhile, so that one refused Event holds up no other."""
        while self._deferred:
            if self._deferred[0].due <= self._clock.monotonic():
                self._write(self._deferred.popleft(), stop)
            with suppress(queue.Empty):
                return self._backlog.get(timeout=_DEFERRED_POLL_SECONDS)
        return self._backlog.get()

    def _write(self, write: _Write, stop: threading.Event) -> None:
        reason = write.body["reason"]
        while write.standing or write.tries < _TRIES:
            write.tries += 1
            try:
                write.series.stored = self._patch_or_create(write.series.stored, write.body)
                return
            except TransportError:
                # The first wait is random, so that clients do not return together after an outage.
                if self._clock.sleep(_RETRY_SECONDS * (random.random() if write.tries == 1 else 1), stop):
                    return
            except (ServerError, TooManyRequests):
                if len(self._deferred) >= _BACKLOG:
                    break
                write.due = self._clock.monotonic() + _DEFER_SECONDS
                self._deferred.append(write)
                return
            except LwsctlError as error:
                routine = isinstance(error, AlreadyExists) or (
                    isinstance(error, ApiError) and error.has_cause("NamespaceTerminating")
                )
                (log.debug if routine else log.warning)("dropping an Event", reason=reason, error=str(error))
                return
        log.warning("dropping an Event: the API server would not take it", reason=reason)

    def _patch_or_create(self, stored: Object | None, body: Json) -> Object:
        if stored is not None:
            try:
                changes = {name: body[name] for name in ("count", "lastTimestamp", "message")}
                if facts := body["metadata"].get("annotations"):
                    changes["metadata"] = {"annotations": facts}
                return self._api.patch(_EVENTS, stored, changes)
            except (NotFound, Conflict):
                pass  # Events expire
        return self._api.create(_EVENTS, body)
