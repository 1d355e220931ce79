"""One list and watch of a resource, shared by any number of listers and handlers."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from lwsctl.kube.client import EVERYTHING, Client, Scope
from lwsctl.kube.decoding import Unreadable
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import ObjectMeta, ObjectReference, key_of, meta_of
from lwsctl.kube.watch import WatchEvent
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.handlers import Change, Handler, Registration
from lwsctl.runtime.reflector import DEFAULT_TIMINGS, Reflector, WatchTimings
from lwsctl.runtime.store import Lister, Store
from lwsctl.runtime.threads import ThreadGroup

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

_RESYNC_CHECK_SECONDS = 1.0
_SYNC_POLL_SECONDS = 0.05


class Mirror(Protocol[T_contra]):
    """State derived from a cache that must never be behind it. Called on the watch thread, so it must be quick."""

    def observe(self, obj: T_contra) -> None:
        """Called before the object can be read from the cache."""

    def forget(self, obj: T_contra) -> None:
        """Called once the object can no longer be read from the cache."""


class SharedInformer(Generic[T]):
    """The cache changes before handlers hear of it, so a handler may find it further on.

    For one object, states may be skipped but never reordered. Nothing is promised across objects or informers.
    `synced` is set once the first snapshot is in the cache, and says nothing about freshness after that.
    `transform` sees each object before anything else does. An object that cannot be read is not taken for deleted:
    the cache keeps its last readable state, if it has one.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource[T],
        *,
        scope: Scope = EVERYTHING,
        optional: bool = False,
        transform: Callable[[T], T] | None = None,
        timings: WatchTimings = DEFAULT_TIMINGS,
        clock: Clock = REAL_CLOCK,
        large: bool = False,
    ) -> None:
        self.resource = resource
        self.optional = optional
        self._unreadable: dict[str, Unreadable] = {}
        self.synced = threading.Event()
        self._store: Store[T] = Store()
        self._clock = clock
        self._reflector = Reflector(
            client,
            resource,
            self,
            scope=scope,
            optional=optional,
            transform=transform,
            timings=timings,
            clock=clock,
            large=large,
        )
        # Held across a change and its notifications, so that a late handler sees neither a gap nor a repeat.
        self._lock = threading.Lock()
        self._registrations: list[Registration[T]] = []
        self._mirrors: list[Mirror[T]] = []
        self._group: ThreadGroup | None = None
        self._resyncing = False

    @property
    def lister(self) -> Lister[T]:
        return self._store

    @property
    def installed(self) -> bool:
        """False while the server lacks this optional resource."""
        return self._reflector.installed

    @property
    def forbidden(self) -> bool:
        """True while the server refuses to list or watch it. The cache is then as it last was."""
        return self._reflector.forbidden

    @property
    def available(self) -> bool:
        return self.installed and not self.forbidden

    def refresh(self) -> threading.Event:
        """The event is set once the cache is at least as new as the server was at this call."""
        return self._reflector.refresh()

    def unreadable(self) -> list[tuple[ObjectReference, str]]:
        """The objects that are being skipped, each with the reason."""
        kind = (self.resource.api_version, self.resource.kind)
        return [
            (ObjectReference(*kind, meta.namespace, meta.name, meta.uid), why)
            for meta, why in self._unreadable.copy().values()
        ]

    def add_handler(
        self, handler: Handler[T], *, resync_seconds: float = 0.0, inline: bool = False, replay: bool = True
    ) -> Registration[T]:
        """Tells the handler of every cached object as an add, unless `replay` is off, and then of every change.

        With `resync_seconds` it is also told of every cached object again at that period, with no API call.
        An `inline` handler runs on the watch thread, which saves waking another for each change. It must be quick,
        must not block, and must not add handlers.
        A handler that is added after the informer has stopped hears nothing.
        """
        with self._lock:
            registration = Registration(handler, resync_seconds, self._clock.monotonic(), inline=inline)
            self._registrations.append(registration)
            if self._group:
                self._launch(self._group, registration)
            if self.synced.is_set():
                for obj in self._store.list() if replay else ():
                    registration.offer(Change(None, obj))
                registration.offer_sync_mark()
            return registration

    def add_mirror(self, mirror: Mirror[T]) -> None:
        with self._lock:
            self._mirrors.append(mirror)
            for obj in self._store.list():
                mirror.observe(obj)

    def start(self, group: ThreadGroup) -> None:
        """Runs until the group stops. Starting twice is harmless."""
        with self._lock:
            if self._group:
                return
            self._group = group
            for registration in self._registrations:
                self._launch(group, registration)
        group.on_stop(self._reflector.stop)
        group.go(f"reflector-{self.resource.plural}", self._reflector.run)

    def replace(self, objects: Sequence[T], resource_version: str, unreadable: Sequence[Unreadable] = ()) -> None:
        """Takes a snapshot from the reflector. Deletes are announced first, and unchanged objects not at all."""
        fresh = {key_of(obj): obj for obj in objects}
        with self._lock:
            self._unreadable = {other.meta.key: other for other in unreadable}
            fresh |= {key: old for key, other in self._unreadable.items() if (old := self._last_readable(other.meta))}
            for mirror in self._mirrors:
                for obj in fresh.values():
                    mirror.observe(obj)
            former = self._store.replace(fresh.values(), resource_version)
            for key, old in former.items():
                if key not in fresh:
                    self._announce_delete(old, tombstone=True)
            for key, new in fresh.items():
                self._announce_put(former.get(key), new)
            if not self.synced.is_set():
                self.synced.set()
                for registration in self._registrations:
                    registration.offer_sync_mark()

    def apply(self, event: WatchEvent[T]) -> None:
        """Takes one event from the reflector."""
        obj = event.object
        with self._lock:
            is_unreadable = obj is None and event.type in ("ADDED", "MODIFIED")
            if is_unreadable:
                self._unreadable[event.meta.key] = Unreadable(event.meta, event.error)
            elif self._unreadable:
                self._unreadable.pop(event.meta.key, None)
            if event.type == "BOOKMARK" or (is_unreadable and self._last_readable(event.meta)):
                self._store.resource_version = event.meta.resource_version
            elif obj is not None and event.type != "DELETED":
                for mirror in self._mirrors:
                    mirror.observe(obj)
                self._announce_put(self._store.put(obj), obj)
            elif (old := self._store.delete(event.meta.key, event.meta.resource_version)) is not None:
                final = obj if obj is not None and event.meta.uid == meta_of(old).uid else None
                self._announce_delete(old if final is None else final, tombstone=final is None)

    def unchanged(self, obj: T) -> T | None:
        meta = meta_of(obj)
        old = self._last_readable(meta)
        return old if old is not None and meta_of(old).resource_version == meta.resource_version else None

    def _last_readable(self, meta: ObjectMeta) -> T | None:
        old = self._store.get_by_key(meta.key)
        return old if old is not None and meta_of(old).uid == meta.uid else None

    def _announce_put(self, old: T | None, new: T) -> None:
        if old is not None:
            before, after = meta_of(old), meta_of(new)
            if before.uid != after.uid:
                self._announce_delete(old, tombstone=True)
                old = None
            elif before.resource_version == after.resource_version:
                return
        self._announce(Change(old, new))

    def _announce_delete(self, old: T, *, tombstone: bool) -> None:
        for mirror in self._mirrors:
            mirror.forget(old)
        self._announce(Change(old, None, tombstone))

    def _announce(self, change: Change[T]) -> None:
        for registration in self._registrations:
            registration.offer(change)

    def _launch(self, group: ThreadGroup, registration: Registration[T]) -> None:
        group.on_stop(registration.close)
        if not registration.inline:
            group.go(f"handler-{self.resource.plural}", registration.run, may_return=True)
        if registration.resync_seconds and not self._resyncing:
            self._resyncing = True
            group.go(f"resync-{self.resource.plural}", lambda: self._resync(group.stopping))

    def _resync(self, stop: threading.Event) -> None:
        while not self._clock.sleep(_RESYNC_CHECK_SECONDS, stop):
            with self._lock:
                now = self._clock.monotonic()
                for registration in self._registrations:
                    if registration.resync_seconds and now >= registration.next_resync:
                        registration.next_resync = now + registration.resync_seconds
                        for obj in self._store.list():
                            registration.offer(Change(obj, obj))


