"""A cache that is behind the server must not make the reconciler take anything away."""

import pytest

from lwsctl.gangs import keys
from lwsctl.gangs.confirmation import StaleCache
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.resources import PODS
from lwsctl.owners.lws_labels import LWS_SIZE
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.runtime.fakes import FakeLister
from lwsctl.workloads.labels import GANG
from tests.support.gang_world import GangWorld
from tests.support.manifests import recorded, statefulset


@pytest.fixture
def world():
    published = GangWorld.plain(3)
    published.sync()
    return published


def lagging(world):
    """From now on the server stays as it is, whatever the test does to the caches."""
    for name, resource in (("pods", PODS), ("statefulsets", STATEFUL_SETS)):
        world.api.listers[name] = FakeLister(resource, *world.api.listers[name].list())


def lose_the_gang(world):
    world.statefulsets.remove("default", "train")


def show_two_replicas(world):
    world.add(statefulset(replicas=2))


def lose_a_member(world):
    world.pods.remove("default", "train-2")


@pytest.mark.parametrize("go_back", [lose_the_gang, show_two_replicas, lose_a_member])
def test_a_successor_with_an_older_cache_writes_nothing(world, go_back):
    lagging(world)
    go_back(world)
    world.restart()
    with pytest.raises(StaleCache):
        world.sync()
    assert world.api.writes == []


def test_a_member_that_goes_costs_no_read(world):
    lose_a_member(world)
    world.sync()
    assert [action.verb for action in world.api.actions] == ["patch"]


def test_a_list_that_the_garbage_collector_took_is_not_made_again(world):
    world.api.listers["statefulsets"] = FakeLister(STATEFUL_SETS)
    world.config_maps.remove("default", "train")
    with pytest.raises(StaleCache):
        world.sync()
    assert world.api.writes == []


def test_a_group_whose_leader_and_workers_disagree_on_its_size_is_not_complete():
    objects = recorded("lws-two-groups")
    objects["Pod", "vllm-0"]["metadata"]["annotations"][LWS_SIZE] = "2"
    objects["Pod", "vllm-0"]["metadata"]["labels"][GANG] = "true"
    world = GangWorld(*(obj for obj in objects.values() if obj["kind"] in ("Pod", "StatefulSet")))
    peers = world.peers("vllm-0")
    assert (peers["complete"], peers["reason"], world.recorder.reasons) == (False, "SizeMismatch", ["SizeMismatch"])


def test_a_pod_that_a_policy_guards_keeps_the_list_from_no_other():
    world = GangWorld.plain(3, annotations={"lwsctl.io/deliver": "true"})
    world.api.reply("patch", PODS, Forbidden("denied"))
    with pytest.raises(Forbidden):
        world.sync()
    assert [keys.DELIVERED_PEERS in pod.metadata.annotations for pod in world.pods.list()] == [False, True, True]
