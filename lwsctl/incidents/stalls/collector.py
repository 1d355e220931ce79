"""Runs beside a member, in its process namespace, and says where each Python process stands."""

import os
import shutil
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from lwsctl.errors import InputError
from lwsctl.incidents.stalls.stacks import Collected, Process, Thread
from lwsctl.inputs.files import MIB

NCCL_PORT = 28028

_BETWEEN_LOOKS_SECONDS = 1.0
_DUMP_SECONDS = 5.0
_MOST_PROCESSES = 64
_MOST_FRAMES = 30


def collect(pids: Sequence[int] = (), nccl_port: int | None = NCCL_PORT) -> Collected:
    """By default, of every Python process that it can see."""
    program = shutil.which("py-spy", path=os.pathsep.join((sysconfig.get_path("scripts"), os.environ.get("PATH", ""))))
    if program is None:
        raise InputError("py-spy is not installed; lwsctl's own image has it")
    chosen = list(pids or _python_processes())[:_MOST_PROCESSES]
    looks, statuses = [], []
    with ThreadPoolExecutor(8) as pool:
        for pause in (_BETWEEN_LOOKS_SECONDS, 0):
            looks.append(tuple(filter(None, pool.map(lambda pid: _look_at(program, pid), chosen))))
            statuses.append(_nccl_status(nccl_port) if nccl_port else None)
            time.sleep(pause)
    return Collected(tuple(looks), tuple(filter(None, statuses)))


def _python_processes() -> Iterator[int]:
    """Engines rename their processes, so this goes by the program."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if "python" in (folder / "exe").readlink().name and int(folder.name) != os.getpid():
                yield int(folder.name)


def _look_at(program: str, pid: int) -> Process | None:
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return None
    # Only this way of reading works on a stopped process, and it pauses none.
    command = [program, "dump", "--json", "--nonblocking", "--pid", str(pid)]
    for _ in range(2):
        with suppress(subprocess.SubprocessError, msgspec.DecodeError):
            dump = subprocess.run(command, capture_output=True, check=True, timeout=_DUMP_SECONDS).stdout
            whole = Process(pid, state, msgspec.json.decode(dump, type=tuple[Thread, ...]))
            return Process(pid, state, (Thread(pid, "MainThread", pid, whole.main_stack[:_MOST_FRAMES]),))
    return Process(pid, state)


def _nccl_status(port: int) -> dict[str, Any] | None:
    """From its RAS service, which speaks JSON from NCCL 2.28.7 on."""
    with suppress(OSError, msgspec.DecodeError), socket.create_connection(("localhost", port), _DUMP_SECONDS) as ras:
        ras.sendall(b"SET FORMAT json\nSTATUS\n")
        with ras.makefile("rb") as replies:
            text = replies.read(MIB // 4)
        return msgspec.json.decode(text[text.find(b"{") :], type=dict[str, Any])
    return None
