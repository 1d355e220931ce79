"""Turns replies into slim objects, so that one object which does not fit its type costs only itself."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import structlog

from lwsctl.errors import InputError
from lwsctl.inputs.documents import MAX_DEPTH
from lwsctl.kube.errors import TransportError
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Json, Object, ObjectMeta, Slim

T = TypeVar("T")

log = structlog.get_logger()

# Far past any real object, and far short of Python's stack. The API server itself accepts 10,000 levels.
_PRUNE_DEPTH = 2 * MAX_DEPTH
_PRUNED = b'"lwsctl: nested too deeply to be read"'
_STRING_OR_BRACKET = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|[\[\]{}]')

UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Unreadable(NamedTuple):
    """An object that exists, and does not fit its type."""

    meta: ObjectMeta
    why: str


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    resource_version: str
    continue_token: str
    unreadable: Sequence[Unreadable] = ()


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


def decode_pruning(decode: Callable[[Any], T], raw: bytes | bytearray | msgspec.Raw) -> T:
    """Decodes JSON. Where that overflows the stack, whatever lies too deep is replaced by a mark first.

    Even to set an item aside as `msgspec.Raw`, a parser recurses through it. So without this, one object that is nested
    a thousand levels deep, which anyone who may create a custom resource can make, would fail every list of its kind.
    """
    try:
        return decode(raw)
    except RecursionError:
        data, kept, depth, start = bytes(raw), [], 0, 0
        for token in _STRING_OR_BRACKET.finditer(data):
            if token[0] in (b"[", b"{"):
                depth += 1
                if depth == _PRUNE_DEPTH:
                    kept += [data[start : token.start()], _PRUNED]
            elif token[0] in (b"]", b"}"):
                if depth == _PRUNE_DEPTH:
                    start = token.end()
                depth -= 1
        return decode(b"".join([*kept, data[start:] if depth < _PRUNE_DEPTH else b""]))


def decode_object(raw: bytes | msgspec.Raw, view: type[T]) -> T:
    """Raises msgspec.DecodeError unless `raw` is an object with metadata that fits `view`."""
    if view is dict:
        decode_object(raw, Object)
        if _PRUNED in bytes(raw):
            raise msgspec.DecodeError(f"it is nested deeper than the limit of {_PRUNE_DEPTH} levels")
    try:
        decoded: T = decode_pruning(_decoder(view).decode, raw)
    except msgspec.ValidationError:
        return msgspec.convert(without_nulls(msgspec.json.decode(raw)), view)
    return decoded


def decode_or_skip(raw: msgspec.Raw, resource: Resource[T]) -> T | Unreadable | None:
    """The object, or else a log line and as much as can be told of it."""
    try:
        return decode_object(raw, resource.view)
    except UNDECODABLE as error:
        meta = salvage_meta(raw)
        log.warning("skipping an unreadable object", resource=str(resource), key=meta and meta.key, error=str(error))
        return Unreadable(meta, str(error)) if meta else None


def salvage_meta(raw: msgspec.Raw) -> ObjectMeta | None:
    try:
        return decode_object(raw, Object).metadata
    except UNDECODABLE:
        return None


def split_page(body: bytes, resource: Resource[T]) -> Page[msgspec.Raw]:
    """It is quick, so that the next page can be asked for while this one's items are decoded."""
    try:
        listed = decode_pruning(_decoder(_RawList).decode, body)
    except UNDECODABLE as error:
        raise TransportError(f"the reply is not a list of {resource}: {error}") from None
    return Page(listed.items or [], listed.metadata.resource_version, listed.metadata.continue_token)


def decode_items(
    pages: Iterable[Page[msgspec.Raw]], resource: Resource[T], transform: Callable[[T], T] | None = None
) -> Page[T]:
    """`transform` runs on each object as it is decoded, so that the memory it frees is used for the next."""
    items: list[T] = []
    unreadable, version = [], ""
    for page in pages:
        version = version or page.resource_version
        for raw in page.items:
            found = decode_or_skip(raw, resource)
            if isinstance(found, Unreadable):
                unreadable.append(found)
            elif found is not None:
                items.append(transform(found) if transform else found)
    return Page(items, version, "", unreadable)


def converted(raw: Json, resource: Resource[T]) -> T:
    """An object that was read as a dict, in its slim form. Raises InputError if it does not have that shape."""
    try:
        return msgspec.convert(without_nulls(raw), resource.view)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"not a {resource.kind}: {error}") from None
