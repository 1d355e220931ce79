import msgspec
import pytest

from lwsctl.kube import Object
from lwsctl.runtime import Change
from tests.support.gang_world import GangWorld
from tests.support.manifests import as_pod, node, pod_of, recorded, statefulset


@pytest.fixture
def world():
    bystander = statefulset("db", labels={})
    return GangWorld(*recorded("lws-two-groups").values(), bystander, pod_of(bystander, 0, on="gpu-7"))


@pytest.mark.parametrize(
    ("pod", "woken"), [("vllm-0", ["default/vllm-0"]), ("vllm-1-2", ["default/vllm-1"]), ("db-0", [])]
)
def test_a_pod_wakes_only_its_own_gang(world, pod, woken):
    assert list(world.triggers.pod(Change(None, world.pods.get("default", pod)))) == woken


def test_a_pod_without_an_owner_wakes_nothing(world):
    assert list(world.triggers.pod(Change(None, as_pod({"metadata": {"name": "lone", "uid": "u"}})))) == []


@pytest.mark.parametrize(
    ("labels", "woken"), [({"zone": "b"}, []), ({"nic.lwsctl.io/0": "203.0.113.1"}, ["default/vllm-0"])]
)
def test_a_node_wakes_its_gangs_only_when_its_nics_change(world, labels, woken):
    change = Change(world.nodes.get("", "gpu-7"), msgspec.convert(node("gpu-7", labels), Object))
    assert list(world.triggers.node(change)) == woken


def test_a_new_node_wakes_the_gangs_that_were_waiting_for_it(world):
    assert list(world.triggers.node(Change(None, world.nodes.get("", "gpu-20")))) == ["default/vllm-0"]


def test_the_leaders_statefulset_wakes_every_group_but_not_for_its_status(world):
    leaders = world.statefulsets.get("default", "vllm")
    assert sorted(world.triggers.owner(Change(None, leaders))) == ["default/vllm-0", "default/vllm-1"]
    assert list(world.triggers.owner(Change(leaders, leaders))) == []


def test_opting_out_wakes_the_gang_so_that_it_is_cleaned_up():
    world = GangWorld.plain()
    world.sync()
    before = world.statefulsets.get("default", "train")
    world.add(statefulset(labels={}))
    assert list(world.triggers.owner(Change(before, world.statefulsets.get("default", "train")))) == ["default/train"]
