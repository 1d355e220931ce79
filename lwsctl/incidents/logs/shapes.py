"""Fatal output that no phrase knows, told by its shape. Causes hardly repeat, but the ways of printing them do.

No pattern here counts digits, since lines that differ only in their numbers are looked at once.
"""

import re
from collections.abc import Sequence

from lwsctl.incidents.logs.signatures import Role

# Where a message begins: at the start of its line, or after a tag or a time.
_START = r"(?:^|[\]):>|] ?|\d:\d+:\d\S{0,20}\s{1,2}|what\(\): {1,2})"
# torch.cuda.OutOfMemoryError: ...
_PYTHON_ERROR = r"(?:[a-zA-Z_]\w{0,60}\.){0,8}(?:[A-Z]\w{0,60})?(?:Error|Exception)(?=: \S|:?$)"
# triton.runtime.errors.OutOfResources: ...
_ERROR_IN_A_MODULE = r"(?:[a-z_]\w{0,60}\.){1,8}(?:errors?|exceptions?)\.[A-Z]\w{0,60}(?=: \S)"
_EXCEPTION = re.compile(rf"{_START}({_PYTHON_ERROR}|{_ERROR_IN_A_MODULE})")
_NATIVE_ERROR = re.compile(
    r"what\(\):  \S|Unhandled exception: |^panic: |^fatal error: |^thread '.{0,80}'.{0,20} panicked at "
    r"|(?:^|\] )Check failed: |(?:^|\[)F\d+ \d+:\d+:|\d: F \S+:\d+\] |: Assertion .{1,300} failed|GGML_ASSERT"
)
_BANNER = re.compile(
    r"Fatal Python error: |Segfault encountered|\*\*\* (?:SIG(?!TERM|INT)[A-Z]+|Process received signal)"
    r"|Caught signal (?!15|2\b)\d+|Signal: (?:Segmentation fault|Aborted|Bus error|Floating point)"
    r"|^SIG(?:SEGV|ABRT|BUS): "
)
_ERROR_LINE = re.compile(
    r"\b(?:ERROR|FATAL|CRITICAL)\b|NCCL WARN|Last error:|non-zero status|(?:^|\[)E\d+ \d+:\d+:"
    r"|(?i:^(?:\S{1,80}: ){0,3}(?:error|fatal)\b|level[=\":]{1,3}(?:error|fatal)|\[(?:error|fatal)\])"
)
# WARNING 06-15 11:50:00 | [rank0]:[W615 11:50:00.1 | 11:50:00.1: W tsl/ | [NeMo W 2026 | UserWarning: | level=info
_MILD_LEVEL = re.compile(
    r"(?<![=\w])(?:WARN(?:ING)?|INFO|DEBUG)\b|(?:^|\[)[IW]\d+ \d+:\d+:|\[W |\d: [IW] \S+:\d+\]|\[NeMo [IW] "
    r"|Warning: |(?i:level[=\":]{1,3}(?:warn|info|debug)|\[(?:warn|warning|info)\]|<warn>|^warning\b)"
)
_GRAVE_LEVEL = re.compile(r"\b(?:ERROR|FATAL|CRITICAL)\b|(?:Error|Exception): |(?:^|\[)[EF]\d+ \d+:\d+:|what\(\):")
_LEVEL_LIES_WITHIN = 200

_FRAME = re.compile(r'(?:^|\s)(?:File "|frame #\d|Traceback \(most|#\d+ +0x|@ +0x)|^(?:\[\w+\]:)? {4}')
_PYTHON_FRAME = re.compile(r'File "[^"]*", line \d+')
_RAISE = re.compile(r"(?:^|[\]):>] ?) {2,}raise \w")
_LINES_OF_A_STATEMENT = 8

PROGRESS = re.compile(
    r"(?i)\bloss\W{1,4}\d|\b(?:step|iter|iteration|epoch)[ =:\[]{1,3}\d|throughput(?: \(token/s\))?: [1-9]"
    r'|startup complete|POST /\S{1,80} HTTP/1.1" 200|fired up and ready|uvicorn running on'
    r"|\btraining (?:is )?(?:finished|completed?)\b|\bexits successfully"
)


def role_by_shape(line: str) -> Role | None:
    if _BANNER.search(line):
        return Role.CRASHED
    if _EXCEPTION.search(line) or _NATIVE_ERROR.search(line):
        return Role.TRACEBACK
    return Role.COMPLAINED if _ERROR_LINE.search(line[:_LEVEL_LIES_WITHIN]) and not is_frame(line) else None


def exception_type(line: str) -> str | None:
    """Such as `KeyError`. Unlike the rest of a line, it comes from the program's code and holds no data."""
    found = _EXCEPTION.search(line)
    return found[1].rpartition(".")[2] if found else None


def is_mild(line: str) -> bool:
    """Whether the program logged it as a warning, or as less than that."""
    mild = _MILD_LEVEL.search(line, 0, _LEVEL_LIES_WITHIN)
    return mild is not None and _GRAVE_LEVEL.search(line, 0, mild.start()) is None


def is_frame(line: str) -> bool:
    """Whether it is a part of a stack."""
    return _FRAME.search(line) is not None


def is_source(line: str, before: Sequence[str]) -> bool:
    """Whether it is a frame of a Python traceback, or the code that one quotes, which is indented under it."""
    if _PYTHON_FRAME.search(line) and not _EXCEPTION.search(line):
        return True
    for earlier in reversed(before[-_LINES_OF_A_STATEMENT:]):
        if frame := _PYTHON_FRAME.search(earlier):
            column = frame.start()
            if column >= 2 and line[column - 2 : column + 2] == "    ":
                return True
            break
    return _RAISE.search(line) is not None
