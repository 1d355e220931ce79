"""Workloads that never heard of lwsctl, under Kubernetes' own controllers, and the real JobSet's if one is named."""

import json

import pytest

from lwsctl.incidents.model import INCIDENTS
from lwsctl.kube.resources import CONFIG_MAPS, DEPLOYMENTS, PODS
from lwsctl.owners.jobs import JOBS
from lwsctl.workloads.jobsets import JOB_SETS
from lwsctl.workloads.settings import IGNORE
from tests.support.groups import crashing
from tests.support.real_jobset import indexed_job_spec, jobset, needs_jobset, start_jobset
from tests.support.waiting import eventually


@pytest.fixture(scope="module", autouse=True)
def _jobset(sandbox):
    start_jobset(sandbox)


def doomed(space, rank=2, gpus=1, **shape):
    return space.template("app:rank-crash", gpus=gpus, annotations=crashing(rank, 3, "ecc"), **shape)


def add_deployment(space, name, template, **metadata):
    template["metadata"]["labels"]["app"] = name
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    space.create(DEPLOYMENTS, name, metadata=metadata, spec=spec)


def over(space, crashes):
    """The reports, once they count so many crashes and no outage is open."""

    def check():
        reports = [incident.report for incident in space.all(INCIDENTS)]
        assert sum(report.count for report in reports) == crashes
        assert not any(report.down_since for report in reports)
        return reports

    return eventually(check, 60)


def ready_uids(space, count, *, not_among=()):
    def check():
        uids = {pod.metadata.uid for pod in space.all(PODS) if pod.ready}
        assert (len(uids), uids.isdisjoint(not_among)) == (count, True)
        return uids

    return eventually(check, 60)


def test_a_job_s_crash_is_explained_by_every_command_live_and_from_a_dump(space):
    node = space.add_node()
    space.start_controller()
    space.create(JOBS, "train", spec=indexed_job_spec(4, doomed(space), backoffLimit=2))
    assert "one crash can fail" in space.spawn_lwsctl("doctor").output()
    (report,) = over(space, 1)
    assert (report.workload, report.culprit.rank, report.culprit.node) == ("job/train", 2, node)

    dump = space.folder / "dump.json"
    dump.write_text(space.kubectl("get", "pods,jobs,nodes,incidents,events", "-o", "json"))
    for source in ((), ("-f", dump)):
        (row,) = space.json("status", *source, expect=3)["items"]
        assert (row["phase"], row["cause"]) == ("Failed", "GPUFault")
        assert "one crash used all 2 retries, since each of 4 ranks counts" in row["summary"]
        assert "uncorrectable ECC" in space.lwsctl("gang", "logs", "job/train", *source).stdout
        assert node in space.lwsctl("node", "suspects", *source, expect=3).stdout
        assert space.json("report", *source)["total"]["incidents"] == 1
    assert "rank 2" in space.lwsctl("diagnose", "job/train", expect=3).stdout
    assert "uncorrectable ECC" in space.lwsctl("incident", report.id, "-n", "default").stdout
    assert "cannot restart" in space.lwsctl("gang", "restart", "job/train", expect=1).stderr
    assert {write.partition("/")[0].split()[1] for write in space.writes()} == {"incidents"}
    assert [config_map.metadata.name for config_map in space.all(CONFIG_MAPS)] == ["kube-root-ca.crt"]


def test_of_deployments_only_those_with_an_accelerator_are_recorded_and_none_is_listed_until_it_fails(space):
    space.add_node()
    space.start_controller()
    add_deployment(space, "healthy", space.template(gpus=1))
    add_deployment(space, "database", space.template("app:crash"))
    add_deployment(space, "ignored", space.template("app:crash", gpus=1), annotations={IGNORE.key: "true"})
    eventually(lambda: sum(pod.restart_count > 0 for pod in space.all(PODS)) == 2)
    add_deployment(space, "embedder", space.template("app:crash", gpus=1))
    eventually(lambda: space.all(INCIDENTS))
    assert {incident.report.workload for incident in space.all(INCIDENTS)} == {"deployment/embedder"}
    assert [row["workload"] for row in space.json("status", expect=3)["items"]] == ["deployment/embedder"]
    assert [row["phase"] for row in space.json("status", "deployment/healthy")["items"]] == ["Healthy"]


def test_without_the_rights_for_the_new_kinds_the_rest_goes_on(space):
    space.sandbox.grant_shipped_rights(without=["jobs", "jobsets"])
    try:
        space.add_node()
        space.start_controller()
        space.apply("vllm", 2, doomed(space, rank=1))
        assert eventually(lambda: space.all(INCIDENTS))[0].report.culprit.rank == 1
    finally:
        space.sandbox.grant_shipped_rights()


@needs_jobset
def test_both_crashes_of_a_jobset_are_counted_and_its_cost_stops_when_it_fails(space):
    space.add_node()
    space.start_controller()
    space.client.create(JOB_SETS, jobset(space.name, "train", 4, doomed(space), restarts=1))
    (report,) = over(space, 2)
    assert (report.workload, report.culprit.rank, "ECC" in report.culprit.line) == ("jobset/train", 2, True)
    (row,) = space.json("status", expect=3)["items"]
    assert (row["phase"], "maxRestarts" in row["summary"]) == ("Failed", True)


@needs_jobset
def test_restarts_by_hand_and_for_a_stall_spend_none_of_a_jobset_s_budget(space):
    space.add_node()
    space.start_controller()
    space.client.create(JOB_SETS, jobset(space.name, "train", 3, space.template("app:job", gpus=1)))
    first = ready_uids(space, 3)
    space.lwsctl("gang", "restart", "jobset/train")
    second = ready_uids(space, 3, not_among=first)
    assert space.all(INCIDENTS) == []

    space.lwsctl("enable", "jobset/train", "--stall-after=3s", "--on-stall=Restart")
    ready_uids(space, 3, not_among=second)
    assert {incident.report.cause for incident in space.all(INCIDENTS)} == {"Stalled"}
    status = json.loads(space.kubectl("get", "jobset", "train", "-o", "json"))["status"]
    assert (status.get("restarts", 0), status.get("terminalState")) == (0, None)
