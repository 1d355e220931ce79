import json
import os
import pty
import subprocess

import pytest

from lwsctl.kube import Resource
from lwsctl.kube.resources import PODS, WHOLE_NODES
from tests.support import ROOT
from tests.support.cluster import LWSCTL
from tests.support.waiting import eventually

BUDGETS = Resource("policy/v1", "poddisruptionbudgets", "PodDisruptionBudget")
CLUSTER_ROLES = Resource("rbac.authorization.k8s.io/v1", "clusterroles", "ClusterRole", namespaced=False)


@pytest.fixture(scope="module")
def sandbox(own_sandbox):
    """These tests cordon and taint nodes that others rely on."""
    return own_sandbox


def own(space):
    return ["-l", f"space={space.name}"]


def as_limited_user(space, *rules):
    space.create(CLUSTER_ROLES, space.name, rules=[{"apiGroups": [""], **rule} for rule in rules])
    space.kubectl("create", "clusterrolebinding", space.name, f"--clusterrole={space.name}", f"--user={space.name}")
    eventually(lambda: space.kubectl("get", "nodes", f"--as={space.name}", check=False).returncode == 0)
    plane = space.sandbox.control_plane
    return ["--kubeconfig", plane.write_kubeconfig(space.folder / "limited", plane.admin | {"as": space.name})]


def ready_pods(space, count):
    eventually(lambda: sum(bool(pod.status.pod_ip) and pod.active for pod in space.all(PODS)) == count)


def test_list_counts_free_accelerators_and_leaves_out_the_control_plane(space):
    worker = space.add_node("a")
    masters = [space.add_node(name, gpus=0, labels={"node-role.kubernetes.io/control-plane": ""}) for name in "bc"]
    space.add_statefulset("train", 2, space.template(gpus=3, on_own_nodes=True))
    ready_pods(space, 2)
    listed = space.lwsctl("node", "list", "-o", "json", *own(space))
    (item,) = json.loads(listed.stdout)["items"]
    assert {"name", "internalIP", "status", "roles", "labels", "taints", "unschedulable", "nics"} < item.keys()
    assert (item["accelerators"], item["gangs"]) == ({"total": 8, "used": 6, "free": 2}, [f"{space.name}/train"])
    assert "2 control-plane nodes left out" in listed.stderr
    named = space.lwsctl("node", "list", "--role", "control-plane", "-o", "name", *own(space))
    assert named.stdout.split() == [f"node/{name}" for name in masters]
    assert "Total: 1 node, 2 of 8 accelerators free" in space.lwsctl("node", "list", item["internalIP"]).stdout
    limited = as_limited_user(space, {"resources": ["nodes"], "verbs": ["get", "list"]})
    assert "unknown/8" in space.lwsctl(*limited, "node", "list", worker).stdout
    assert "Pods: unknown" in space.lwsctl(*limited, "node", "describe", worker).stdout
    assert "control-plane node" in space.lwsctl("node", "cordon", worker, masters[0], expect=1).stderr
    assert space.lwsctl("node", "cordon", *own(space)).stdout == f"node/{worker} cordoned\n"
    assert "(2 more are idle" in space.lwsctl("node", "list", *own(space)).stdout


def test_describe_shows_pods_by_node_name_and_recent_changes(space):
    node = space.add_node()
    space.patch(WHOLE_NODES, node, {"status": {"addresses": None}}, subresource="status")
    space.add_lws("g", 2, space.template(gpus=2, on_own_nodes=True), leader=space.template())
    ready_pods(space, 2)
    space.lwsctl("node", "cordon", node, "--reason", "Xid 79 \x1b[31m")
    text = space.lwsctl("node", "describe", node).stdout
    assert [space.name, "g-0-1", "Running", "2", "g-0"] in [line.split() for line in text.splitlines()]
    for shown in ("Address:      none", "cordoned by admin", "cordon by admin (Xid 79 \\x1b[31m)", "protected"):
        assert shown in text
    assert (
        json.loads(space.lwsctl("node", "labels", node, "-o", "json").stdout)["items"][0]["labels"]["space"]
        == space.name
    )
    assert "it was cordoned by admin" in space.lwsctl("node", "uncordon", node).stdout
    assert space.get(WHOLE_NODES, node).metadata.annotations == {}


def test_twelve_processes_that_taint_one_node_at_once_keep_all_twelve(space):
    node = space.add_node()
    rivals = [space.spawn_lwsctl("node", "taint", node, f"t{number}:NoSchedule") for number in range(12)]
    assert [rival.wait() for rival in rivals] == [0] * 12
    assert {taint.key for taint in space.get(WHOLE_NODES, node).spec.taints} == {f"t{number}" for number in range(12)}
    assert len(space.lwsctl("node", "taints", node).stdout.splitlines()) == 13


