import json
from datetime import UTC, datetime

import click
import msgspec
import pytest

from lwsctl.cli.verdicts import survey_text
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.types.pod import Pod
from lwsctl.reports.exit_logs import read_exit_logs
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.survey import survey
from lwsctl.workloads.objects import SavedObjects
from tests.support import DATA
from tests.support.scripted import Reply

NOW = datetime(2026, 6, 15, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("case", "container", "log"),
    [
        ("diagnosis-cases/exit-init-download", "fetch", ["fetching shard 3", "OSError: No space left on device"]),
        ("inputs/pod-llmd-proxy-blocks-init", "routing-proxy", ["starting", "listening on :8000"]),
    ],
)
def test_an_init_container_that_failed_or_is_stuck_has_its_log_shown(server, case, container, log):
    pod = msgspec.convert(without_nulls(json.loads((DATA / f"{case}.json").read_text())["pod"]), Pod)
    snapshot = Snapshot(SavedObjects([pod]))
    server.script(Reply("\n".join(log).encode()))
    snapshot.logs = read_exit_logs(server.client(), snapshot, survey(snapshot, Selection(), NOW).verdicts)
    (verdict,) = survey(snapshot, Selection(), NOW).verdicts
    assert (list(verdict.lines), verdict.summary.endswith(log[-1])) == (log, True)
    assert [request.query["container"] for request in server.requests] == [container]


def crashed(name, exit_code):
    pod = json.loads((DATA / "inputs/pod-worker-starts-before-leader.json").read_text())["pod"]
    pod["metadata"] = {"name": name, "namespace": "ml", "uid": name}
    pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["exitCode"] = exit_code
    return msgspec.convert(without_nulls(pod), Pod)


def surveyed(logs, exit_code=1):
    snapshot = Snapshot(SavedObjects([crashed(name, exit_code) for name in logs]))
    snapshot.logs = {("ml", name, "main"): log for name, log in logs.items()}
    return survey(snapshot, Selection(), NOW)


def test_a_culprit_has_a_row_of_its_own_above_its_victims():
    lost = "RuntimeError: Connection closed by peer"
    found = surveyed({"a": lost, "b": "RuntimeError: CUDA error: uncorrectable ECC error encountered", "c": lost})
    text = " ".join(click.unstyle(survey_text(found, NOW)).split())
    assert text.index("ExitedWithError b ") < text.index("uncorrectable ECC") < text.index("ExitedWithError a, c ")


def test_an_engine_that_fails_with_exit_code_0_is_not_told_to_keep_running():
    (verdict,) = surveyed({"a": (DATA / "vllm/logs/one-pod-worker-raises.log").read_text()}, exit_code=0).verdicts
    assert (verdict.cause, verdict.hint) == ("ExitedWithError", "")
    assert verdict.line.endswith("the fake model was told to fail")
