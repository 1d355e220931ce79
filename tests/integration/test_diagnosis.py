import json

import pytest

from lwsctl.kube import Resource
from lwsctl.kube.resources import EVENTS, NODES, PODS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.sandbox import shapes
from tests.support.cluster import LWSCTL
from tests.support.waiting import eventually

CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]


def items(space, *arguments, expect=3):
    return json.loads(space.lwsctl("diagnose", "-o", "json", *arguments, expect=expect).stdout)["items"]


@pytest.fixture(scope="module")
def sandbox(own_sandbox):
    """The scheduler's message counts every node, so other tests' nodes must not be there."""
    return own_sandbox


@pytest.mark.parametrize(
    ("node_spec", "pod_spec", "cause", "resources"),
    [
        ({}, {"gpus": 9}, "InsufficientGPU", ["nvidia.com/gpu"]),
        ({"taints": [{"key": "repair", "effect": "NoSchedule"}]}, {}, "UntoleratedTaint", []),
        ({}, {"nodeSelector": {"no": "such"}}, "NodeAffinityMismatch", []),
        ({"unschedulable": True}, {}, "NodesCordoned", []),
        ({}, {"volumes": CLAIM}, "VolumeUnbound", []),
    ],
)
def test_the_real_schedulers_refusals(space, node_spec, pod_spec, cause, resources):
    space.patch(NODES, "gpu-0", {"spec": node_spec})
    try:
        # The scheduler learns of the node and of the pod by different watches, so the pod may get in first.
        for attempt in range(20):
            space.create(PODS, name := f"p{attempt}", spec=space.template(**pod_spec)["spec"])
            if eventually(lambda name=name: space.get(PODS, name).condition("PodScheduled")).status == "False":
                break
        eventually(lambda: [(item["cause"], item["resources"]) for item in items(space, name)] == [(cause, resources)])
    finally:
        space.kubectl("delete", "pods", "--all", "--wait=false")
        space.patch(NODES, "gpu-0", {"spec": dict.fromkeys(node_spec)})


def test_a_member_that_a_quota_refused_is_reported(space):
    space.kubectl("create", "quota", "small", "--hard=pods=1")
    eventually(lambda: space.get(Resource("v1", "resourcequotas", "ResourceQuota"), "small")["status"].get("used"))
    space.add_statefulset("train", 2, ordinals={"start": 3})
    eventually(lambda: space.events("FailedCreate") and space.get(PODS, "train-3").condition("Ready"))
    found = [(item["pod"], item["cause"]) for item in items(space, "sts/train")]
    assert found == [("train-4", "QuotaExceeded"), ("train-3", "Healthy")]
    assert items(space, "train-3", expect=0)[0]["rank"] == 0


def test_a_failure_is_recorded_on_the_lws_and_outlives_its_pod(space, controller):
    space.add_lws("vllm", 2, space.template("app:oom"), leader=space.template())
    (event,) = eventually(lambda: space.events("OOMKilled"))
    assert (event.type, event.about.kind, event.about.name) == ("Warning", "LeaderWorkerSet", "vllm")
    assert "pod vllm-0-1 on node gpu-0" in event.message
    assert "earlier" not in space.lwsctl("diagnose", "lws/vllm", expect=3).stdout
    space.delete(STATEFUL_SETS, "vllm-0")
    eventually(lambda: not space.exists(PODS, "vllm-0-1"))
    assert "gpu-0  1         OOMKilled x1  vllm-0-1" in space.lwsctl("diagnose", "lws/vllm").stdout


def test_milestones_are_logged_once_and_a_mount_failure_is_found_in_events(space, controller):
    def milestones(process):
        return [(entry["pod"], entry["milestone"]) for entry in process.logged("pod ") if "milestone" in entry]

    space.add_statefulset("bystander", 1, space.template(labels={}))
    space.add_statefulset("train", 1)
    eventually(lambda: milestones(controller) == [("train-0", each) for each in ("scheduled", "initialized", "ready")])
    controller.stop()
    successor = space.start_controller()
    space.add_statefulset("stuck", 1, space.template("app:manual"))
    about = {"kind": "Pod", "namespace": space.name, "uid": eventually(lambda: space.get(PODS, "stuck-0")).metadata.uid}
    space.create(EVENTS, "e", involvedObject=about, reason="FailedMount", message="no disk")
    (event,) = eventually(lambda: space.events("VolumeMountError"))
    assert (event.about.kind, event.about.name) == ("StatefulSet", "stuck")
    assert eventually(lambda: milestones(successor)) == [("stuck-0", "scheduled")]


def test_it_goes_on_without_events_and_follows_changes(space):
    space.kubectl("create", "role", "pods", "--verb=list,watch", "--resource=pods")
    space.kubectl("create", "rolebinding", "pods", "--role=pods", "--user=limited")
    plane = space.sandbox.control_plane
    limited = plane.write_kubeconfig(space.folder / "limited", plane.admin | {"as": "limited"}, namespace=space.name)
    eventually(lambda: space.kubectl("auth", "can-i", "list", "pods", "--as=limited", check=False).returncode == 0)
    watcher = space.spawn(*LWSCTL, "--kubeconfig", limited, "diagnose", "-w")
    eventually(lambda: "0 pods" in watcher.stdout)
    space.add_statefulset("train", 1, space.template("app:missing"))
    eventually(lambda: "ImagePullError" in watcher.stdout)
    assert "listing events is forbidden" in watcher.stderr
    assert watcher.stop() == 0


def test_an_lws_that_no_controller_has_acted_on_is_told_from_a_typo(space):
    space.create(shapes.LEADER_WORKER_SETS, "idle", spec={})
    assert "check the LeaderWorkerSet controller" in space.lwsctl("diagnose", "lws/idle", expect=1).stderr
    assert "was not found" in space.lwsctl("diagnose", "lws/typo", expect=1).stderr
