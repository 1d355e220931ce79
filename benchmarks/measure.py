"""Running a program and reading what it uses, on Linux."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from lwsctl.sandbox import Sandbox
from lwsctl.sandbox.processes import wait_until
from tests.support.debian import binaries_with_etcd_3_5

LWSCTL = str(Path(sys.executable).with_name("lwsctl"))
RUNS = 3


class Program:
    """Runs for the length of a `with` block."""

    def __init__(self, *command, env=None, cwd=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed on exit)
        self.started = time.monotonic()
        self.process = subprocess.Popen(
            list(map(str, command)), stdout=self._log, stderr=self._log, env=os.environ | (env or {}), cwd=cwd
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._log.close()

    def logged(self, event):
        lines = Path(self._log.name).read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event": "{event}"' in line]

    def wait_for(self, event):
        return wait_until(event, lambda: self.logged(event))[0]

    def cpu_seconds(self):
        fields = self._proc("stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def cpu_seconds_once_quiet(self):
        """Once it has used next to none for a second."""
        before = -1
        while (now := self.cpu_seconds()) - before > 0.03:
            before = now
            time.sleep(1)
        return now

    def status(self, field):
        return int(self._proc("status").read_text().partition(f"\n{field}:")[2].split()[0])

    def megabytes(self, field="VmRSS"):
        return self.status(field) * 1024 / 1e6

    def descriptors(self):
        return len(list(self._proc("fd").iterdir()))

    def _proc(self, name):
        return Path(f"/proc/{self.process.pid}/{name}")


@contextmanager
def modern_sandbox():
    """With an etcd on which lists can be streamed, as in real clusters. Only it and the API server run."""
    with tempfile.TemporaryDirectory() as folder:
        binaries = binaries_with_etcd_3_5(Path(folder))
        with Sandbox(nodes=0, workloads=False, binaries=binaries) as sandbox:
            yield sandbox


def controller(kubeconfig, *flags):
    return Program(LWSCTL, "run", "--kubeconfig", kubeconfig, *flags)


def seconds_for(*command, expect=0):
    started = time.monotonic()
    done = subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode != expect:
        raise RuntimeError(done.stderr)
    return time.monotonic() - started


def median_seconds_for(*command, expect=0, runs=RUNS):
    return statistics.median(seconds_for(*command, expect=expect) for _ in range(runs))
