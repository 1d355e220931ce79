"""Reads the files that users name, within a limit on their size."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from lwsctl.errors import InputError

T = TypeVar("T")

MIB = 1024 * 1024
GZIP_MAGIC = b"\x1f\x8b"


def read_file(path: Path, limit: int) -> str:
    """The text of a credential or a kubeconfig of at most `limit` bytes. Raises InputError, without the file's name."""
    data = read_bytes(path, limit)
    return data.decode(json.detect_encoding(data), errors="replace")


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
    """UTF-8, UTF-16 or UTF-32, or what Notepad and Windows PowerShell call ANSI."""
    from bs4.dammit import UnicodeDammit  # it takes 70 ms, which most commands need not spend

    text = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text[:4096]:
        raise InputError("not a text file")
    return text.replace("\ufeff", "")  # files that were joined keep the byte order mark of each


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
    """A file of any size, or standard input for `-`, gzipped or not. Bytes that are not text read as U+FFFD.

    Its line ends are left as they are.
    """
    try:
        with ExitStack() as cleanup:
            source: Any = sys.stdin.buffer if filename == "-" else cleanup.enter_context(Path(filename).open("rb"))
            raw: Any = io.BufferedReader(source)
            if raw.peek(2).startswith(GZIP_MAGIC):
                raw = gzip.GzipFile(fileobj=raw)
            yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), errors="replace", newline="")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(getattr(error, "strerror", None) or f"it is damaged: {error}") from None
