"""What every read-only command prints for each recording. LWSCTL_SAVE_OUTPUTS=1 saves the outputs anew."""

import json
import os

import pytest
from click.testing import CliRunner

from lwsctl import __version__
from lwsctl.cli.main import cli
from lwsctl.inputs.times import later, parse_time
from lwsctl.runtime.clock import REAL_CLOCK
from tests.support import DATA
from tests.support.replay import replaying

FOR_ALL = [
    "status",
    "status -o json",
    "diagnose",
    "diagnose -o wide -A",
    "diagnose -f {file}",
    "gang list -o wide",
    "gang describe {leader}",
    "gang describe {leader} -o json",
    "gang restart {leader} --dry-run",
    "gang release --all --dry-run",
    "peers {leader}",
    "rollout list -o wide",
    "prepare-uninstall --dry-run",
]
WORKLOADS = ["lws/failed", "lws/soaking", "lws/typo", "lws/m", "dset/llm", "lws/plain", "lws/placed", "svc"]
FOR_THE_WHOLE_CLUSTER = [
    "doctor",
    "status -A",
    "status -o name",
    "diagnose -o json lws/plain",
    "diagnose -o name",
    "diagnose rsvc/svc",
    "diagnose sts/train",
    "diagnose dset/llm",
    "diagnose gang/placed-1",
    "diagnose lws/nothing",
    "gang describe placed-1",
    "gang describe loop",
    "gang describe trian",
    "gang fit lws/placed",
    "gang fit dset/llm -o json",
    "gang fit -f {file}",
    "gang history",
    "gang history failed -o json",
    "gang logs failed-1",
    "incident {incident}",
    "incident {incident} -o markdown",
    "report",
    "report --by cause -o json",
    "node list -o wide",
    "node list -o name",
    "node list team-a-0 -o json",
    "node describe team-cpu",
    "node labels",
    "node taints -o json",
    "node suspects",
    "node drain team-a-0 --dry-run",
    "rollout list -o name",
    "rollout release --all --dry-run",
    "rollout history lws/failed -o json",
    "rollout history svc -o json",
    "enable lws/plain --guard --recover --dry-run",
    "disable lws/soaking --dry-run",
    *(f"rollout history {workload}" for workload in WORKLOADS),
    *(f"rollout status {workload} --timeout 1s" for workload in WORKLOADS),
    *(
        f"rollout {verb} {workload} --dry-run"
        for verb in ("pause", "resume", "abort", "retry", "undo")
        for workload in ("lws/failed", "dset/llm", "lws/plain", "svc")
    ),
]


def printed(command):
    result = CliRunner().invoke(cli, command.split(), catch_exceptions=False)
    shown = json.dumps(json.loads(result.stdout)) + "\n" if result.stdout.startswith("{") else result.stdout
    return f"{shown}{result.stderr}[exit {result.exit_code}]\n".replace(__version__, "VERSION")


@pytest.mark.parametrize("file", sorted((DATA / "recorded").glob("*.json")), ids=lambda file: file.stem)
def test_each_command_prints_what_was_saved(file, tmp_path, monkeypatch):
    objects = json.loads(file.read_text())["items"]
    now = later(parse_time(max(obj["metadata"]["creationTimestamp"] for obj in objects)), 5)
    pods = [obj["metadata"] for obj in objects if obj["kind"] == "Pod"]
    incidents = [obj["report"]["id"] for obj in objects if obj["kind"] == "Incident"]
    names = {"file": file, "leader": min(pod["name"] for pod in pods), "incident": min(incidents, default="")}
    monkeypatch.setattr(REAL_CLOCK, "now", lambda: now)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    with replaying(objects, tmp_path / "kubeconfig", pods[0]["namespace"]):
        commands = FOR_ALL + (FOR_THE_WHOLE_CLUSTER if incidents else [])
        outputs = "\n".join(f"$ lwsctl {command}\n{printed(command.format(**names))}" for command in commands)

    saved = DATA / "outputs" / f"{file.stem}.txt"
    if os.environ.get("LWSCTL_SAVE_OUTPUTS"):
        saved.write_text(outputs)
    assert outputs == saved.read_text()
