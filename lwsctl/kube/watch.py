"""One watch request's stream of events."""

from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

import msgspec
import structlog

from lwsctl.kube.decoding import UNDECODABLE, Unreadable, decode_object, decode_or_skip, decode_pruning, salvage_meta
from lwsctl.kube.errors import GarbledEvent, error_from_reply
from lwsctl.kube.resources import Resource
from lwsctl.kube.transport import Transport
from lwsctl.kube.types.meta import ObjectMeta, meta_of

if TYPE_CHECKING:
    from lwsctl.kube.pool import Reply

T = TypeVar("T")

log = structlog.get_logger()

_READ_BYTES = 64 * 1024
_BEFORE_AN_ADDED_OBJECT = b'{"type":"ADDED","object":'


@dataclass(slots=True)
class WatchEvent(Generic[T]):
    """`object` is None for a bookmark, and for an object of which only the metadata could be read, as `error` says."""

    type: str
    meta: ObjectMeta
    object: T | None
    error: str = ""

    @property
    def ends_initial_events(self) -> bool:
        return self.type == "BOOKMARK" and self.meta.annotations.get("k8s.io/initial-events-end") == "true"


class _Line(msgspec.Struct):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: msgspec.Raw


class _Kind(msgspec.Struct):
    kind: str = ""


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_kind = msgspec.json.Decoder(_Kind).decode


class Watch(Generic[T]):
    """Iterate once. It ends when the server ends the stream, and a line cut short is dropped.

    Raises the ApiError of an ERROR event, GarbledEvent for a line that names no object, and TransportError if the
    connection breaks or stays silent too long.
    """

    def __init__(self, reply: "Reply", resource: Resource[T], transport: Transport) -> None:
        self._reply = reply
        self._resource = resource
        self._transport = transport
        self._usual_start = _BEFORE_AN_ADDED_OBJECT + b'{"kind":"%b",' % resource.kind.encode()

    def abort(self) -> None:
        """Wakes the iterating thread, from any other."""
        self._reply.abort()

    def __iter__(self) -> Generator[WatchEvent[T], None, None]:
        pending = b""
        try:
            with closing(self._reply.pieces(_READ_BYTES)) as arrivals:
                for chunk in arrivals:
                    *lines, pending = (pending + chunk).split(b"\n")
                    for line in lines:
                        if line and (event := self._event(line)):
                            yield event
        except OSError as error:
            raise self._transport.failure(error) from None

    def _event(self, text: bytes) -> WatchEvent[T] | None:
        # A streamed list is nothing but these, and the general way reads each line three times.
        if text.startswith(self._usual_start):
            with suppress(*UNDECODABLE):
                added = decode_object(text[len(_BEFORE_AN_ADDED_OBJECT) : -1], self._resource.view)
                return WatchEvent("ADDED", meta_of(added), added)
        try:
            line = decode_pruning(_decode_line, text)
            kind = _decode_kind(line.object).kind
        except UNDECODABLE as error:
            raise GarbledEvent(f"a watch event is unreadable: {error}") from None
        if line.type == "ERROR":
            raise error_from_reply(bytes(line.object))
        if kind not in ("", self._resource.kind):
            log.warning("skipping a watch event of another kind", resource=str(self._resource), kind=kind)
            return None
        if line.type == "BOOKMARK":
            meta = salvage_meta(line.object)
            return WatchEvent(line.type, meta, None) if meta else None
        found = decode_or_skip(line.object, self._resource)
        if found is None:
            raise GarbledEvent(f"a {line.type} event names no object")
        if isinstance(found, Unreadable):
            return WatchEvent(line.type, found.meta, None, found.why)
        return WatchEvent(line.type, meta_of(found), found)
