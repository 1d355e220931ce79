"""Runs a command as the root of a user namespace, which to the machine is a uid with no privileges.

The command is pid 1 of its own pid namespace, and writes only to a tmpfs in its own mount namespace. So when it ends,
or the caller does, the kernel takes away every process, mount, link and file that it made.
"""

import os
import pwd
import shlex
import shutil
import stat
import subprocess
from collections.abc import Iterable
from pathlib import Path

SCRATCH = Path("/var/tmp")
"""Inside, an empty tmpfs."""

_IDS = 65536
# Used only when the caller is root. It lies just past the uids that systemd gives to containers.
_FIRST_UNUSED_ID = 0x7000_0000
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class CannotRun(Exception):
    """Its text is the one line that the user sees."""


def require_user_namespaces():
    for program in ("unshare", "setpriv", "pgrep"):
        if not shutil.which(program):
            raise CannotRun(f"real nodes need {program}, from util-linux or procps")
    trial = subprocess.run(
        [
            *_dropping_root(),
            "unshare",
            "--map-root-user",
            "--net",
            "--mount",
            "--pid",
            "--fork",
            "--mount-proc",
            "true",
        ],
        capture_output=True,
        text=True,
    )
    if trial.returncode:
        raise CannotRun(f"real nodes need user namespaces, which this machine does not allow: {trial.stderr.strip()}")
    if os.geteuid():
        if not shutil.which("newuidmap"):
            raise CannotRun("real nodes need newuidmap, from the package uidmap")
        for kind in ("uid", "gid"):
            _first_subordinate_id(kind)


def require_being_inside():
    """Raises CannotRun unless this process is in such a namespace, and has no network but its own."""
    inner, outer, _ = Path("/proc/self/uid_map").read_text().split()[:3]
    has_a_route = len(Path("/proc/net/route").read_text().splitlines()) > 1
    if inner != "0" or outer == "0" or has_a_route:
        raise CannotRun("these tests start kubelets, so they run only through make e2e")


def run_unprivileged(command, *, tools, readable=(), online=False, env=None, stdout=None):
    """Returns the exit code. Without `online` it has no network but a loopback of its own.

    The folder `tools` has a `usr` that is laid over the machine's. `readable` are folders that the command needs, and
    that may lie in root's home.
    """
    setup = f"""
        mount -t overlay overlay -o lowerdir={shlex.quote(str(tools / "usr"))}:/usr /usr
        mount -t tmpfs tmpfs {SCRATCH}
        {"" if online else "ip link set lo up"}
        "$@"
    """
    namespaces = ["--mount", "--pid", "--uts", "--ipc", *([] if online else ["--net"])]
    is_ready, says_ready = os.pipe()
    steps = [
        *_uncovering([tools, *readable]),
        *_dropping_root(),
        # It waits here until its ids are mapped. Only a program that starts after that has the capabilities.
        *("unshare", "--user", "bash", "-c", f'echo >&{says_ready}; read -r _ && exec "$@"', "wait"),
        *("setpriv", "--pdeathsig=KILL"),
        *("unshare", *namespaces, "--kill-child", "--mount-proc"),
        *("bash", "-euc", setup, "setup", *map(str, command)),
    ]
    environment = os.environ | {"PATH": _PATH, "HOME": str(SCRATCH), "TMPDIR": str(SCRATCH)} | (env or {})
    with subprocess.Popen(steps, stdin=subprocess.PIPE, stdout=stdout, env=environment, pass_fds=[says_ready]) as child:
        try:
            os.close(says_ready)
            if os.read(is_ready, 1):
                _map_ids(child.pid)
                child.communicate(b"\n")
            return child.wait()
        finally:
            os.close(is_ready)
            child.kill()


def _dropping_root():
    if os.geteuid():
        return []
    return ["setpriv", f"--reuid={_FIRST_UNUSED_ID}", f"--regid={_FIRST_UNUSED_ID}", "--clear-groups"]


def _uncovering(folders: Iterable[Path]):
    """For root: a command that, in a private mount namespace, opens the way to these folders and to nothing else."""
    closed = {folder: parent for folder in sorted(map(Path.resolve, folders)) if (parent := _closed_parent(folder))}
    if os.geteuid() or not closed:
        return []
    quoted = [shlex.quote(str(folder)) for folder in closed]
    lines = ["umask 022"]
    lines += [f"exec {{held{number}}}<{folder}" for number, folder in enumerate(quoted)]
    lines += [f"mount -t tmpfs -o mode=755 tmpfs {shlex.quote(str(parent))}" for parent in set(closed.values())]
    for number, folder in enumerate(quoted):
        lines.append(f"mkdir -p {folder}")
        lines.append(f"mount --no-canonicalize --bind -o ro /proc/self/fd/$held{number} {folder}")
        lines.append(f"exec {{held{number}}}<&-")
    return ["unshare", "--mount", "bash", "-euc", "\n".join([*lines, 'cd "$PWD"', 'exec "$@"']), "uncover"]


def _closed_parent(folder):
    return next((parent for parent in reversed(folder.parents) if not parent.stat().st_mode & stat.S_IXOTH), None)


def _map_ids(pid):
    for kind, own in (("uid", os.geteuid()), ("gid", os.getegid())):
        if os.geteuid() == 0:
            Path(f"/proc/{pid}/{kind}_map").write_text(f"0 {_FIRST_UNUSED_ID} {_IDS}")
        else:
            ranges = (0, own, 1, 1, _first_subordinate_id(kind), _IDS - 1)
            subprocess.run([f"new{kind}map", str(pid), *map(str, ranges)], check=True)


def _first_subordinate_id(kind):
    path, user = Path(f"/etc/sub{kind}"), pwd.getpwuid(os.geteuid())
    for line in path.read_text().split() if path.exists() else ():
        owner, first, count = line.split(":")
        if owner in (user.pw_name, str(user.pw_uid)) and int(count) >= _IDS - 1:
            return int(first)
    raise CannotRun(f"real nodes need {_IDS} ids for {user.pw_name} in {path}")
