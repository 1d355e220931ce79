"""Runs beside a member, in its process namespace, and says where each Python process stands."""

import os
import re
import shutil
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from lwsctl.errors import InputError
from lwsctl.incidents.stalls.dumps import Collected, Process, Thread
from lwsctl.inputs.files import MIB

NCCL_PORT = 28028
MOUNT_SETTING = "LWSCTL_ONLY_WITH_MOUNT"
"""Names a part of a path that only the target container has mounted. Under hostPID, it tells its processes."""

_BETWEEN_LOOKS_SECONDS = 1.0
_DUMP_SECONDS = 5.0
_MOST_PROCESSES = 64
# A forked process also has its parent's frames, so the outer ones say nothing.
_MOST_FRAMES = 64
# After a peer has gone silent, NCCL waits for it before it answers.
_NCCL_WAITS_SECONDS = 2
# A status takes 545 bytes for each rank of each communicator.
_LARGEST_STATUS = 64 * MIB
_OWN_ADDRESS = re.compile(r"([\d.]+)\n\s+/32 host LOCAL")


class _NcclRank(msgspec.Struct):
    host: str
    collective_counts: dict[str, int] = {}


class _Communicator(msgspec.Struct):
    ranks: list[_NcclRank] = []
    missing_ranks: list[_NcclRank] = []


class _NcclStatus(msgspec.Struct):
    communicators: list[_Communicator] = []


def collect(pids: Sequence[int] = (), nccl_port: int | None = NCCL_PORT, mount: str = "") -> Collected:
    """By default, of every Python process that it can see and that has the `mount`."""
    program = shutil.which("py-spy", path=os.pathsep.join((sysconfig.get_path("scripts"), os.environ.get("PATH", ""))))
    if program is None:
        raise InputError("py-spy is not installed; lwsctl's own image has it")
    chosen = list(pids or sorted(_python_processes(mount)))[:_MOST_PROCESSES]
    looks, lagging = [], []
    with ThreadPoolExecutor(8) as pool:
        for pause in (_BETWEEN_LOOKS_SECONDS, 0):
            looks.append(tuple(filter(None, pool.map(lambda pid: _look_at(program, pid), chosen))))
            lagging.append(_ask_nccl(nccl_port) if nccl_port else ())
            time.sleep(pause)
    return Collected(tuple(looks), tuple(lagging), _own_addresses())


def _python_processes(mount: str) -> Iterator[int]:
    """Engines rename their processes, so this goes by the program."""
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_python = "python" in (folder / "exe").readlink().name and int(folder.name) != os.getpid()
            if is_python and (not mount or mount.encode() in (folder / "mountinfo").read_bytes()):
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


def _ask_nccl(port: int) -> tuple[str, ...]:
    """Its RAS service speaks JSON from NCCL 2.28.7 on."""
    with suppress(OSError, msgspec.DecodeError), socket.create_connection(("localhost", port), _DUMP_SECONDS) as ras:
        ras.sendall(f"TIMEOUT {_NCCL_WAITS_SECONDS}\nSET FORMAT json\nSTATUS\n".encode())
        with ras.makefile("rb") as replies:
            text = replies.read(_LARGEST_STATUS)
        return lagging_hosts(text[text.find(b"{") :])
    return ()


def lagging_hosts(status: bytes) -> tuple[str, ...]:
    """Those with a rank that is missing from a communicator, or has launched fewer collectives than another."""
    hosts: set[str] = set()
    for communicator in msgspec.json.decode(status, type=_NcclStatus).communicators:
        hosts.update(rank.host for rank in communicator.missing_ranks)
        launched = [(sum(rank.collective_counts.values()), rank.host) for rank in communicator.ranks]
        most = max((count for count, _ in launched), default=0)
        hosts.update(host for count, host in launched if count < most)
    return tuple(sorted(hosts))


def _own_addresses() -> tuple[str, ...]:
    with suppress(OSError):
        return tuple(sorted(set(_OWN_ADDRESS.findall(Path("/proc/net/fib_trie").read_text()))))
    return ()
