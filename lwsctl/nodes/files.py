"""Reads the file of `lwsctl node apply`: YAML, JSON or CSV, as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lwsctl.errors import InputError
from lwsctl.inputs.documents import yaml_documents
from lwsctl.inputs.files import MIB
from lwsctl.nodes.edits import NodeEdit, parse_labels, parse_taints

MAX_FILE_BYTES = 16 * MIB

_NAME_FIELDS = ("node", "name", "nodename", "hostname", "ip")
_FIELDS = ("labels", "taints", "unschedulable", "schedulable", "reason")
_FOR_READERS = ("note", "notes", "comment", "comments", "remark", "remarks", "description")
_YES, _NO = ("true", "yes", "y", "1", "on"), ("false", "no", "n", "0", "off")
_LABEL_COLUMN = re.compile(r"label\s*:\s*(.+)", re.IGNORECASE)
_BETWEEN_SPECS = re.compile(r"[,;|\s]+")
# `pool = train`, but not `empty= next=1`.
_SPACED_SIGN = re.compile(r" *([=:]) *(?=[^\s=]+(?:[\s,;|]|$))")
_INVISIBLE = re.compile("[\u200b-\u200f\u2060\ufeff]")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20

# Where it stands in the file, and its fields.
_Entry = tuple[str, dict[str, Any]]


def read_edits(text: str, *, overwrite: bool, reason: str = "") -> list[tuple[str, NodeEdit]]:
    """A node's name or address with its edit, for each entry. Every scalar is text, so `010` and `yes` stay so."""
    edits = []
    for where, entry in _entries(_INVISIBLE.sub("", text).replace("\u00a0", " ")):
        try:
            edits.append(_edit(entry, overwrite, reason))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    if not edits:
        raise InputError("it names no nodes")
    return edits


def _plain(field: object) -> str:
    return re.sub(r"[\s_-]", "", str(field)).lower()


def _entries(text: str) -> Iterable[_Entry]:
    if re.match(r"\s*[\[{]", text):
        try:
            return _structured(
                [json.loads(text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_once)]
            )
        except json.JSONDecodeError:
            pass  # YAML's flow style takes more, and names the line if it is not that either
        except RecursionError:
            raise InputError("it is nested too deeply") from None
    lines = io.StringIO(text, newline="").readlines()
    for number, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        for delimiter in _DELIMITERS:
            cells = [cell.strip().strip('"') for cell in line.lstrip("#").split(delimiter)]
            if (
                len(cells) > 1
                and any(_plain(cell) in _NAME_FIELDS for cell in cells)
                and not re.match(r"[\s-]*[\w./-]+:\s", line)
            ):
                return _table([line.lstrip("#"), *lines[number + 1 :]], delimiter, number)
    return _structured(list(yaml_documents(text)))


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        raise InputError(f"the key {next(key for key in mapping if keys.count(key) > 1)!r} is repeated")
    return mapping


def _structured(documents: list[Any]) -> list[_Entry]:
    entries: list[Any] = []
    for document in documents:
        if isinstance(document, dict) and list(map(_plain, document)) == ["nodes"]:
            document = next(iter(document.values())) or []
        if isinstance(document, dict) and not any(_plain(key) in _NAME_FIELDS + _FIELDS for key in document):
            document = [
                {"node": name, **(body or {})} if isinstance(body, dict | None) else body
                for name, body in document.items()
            ]
        entries += document if isinstance(document, list) else [document]
    if not all(isinstance(entry, dict | None) for entry in entries):
        raise InputError(
            "expected a list of nodes with name, labels, taints and unschedulable, or a CSV with those columns"
        )
    return [(f"entry {number}", entry) for number, entry in enumerate(entries, 1) if entry]


