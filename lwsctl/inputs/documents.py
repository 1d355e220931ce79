"""Reads JSON and YAML files however they were saved, within limits on size and nesting."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import yaml

from lwsctl.inputs.errors import InputError

T = TypeVar("T")

MIB = 1024 * 1024
MAX_DEPTH = 100
GZIP_MAGIC = b"\x1f\x8b"
MAX_ALIASED_VALUES = 5_000_000

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WHOLE = re.compile(r"[-+]?(0o?[0-7]{1,21}|0|[1-9][0-9]{0,18}|0x[0-9a-fA-F]{1,16})")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,19}\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_HEAD = 4096
# Replacing such a byte would change the "café" of a manifest that a Windows editor saved, and then write it.
_AS_WINDOWS_1252 = "lwsctl.windows-1252"
codecs.register_error(_AS_WINDOWS_1252, lambda at: (at.object[at.start : at.end].decode("cp1252", "replace"), at.end))  # type: ignore[union-attr]
_MARK_AT_LINE_START = re.compile("^\ufeff+", re.MULTILINE)


def read_file(path: Path, limit: int) -> str:
    """The text of a file of at most `limit` bytes. Raises InputError, without the file's name."""
    return decode_text(read_bytes(path, limit))


def read_bytes(path: Path | None, limit: int) -> bytes:
    """Of a file, or of standard input for None. Memory follows the input, not the limit."""
    try:
        if path is None:
            return _read_up_to(sys.stdin.buffer, limit)
        with path.open("rb") as stream:
            if path.stat().st_size > limit:
                raise too_large(limit)
            return _read_up_to(stream, limit)
    except OSError as error:
        raise InputError(error.strerror) from None


def _read_up_to(stream: IO[bytes], limit: int) -> bytes:
    data = io.BytesIO()
    while chunk := stream.read(MIB):
        data.write(chunk)
        if data.tell() > limit:
            raise too_large(limit)
    return data.getvalue()


def too_large(limit: int) -> InputError:
    return InputError(f"larger than the limit of {limit // MIB} MiB")


def decode_text(data: bytes) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, with or without a byte order mark. A stray byte is read as Windows-1252."""
    return _without_wrapping(data.decode(json.detect_encoding(data), errors=_AS_WINDOWS_1252))


def _without_wrapping(text: str) -> str:
    """Takes off what joining, padding and pasting leave around a file's content."""
    if "\ufeff" in text:
        # Files joined with `cat` keep the mark of each part.
        text = _MARK_AT_LINE_START.sub("", text)
    text = text.rstrip("\0\x1a")
    if text.startswith("```"):
        # Pasted from a ticket with its code fence. The first line is kept, empty, so that line numbers stay right.
        text = "\n" + text.partition("\n")[2].rstrip().removesuffix("```")
    if "\0" in text[:_HEAD]:
        raise InputError("not a text file")
    return text


def typed_scalar(text: str) -> Any:
    """An unquoted scalar as kubectl reads it in a manifest: a boolean, a number, or else text."""
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if _WHOLE.fullmatch(text):
        return int(text, 8 if re.fullmatch(r"[-+]?0[0-7]+", text) else 0)
    return float(text) if _DECIMAL.fullmatch(text) else text


def yaml_documents(text: str, plain: Callable[[str], Any] = str) -> Iterator[Any]:
    """Each non-empty document. An unquoted scalar other than null goes through `plain`, so `010` and `yes` stay text.

    Errors give the line but never its content, which may be a credential.
    """
    loader = _Loader(text)
    try:
        builder = _Builder(loader.get_event, plain)
        while not isinstance(event := loader.get_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (document := builder.build(event, 0)) is not None:
                yield document
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"not valid YAML or JSON{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError("not valid YAML or JSON: it holds control characters") from None


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    """Builds values from parser events. PyYAML's own composer bounds neither depth nor the growth of aliases."""

    def __init__(self, next_event: Callable[[], Any], plain: Callable[[str], Any]) -> None:
        self._next = next_event
        self._plain = plain
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._aliased = 0
        self._deepest = 0

    def build(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.anchor is None:
            return self._value(event, depth)
        values_before, deepest_before, self._deepest = self._values, self._deepest, depth
        value = self._value(event, depth)
        self._anchors[event.anchor] = (value, self._values - values_before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _value(self, event: Any, depth: int) -> Any:
        self._values += 1
        if isinstance(event, yaml.ScalarEvent):
            if not event.implicit[0]:
                return event.value
            return None if event.value in _NULLS else self._plain(event.value)
        self._reach(depth + 1)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(depth + 1)
        items = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            items.append(self.build(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(key := self._next(), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise InputError(f"the key at line {_line(key)} is not text")
            value = self.build(self._next(), depth)
            if key.value == "<<" and key.implicit[0]:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise InputError(f"the << at line {_line(key)} needs a mapping")
                    merged = source | merged
            elif key.value in mapping:
                raise InputError(f"the key at line {_line(key)} is repeated (separate documents with a line of ---)")
            else:
                mapping[key.value] = value
        return merged | mapping if merged else mapping

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise InputError(f"the alias at line {_line(event)} has no finished anchor")
        value, size, height = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES:
            raise InputError(f"its YAML aliases expand past the limit of {MAX_ALIASED_VALUES:,} values")
        self._reach(depth + height)
        return value

    def _reach(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels")
        self._deepest = max(self._deepest, depth)


@contextmanager
def naming_input(filename: str) -> Iterator[None]:
    """Gives an InputError the name of the file that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{'standard input' if filename == '-' else filename}: {error}") from None


def read_input(filename: str, limit: int, parse: Callable[[str], T]) -> T:
    """Parses a file, or standard input for `-`."""
    with naming_input(filename):
        return parse(decode_text(read_bytes(None if filename == "-" else Path(filename), limit)))


@contextmanager
def open_text_stream(filename: str) -> Iterator[IO[str]]:
    """A file of any size, or standard input for `-`, gzipped or not. Bytes that are not text read as U+FFFD."""
    try:
        with ExitStack() as cleanup:
            raw: Any = sys.stdin.buffer if filename == "-" else cleanup.enter_context(Path(filename).open("rb"))
            if raw.peek(2).startswith(GZIP_MAGIC):
                raw = gzip.GzipFile(fileobj=raw)
            yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(getattr(error, "strerror", None) or f"it is damaged: {error}") from None
