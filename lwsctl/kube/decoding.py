"""Turns replies into slim objects, so that one object which does not fit its type costs only itself."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec
import structlog

from lwsctl.kube.errors import TransportError
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, ObjectMeta, Slim

T = TypeVar("T")

log = structlog.get_logger()

_ITEMS = b'"items":['
_NEXT_ITEM = b',{"metadata":{'
_MAX_HEAD = 4096


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    resource_version: str
    continue_token: str


class _ListMeta(Slim, frozen=True):
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")


class _RawList(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


_decoder: Callable[[Any], "msgspec.json.Decoder[Any]"] = cache(msgspec.json.Decoder)


def without_nulls(value: Any) -> Any:
    """A copy of JSON data in which null means what it means to Kubernetes: absent."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value if item is not None]
    return value


def decode_object(raw: bytes | msgspec.Raw, view: type[T]) -> T:
    """Raises msgspec.DecodeError unless `raw` is an object with metadata that fits `view`."""
    if view is dict:
        decode_object(raw, Object)
    try:
        decoded: T = _decoder(view).decode(raw)
    except msgspec.ValidationError:
        return msgspec.convert(without_nulls(msgspec.json.decode(raw)), view)
    return decoded


def decode_or_skip(raw: msgspec.Raw, resource: Resource[T]) -> T | None:
    """The object, or None and a log line that names it."""
    try:
        return decode_object(raw, resource.view)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        meta = salvage_meta(raw)
        log.warning("skipping an unreadable object", resource=str(resource), key=meta and meta.key, error=str(error))
        return None


def salvage_meta(raw: msgspec.Raw) -> ObjectMeta | None:
    try:
        return decode_object(raw, Object).metadata
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def decode_page(pieces: Iterable[bytes], resource: Resource[T], transform: Callable[[T], T] | None = None) -> Page[T]:
    """`transform` runs on each object as it is decoded, so that the memory it frees is used for the next."""
    items: list[T] = []
    try:
        for listed in _sublists(pieces):
            decoded = (obj for raw in listed.items or () if (obj := decode_or_skip(raw, resource)) is not None)
            items += map(transform, decoded) if transform else decoded
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TransportError(f"the reply is not a list of {resource}: {error}") from None
    return Page(items, listed.metadata.resource_version, listed.metadata.continue_token)


def _sublists(pieces: Iterable[bytes]) -> Iterator[_RawList]:
    """A list's items in batches, as they arrive. The server's cache ignores `limit`, so one page can be huge.

    A cut is a guess at where an item begins, and stands only if what comes before it closes as a whole list.
    A reply that is laid out in another way is so read in one batch.
    """
    decode, pending = _decoder(_RawList).decode, bytearray()
    for piece in pieces:
        # Cutting only once more has come leaves a reply of one piece to be decoded once.
        cut, first = pending.rfind(_NEXT_ITEM, -len(piece)), pending.find(_ITEMS, 0, _MAX_HEAD)
        if 0 <= first < cut:
            with suppress(msgspec.DecodeError):
                yield decode(pending[:cut] + b"]}")
                del pending[first + len(_ITEMS) : cut + 1]
        pending += piece
    yield decode(pending)
