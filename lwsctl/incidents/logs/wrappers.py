"""Takes off what runtimes, collectors and terminals put around a program's lines. No verdict may depend on that."""

import re
from collections.abc import Iterator
from typing import IO

import msgspec

MAX_LINE = 4096
# Small enough that most of a kubelet's log comes after its ignored lines are known.
PIECE = 64 * 1024

STAMP = r"\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)"
_KUBECTL_PREFIX = r"\[pod/\S+\] "
# [pod/vllm-0/main] 2026-06-15T11:40:01.100000000Z stderr F
_HEADER = re.compile(rf"(?:{_KUBECTL_PREFIX})?(?:({STAMP})\s(?:std(?:out|err) [FP](?: |$))?)?")
_COLOURS = re.compile(rb"\x1b\[[0-9;?]{0,40}[ -/]?[@-~]|\x1b\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\)")
_JSON_RECORD = re.compile(
    rf'^((?:{_KUBECTL_PREFIX})?(?:{STAMP} (?:std(?:out|err) [FP] )?)?)(\{{".*\}})\r?$'.encode(), re.MULTILINE
)
# A runtime cuts a long line into records that are marked P, and a last one that is marked F.
_CUT_LINE = re.compile(rb"^(?:\S+ std(?:out|err) P .*\n)+\S+ std(?:out|err) F .*", re.MULTILINE)
_NEXT_RECORD = re.compile(rb"\n\S+ std(?:out|err) [PF] ")

_TEXT_KEYS = ("log", "textPayload", "message", "msg")
_LEVEL_KEYS = ("level", "levelname")


def pieces_of(stream: IO[str]) -> Iterator[bytes]:
    """Runs of whole lines, in constant memory. Of a line longer than a piece, the two ends are kept."""
    unfinished = b""
    while text := stream.read(PIECE):
        data = unfinished + text.encode(errors="replace")
        if b"\n" not in data:  # a progress bar, or the line ends of an old Mac
            data = data.replace(b"\r", b"\n")
        lines, newline, unfinished = data.rpartition(b"\n")
        unfinished = both_ends(unfinished, PIECE)
        yield lines + newline
    if unfinished:
        yield unfinished + b"\n"


def both_ends(line: bytes, most: int = MAX_LINE) -> bytes:
    return line if len(line) <= most else line[: most // 2] + b" " + line[-most // 2 + 1 :]


def unwrapped(lines: bytes) -> bytes:
    """One line for each that the program wrote, ended by a newline. Each may still have a header: see `plain`."""
    if b" P " in lines:
        lines = _CUT_LINE.sub(lambda records: _NEXT_RECORD.sub(b"", records[0]), lines)
    if b'{"' in lines:
        lines = _JSON_RECORD.sub(_opened, lines)
    if b"\r" in lines:
        lines = lines.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return without_colours(lines)


def without_colours(lines: bytes) -> bytes:
    return _COLOURS.sub(b"", lines) if b"\x1b" in lines else lines


def plain(line: str) -> str:
    """An unwrapped line without the header that kubectl, the kubelet or the runtime gave it."""
    return _HEADER.sub("", line, count=1).rstrip()


def stamp_of(line: str) -> str | None:
    header = _HEADER.match(line)
    return header[1] if header else None


def _opened(record: re.Match[bytes]) -> bytes:
    """The text in a collector's record, or the tracebacks in a program's own. Any other record stays as it is."""
    try:
        fields = msgspec.json.decode(record[2])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return record[0]
    texts = {key: value for key, value in fields.items() if isinstance(value, str)}
    level = next((texts[key] for key in _LEVEL_KEYS if key in texts), None)
    if level is None:
        text = next((texts[key] for key in _TEXT_KEYS if key in texts), None)
        lines = [] if text is None else text.removesuffix("\n").split("\n")
    else:
        long_texts = [text for text in texts.values() if "\n" in text.strip()]
        lines = [f"[{level.upper()}] {line}" for text in long_texts for line in text.strip().split("\n")]
    return b"\n".join(record[1] + line.encode(errors="replace") for line in lines) if lines else record[0]
