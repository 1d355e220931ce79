import os
import platform
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from lwsctl.kube import connect
from lwsctl.kube.resources import NODES
from lwsctl.sandbox import Sandbox, SandboxError
from lwsctl.sandbox.binaries import find_binaries
from tests.support.cluster import LWSCTL, Process
from tests.support.etcd import ask_etcd
from tests.support.waiting import eventually


def parents():
    """The parent of each process that is alive."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = stat.read_bytes().rpartition(b")")[2].split()[:2]
            found |= {} if state == b"Z" else {int(stat.parent.name): int(parent)}
    return found


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_the_sandbox_command_serves_until_stopped_and_leaves_nothing(tmp_path, how, code):
    as_in_the_background = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    process = Process([*as_in_the_background, *LWSCTL, "sandbox", "--nodes", "2"], tmp_path / "log")
    try:
        eventually(lambda: "kubectl: " in process.stdout, timeout=200)
        said = dict(line.split(": ") for line in process.stdout.splitlines())
        assert len(connect(said["kubeconfig"]).list_all(NODES)) == 2
        assert os.access(said["kubectl"], os.X_OK)
        children = {pid for pid, parent in parents().items() if parent == process.popen.pid}
    finally:
        assert process.stop(how) == code
    assert len(children) == 5
    eventually(lambda: children.isdisjoint(parents()) and not Path(said["kubeconfig"]).parent.exists())


def test_the_demo_shows_each_step_whatever_the_users_settings(tmp_path):
    find_binaries()  # the download may need the real proxy
    settings = {"https_proxy": "http://127.0.0.1:1", "no_proxy": "", "LWSCTL_AUDIT_LOG": str(tmp_path / "audit")}
    done = subprocess.run([*LWSCTL, "demo"], capture_output=True, text=True, env=os.environ | settings)
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "audit").exists()
    for shown in (
        "nicIP",
        "rank 2",
        "CUDA out of memory",
        "OOMKilled",
        ", in default/vllm",
        "Rank 2 holds the others up",
        "lwsctl incident ",
        "$ lwsctl report",
        "node/gpu-0 drained",
        "rolled back to",
        "FREE/TOTAL",
        "Loading 14s",
        "lwsctl node fence gpu-",
    ):
        assert shown in done.stdout


def test_an_unsupported_platform_names_the_way_out(monkeypatch):
    monkeypatch.delenv("LWSCTL_SANDBOX_BINARIES", raising=False)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(SandboxError, match=r"not Darwin.*LWSCTL_SANDBOX_BINARIES"):
        find_binaries()


def test_own_binaries_that_are_missing_or_fail_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("LWSCTL_SANDBOX_BINARIES", str(tmp_path))
    with pytest.raises(SandboxError, match="lacks etcd"):
        find_binaries()
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        (tmp_path / name).write_text("#!/bin/sh\necho unknown flag; exit 2")
        (tmp_path / name).chmod(0o755)
    with pytest.raises(SandboxError, match="exited with 2: unknown flag"), Sandbox():
        pass


def test_etcd_listens_only_in_a_folder_that_no_other_user_may_enter():
    with Sandbox(nodes=0, crds=[], workloads=False) as sandbox:
        plane = sandbox.control_plane
        assert int(ask_etcd(plane, "maintenance/status", {})["header"]["revision"]) > 1
        assert plane.etcd_socket.parent.stat().st_mode & 0o077 == 0
        pid = sandbox._processes._running["etcd"].pid
        own = {str(descriptor.readlink()) for descriptor in Path(f"/proc/{pid}/fd").iterdir()}
        tables = (Path(f"/proc/net/{name}") for name in ("tcp", "tcp6"))
        rows = (row.split() for table in tables if table.exists() for row in table.read_text().splitlines()[1:])
        assert own.isdisjoint(f"socket:[{row[9]}]" for row in rows)
