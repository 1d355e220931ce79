import os
import platform
import signal
import subprocess
from pathlib import Path

import pytest

from lwsctl.kube import connect
from lwsctl.kube.resources import NODES
from lwsctl.sandbox import Sandbox, SandboxError
from lwsctl.sandbox.binaries import find_binaries
from tests.support.cluster import LWSCTL, Process
from tests.support.waiting import eventually


def children_of(pid):
    return subprocess.check_output(["pgrep", "-P", str(pid)], text=True).split()


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_the_sandbox_command_serves_until_stopped_and_leaves_nothing(tmp_path, how, code):
    process = Process([*LWSCTL, "sandbox", "--nodes", "2"], tmp_path / "log")
    try:
        eventually(lambda: "kubectl: " in process.stdout, timeout=200)
        said = dict(line.split(": ") for line in process.stdout.splitlines())
        assert len(connect(said["kubeconfig"]).list_all(NODES)) == 2
        assert os.access(said["kubectl"], os.X_OK)
        children = children_of(process.popen.pid)
    finally:
        assert process.stop(how) == code
    assert len(children) == 5
    eventually(lambda: not any(map(alive, children)) and not Path(said["kubeconfig"]).parent.exists())


def test_the_demo_shows_each_step():
    done = subprocess.run([*LWSCTL, "demo"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for shown in (
        '"vllm-0-2":',
        "nicIP",
        "waitingFor: vllm-0-2",
        "complete: true",
        "InsufficientGPU",
        "rolled back to",
        "FREE/TOTAL",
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
