"""A node goes silent under Kubernetes' own node, taint and pod-collector controllers."""

import signal

import pytest

from lwsctl.app import Options, add_controllers
from lwsctl.gangs.lost_nodes.replacing import LOST_AT
from lwsctl.incidents.model import INCIDENTS
from lwsctl.kube.resources import NODES, PODS, WHOLE_NODES
from lwsctl.nodes.edits import OUT_OF_SERVICE
from lwsctl.runtime.manager import Manager
from lwsctl.sandbox.heartbeats import PEERS_CRASH, SILENT
from lwsctl.sandbox.tour import Inbox
from lwsctl.workloads.jobsets import JOB_SETS
from lwsctl.workloads.registry import workload_of
from lwsctl.workloads.settings import ON_NODE_LOST
from tests.support.cluster import AuditedSandbox
from tests.support.groups import knows_hash, real_lws
from tests.support.metrics import samples
from tests.support.real_jobset import has_jobset, jobset, start_jobset
from tests.support.waiting import eventually

_OF_ITS_OWN_GANG = {"labelSelector": {}, "matchLabelKeys": ["app"], "topologyKey": "kubernetes.io/hostname"}
APART = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_OF_ITS_OWN_GANG]}}
REPLACE = {ON_NODE_LOST.key: "Replace"}


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    with AuditedSandbox(folder, nodes=0, real_lws=real_lws(), node_grace_seconds=15) as own:
        start_jobset(own)
        yield own


def silence(space, node, how="true"):
    space.client.patch(NODES, space.client.get(NODES, None, node), {"metadata": {"annotations": {SILENT: how}}})


def serving(space, workload, *, not_among=(), timeout=60):
    """Its three pods in the order of their names, once all are ready and none is one of those."""

    def check():
        pods = [pod for pod in space.all(PODS) if str(workload_of(pod)) == workload]
        assert [pod.ready for pod in pods] == [True] * 3
        assert {pod.metadata.uid for pod in not_among}.isdisjoint(pod.metadata.uid for pod in pods)
        return pods

    return eventually(check, timeout)


def test_every_owner_s_gang_comes_back_whole_through_a_kill(space):
    space.add_rack("a", 32)
    controller = space.start_controller("--http-address=127.0.0.1:0")
    template = space.template("app:job", gpus=8)
    lost_rank = {"lws/worker": 1, "lws/leader": 0, "lws/crash": 2, "sts/set": 1}
    for name in ("worker", "leader", "crash"):
        space.apply(name, 3, template, annotations=REPLACE)
    space.add_statefulset("set", 3, template)
    assert "No pod will restart" in space.lwsctl("enable", "sts/set", "--on-node-lost", "Replace").stderr
    if knows_hash(space):
        space.apply("hash", 3, template, annotations=REPLACE, groupIdentity="Hash")
        lost_rank["lws/hash"] = 1
    if has_jobset:
        space.client.create(JOB_SETS, jobset(space.name, "train", 3, template, annotations=REPLACE))
        lost_rank["jobset/train"] = 1
    before = {workload: serving(space, workload) for workload in lost_rank}
    nodes = {workload: before[workload][rank].spec.node_name for workload, rank in lost_rank.items()}
    assert samples(controller)["lwsctl_gang_start_seconds_count", space.name, "lws/worker"] == 1

    for workload, node in nodes.items():
        silence(space, node, PEERS_CRASH if workload == "lws/crash" else "true")
    eventually(lambda: any(LOST_AT in pod.metadata.annotations for pod in space.all(PODS)), 90)
    controller.stop(signal.SIGKILL)
    space.start_controller()
    for workload, pods in before.items():
        serving(space, workload, not_among=pods)

    def recorded():
        reports = [incident.report for incident in space.all(INCIDENTS)]
        found = [
            (report.workload, report.cause, report.culprit and report.culprit.node, report.down_since)
            for report in reports
        ]
        assert sorted(found, key=str) == sorted(
            ((workload, "NodeLost", node, None) for workload, node in nodes.items()), key=str
        )
        return True

    eventually(recorded)


def test_without_the_opt_in_all_point_to_one_fence_which_brings_it_back(space):
    inbox = Inbox()
    space.add_rack("a", 3)
    template = space.template("app:job", gpus=4, affinity=APART)
    with add_controllers(Manager(space.client, namespace=space.name), Options(receivers=(inbox,))).running():
        space.apply("vllm", 3, template)
        pods = serving(space, "lws/vllm")
        space.add_statefulset("set", 3, template)
        others = serving(space, "sts/set")
        node = pods[1].spec.node_name
        assert node in {pod.spec.node_name for pod in others}
        fence = f"lwsctl node fence {node}"
        assert "is Ready" in space.lwsctl("node", "fence", node, "--yes", expect=1).stderr

        silence(space, node, PEERS_CRASH)
        eventually(lambda: {incident.report.cause for incident in space.all(INCIDENTS)} == {"NodeLost"}, 60)
        eventually(lambda: len(space.all(INCIDENTS)) == 2)
        row = next(row for row in space.json("status", expect=3)["items"] if row["workload"] == "lws/vllm")
        assert (row["cause"], row["restarts"], fence in row["summary"]) == ("NodeLost", 0, True)
        for command in (("diagnose", "lws/vllm"), ("node", "suspects")):
            assert fence in space.lwsctl(*command, expect=3).stdout
        assert fence in space.lwsctl("gang", "restart", "vllm-0", expect=1).stderr
        assert "vllm-0-1" in space.lwsctl("node", "fence", node, expect=1).stderr
        assert space.get(PODS, "vllm-0-1").metadata.uid == pods[1].metadata.uid
        assert [notice.command for notice in inbox.notices] == [fence], inbox.notices

        space.add_rack("b", 1)
        space.lwsctl("node", "fence", node, "--yes")
        serving(space, "lws/vllm", not_among=pods, timeout=90)
    space.lwsctl("node", "uncordon", node)
    spec = space.client.get(WHOLE_NODES, None, node).spec
    assert (spec.unschedulable, OUT_OF_SERVICE in spec.taints) == (False, False)


def test_a_bad_image_is_an_incident_that_is_told_costs_and_ends(space):
    inbox = Inbox()
    space.add_node()
    options = Options(receivers=(inbox,), down_after_seconds=3)
    with add_controllers(Manager(space.client, namespace=space.name), options).running():
        space.apply("slow", 2, space.template("app:loading", gpus=1))
        space.apply("vllm", 3, space.template("app:missing", gpus=1))
        assert eventually(lambda: inbox.notices)[0].cause == "ImagePullError"
        assert space.json("report")["total"]["downSeconds"] >= 3
        space.kubectl("delete", "leaderworkerset", "vllm")
        space.ready("slow", 1)
        (incident,) = space.all(INCIDENTS)
        assert (incident.report.workload, incident.report.down_since) == ("lws/vllm", None)
    spans = space.json("gang", "timeline", "slow-0")["items"]
    of_the_engine = [
        (part["phase"], part["seconds"])
        for part in spans
        if part["rank"] == 1 and part["phase"] in ("Loading", "Compiling")
    ]
    assert (of_the_engine, all(part["done"] for part in spans)) == ([("Loading", 4), ("Compiling", 4)], True)
