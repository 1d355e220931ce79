"""The stacks of one member's processes, as py-spy or the collector prints them."""

import re

import msgspec

from lwsctl.errors import InputError
from lwsctl.kube.decoding import UNDECODABLE

_PROCESS = re.compile(r"Process (\d{1,9}): ")
# Thread 30046 (active+gil): "MainThread"
_THREAD = re.compile(r'Thread (?:(\d{1,9})\b|\S+)[^"]*(?:"(.*)")?')
#     all_reduce (torch/distributed/distributed_c10d.py:2050)
_PYTHON_FRAME = re.compile(r"(\S+) \((\S+\.py|<.+>):(\d{1,9})\)$")


class Frame(msgspec.Struct, frozen=True):
    name: str = ""
    short_filename: str | None = None
    line: int = 0


class Thread(msgspec.Struct, frozen=True):
    """As `py-spy dump --json` gives it, the innermost frame first. Local variables are never read."""

    pid: int = 0
    thread_name: str | None = None
    os_thread_id: int | None = None
    frames: tuple[Frame, ...] = ()

    @property
    def is_main(self) -> bool:
        return self.thread_name == "MainThread" or self.os_thread_id == self.pid


class Process(msgspec.Struct, frozen=True):
    """`state` is the letter in /proc."""

    pid: int = 0
    state: str = ""
    threads: tuple[Thread, ...] = ()

    @property
    def main_stack(self) -> tuple[Frame, ...]:
        return next((thread.frames for thread in self.threads if thread.is_main), ())


class Collected(msgspec.Struct, frozen=True):
    """What the collector prints for one member: two `looks` a moment apart.

    `lagging` has, for each look, the hosts that NCCL called missing or behind. It names a host by the address of its
    own interface, which is one of that member's `addresses` and need not be the pod's IP.
    """

    looks: tuple[tuple[Process, ...], ...] = ()
    lagging: tuple[tuple[str, ...], ...] = ()
    addresses: tuple[str, ...] = ()

    @property
    def has_stacks(self) -> bool:
        return any(process.main_stack for look in self.looks for process in look)


def read_dump(text: str) -> Collected:
    """Of the collector, or of `py-spy dump` with or without `--json`."""
    try:
        found: Collected | tuple[Thread, ...] = msgspec.json.decode(text, type=Collected | tuple[Thread, ...])
    except UNDECODABLE:
        if not (found := _threads_in_text(text)):
            raise InputError("not the output of py-spy dump, or of lwsctl's collector") from None
    if isinstance(found, Collected):
        return found
    by_pid: dict[int, list[Thread]] = {}
    for thread in found:
        by_pid.setdefault(thread.pid, []).append(thread)
    return Collected((tuple(Process(pid, "", tuple(threads)) for pid, threads in by_pid.items()),))


def _threads_in_text(text: str) -> tuple[Thread, ...]:
    pid, headings = 0, list[tuple[Thread, list[Frame]]]()
    for line in map(str.strip, text.splitlines()):
        if process := _PROCESS.match(line):
            pid = int(process[1])
        elif thread := _THREAD.match(line):
            headings.append((Thread(pid, thread[2], int(thread[1]) if thread[1] else None), []))
        elif headings and (frame := _PYTHON_FRAME.match(line)):
            headings[-1][1].append(Frame(frame[1], frame[2], int(frame[3])))
    return tuple(msgspec.structs.replace(thread, frames=tuple(frames)) for thread, frames in headings)
