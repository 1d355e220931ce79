"""The verbs of the Kubernetes API, on slim objects."""

import copy
import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal, Protocol, TypeVar

import msgspec

from lwsctl.inputs.files import MIB
from lwsctl.kube.credentials import Credentials
from lwsctl.kube.decoding import UNDECODABLE, Page, decode_items, decode_object, split_page
from lwsctl.kube.errors import ApiError, Gone, NotFound, TransportError
from lwsctl.kube.kubeconfig import resolve_target
from lwsctl.kube.patches import holds_a_list
from lwsctl.kube.resources import PODS, Resource
from lwsctl.kube.transport import DEFAULT_TIMEOUT, Request, Transport
from lwsctl.kube.types.meta import MANAGER, Json, Object, ObjectMeta, Slim, meta_of
from lwsctl.kube.types.pod import Pod
from lwsctl.kube.watch import Watch

T = TypeVar("T")

Propagation = Literal["Background", "Foreground", "Orphan"]

PAGE_SIZE = 500
_PAGES_FROM_ITS_CACHE_SINCE = (1, 34)
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
# The server gives up on a list after 60 s, and its own error says more than a timeout here would.
_LIST_TIMEOUT = 65.0


@dataclass(frozen=True)
class Scope:
    """Which objects of a resource to list or watch. By default, all."""

    namespace: str | None = None
    labels: str | None = None
    fields: str | None = None


EVERYTHING = Scope()


def named(namespace: str | None, name: str) -> Scope:
    return Scope(namespace, fields=f"metadata.name={name}")


class Api(Protocol):
    """What a reconciler needs of the API server. `Client` is the real one and `RecordingClient` the fake."""

    def get(self, resource: Resource[T], namespace: str | None, name: str) -> T:
        """The object as it is now, past any cache."""

    def list_all(self, resource: Resource[T], scope: Scope = EVERYTHING) -> list[T]:
        """The objects as they are now, past any cache."""

    def create(self, resource: Resource[T], body: Json, *, as_sent: bool = False) -> T:
        """Creates the object in the namespace that its metadata names. `apiVersion` and `kind` are filled in.

        With `as_sent`, only its metadata is read back, and the rest of the result lacks the server's defaults.
        That spares both sides a copy of a large object.
        """

    def patch(
        self,
        resource: Resource[T],
        obj: T,
        changes: Json,
        *,
        if_unchanged: bool = False,
        subresource: str | None = None,
        manager: str = MANAGER,
    ) -> T:
        """Applies a JSON merge patch, in which None removes a key and a list replaces a list.

        Raises Conflict if another object has taken the name, or with `if_unchanged` if it changed since it was read.
        `manager` is who then owns the changed fields, for server-side apply.
        """

    def delete(
        self,
        resource: Resource[T],
        obj: T,
        *,
        propagation: Propagation = "Background",
        grace_seconds: int | None = None,
    ) -> None:
        """Raises NotFound if it is gone, and Conflict if another object has taken the name."""


class _Version(Slim, frozen=True):
    git_version: str = ""


_VERSION = Resource("v1", "version", "", _Version)