class InformerFactory:
    """Hands out one informer for each resource and selector, confined to `namespace` if one is given."""

    def __init__(
        self,
        client: Client,
        *,
        namespace: str | None = None,
        timings: WatchTimings = DEFAULT_TIMINGS,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._timings = timings
        self._clock = clock
        self._lock = threading.Lock()
        self._informers: dict[tuple[Resource[Any], Scope], SharedInformer[Any]] = {}

    def informer(
        self,
        resource: Resource[T],
        *,
        labels: str | None = None,
        fields: str | None = None,
        optional: bool = False,
        transform: Callable[[T], T] | None = None,
        large: bool = False,
    ) -> SharedInformer[T]:
        """`optional` (for a CRD that may be absent), `transform` and `large` are settled by the first caller.

        A `large` collection is listed as a stream or in pages, which bounds the memory that a list takes.
        """
        scope = Scope(self._namespace, labels, fields)
        with self._lock:
            if (resource, scope) not in self._informers:
                self._informers[resource, scope] = SharedInformer(
                    self._client,
                    resource,
                    scope=scope,
                    optional=optional,
                    transform=transform,
                    timings=self._timings,
                    clock=self._clock,
                    large=large,
                )
            return self._informers[resource, scope]

    def start(self, group: ThreadGroup) -> None:
        """Starts the informers asked for so far. Call it again after asking for more."""
        for informer in self.all():
            informer.start(group)

    @property
    def synced(self) -> bool:
        return all(informer.synced.is_set() for informer in self.all())

    def wait_for_sync(self, stop: threading.Event) -> bool:
        return wait_for_all((informer.synced for informer in self.all()), stop)

    def all(self) -> list[SharedInformer[Any]]:
        with self._lock:
            return list(self._informers.values())


def wait_for_all(events: Iterable[threading.Event], stop: threading.Event) -> bool:
    """Waits until every event is set. False if `stop` is set first."""
    for event in events:
        while not event.wait(_SYNC_POLL_SECONDS):
            if stop.is_set():
                return False
    return not stop.is_set()
