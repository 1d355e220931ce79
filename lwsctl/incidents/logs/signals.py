"""The signal that ended a process, from its exit code or from what a launcher said of it."""

import re

from lwsctl.incidents.logs.signatures import Signature

# Linux's numbers, whatever system reads the logs.
_NAMES = {2: "SIGINT", 4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
_WORDS = {
    "segmentation fault": "SIGSEGV",
    "segfault": "SIGSEGV",
    "bus error": "SIGBUS",
    "aborted": "SIGABRT",
    "illegal instruction": "SIGILL",
    "killed": "SIGKILL",
}
_NUMBER = re.compile(r"(?:exit ?code ?:? ?-|return code = -|signal )(\d{1,2})\b")

SIGNATURES = dict.fromkeys(("SIGSEGV", "SIGABRT", "SIGILL", "SIGFPE"), Signature.NATIVE_CRASH) | {
    "SIGBUS": Signature.SHARED_MEMORY_TOO_SMALL
}


def signal_of_exit(code: int | None) -> str | None:
    """A shell adds 128. Python negates it, and a launcher that passes that on exits with 256 less."""
    numbers = () if code is None else (-code, code - 128, 256 - code if code < 254 else 0)
    return next((_NAMES[number] for number in numbers if number in _NAMES), None)


def exit_code_of(signal: str) -> int:
    return 128 + next(number for number, name in _NAMES.items() if name == signal)


def signal_in(line: str) -> str | None:
    if (match := _NUMBER.search(line)) and int(match[1]) in _NAMES:
        return _NAMES[int(match[1])]
    lower = line.lower()
    spellings = {name.lower(): name for name in _NAMES.values()} | _WORDS
    return next((name for word, name in spellings.items() if re.search(rf"\b{word}\b", lower)), None)
