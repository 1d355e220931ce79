"""What the real Job and JobSet controllers did, replayed. None of these workloads has heard of lwsctl."""

import json
from datetime import timedelta

import msgspec
import pytest
from click.testing import CliRunner

from lwsctl.cli.main import cli
from lwsctl.incidents.scope import RecordScope
from lwsctl.inputs.times import parse_time
from lwsctl.owners.jobs import JOBS
from lwsctl.runtime.fakes import FakeLister
from lwsctl.sandbox.jobs import ENDINGS
from lwsctl.workloads.jobsets import JOB_SETS
from lwsctl.workloads.settings import IGNORE
from tests.support.incident_world import IncidentWorld
from tests.support.manifests import stream

VICTIM = "RuntimeError: [gloo/transport/tcp/pair.cc:544] Connection closed by peer [198.18.0.9]:29500"


def replayed(name, *, culprit="-2-", change=lambda obj: None, **options):
    """The pods whose names hold `culprit` log an ECC error, and the others that they lost a peer."""
    lines = stream(name)
    start = parse_time(lines[0]["object"]["metadata"]["creationTimestamp"]) - timedelta(seconds=lines[0]["at"] - 0.5)
    world = IncidentWorld(start, more=(FakeLister(JOBS), FakeLister(JOB_SETS)), **options)

    def before(obj):
        change(obj)
        pod = obj["metadata"]["name"]
        is_culprit = pod[:-5].endswith(culprit)
        world.logs[pod] = ENDINGS["ecc"].words if is_culprit else VICTIM

    return world, world.replay(lines, before=before)


@pytest.mark.parametrize(
    ("name", "workload", "rank", "crashes"),
    [
        ("jobset-restart", "jobset/train", 2, 2),
        ("indexed-job-restart", "job/plain", 2, 2),
        ("jobset-defaults-eight", "jobset/eight", 2, 1),
    ],
)
def test_each_crash_is_counted_once_with_its_rank_and_line(name, workload, rank, crashes):
    _, reports = replayed(name)
    assert {(report.workload, report.culprit.rank, report.signature) for report in reports} == {
        (workload, rank, "GPUFault")
    }
    assert sum(report.count for report in reports) == crashes
    assert all("uncorrectable ECC" in report.culprit.line for report in reports)


def test_ranks_run_on_through_roles_and_jobs():
    _, (report,) = replayed("jobset-two-roles", culprit="workers-1-1-")
    assert (report.culprit.rank, report.size, report.count) == (4, 5, 1)


def test_an_index_with_its_own_retries_is_alone():
    _, (report,) = replayed("indexed-job-per-index")
    assert (report.workload, report.size, report.is_minor) == ("job/shards", 1, True)


def test_preemption_is_the_cause_and_not_the_deaths_that_follow():
    _, (report,) = replayed("jobset-preempted")
    assert (report.cause, report.count) == ("Preempted", 1)


@pytest.mark.parametrize("name", ["jobset-job-deleted", "jobset-pod-deleted", "jobset-suspend-succeed"])
def test_what_somebody_asked_for_is_no_incident(name):
    world, reports = replayed(name)
    assert (reports, world.reads) == ([], [])


def without_gpus(obj):
    obj.update(json.loads(json.dumps(obj).replace("nvidia.com/gpu", "cpu")))


def ignored(obj):
    if obj["kind"] == "JobSet":
        obj["metadata"]["labels"] = {IGNORE.key: "true"}


@pytest.mark.parametrize(
    "options", [{"change": without_gpus}, {"change": ignored}, {"scope": RecordScope(only_opted_in=True)}]
)
def test_what_is_left_out_costs_not_even_a_log_read(options):
    world, reports = replayed("jobset-restart", **options)
    assert (reports, world.reads) == ([], [])


def test_status_says_in_the_owners_terms_why_it_has_failed_for_good(tmp_path):
    _, (report,) = replayed("jobset-defaults-eight")
    last = {line["object"]["metadata"]["uid"]: line for line in stream("jobset-defaults-eight")}
    left = [line["object"] for line in last.values() if line["type"] != "DELETED"]
    incident = {"kind": "Incident", "metadata": {"name": "one", "namespace": "default"}, "report": report}
    (tmp_path / "dump.json").write_bytes(msgspec.json.encode([*left, incident]))
    result = CliRunner().invoke(cli, ["status", "-f", str(tmp_path / "dump.json"), "-o", "json"])
    (row,) = json.loads(result.stdout)["items"]
    assert (row["workload"], row["phase"], row["cause"]) == ("jobset/eight", "Failed", "GPUFault")
    assert "one crash used all 6 retries, since each of 8 ranks counts" in row["summary"]
