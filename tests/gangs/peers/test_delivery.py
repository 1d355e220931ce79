import pytest

from lwsctl.kube import Conflict
from lwsctl.kube.resources import PODS
from tests.support.gang_world import GangWorld
from tests.support.manifests import recorded, statefulset

DELIVER = {"lwsctl.io/deliver": "true"}


def carried(world, name):
    annotations = world.pods.get("default", name).metadata.annotations
    return annotations.get("lwsctl.io/peers"), annotations.get("lwsctl.io/hostfile")


def test_each_leader_that_asks_gets_its_own_groups_list_once():
    objects = recorded("lws-two-groups")
    for leader in ("vllm-0", "vllm-1"):
        objects["Pod", leader]["metadata"]["annotations"] |= DELIVER
    world = GangWorld(*objects.values())
    for leader in ("vllm-0", "vllm-1"):
        data = world.data(leader)
        assert carried(world, leader) == (data["peers.json"], data["hostfile"])
        assert (carried(world, f"{leader}-1"), world.sync(leader)) == ((None, None), [])


@pytest.mark.parametrize("change", [{"replicas": 3}, {"labels": {}}])
def test_the_list_is_taken_back_when_it_is_incomplete_or_the_gang_opts_out(change):
    world = GangWorld.plain(annotations=DELIVER)
    world.sync()
    world.add(statefulset(**change))
    world.sync()
    assert carried(world, "train-0") == carried(world, "train-1") == (None, None)


def test_one_busy_pod_does_not_keep_the_list_from_the_others():
    world = GangWorld.plain(annotations=DELIVER)
    world.api.reply("patch", PODS, Conflict())
    with pytest.raises(Conflict):
        world.sync()
    assert (bool(carried(world, "train-0")[0]), bool(carried(world, "train-1")[0])) == (False, True)


def test_past_the_limit_a_warning_points_to_the_init_container():
    world = GangWorld.plain(400, annotations=DELIVER)
    assert [write.resource for write in world.sync()] == ["configmaps"]
    assert "lwsctl peers" in world.recorder.notes[0].message