def test_a_bulk_edit_with_one_refused_node_changes_and_reports_the_rest(space):
    names = [space.add_node(name, labels={"rack": "old"}) for name in "abc"]
    limited = as_limited_user(
        space,
        {"resources": ["events"], "verbs": ["create"]},
        {"resources": ["nodes"], "verbs": ["patch"], "resourceNames": [names[0], names[2]]},
        {"resources": ["nodes"], "verbs": ["get", "list"]},
    )
    log = space.folder / "audit.jsonl"
    arguments = ["node", "label", *own(space), "rack=new", "--overwrite", "--reason", "moved", "--audit-log", log]
    done = space.lwsctl(*limited, *arguments, expect=1)
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["labeled", "failed:", "labeled"]
    assert [space.get(WHOLE_NODES, name).metadata.labels["rack"] for name in names] == ["new", "old", "new"]
    records = sorted(map(json.loads, log.read_text().splitlines()), key=lambda record: record["node"])
    assert [(each["node"], each["outcome"]) for each in records] == list(
        zip(names, ["changed", "failed", "changed"], strict=True)
    )
    for record in records:
        assert (record["user"], record["reason"]) == (space.name, "moved")
        assert record["changes"] == [{"field": "label", "key": "rack", "before": "old", "after": "new"}]
    assert f"label by {space.name} (moved): label rack: old -> new" in space.kubectl("describe", "node", names[0])


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["label", "NODE", "typo", "a=b"], 1),
        (["label", "NODE", "a=b", "kubernetes.io/hostname-"], 1),
        (["label", "NODE", "a=b", "--audit-log", "/nonexistent/log"], 1),
        (["label", "-l", "", "a=b"], 1),
        (["label", "NODE", "a=b", "--dry-run=server"], 0),
        (["taint", "NODE", "a:NoSchedule", "--dry-run"], 0),
        (["cordon", "--dry-run", "NODE"], 0),
        (["cordon", "--dry-run", "server", "NODE"], 0),
        (["cordon"], 2),
        (["cordon", "NODE", "--all"], 2),
        (["lb", "ad", "NODE"], 2),
        (["uncordn", "NODE"], 2),
        (["drain", "NODE", "--dry-run=server"], 0),
    ],
)
def test_these_change_nothing(space, arguments, code):
    before = space.get(WHOLE_NODES, space.add_node())
    space.lwsctl("node", *(before.name if word == "NODE" else word for word in arguments), expect=code)
    assert space.get(WHOLE_NODES, before.name) == before


def test_lb_apply_and_other_peoples_cordons(space):
    node = space.add_node()
    space.lwsctl("node", "lb", "add", node)
    assert space.get(WHOLE_NODES, node).metadata.labels["nodetype"] == "lb"
    space.lwsctl("node", "lb", "remove", node)
    assert "nodetype" not in space.get(WHOLE_NODES, node).metadata.labels
    space.kubectl("cordon", node)
    assert "cordoned outside lwsctl" in space.lwsctl("node", "uncordon", *own(space), expect=1).stdout
    for name in ("gpu-1", "gpu-2"):
        space.sandbox.add_node(name)
    space.lwsctl("node", "apply", "-f", ROOT / "examples/nodes.csv")
    assert (space.get(WHOLE_NODES, "gpu-0").metadata.labels["rack"], space.get(WHOLE_NODES, "gpu-2").cordon.reason) == (
        "010",
        "Xid 79, ticket 4411",
    )
    assert space.lwsctl("node", "apply", "-f", ROOT / "examples/nodes.yaml").stdout.count("unchanged") == 3


def test_a_drain_waits_on_a_disruption_budget_and_goes_on_when_it_allows(space):
    node = space.add_node()
    space.add_statefulset("db", 1, space.template(labels={}, on_own_nodes=True))
    space.create(BUDGETS, "keep", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}})
    eventually(lambda: space.get(BUDGETS, "keep")["status"]["currentHealthy"] == 1)
    uid = space.get(PODS, "db-0").metadata.uid
    assert "disruption budget keep" in space.lwsctl("node", "drain", node, "--dry-run=server", expect=1).stderr
    assert (
        "db-0 waiting: The disruption budget keep"
        in space.lwsctl("node", "drain", node, "--timeout", "1s", expect=1).stderr
    )
    drain = space.spawn(*LWSCTL, "node", "drain", node, "--audit-log", space.folder / "log")
    eventually(lambda: "waiting" in drain.stdout)
    assert space.get(PODS, "db-0").active
    space.patch(BUDGETS, "keep", {"spec": {"minAvailable": 0}})
    assert (drain.wait(), drain.stdout.splitlines()[-1]) == (0, f"node/{node} drained")
    assert uid not in [pod.metadata.uid for pod in space.all(PODS)]
    assert f"{space.name}/db-0" in (space.folder / "log").read_text()


def test_a_drain_shows_its_cost_and_asks_before_the_last_ready_gang(space):
    node = space.add_node()
    space.add_lws("g", 3, space.template(), leader=space.template(on_own_nodes=True))
    space.create(PODS, "bare", spec=space.template(on_own_nodes=True)["spec"])
    ready_pods(space, 4)
    assert "--force" in space.lwsctl("node", "drain", node, "--yes", expect=1).stdout
    assert "takes down 2 pods on other nodes" in space.lwsctl("node", "drain", node, "--force", "--dry-run").stdout
    assert "--yes" in space.lwsctl("node", "drain", node, "--force", expect=1).stderr
    for answer, code in ((b"n\n", 1), (b"y\n", 0)):
        assert not space.get(WHOLE_NODES, node).spec.unschedulable
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        command = [*LWSCTL, "--kubeconfig", space.kubeconfig, "node", "drain", node, "--force"]
        assert subprocess.run(command, stdin=terminal, capture_output=True).returncode == code
        os.close(keyboard)
        os.close(terminal)
    assert not space.exists(PODS, "bare")


def test_on_a_dead_node_it_gives_the_remedy(space):
    node = space.add_node()
    space.add_statefulset("db", 1, space.template(labels={}, on_own_nodes=True, terminationGracePeriodSeconds=1))
    ready_pods(space, 1)
    space.patch(
        WHOLE_NODES, node, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, subresource="status"
    )
    done = space.lwsctl("node", "drain", node, expect=1)
    assert "stays Terminating" in done.stderr
    remedy = done.stdout.partition("power it off, and only then run: lwsctl ")[2].splitlines()[0]
    space.lwsctl(*remedy.split(), "--yes")
    assert space.get(WHOLE_NODES, node).spec.taints[0].key == "node.kubernetes.io/out-of-service"
