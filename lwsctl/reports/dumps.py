"""Reads what `kubectl get pods,events -o json|yaml` wrote, however it was saved since."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from lwsctl.incidents.model import Incident
from lwsctl.inputs.documents import MAX_DEPTH, MIB, yaml_documents
from lwsctl.inputs.errors import InputError
from lwsctl.inputs.times import parse_time
from lwsctl.kube.types.meta import Object
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.objects import Event, StatefulSet
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.reports.snapshot import Snapshot

MAX_DUMP_BYTES = 512 * MIB

_VIEWS: dict[str, type[Object]] = {
    "Pod": Pod,
    "Event": Event,
    "StatefulSet": StatefulSet,
    "LeaderWorkerSet": LeaderWorkerSet,
    "Incident": Incident,
    "Node": Node,
}
_RIGHT_COMMAND = "save it with: kubectl get pods,events -o json"
_DESCRIBE = re.compile(r"^Name: +\S+\s*\nNamespace: ", re.MULTILINE)
_TABLE = re.compile(r"^(NAMESPACE +)?(NAME +READY|LAST SEEN +TYPE)", re.MULTILINE)
_JSON_START = re.compile(r"\s*(\{\s*[\"}]|\[\s*[{\[\]])")
_BETWEEN_JSON = re.compile(r"(\s|^---)*", re.MULTILINE)
_TIME_FIELD = re.compile(r".*(Time|Timestamp|edAt)")
_HEAD = 4096


class _Envelope(msgspec.Struct):
    kind: str = ""
    items: list[msgspec.Raw] = []


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def read_dump(text: str) -> Snapshot:
    """Raises InputError if it is not such a dump. Of an object that occurs twice, the later is kept."""
    if _DESCRIBE.search(text[:_HEAD]):
        raise InputError(f"this is the output of kubectl describe; {_RIGHT_COMMAND}")
    if _TABLE.search(text[:_HEAD]):
        raise InputError(f"this is kubectl's table; {_RIGHT_COMMAND}")
    reader = _Reader()
    try:
        if not reader.take_clean_list(text):
            reader = _Reader()
            for document in _documents(text):
                reader.take(document, "", 0)
    except RecursionError:
        raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels") from None
    found = list(reader.objects.values())

    if not any(isinstance(obj, Pod | Incident) for obj in found) and (
        reader.notes or reader.others or not (found or reader.lists)
    ):
        raise InputError(reader.notes[0] if reader.notes else f"it holds no pods; {_RIGHT_COMMAND}")
    snapshot = Snapshot(notes=reader.notes)
    for kind, view in _VIEWS.items():
        snapshot.put(kind, [obj for obj in found if isinstance(obj, view)])
    return snapshot


def _documents(text: str) -> Iterator[Any]:
    if not _JSON_START.match(text):
        yield from yaml_documents(text)
        return
    position, decoder = 0, json.JSONDecoder()
    try:
        while (position := _BETWEEN_JSON.match(text, position).end()) < len(text):  # type: ignore[union-attr]
            document, position = decoder.raw_decode(text, position)
            yield document
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON at line {error.lineno}: {error.msg}") from None
    except ValueError:
        raise InputError("not valid JSON: a number is too long") from None


class _Reader:
    def __init__(self) -> None:
        self.objects: dict[object, Object] = {}
        self.notes: list[str] = []
        self.lists = 0
        self.others = 0

    def take_clean_list(self, text: str) -> bool:
        """The usual case, decoded without building a dict of every field. False if anything needs more care."""
        try:
            envelope = _decode_envelope(text)
            for raw in envelope.items:
                kind = _decode_envelope(raw).kind or envelope.kind.removesuffix("List")
                if kind in _VIEWS:
                    self._keep(msgspec.json.decode(raw, type=_VIEWS[kind]))
                elif not kind or kind.endswith("List"):
                    return False
        except msgspec.DecodeError:
            return False
        return bool(self.objects)

    def take(self, value: Any, implied_kind: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, list):
            self.lists += not value
            for item in value:
                self.take(item, implied_kind, depth + 1)
            return
        if not isinstance(value, dict):
            self.others += 1
            return
        kind = str(value.get("kind") or implied_kind or _guess_kind(value))
        if kind.endswith("List") or (not kind and "items" in value):
            self.take(value.get("items") or [], kind.removesuffix("List"), depth + 1)
        elif not kind and "object" in value:
            self.take(value["object"], "", depth + 1)  # kubectl get --watch --output-watch-events
        elif kind in _VIEWS:
            try:
                self._keep(msgspec.convert(_tidy(value, "", depth), _VIEWS[kind], strict=False))
            except msgspec.ValidationError as error:
                name = meta.get("name") if isinstance(meta := value.get("metadata"), dict) else None
                self.notes.append(f"{kind} {name or 'without a name'} cannot be read: {error}")
        else:
            self.others += 1

    def _keep(self, obj: Object) -> None:
        meta = obj.metadata
        distinct = meta.name and (meta.uid or not isinstance(obj, Event))
        self.objects[(type(obj), meta.key, meta.uid) if distinct else len(self.objects)] = obj


def _guess_kind(value: dict[str, Any]) -> str:
    """Client libraries leave `kind` out of a list's items."""
    if "involvedObject" in value or "regarding" in value:
        return "Event"
    return "Pod" if isinstance(value.get("spec"), dict) and "containers" in value["spec"] else ""


def _tidy(value: Any, name: str, depth: int) -> Any:
    """Without nulls, and with times that have lost their zone read as UTC."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, dict):
        if name in ("labels", "annotations"):
            return {
                key: "" if item is None else item if isinstance(item, str) else json.dumps(item)
                for key, item in value.items()
            }
        return {key: _tidy(item, key, depth + 1) for key, item in value.items() if item not in (None, "")}
    if isinstance(value, list):
        return [_tidy(item, name, depth + 1) for item in value if item is not None]
    if isinstance(value, str) and _TIME_FIELD.fullmatch(name):
        return parse_time(value) or value
    return value
