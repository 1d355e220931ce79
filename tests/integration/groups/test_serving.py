"""Gangs that are judged by whether they serve, and the people who are told."""

from contextlib import suppress

import pytest
import urllib3

from lwsctl.incidents.model import INCIDENTS
from lwsctl.inputs.times import parse_time
from lwsctl.kube import Scope
from lwsctl.kube.resources import PODS
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.sandbox.engines import ENGINE
from lwsctl.sandbox.processes import free_ports
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.settings import ENGINE_PORT, GUARD, KEEP_LOGS, ON_STALL, PROGRESS_DEADLINE, SOAK, STALL_AFTER
from tests.support.caches import state_of
from tests.support.cluster import ACCOUNT, LWSCTL
from tests.support.debian import alertmanager_in
from tests.support.groups import crashing
from tests.support.scripted import Reply
from tests.support.waiting import eventually


def serving(space, image="app:1", **shape):
    template = space.template(image, **shape)
    template["spec"]["containers"][0]["ports"] = [{"containerPort": 8000}]
    return template


def messages_since(space, version):
    """All that the guard has said, which a command that started late would not see."""
    changes = space.client.watch(LEADER_WORKER_SETS, Scope(space.name), resource_version=version, seconds=5, silence=30)
    return (state.message for change in changes if change.object and (state := state_of(change.object)))


def hang(space, pod):
    space.patch(PODS, pod, {"metadata": {"annotations": {ENGINE: "hang"}}})


def test_a_stall_is_shown_and_its_rank_named_and_an_idle_engine_is_left_alone(space):
    space.start_controller()
    space.apply("m", 3, serving(space))
    space.apply(
        "idle",
        1,
        serving(space, "app:idle"),
        annotations={ENGINE_PORT.key: "8000", STALL_AFTER.key: "2s", ON_STALL.key: "Restart"},
    )
    before, idle = space.ready("m", 1)[0], space.ready("idle", 1)[0]
    assert "No pod will restart" in space.lwsctl("enable", "lws/m", "--engine-port=8000", "--stall-after=2s").stderr
    hang(space, "m-0-2")
    eventually(lambda: space.events("Stalled"))
    worst = space.json("status", expect=3)["items"][0]
    assert (worst["workload"], worst["cause"], worst["ready"]) == ("lws/m", "Stalled", 0)
    assert "--yes" in space.lwsctl("gang", "stacks", "m", "--image=lwsctl", expect=1).stderr
    assert space.json("gang", "stacks", "m", "--yes", "--image=lwsctl")["rank"] == 2

    space.patch(PODS, "m-0-2", {"metadata": {"annotations": {ENGINE: None}}})
    eventually(lambda: space.events("Serving"))
    (incident,) = space.json("gang", "history")["items"]
    assert (incident["downSeconds"] >= 2, len(incident["evidence"])) == (True, 3)
    assert [space.gangs(name)[0].owner for name in ("m", "idle")] == [before.owner, idle.owner]


def test_gangs_that_stall_together_are_restarted_one_at_a_time_and_three_in_an_hour(space):
    space.start_controller()
    asked = {ENGINE_PORT.key: "8000", STALL_AFTER.key: "2s", ON_STALL.key: "Restart"}
    space.apply("m", 1, serving(space), replicas=4, annotations=asked)
    before = {gang.owner.uid for gang in space.ready("m", 4)}
    for index in range(4):
        hang(space, f"m-{index}")

    def open_restarts():
        return sum(bool(each.report.restarts and each.report.down_since) for each in space.all(INCIDENTS))

    most = []
    eventually(
        lambda: most.append(open_restarts()) or any("3 restarts" in it.text for it in space.events("NotRestarted")), 90
    )
    assert (max(most), len(before & {gang.owner.uid for gang in space.ready("m", 4)})) == (1, 1)


