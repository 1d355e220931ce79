"""The errors that every other derives from, each of which reads as one line, and the exit codes."""

from enum import IntEnum


class LwsctlError(Exception):
    """An expected failure, whose message names the cause and can be shown to a user as it is."""


class InputError(LwsctlError):
    """A file or a value that the user gave cannot be used."""


class ExitCode(IntEnum):
    """2, for bad usage, is the argument parser's own."""

    FINE = 0
    COULD_NOT = 1
    FOUND_PROBLEMS = 3
