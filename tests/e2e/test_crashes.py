"""The chart's controller, as a pod, names the rank and the cause of a real crash."""

import pytest

from lwsctl.owners.jobs import JOBS
from tests.e2e.space import TORCHRUN
from tests.support.real_jobset import indexed_job_spec


def test_a_pod_reads_its_peers_from_a_file(space):
    gang = space.run_lws("job")
    seen = space.kubectl("exec", "job-0-2", "--", "cat", "/peers/hostfile")
    assert [line.split()[0] for line in seen.splitlines()] == [pod.status.pod_ip for pod in gang.pods.values()]
    assert len({pod.spec.node_name for pod in gang.pods.values()}) == 3


def test_torchrun_s_exception_is_named_with_its_rank(space):
    gang = space.run_lws("train", template=space.template(TORCHRUN), timeout=150)
    space.order(gang.pods[1], "exception")
    report = space.incident(lambda report: report.culprit and report.culprit.line)
    assert (report.culprit.rank, report.culprit.node) == (1, gang.pods[1].spec.node_name)
    assert report.culprit.line.endswith("KeyError: 'rope_theta'")
    assert report.signature is None
    assert "KeyError: 'rope_theta'" in space.lwsctl("gang", "history", "lws/train").stdout


def test_torchrun_as_an_indexed_job_is_recorded_with_no_opt_in(space):
    space.create(JOBS, "train", spec=indexed_job_spec(3, space.unasked_template(), backoffLimit=2))
    pods = sorted(space.ready_pods(3, 150), key=lambda pod: pod.metadata.name)
    space.order(pods[2], "exception")
    report = space.incident(lambda report: report.culprit and report.culprit.line and report.down_since is None, 90)
    assert (report.workload, report.count, report.unasked) == ("job/train", 1, True)
    assert (report.culprit.rank, report.culprit.node) == (2, pods[2].spec.node_name)
    assert report.culprit.line.endswith("KeyError: 'rope_theta'")
    assert "one crash used all 2 retries" in space.lwsctl("status", expect=3).stdout


@pytest.mark.parametrize(("fault", "signal"), [("segfault", "SIGSEGV"), ("kill", "SIGKILL")])
def test_a_rank_that_dies_of_a_signal_is_named(space, fault, signal):
    gang = space.run_lws("job")
    space.order(gang.pods[2], fault)
    culprit = space.incident().culprit
    assert (culprit.rank, culprit.signal) == (2, signal)


def test_a_bare_exception_is_named_though_its_peers_lost_their_connections(space):
    gang = space.run_lws("job")
    space.order(gang.pods[1], "exception")
    report = space.incident(lambda report: report.exception)
    assert (report.culprit.rank, report.culprit.line, report.signature) == (1, "KeyError: 'rope_theta'", None)


def test_the_culprit_is_named_though_its_kubelet_reports_last(space, cluster):
    pods = space.run_statefulset("job")
    with cluster.nodes[pods[2].spec.node_name].kubelet_frozen():
        space.order(pods[2], "kill")
        space.incident()
    report = space.incident(lambda report: report.culprit and report.culprit.rank == 2)
    assert (report.culprit.exit_code, report.count) == (137, 1)


def test_a_rank_that_its_liveness_probe_kills_is_named_with_the_log_of_that_run(space):
    template = space.template(probes=("startupProbe", "readinessProbe", "livenessProbe"))
    container = template["spec"]["containers"][0]
    container["startupProbe"] = container["startupProbe"] | {"failureThreshold": 60}
    pods = space.run_statefulset("job", template=template)
    space.order(pods[1], "freeze")
    report = space.incident(lambda report: report.culprit and report.culprit.rank == 1)
    assert report.culprit.exit_code in (137, 143)
    assert "loss" in report.members[0].log
