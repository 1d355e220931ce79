"""Owners that are known by their pods. The labels are those in each owner's source."""

import pytest

from lwsctl.incidents.allowance import DROPPED
from lwsctl.incidents.history import KEPT_UNASKED, surplus_of_namespace
from lwsctl.incidents.model import Incident, Report
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.sandbox.jobs import ENDINGS
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.objects import SavedObjects
from tests.support.incident_world import IncidentWorld
from tests.support.manifests import THEN, as_pod

RUNNING = {"name": "main", "ready": True, "state": {"running": {"startedAt": THEN}}}
LOST_A_PEER = "RuntimeError: Connection closed by peer"


def pod(name, owner="", prefix="", gpus=1, **labels):
    owners = [{"kind": owner, "name": "owner", "uid": "owner", "controller": True}] if owner else []
    labels = {key if "/" in key else prefix + key.replace("_", "-"): str(value) for key, value in labels.items()}
    metadata = {"name": name, "namespace": "default", "uid": name, "creationTimestamp": THEN}
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": str(gpus)} if gpus else {}}}
    return {
        "metadata": metadata | {"labels": labels, "ownerReferences": owners},
        "spec": {"nodeName": f"node-of-{name}", "containers": [container], "restartPolicy": "OnFailure"},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [RUNNING],
        },
    }


def crashed(manifest, at="2026-01-01T00:00:00Z"):
    ended = {"terminated": {"exitCode": 1, "reason": "Error", "startedAt": THEN, "finishedAt": at}}
    return manifest | {"status": {"phase": "Running", "containerStatuses": [{"name": "main", "state": ended}]}}


def kubeflow(name, owner, **labels):
    return pod(name, owner, "training.kubeflow.org/", job_name="train", **labels)


def grove(name, clique, index):
    labels = {"podcliquescalinggroup": "train-0-decode", "podcliquescalinggroup_replica_index": 0}
    labels["app.kubernetes.io/part-of"] = "train"
    return pod(name, "PodClique", "grove.io/", podclique=clique, podclique_pod_index=index, **labels)


def mpi(name, owner, role, **more):
    return kubeflow(name, owner, operator_name="mpi-operator", job_role=role, **more)


IN_RANK_ORDER = {
    "pytorchjob/train": [
        kubeflow("c", "PyTorchJob", replica_type="master", replica_index=0),
        kubeflow("b", "PyTorchJob", replica_type="worker", replica_index=0),
        kubeflow("a", "PyTorchJob", replica_type="worker", replica_index=1),
    ],
    "vcjob/train": [
        pod(name, "Job", "volcano.sh/", job_name="train", task_spec=role, task_index=index)
        for name, role, index in (("c", "master", 0), ("b", "worker", 0), ("a", "worker", 1))
    ],
    "raycluster/train": [
        pod(name, "RayCluster", "ray.io/", cluster="train", worker_group_replica_name="tpu-x", replica_host_index=index)
        for index, name in enumerate("cba")
    ],
    "rbg/train": [
        pod(
            name,
            "RoleInstance",
            "rbg.workloads.x-k8s.io/",
            group_name="train",
            role_instance_name="train-decode-0",
            component_index=index,
            component_size=3,
        )
        for index, name in enumerate("cba")
    ],
    "grove/train": [grove("c", "x-leader", 0), grove("b", "x-a-worker", 0), grove("a", "x-a-worker", 1)],
}


def world_with(pods):
    world = IncidentWorld()
    for manifest in pods:
        world.see(manifest)
    return world


@pytest.mark.parametrize("workload", IN_RANK_ORDER)
def test_a_crash_that_all_follow_is_one_incident_with_its_rank(workload):
    pods = IN_RANK_ORDER[workload]
    world = world_with(pods)
    world.logs = {"c": LOST_A_PEER, "b": LOST_A_PEER, "a": ENDINGS["ecc"].words}
    for manifest in pods:
        world.see(crashed(manifest))
    (report,) = world.work(60)
    assert (report.workload, report.size, report.count) == (workload, 3, 1)
    assert (report.culprit.rank, report.culprit.node, report.signature) == (2, "node-of-a", "GPUFault")


def test_under_mpi_the_rank_is_read_from_the_launchers_log():
    launcher = mpi("launcher", "Job", "launcher", gpus=0)
    workers = [mpi(f"worker-{index}", "MPIJob", "worker", replica_index=index) for index in range(3)]
    world = world_with([launcher, *workers])
    said = [(0, LOST_A_PEER), *((1, line) for line in ENDINGS["ecc"].words.splitlines()[:4]), (2, LOST_A_PEER)]
    world.logs["launcher"] = "\n".join(f"[1,{task}]<stderr>:{line}" for task, line in said)
    world.see(crashed(launcher))
    (report,) = world.work(60)
    assert (report.culprit.rank, report.culprit.node, report.signature) == (1, "node-of-worker-1", "GPUFault")
    assert "ECC" in report.members[0].log


def test_a_pod_with_an_accelerator_and_any_other_owner_is_a_gang_of_one():
    pods = [pod("web-5d-x", "ReplicaSet", pod_template_hash="5d"), pod("notebook"), pod("database", gpus=0)]
    pods[0]["metadata"]["ownerReferences"][0]["name"] = "web-5d"
    finder = GangFinder(SavedObjects(map(as_pod, pods)))
    gangs = [finder.outline_around(as_pod(manifest)) for manifest in pods]
    assert [gang and str(gang.workload_name) for gang in gangs] == ["deployment/web", "pod/notebook", None]


def test_a_sweep_is_bounded_crowds_out_no_gang_and_is_told_once():
    sweep, gang = [pod(f"trial-{number}") for number in range(2000)], IN_RANK_ORDER["pytorchjob/train"]
    world = world_with([*sweep, *gang])
    for manifest in (*sweep, gang[0]):
        world.see(crashed(manifest))
    reports = world.work(60)
    assert (sum(report.is_minor for report in reports), len(reports), len(world.reads)) == (50, 51, 53)
    assert world.recorder.reasons.count(DROPPED) == 1


def test_a_full_namespace_keeps_gangs_before_lone_pods():
    def incident(name, size):
        return Incident(ObjectMeta(name), Report(size=size, unasked=True))

    lone = [incident("lone", 1)] * KEPT_UNASKED
    assert [going.metadata.name for going in surplus_of_namespace([incident("gang", 2), *lone])] == ["lone"]


def test_a_controller_that_starts_to_record_more_does_not_replay_old_crashes():
    world = IncidentWorld()
    world.pods.add(as_pod(crashed(pod("notebook"))))
    world.clock.advance(30)
    world.restart()
    assert world.work(60) == []
