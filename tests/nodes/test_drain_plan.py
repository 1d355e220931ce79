import msgspec
import pytest

from lwsctl.kube import ObjectMeta
from lwsctl.kube.errors import Forbidden
from lwsctl.nodes import Node
from lwsctl.nodes.drain_plan import GangImpact, PodWithVolumes, decide
from lwsctl.owners.lws import LeaderWorkerSet
from lwsctl.owners.statefulsets import STATEFUL_SETS, StatefulSet
from lwsctl.workloads.objects import SavedObjects, ServerObjects
from tests.support.manifests import recorded


def plan(objects, *nodes, policy=None, statefulsets=True, **allowed):
    pods = [msgspec.convert(obj, PodWithVolumes) for obj in objects if obj["kind"] == "Pod"]
    owners = [msgspec.convert(obj, StatefulSet) for obj in objects if obj["kind"] == "StatefulSet"]
    lws = {
        "metadata": {"name": "vllm", "namespace": "default"},
        "spec": {"leaderWorkerTemplate": {"restartPolicy": policy}},
    }
    sets = [msgspec.convert(lws, LeaderWorkerSet)] if policy else []
    options = {"force": False, "delete_emptydir_data": False} | allowed
    saved = SavedObjects([*owners, *sets])

    def list_all(resource, _scope):
        if resource is STATEFUL_SETS and not statefulsets:
            raise Forbidden("no")
        return saved.all(resource)

    return decide([Node(ObjectMeta(name)) for name in nodes], pods, ServerObjects(list_all), **options)


@pytest.fixture
def objects():
    return recorded("lws-two-groups")


@pytest.mark.parametrize(
    ("node", "policy", "restarts"), [("gpu-20", None, True), ("gpu-20", "None", False), ("gpu-7", "None", True)]
)
def test_one_pod_takes_its_group_with_it(objects, node, policy, restarts):
    found = plan(objects.values(), node, policy=policy)
    assert (found.gangs, found.concerns) == ([GangImpact("default/vllm-0", "lws/vllm", 1, 2, restarts)], {})


def test_the_last_ready_gang_is_a_concern_and_so_is_not_knowing(objects):
    assert plan(objects.values(), "gpu-20", "gpu-1").concerns == {}  # they move one after the other
    assert "not known" in plan(objects.values(), "gpu-20", statefulsets=False).concerns[None]
    objects["Pod", "vllm-1-1"]["status"]["conditions"] = []
    assert (len(plan(objects.values(), "gpu-20").concerns), plan(objects.values(), "gpu-1").concerns) == (1, {})


def pod(owner="ReplicaSet", volume=None, phase="Running", annotations=None):
    metadata = {
        "name": "p",
        "annotations": annotations or {},
        "ownerReferences": [{"kind": owner, "controller": True}] * bool(owner),
    }
    spec = {"nodeName": "n", "volumes": [] if volume is None else [{"name": "v", "emptyDir": volume}]}
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": phase}}


@pytest.mark.parametrize(
    ("manifest", "fate"),
    [
        (pod(), "evicted"),
        (pod(volume={"medium": "Memory"}), "evicted"),
        (pod(None, volume={}, phase="Succeeded"), "evicted"),
        (pod("DaemonSet", volume={}), "stays"),
        (pod("Node", annotations={"kubernetes.io/config.mirror": "x"}), "stays"),
        (pod(volume={}), "delete_emptydir_data"),
        (pod(None), "force"),
    ],
)
def test_what_goes_what_stays_and_what_blocks(manifest, fate):
    found = plan([manifest], "n")
    assert (bool(found.staying), bool(found.blockers)) == (fate == "stays", fate not in ("stays", "evicted"))
    if found.blockers:
        assert f"--{fate.replace('_', '-')}" in found.blockers[0]
        assert plan([manifest], "n", **{fate: True}).blockers == []