@pytest.mark.parametrize("may_collect", [True, False])
def test_the_controller_collects_the_stacks_if_it_may_and_restarts_the_gang_either_way(space, may_collect):
    if may_collect:
        space.kubectl("create", "role", "stacks", "--verb=patch", "--resource=pods/ephemeralcontainers")
        space.kubectl("create", "rolebinding", "stacks", "--role=stacks", f"--user={ACCOUNT}")
    space.start_controller("--collector-image=lwsctl:test")
    space.apply(
        "m", 3, serving(space), annotations={ENGINE_PORT.key: "8000", STALL_AFTER.key: "1s", ON_STALL.key: "Restart"}
    )
    (before,) = space.ready("m", 1)
    hang(space, "m-0-2")
    eventually(lambda: space.events("Serving"))
    assert space.gangs("m")[0].owner != before.owner
    (incident,) = space.json("gang", "history")["items"]
    assert (incident["cause"], incident["count"], len(incident["evidence"])) == ("Stalled", 1, 3)
    if may_collect:
        assert (incident["culprit"]["rank"], incident["culprit"]["node"]) == (2, before.pods[2].spec.node_name)
        assert "rank 2: load_batch" in space.lwsctl("incident", incident["id"]).stdout
    else:
        assert "pods/ephemeralcontainers" in eventually(lambda: space.events("NoStacks"))[0].text


def test_an_engine_that_cannot_be_dialled_is_no_stall_and_doctor_names_it(space):
    space.start_controller()
    (closed,) = free_ports(1)
    space.apply(
        "m",
        1,
        serving(space),
        annotations={ENGINE_PORT.key: str(closed), STALL_AFTER.key: "1s", ON_STALL.key: "Restart"},
    )
    eventually(lambda: space.events("Unreachable"))
    (check,) = [each for each in space.json("doctor", expect=3)["items"] if each["name"] == "engines"]
    assert ("NetworkPolicy" in check["message"], space.all(INCIDENTS)) == (True, [])


def test_a_canary_that_stalls_goes_back(space):
    space.start_controller()
    annotations = {GUARD.key: "true", SOAK.key: "1m", ENGINE_PORT.key: "8000", STALL_AFTER.key: "1s"}
    space.apply("m", 1, serving(space), replicas=2, annotations=annotations)
    space.lwsctl("rollout", "status", "lws/m")
    space.apply("m", 1, serving(space, "app:hang"), replicas=2, annotations=annotations)
    assert "Stalled" in space.lwsctl("rollout", "status", "lws/m", expect=3).stdout
    space.wait_for_versions("m", "1", "1")


def test_a_job_that_logs_nothing_is_stalled(space):
    space.start_controller()
    space.apply("train", 2, annotations={STALL_AFTER.key: "2s"})
    assert eventually(lambda: space.all(INCIDENTS))[0].report.cause == "Stalled"


@pytest.mark.parametrize("at_the_gate", [False, True])
def test_a_version_that_is_ready_but_fails_or_is_slow_goes_back_and_a_good_one_reaches_all(space, at_the_gate):
    def apply(image, **more):
        annotations = {GUARD.key: "true", SOAK.key: "4s", ENGINE_PORT.key: "8000"} | more
        template = serving(space, image, **{"schedulingGates": [{"name": GANG}]} if at_the_gate else {})
        space.apply(
            "m", 1, template, replicas=2, annotations=annotations, **{"groupIdentity": "Hash"} if at_the_gate else {}
        )

    def images():
        return sorted(pod.spec.containers[0].image for pod in space.all(PODS) if pod.ready)

    space.start_controller()
    apply("app:1")
    space.lwsctl("rollout", "status", "lws/m")
    for image, words in (("app:failing", "MoreErrors: "), ("app:sluggish", "Slower: mean time to first token")):
        apply(image)
        assert words in space.lwsctl("rollout", "status", "lws/m", expect=3).stdout
        eventually(lambda: images() == ["app:1"] * 2)
    before = space.get(LEADER_WORKER_SETS, "m").metadata.resource_version
    apply("app:2")
    space.lwsctl("rollout", "status", "lws/m")
    assert any("requests failed, against" in message for message in messages_since(space, before))
    assert images() == ["app:2"] * 2
    assert [bool(each["traffic"]) for each in space.json("rollout", "history", "lws/m")["items"]].count(True) == 3

    apply("app:idle", **{PROGRESS_DEADLINE.key: "12s"})
    eventually(
        lambda: "soaking on until it has had enough traffic" in state_of(space.get(LEADER_WORKER_SETS, "m")).message
    )
    eventually(lambda: "too little traffic" in space.json("status")["items"][0]["summary"])
    space.lwsctl("rollout", "resume", "lws/m")
    assert eventually(lambda: space.events("TooLittleTraffic"))