def _table(lines: list[str], delimiter: str, skipped: int) -> Iterator[_Entry]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [cell.strip() for cell in next(reader)]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise InputError(f"the column {repeated[0]!r} is repeated")
        for row in reader:
            cells, where = [_cell(cell) for cell in row], f"line {skipped + reader.line_num}"
            if not any(cells) or cells[0].startswith("#") or cells == header:
                continue
            if any(cell for position, cell in enumerate(cells) if position >= len(header) or not header[position]):
                raise InputError(
                    f"{where} has a value in a column without a name; quote a cell that holds {delimiter!r}"
                )
            yield where, {name: cell or None for name, cell in zip(header, cells, strict=False) if name}
    except csv.Error as error:
        raise InputError(f"line {skipped + reader.line_num}: {error}") from None


def _cell(text: str) -> str:
    """Spreadsheets keep leading zeros by writing `="010"` or `'010`."""
    guarded = re.fullmatch(r"""="(.*)"|'([^']+)""", text.strip())
    return (guarded[1] or guarded[2] or "") if guarded else text.strip()


def _edit(entry: dict[str, Any], overwrite: bool, default_reason: str) -> tuple[str, NodeEdit]:
    fields: dict[str, Any] = {}
    columns: list[str] = []
    for key, value in entry.items():
        name = "node" if _plain(key) in _NAME_FIELDS else _plain(key)
        if match := _LABEL_COLUMN.fullmatch(key.strip()):
            columns += [] if value is None else [f"{match[1]}={_text(value)}"]
        elif name in _FOR_READERS:
            continue
        elif name not in ("node", *_FIELDS):
            raise InputError(f"{key!r} is not one of node, {', '.join(_FIELDS)}, label:KEY or notes")
        elif name in fields:
            raise InputError(f"{key!r} says again what another field has said")
        else:
            fields[name] = value
    if not (target := _text(fields.get("node"))):
        raise InputError("it has no node name")
    added, removed = parse_taints(map(_taint_spec, _items(fields.get("taints"))))
    labels = parse_labels([*_label_specs(fields.get("labels")), *columns])
    reason = _text(fields.get("reason")) or default_reason
    return target, NodeEdit(labels, added, removed, _unschedulable(fields), reason, overwrite, lift_any_cordon=True)


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        raise InputError("there is a list or a mapping where text is expected")
    return "" if value is None else json.dumps(value) if isinstance(value, bool) else str(value).strip()


def _items(value: Any) -> list[Any]:
    if isinstance(value, list | dict):
        return [item for item in value if item is not None] if isinstance(value, list) else [value]
    return list(filter(None, _BETWEEN_SPECS.split(_SPACED_SIGN.sub(r"\1", _text(value)))))


def _label_specs(value: Any) -> list[str]:
    if isinstance(value, dict):
        if bad := [key for key in value if "=" in key]:
            raise InputError(f"{bad[0]!r} is not a valid key")
        return [f"{key.strip()}-" if item is None else f"{key.strip()}={_text(item)}" for key, item in value.items()]
    return [_text(item) for item in _items(value)]


def _taint_spec(item: Any) -> str:
    if not isinstance(item, dict):
        return _text(item)
    fields = {_plain(key): _text(value) for key, value in item.items() if key != "timeAdded"}
    if not fields.keys() <= {"key", "value", "effect"} or fields.get("effect", "").endswith("-"):
        raise InputError("a taint is key=value:Effect, or a mapping of key, value and effect")
    return f"{fields.get('key', '')}={fields.get('value', '')}:{fields.get('effect', '')}"


def _unschedulable(fields: dict[str, Any]) -> bool | None:
    answers = set()
    for name, meaning in (("unschedulable", True), ("schedulable", False)):
        if text := _text(fields.get(name)):
            if text.lower() not in _YES + _NO:
                raise InputError(f"{name} is {text!r}, which is neither true nor false")
            answers.add((text.lower() in _YES) == meaning)
    if len(answers) > 1:
        raise InputError("schedulable and unschedulable disagree")
    return answers.pop() if answers else None