class Client:
    """A thread-safe connection to one cluster. Make one with `connect`; the verbs are described on `Api`."""

    def __init__(self, transport: Transport, namespace: str = "default") -> None:
        self._transport = transport
        self._timeout = DEFAULT_TIMEOUT
        self._write_options: Json = {}
        self._guard: Callable[[], None] | None = None
        self.namespace = namespace

    @property
    def server(self) -> str:
        return self._transport.server

    def close(self) -> None:
        self._transport.close()

    def dry_run(self) -> "Client":
        """A view of this client whose writes the server checks in full and then discards."""
        return self._writing_with(dryRun="All")

    def strict(self) -> "Client":
        """A view of this client whose writes are refused if they hold a field that the server does not know."""
        return self._writing_with(fieldValidation="Strict")

    def guarded(self, guard: Callable[[], None]) -> "Client":
        """A view of this client that calls `guard` just before it sends a write, so that raising stops the write."""
        view = copy.copy(self)
        view._guard = guard
        return view

    def with_timeout(self, seconds: float) -> "Client":
        """A view of this client that waits only so long for anything but a list or a watch."""
        view = copy.copy(self)
        view._timeout = seconds
        return view

    def _writing_with(self, **options: str) -> "Client":
        view = copy.copy(self)
        view._write_options = self._write_options | options
        return view

    def get(self, resource: Resource[T], namespace: str | None, name: str) -> T:
        return self._object(resource, Request("GET", resource.path(namespace, name), timeout=self._timeout))

    def list_all(self, resource: Resource[T], scope: Scope = EVERYTHING) -> list[T]:
        page = self.snapshot(resource, scope)[0]
        for meta, why in page.unreadable:
            if scope == named(scope.namespace, meta.name):  # an empty answer would say that it does not exist
                raise TransportError(f"{resource.kind} {meta.key} is unreadable: {why}")
        return page.items

    def serves(self, resource: Resource[T]) -> bool:
        """Whether the server has the resource. It asks discovery, which every user may read."""
        try:
            found = self._transport.fetch(Request("GET", resource.path().rpartition("/")[0], timeout=self._timeout))
        except NotFound:
            return False
        return any(served["name"] == resource.plural for served in msgspec.json.decode(found)["resources"])

    def _as_served(self, resource: Resource[T]) -> Resource[T]:
        """Raises NotFound for one that has several versions, if the server has none of them."""
        if not resource.earlier_versions:
            return resource
        for version in (resource.api_version, *resource.earlier_versions):
            if self.serves(candidate := replace(resource, api_version=version)):
                return candidate
        raise NotFound(f"{resource} is not served")

    def version(self) -> str:
        """The API server's, such as `v1.34.3`."""
        return self._object(_VERSION, Request("GET", "/version")).git_version

    def pages_from_its_cache(self) -> bool:
        """Whether the server does so, and not from etcd. Pages are then the quickest way to read a large collection."""
        try:
            return tuple(map(int, re.findall(r"\d+", self.version())[:2])) >= _PAGES_FROM_ITS_CACHE_SINCE
        except ApiError:
            return False

    def snapshot(
        self,
        resource: Resource[T],
        scope: Scope = EVERYTHING,
        *,
        resource_version: str = "",
        page_size: int = PAGE_SIZE,
        retry: bool = True,
        transform: Callable[[T], T] | None = None,
    ) -> tuple[Page[T], bool]:
        """The whole collection at one resourceVersion, and whether the server sent it in several pages."""
        path = self._as_served(resource).path(scope.namespace)

        def fetch(version: str, limit: int, token: str) -> Page[msgspec.Raw]:
            query: Json = _selectors(scope) | {"resourceVersion": version, "limit": limit, "continue": token}
            request = Request("GET", path, query, timeout=_LIST_TIMEOUT, retry=retry, compressed=True)
            return split_page(self._transport.fetch(request), resource)

        def pages_from(page: Page[msgspec.Raw]) -> Iterator[Page[msgspec.Raw]]:
            """The server works on each next page while the caller decodes the one before."""
            with ThreadPoolExecutor(1) as ahead:
                while page.continue_token:
                    following = ahead.submit(fetch, "", page_size, page.continue_token)
                    yield page
                    page = following.result()
            yield page

        first = fetch(resource_version, page_size, "")
        try:
            return decode_items(pages_from(first), resource, transform), bool(first.continue_token)
        except Gone:
            return decode_items([fetch(resource_version, 0, "")], resource, transform), True

    def watch(
        self,
        resource: Resource[T],
        scope: Scope,
        *,
        resource_version: str,
        seconds: int,
        silence: float,
        with_initial_events: bool = False,
    ) -> Watch[T]:
        """Changes after `resource_version`. The server ends it after `seconds`; `silence` is the client's deadline.

        `with_initial_events`, it begins with every object, at that version or a later one, and then a bookmark.
        """
        query: Json = _selectors(scope) | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": seconds,
        }
        if with_initial_events:
            query |= {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
        reply = self._transport.open(
            Request("GET", self._as_served(resource).path(scope.namespace), query, timeout=silence)
        )
        return Watch(reply, resource, self._transport)

    def create(self, resource: Resource[T], body: Json, *, as_sent: bool = False) -> T:
        path = resource.path(body.get("metadata", {}).get("namespace"))
        whole = {"apiVersion": resource.api_version, "kind": resource.kind} | body
        request = self._write("POST", path, whole)
        if not as_sent:
            return self._object(resource, request)
        stored = self._object(resource.decoded_as(Object), request)
        return msgspec.convert(whole | {"metadata": msgspec.to_builtins(stored.metadata)}, resource.view)

    def patch(
        self,
        resource: Resource[T],
        obj: T,
        changes: Json,
        *,
        if_unchanged: bool = False,
        subresource: str | None = None,
        manager: str = MANAGER,
    ) -> T:
        meta = meta_of(obj)
        conditions = {"uid": meta.uid} | ({"resourceVersion": meta.resource_version} if if_unchanged else {})
        body = changes | {"metadata": changes.get("metadata", {}) | conditions}
        path = resource.path(meta.namespace, meta.name, subresource)
        # Without lists the two mean the same, and the server applies a strategic patch a quarter quicker.
        strategic = resource.api_version == "v1" and not holds_a_list(body)
        content_type = f"application/{'strategic-' if strategic else ''}merge-patch+json"
        return self._object(resource, self._write("PATCH", path, body, content_type, manager))

    def delete(
        self,
        resource: Resource[T],
        obj: T,
        *,
        propagation: Propagation = "Background",
        grace_seconds: int | None = None,
    ) -> None:
        meta = meta_of(obj)
        options = self._delete_options(meta, grace_seconds) | {"propagationPolicy": propagation}
        self._transport.fetch(self._write("DELETE", resource.path(meta.namespace, meta.name), options))

    def evict(self, pod: Pod, *, grace_seconds: int | None = None) -> None:
        """Deletes it if its disruption budget allows. If not, raises TooManyRequests at once."""
        meta = pod.metadata
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": meta.name, "namespace": meta.namespace},
            "deleteOptions": self._delete_options(meta, grace_seconds),
        }
        request = self._write("POST", PODS.path(meta.namespace, meta.name, "eviction"), body)
        self._transport.fetch(replace(request, retry=False))

    def read_log(self, pod: Pod, container: str, *, previous: bool, lines: int | None) -> bytes:
        """The end of a container's log, with timestamps, at most a MiB of it. The timeout bounds the whole reply.

        With no number of `lines`, it is the log's beginning instead.
        It is by name, so it may be a successor's. A kubelet that fails may answer with its error as the log.
        """
        deadline = time.monotonic() + self._timeout

        def last_bytes(pieces: Iterator[bytes]) -> bytes:
            kept = bytearray()
            for piece in pieces:
                kept += piece
                del kept[:-MIB]
                if time.monotonic() > deadline:
                    break
            return bytes(kept)

        query: Json = {
            "container": container,
            "previous": "true" if previous else None,
            "tailLines": lines,
            "limitBytes": None if lines else MIB,
            "timestamps": "true",
        }
        path = PODS.path(pod.metadata.namespace, pod.metadata.name, "log")
        return self._transport.stream(
            Request("GET", path, query, timeout=self._timeout, retry=False, accept="*/*"), last_bytes
        )

    def _delete_options(self, meta: ObjectMeta, grace_seconds: int | None) -> Json:
        # With a body, the server ignores options in the URL.
        dry_run = ["All"] if "dryRun" in self._write_options else None
        return {"preconditions": {"uid": meta.uid}, "gracePeriodSeconds": grace_seconds, "dryRun": dry_run}

    def _write(
        self, method: str, path: str, body: Json, content_type: str = "application/json", manager: str = MANAGER
    ) -> Request:
        query = {"fieldManager": None if method == "DELETE" else manager} | self._write_options
        return Request(method, path, query, msgspec.json.encode(body), content_type, self._timeout, guard=self._guard)

    def _object(self, resource: Resource[T], request: Request) -> T:
        body = self._transport.fetch(replace(request, accept=_METADATA_ONLY) if resource.view is Object else request)
        try:
            return decode_object(body, resource.view)
        except UNDECODABLE as error:
            raise TransportError(f"the reply to {request.method} {request.path} is unreadable: {error}") from None


def _selectors(scope: Scope) -> Json:
    return {"labelSelector": scope.labels, "fieldSelector": scope.fields}


def connect(kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None) -> Client:
    """A client for the cluster that kubectl would choose. It sends nothing yet. Raises CredentialsError."""
    target = resolve_target(kubeconfig, context)
    return Client(Transport(target.server, Credentials(target)), target.namespace)