def test_each_replica_of_a_real_alertmanager_gets_an_alert_that_has_begun(space, tmp_path):
    program, (port, gossip), hosts = alertmanager_in(tmp_path), free_ports(2), ("127.0.0.2", "127.0.0.3")
    (tmp_path / "config.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    for host in hosts:
        flags = [f"--config.file={tmp_path}/config.yml", f"--storage.path={tmp_path}/{host}"]
        flags += [f"--web.listen-address={host}:{port}", f"--cluster.listen-address={host}:{gossip}"]
        space.spawn(
            "env", f"--chdir={tmp_path}", program, *flags, *(f"--cluster.peer={peer}:{gossip}" for peer in hosts)
        )
    test = ("run", "--test-notice", "--alertmanager-url", f"http://{hosts[0]}:{port}")

    def alerts_of_the_other():
        assert space.spawn_lwsctl(*test, env={"NO_PROXY": "127.0.0.0/8"}).wait() == 0
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://{hosts[1]}:{port}/api/v2/alerts").json()

    (alert,) = eventually(alerts_of_the_other)
    assert parse_time(alert["startsAt"]) <= REAL_CLOCK.now()


def test_a_crash_reaches_a_real_alertmanager_and_outlives_its_workload(space, tmp_path):
    program, (port,) = alertmanager_in(tmp_path), free_ports(1)
    (tmp_path / "config.yml").write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
    flags = (f"--config.file={tmp_path}/config.yml", f"--storage.path={tmp_path}", "--cluster.listen-address=")
    space.spawn("env", f"--chdir={tmp_path}", program, f"--web.listen-address=127.0.0.1:{port}", *flags)
    url = f"http://127.0.0.1:{port}"
    eventually(lambda: space.spawn(*LWSCTL, "run", "--test-notice", "--alertmanager-url", url).wait() == 0)
    (tmp_path / "hook").write_text("http://127.0.0.1:1/top-secret")
    controller = space.start_controller(
        "--alertmanager-url", url, "--notify-url-file", tmp_path / "hook", "--notice-log-line"
    )
    node = space.add_node()
    space.apply("m", 2, space.template("app:rank-crash", annotations=crashing(1), gpus=4), labels={GANG: "true"})

    def alerts():
        return [each for each in urllib3.request("GET", f"{url}/api/v2/alerts").json() if "rank" in each["labels"]]

    alert = eventually(alerts)[0]
    labels = alert["labels"]
    assert (labels["workload"], labels["rank"], labels["node"], labels["cause"]) == (
        "lws/m",
        "1",
        node,
        "GPUOutOfMemory",
    )
    assert "CUDA out of memory" in alert["annotations"]["line"]
    assert "CUDA out of memory" in space.lwsctl(*alert["annotations"]["command"].split()[1:], "-o", "markdown").stdout
    eventually(lambda: controller.logged("was not delivered"))
    assert "top-secret" not in controller.stderr
    assert "did you mean lws/m" in space.lwsctl("gang", "history", "mm", expect=1).stderr

    space.kubectl("delete", "lws", "m")
    eventually(lambda: not any(incident.report.down_since for incident in space.all(INCIDENTS)))
    assert "CUDA out of memory" in space.lwsctl("gang", "logs", "m-0").stdout
    assert space.json("gang", "history", "m", "--node", node)["items"][0]["accelerators"] == 8
    (row,) = space.json("report", "--by", "node")["items"]
    assert (row["key"], row["downSeconds"] > 0) == (node, True)

    space.apply("m", 1, labels={GANG: "true"}, annotations={KEEP_LOGS.key: "false"})
    eventually(lambda: "CUDA out of memory" not in space.kubectl("get", "incidents", "-o", "json"))


def test_a_crash_line_is_in_the_incident_alone_and_commands_fetch_it(space, tmp_path, server):
    server.script(*[Reply({})] * 20)
    (tmp_path / "hook").write_text(server.url)
    controller = space.start_controller("--notify-url-file", tmp_path / "hook")
    guarded = {GUARD.key: "true", SOAK.key: "1m"}
    space.apply("m", 2, replicas=2, annotations=guarded)
    space.lwsctl("rollout", "status", "lws/m")
    space.apply(
        "m", 2, space.template("app:rank-crash", annotations=crashing(1, how="bug")), replicas=2, annotations=guarded
    )
    assert "KeyError: 'rope_scaling'" in space.lwsctl("rollout", "status", "lws/m", expect=3).stdout
    assert "rope_scaling" in space.lwsctl("status", expect=3).stdout

    def told():
        return str([request.body for request in server.requests])

    eventually(lambda: "RolloutFailed" in told())
    stored = space.kubectl("get", "lws,events,controllerrevisions,configmaps", "-o", "json")
    for elsewhere in (told(), stored, controller.stderr):
        assert ("KeyError" in elsewhere, "rope_scaling" in elsewhere) == (True, False)


def test_prepare_uninstall_stops_the_controller_and_lets_go_of_all_that_it_holds(space):
    elected = ("--leader-elect", "--leader-elect-namespace", "lwsctl-system")
    controller = space.start_controller(*elected)
    space.apply("m", 1, annotations={GUARD.key: "true"})
    space.add_service("svc", 1)
    space.lwsctl("rollout", "status", "lws/m")
    space.apply("gated", 1, space.placed_template())
    eventually(lambda: len(space.all(PODS)) == 3)
    assert "the rollouts of lws/m" in space.lwsctl("prepare-uninstall", expect=1).stdout
    said = space.lwsctl("prepare-uninstall", "--yes", expect=3).stdout
    assert ("lwsctl disable lws/gated" in said, f"{GUARD.key} of lws/m" in said) == (True, True)
    assert ("Still held" in said, controller.wait()) == (False, 1)
    assert not any(pod.spec.scheduling_gates for pod in space.all(PODS))

    successor = space.start_controller(*elected)
    space.apply("m", 1, space.template("app:2"), annotations={GUARD.key: "true"})
    space.wait_for_versions("m", "2")
    space.kubectl("delete", "rsvc", "svc", "--cascade=foreground")
    assert (successor.logged("became the leader"), len(space.all(PODS))) == ([], 3)
    space.sandbox.run_kubectl("delete", "lease", "-n", "lwsctl-system", "lwsctl")
    eventually(lambda: successor.logged("became the leader"))


@pytest.mark.parametrize("keep", ["true", "false"])
def test_a_termination_message_is_kept_only_in_the_incident_and_masked(space, keep):
    controller = space.start_controller()
    space.apply("m", 1, space.template("app:manual"), labels={GANG: "true"}, annotations={KEEP_LOGS.key: keep})
    eventually(lambda: space.get(PODS, "m-0").spec.node_name)
    token = "hf_" + "a" * 30
    ended = {"terminated": {"exitCode": 1, "reason": "Error", "message": f"last words with {token}"}}
    container = {"name": "main", "image": "app", "imageID": "", "ready": False, "restartCount": 0, "state": ended}
    space.patch(PODS, "m-0", {"status": {"phase": "Running", "containerStatuses": [container]}}, subresource="status")
    eventually(lambda: space.events("ExitedWithError") and space.all(INCIDENTS))
    assert "last words" not in controller.stderr + space.kubectl("get", "events,lws", "-o", "json")
    kept = space.kubectl("get", "incidents", "-o", "json")
    assert (token in kept, "last words" in kept) == (False, keep == "true")
