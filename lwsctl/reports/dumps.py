"""Reads what `kubectl get -o json|yaml` and `kubectl cluster-info dump` wrote, however it was saved since."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from lwsctl.errors import InputError
from lwsctl.incidents.model import WHOLE_INCIDENTS
from lwsctl.inputs.archives import Unpacker
from lwsctl.inputs.documents import MAX_DEPTH, yaml_documents
from lwsctl.inputs.files import MIB, decode_text, naming_input
from lwsctl.inputs.times import parse_time
from lwsctl.kube.resources import EVENTS, PODS, QUOTAS, WHOLE_NODES, Resource
from lwsctl.kube.types.devices import DEVICE_RESOURCES
from lwsctl.kube.types.meta import Object
from lwsctl.kube.types.objects import Event
from lwsctl.reports.snapshot import Snapshot
from lwsctl.wording import some_of
from lwsctl.workloads.objects import SavedObjects
from lwsctl.workloads.registry import owner_resources

MAX_DUMP_BYTES = 512 * MIB

_RESOURCES: list[Resource[Any]] = [
    PODS,
    EVENTS,
    WHOLE_INCIDENTS,
    WHOLE_NODES,
    QUOTAS,
    *DEVICE_RESOURCES,
    *owner_resources(),
]
_VIEWS: dict[str, type[Object]] = {resource.kind: resource.view for resource in _RESOURCES}
_RIGHT_COMMAND = "save it with: kubectl get pods,events -o json"
_DESCRIBE = re.compile(r"^Name: +\S+\s*\nNamespace: ", re.MULTILINE)
_TABLE = re.compile(r"^(NAMESPACE +)?(NAME +READY|LAST SEEN +TYPE)", re.MULTILINE)
_JSON_START = re.compile(r"\s*(\{\s*[\"}]|\[\s*[{\[\]])")
_BETWEEN_JSON = re.compile(r"(\s|^---)*", re.MULTILINE)
_TIME_FIELD = re.compile(r".*(Time|Timestamp|edAt)")
_HEAD = 4096
_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml", "logs.txt")
_LOG_START = re.compile(r"^==== START logs for container (\S+) of pod (\S+)/(\S+) ====\r?\n", re.MULTILINE)
_DUMPED = re.compile(r"^Cluster info dumped to .*", re.MULTILINE)
_MARKS_OF_OBJECTS = ("metadata", "involvedObject", "containers")
_MAX_STRANGERS = 10_000
_LOG_TAIL = 256 * 1024


def read_saved(filenames: Iterable[str]) -> Snapshot:
    """Everything in these files, folders and archives. Of an object that occurs twice, the later is kept."""
    reader, unpacker = _Reader(), Unpacker(MAX_DUMP_BYTES, _SUFFIXES)
    for filename in filenames:
        for name, data in unpacker.read(filename):
            with naming_input(name):
                reader.take_text(decode_text(data))
    objects = SavedObjects(reader.objects.values())
    pods = objects.all(PODS)
    # Pods of one namespace do not say what else holds the nodes.
    has_all_pods = len({pod.metadata.namespace for pod in pods}) > 1
    return Snapshot(objects, lambda: pods if has_all_pods else None, logs=reader.logs, unreadable=reader.unreadable)


def read_dump(filenames: Sequence[str]) -> Snapshot:
    """As `read_saved`, but raises InputError if there is nothing to diagnose."""
    snapshot = read_saved(filenames)
    # An Event may be all that there is of a pod whose creation was refused.
    if not (snapshot.pods or snapshot.incidents or any(event.reason == "FailedCreate" for event in snapshot.events)):
        with naming_input(some_of(filenames)):
            raise InputError(snapshot.unreadable[0] if snapshot.unreadable else f"it holds no pods; {_RIGHT_COMMAND}")
    return snapshot


def _no_dump() -> InputError:
    return InputError(f"it holds no Kubernetes objects; {_RIGHT_COMMAND}")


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
        self.unreadable: list[str] = []
        self.logs: dict[tuple[str, str, str], str] = {}
        self._strangers = 0

    def take_text(self, text: str) -> None:
        if _DESCRIBE.search(text[:_HEAD]):
            raise InputError(f"this is the output of kubectl describe; {_RIGHT_COMMAND}")
        if _TABLE.search(text[:_HEAD]):
            raise InputError(f"this is kubectl's table; {_RIGHT_COMMAND}")
        text = self._without_logs(text) if "==== START logs" in text else text
        # Any object has one of these words. Without this, refusing a large file of something else would parse it all.
        if len(text) > MIB and not text.isspace() and not any(mark in text[:MIB] for mark in _MARKS_OF_OBJECTS):
            raise _no_dump()
        try:
            for document in _documents(text):
                self.take(document, "", 0)
        except RecursionError:
            raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels") from None

    def _without_logs(self, text: str) -> str:
        """Keeps the end of each log of a cluster-info dump. Its lines stay, empty, so that line numbers stay right."""
        rest, position = [], 0
        while start := _LOG_START.search(text, position):
            container, namespace, pod = start.groups()
            last_line = f"==== END logs for container {container} of pod {namespace}/{pod} ===="
            log_end = found if (found := text.find(last_line, start.end())) >= 0 else len(text)
            self.logs[namespace, pod, container] = text[max(start.end(), log_end - _LOG_TAIL) : log_end]
            rest += [text[position : start.start()], "\n" * text.count("\n", start.start(), log_end)]
            position = log_end + len(last_line)
        return _DUMPED.sub("", "".join([*rest, text[position:]]))

    def take(self, value: Any, implied_kind: str, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, list):
            for item in value:
                self.take(item, implied_kind, depth + 1)
            return
        if not isinstance(value, dict):
            self._pass_over()
            return
        kind = str(value.get("kind") or implied_kind or _guess_kind(value))
        if kind.endswith("List") or (not kind and "items" in value):
            self.take(value.get("items") or [], kind.removesuffix("List"), depth + 1)
        elif not kind and "object" in value:
            self.take(value["object"], "", depth + 1)  # kubectl get --watch --output-watch-events
        elif kind in _VIEWS:
            try:
                self._keep(_decoded(value, _VIEWS[kind], depth))
            except msgspec.ValidationError as error:
                name = meta.get("name") if isinstance(meta := value.get("metadata"), dict) else None
                self.unreadable.append(f"{kind} {name or 'without a name'} cannot be read: {error}")
        elif not kind:
            self._pass_over()
            if isinstance(meta := value.get("metadata"), dict) and meta.get("name"):
                self.unreadable.append(f"object {meta['name']} cannot be read: it has no kind")

    def _pass_over(self) -> None:
        self._strangers += 1
        if self._strangers > _MAX_STRANGERS:
            raise _no_dump()

    def _keep(self, obj: Object) -> None:
        meta = obj.metadata
        distinct = meta.name and (meta.uid or not isinstance(obj, Event))
        self.objects[(type(obj), meta.key, meta.uid) if distinct else len(self.objects)] = obj


def _decoded(value: dict[str, Any], view: type[Object], depth: int) -> Object:
    """Tidying visits every field, which takes ten times as long. So it is only for what kubectl did not write."""
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, view)
    return msgspec.convert(_tidy(value, "", depth), view, strict=False)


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
