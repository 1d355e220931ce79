import signal

import msgspec
import pytest

from lwsctl.incidents.failures import removal_of
from lwsctl.incidents.model import INCIDENTS, WHOLE_INCIDENTS
from lwsctl.kube.resources import NODES, PODS
from lwsctl.owners.lws_labels import RECREATE_GROUP
from lwsctl.sandbox.kubelet import LOGS, REPORT_DELAY
from lwsctl.sandbox.scripts import SCRIPT
from lwsctl.workloads.labels import GANG
from tests.support.groups import crashing
from tests.support.manifests import OPT_IN
from tests.support.waiting import eventually


def history(space):
    return [each.report for each in space.all(WHOLE_INCIDENTS)]


def test_a_crash_loop_is_one_incident_that_names_its_rank_through_a_kill(space):
    controller = space.start_controller()
    space.apply("job", 4, space.template("app:rank-crash", annotations=crashing(2, after=2)), labels=OPT_IN)
    eventually(lambda: history(space))
    controller.stop(signal.SIGKILL)
    space.start_controller()
    eventually(lambda: history(space)[0].count >= 3 and all(each.exit_code for each in history(space)[0].members))

    (report,) = space.json("gang", "history", "lws/job")["items"]
    # The real controller can send several Events for one recreation, so it is the leaders that are counted.
    leaders = {event.about.uid for event in space.events("Scheduled") if event.about.name == "job-0"}
    assert len(leaders) - report["count"] in (0, 1, 2)
    assert (report["signature"], report["culprit"]["rank"], report["culprit"]["pod"]) == (
        "GPUOutOfMemory",
        2,
        "job-0-2",
    )
    assert "CUDA out of memory" in report["culprit"]["line"]
    assert 'File "/app/serve.py"' in space.lwsctl("gang", "logs", "job-0").stdout
    eventually(lambda: "joined" in space.spawn_lwsctl("gang", "logs", "job-0", "--rank", "1").output())
    assert "rank 2" in space.events("Incident")[0].text

    for _ in range(5):
        (gang,) = space.json("diagnose", "lws/job", expect=3)["gangs"]
        assert (gang["cause"], "CUDA out of memory" in gang["summary"]) == ("RestartLoop", True)
    (row,) = space.json("status", expect=3)["items"]
    assert (row["workload"], row["cause"], row["restarts"] >= 3) == ("lws/job", "RestartLoop", True)

    (space.folder / "dump").write_text(space.kubectl("get", "pods,events,incidents", "-o", "yaml"))
    assert space.lwsctl("diagnose", "-f", space.folder / "dump", expect=3).stdout.startswith("RestartLoop")
    space.kubectl("delete", "lws", "job")
    eventually(lambda: not space.all(PODS) and not any(report.down_since for report in history(space)))
    assert (history(space)[0].count >= 3, history(space)[0].text_dropped) == (True, False)


def test_without_a_controller_a_restart_loop_shows_in_lwss_events(space):
    space.apply("job", 2, space.template("app:crash"))
    eventually(lambda: sum(event.times for event in space.events(RECREATE_GROUP)) >= 3)
    shown = space.lwsctl("status", expect=3)
    assert ("RestartLoop" in shown.stdout, "history is missing" in shown.stderr) == (True, True)


def test_a_rollout_a_scale_down_and_a_drain_are_no_incidents_and_cost_no_request(space):
    space.start_controller()
    node = space.add_node()
    space.apply("job", 2, space.template("app:job", gpus=1), labels=OPT_IN, replicas=2)
    space.wait_for_versions("job", "job", "job")
    space.apply("job", 2, space.template("other:job", gpus=1), labels=OPT_IN, replicas=1)
    eventually(lambda: [pod.spec.containers[0].image for pod in space.all(PODS) if pod.ready] == ["other:job"] * 2)
    space.add_node("spare")
    space.lwsctl("node", "drain", node, "--yes")
    space.wait_for_versions("job", "job")
    assert [msgspec.json.encode(each) for each in history(space)] == []
    assert not [entry for entry in space.requests() if entry["objectRef"].get("subresource") == "log"]


def test_a_rank_that_stops_long_before_its_pod_goes_is_no_incident(space):
    space.start_controller()
    space.add_statefulset("job", 2, space.template("app:job", labels=OPT_IN))
    space.true_list("job", 2)
    space.patch(PODS, "job-1", {"metadata": {"finalizers": ["example.com/hold"]}})
    space.delete(PODS, "job-1")
    began = space.get(PODS, "job-1").metadata.deletion_began
    eventually(lambda: space.get(PODS, "job-1").metadata.deletion_grace_period_seconds == 0)
    stopped = space.get(PODS, "job-1")
    assert began <= removal_of(stopped) < stopped.metadata.deletion_began

    space.patch(PODS, "job-1", {"metadata": {"finalizers": None}})
    # The watch is in order, so once a later crash is written, the deletion has been judged.
    space.add_statefulset("crash", 1, space.template("app:rank-crash", labels=OPT_IN, annotations=crashing(0)))
    assert {each.gang for each in eventually(lambda: history(space))} == {"crash"}


def test_a_kubelet_that_hangs_costs_only_its_own_members_log(space):
    space.start_controller()
    silent = space.add_node()
    space.patch(NODES, silent, {"metadata": {"annotations": {LOGS: "hang"}}})
    worker = space.template(
        "app:rank-crash", annotations=crashing(1, after=6), nodeSelector={"kubernetes.io/hostname": space.nodes[0]}
    )
    space.apply("job", 2, worker, labels=OPT_IN, group={"leaderTemplate": space.template(gpus=1)})

    def check():
        leader, worker = sorted(history(space)[0].members, key=lambda each: each.rank)
        assert (leader.log, bool(leader.log_missing), bool(worker.log)) == (None, True, True)
        return True

    eventually(lambda: history(space))
    eventually(check)
    assert history(space)[0].culprit.rank == 1


def test_diagnose_reads_the_log_of_a_container_that_failed_with_no_controller(space):
    space.add_statefulset("job", 1, space.template("app:rank-crash", labels={}, annotations=crashing(0)))
    eventually(lambda: any(each.restart_count for pod in space.all(PODS) for each in pod.status.container_statuses))
    eventually(lambda: '"signature": "GPUOutOfMemory"' in space.spawn_lwsctl("diagnose", "-o", "json").output())


@pytest.mark.parametrize("how", ["silent", "liveness"])
@pytest.mark.parametrize("kind", ["lws", "sts"])
def test_a_culprit_whose_kubelet_reports_after_its_victims_is_named(space, kind, how):
    space.start_controller()
    node = space.add_node(gpus=8)
    space.patch(NODES, node, {"metadata": {"annotations": {REPORT_DELAY: "3s"}}})
    space.add_node("prompt", gpus=8)
    template = space.template("app:job", gpus=8, labels={GANG: "true"})
    if kind == "lws":
        space.apply("m", 2, template)
    else:
        space.add_statefulset("m", 2, template)
    eventually(lambda: sum(pod.ready for pod in space.all(PODS)) == 2)
    (doomed,) = (pod for pod in space.all(PODS) if pod.spec.node_name == node)
    crash = crashing(doomed.metadata.name[-1], after=0.1, how=how) | {SCRIPT: "rank-crash"}
    space.patch(PODS, doomed.metadata.name, {"metadata": {"annotations": crash}})
    culprit = eventually(
        lambda: next(filter(None, (incident.report.culprit for incident in space.all(INCIDENTS))), None)
    )
    assert (culprit.uid, culprit.exit_code) == (doomed.metadata.uid, 137)
