import json
import random

import pytest
import yaml

from lwsctl.hardware.site import Hardware
from tests.support.gang_world import GangWorld
from tests.support.manifests import node, pod_of, recorded, statefulset

NETWORKS = "k8s.v1.cni.cncf.io/network-status"


def nics(world):
    return [tuple(nic.values()) for nic in world.peers()["members"][0]["nics"]]


def test_the_three_formats_key_by_key():
    world = GangWorld.plain(1, gpus=8)
    world.nodes.add(node("node", {"pf.brainpp.cn/0": "203.0.113.3", "nic.lwsctl.io/010": "203.0.113.4"}))
    data = world.data()
    both = [
        {"index": "0", "nicIP": "203.0.113.3", "name": "pf.brainpp.cn/0"},
        {"index": "010", "nicIP": "203.0.113.4", "name": "nic.lwsctl.io/010"},
    ]
    assert json.loads(data["peers.json"]) == {
        "version": 1,
        "namespace": "default",
        "gang": "train",
        "size": 1,
        "complete": True,
        "revision": "332e1542be",
        "members": [
            {
                "rank": 0,
                "name": "train-0",
                "uid": "uid-train-0",
                "nodeName": "node",
                "podIP": "198.18.0.1",
                "podIPs": ["198.18.0.1"],
                "dnsName": "train-0.svc.default.svc",
                "slots": 8,
                "nics": both,
            }
        ],
    }
    assert yaml.safe_load(data["worker-info.yaml"]) == {
        "train-0": {"nodeName": "node", "podIP": "198.18.0.1", "nics": both}
    }
    assert data["hostfile"] == "198.18.0.1 slots=8\n"


@pytest.mark.parametrize("replicas", [0, 12])
def test_worker_info_is_in_rank_order(replicas):
    info = yaml.safe_load(GangWorld.plain(replicas).data()["worker-info.yaml"])
    assert list(info) == [f"train-{rank}" for rank in range(replicas)]


def test_nics_are_in_natural_order_however_the_labels_are_shuffled():
    labels = [(f"nic.lwsctl.io/{index}", "203.0.113.1") for index in ("2", "10", "ib2", "ib10")]
    world = GangWorld.plain(1)
    world.nodes.add(node("node", dict(labels)))
    assert [nic[0] for nic in nics(world)] == ["2", "10", "ib2", "ib10"]
    for seed in range(5):
        world.nodes.add(node("node", dict(random.Random(seed).sample(labels, 4))))
        assert world.sync() == []


@pytest.mark.parametrize("value", ["true", "", "300.1.1.1", "fe80::1%$(reboot)"])
def test_a_value_that_is_not_an_ip_is_skipped_with_one_warning(value):
    world = GangWorld.plain()
    world.nodes.add(node("node", {"nic.lwsctl.io/0": value}, {"nic.lwsctl.io/1": "2001:db8::1"}))
    assert nics(world) == nics(world) == [("1", "2001:db8::1", "nic.lwsctl.io/1")]
    assert world.recorder.reasons == ["InvalidNIC"]
    assert "nic.lwsctl.io/0" in world.recorder.notes[0].message


def test_other_prefixes_replace_the_defaults():
    owner = statefulset(replicas=1)
    world = GangWorld(owner, pod_of(owner, 0), hardware=Hardware(("acme.io/rdma-",)))
    world.nodes.add(node("node", {"acme.io/rdma-3": "203.0.113.1", "nic.lwsctl.io/0": "203.0.113.2"}))
    assert nics(world) == [("3", "203.0.113.1", "acme.io/rdma-3")]


CLUSTER = {"name": "cbr0", "interface": "eth0", "ips": ["198.18.0.1"]}
ON_NODE = [("0", "203.0.113.1", "nic.lwsctl.io/0")]


@pytest.mark.parametrize(
    ("networks", "expected", "warned"),
    [
        ([CLUSTER | {"default": True}, {"interface": "net1", "ips": ["192.0.2.1"]}], [("0", "192.0.2.1", "net1")], 0),
        ([CLUSTER, {"name": "ib"}, {"interface": "net2", "ips": ["192.0.2.2/24"]}], [("1", "192.0.2.2", "net2")], 0),
        ([CLUSTER], ON_NODE, 0),
        ([{"interface": "net1", "ips": ["soon"]}], ON_NODE, 1),
        ({"not": "a list"}, ON_NODE, 1),
        ("[{broken", ON_NODE, 1),
    ],
)
def test_multus_networks_replace_the_nodes_nics(networks, expected, warned):
    world = GangWorld.plain(1, annotations={NETWORKS: networks if isinstance(networks, str) else json.dumps(networks)})
    world.nodes.add(node("node", {"nic.lwsctl.io/0": "203.0.113.1"}))
    assert nics(world) == expected
    assert world.recorder.reasons == ["InvalidNetworkStatus"] * warned


@pytest.mark.parametrize(
    ("annotations", "line", "warned"),
    [
        ({}, "198.18.0.1 slots=1\n", 0),
        ({"lwsctl.io/address": "name"}, "train-0 slots=1\n", 0),
        ({"lwsctl.io/address": "dns", "lwsctl.io/slots": "4"}, "train-0.svc.default.svc slots=4\n", 0),
        ({"lwsctl.io/slots": "0"}, "", 0),
        ({"lwsctl.io/address": "mac", "lwsctl.io/slots": "-1", "lwsctl.io/wait-for": "x"}, "198.18.0.1 slots=1\n", 3),
        ({"lwsctl.io/config-map": "Not/Valid"}, "198.18.0.1 slots=1\n", 1),
    ],
)
def test_annotations_tune_the_hostfile_and_bad_ones_give_the_default(annotations, line, warned):
    world = GangWorld.plain(1, annotations=annotations)
    assert world.data()["hostfile"] == line
    assert world.recorder.reasons == ["InvalidAnnotation"] * warned


def test_a_launcher_without_gpus_has_no_slots_in_a_gang_that_has_some():
    world = GangWorld.plain(2, gpus=8)
    world.add(pod_of(world.owner, 0))
    assert world.data()["hostfile"] == "198.18.0.2 slots=8\n"


def test_gang_wide_settings_come_from_rank_zero():
    objects = recorded("lws-two-groups")
    objects["Pod", "vllm-0"]["metadata"]["annotations"] |= {"lwsctl.io/address": "name", "lwsctl.io/config-map": "x"}
    objects["Pod", "vllm-0-1"]["metadata"]["annotations"]["lwsctl.io/address"] = "dns"
    world = GangWorld(*objects.values())
    assert world.data("vllm-0")["hostfile"] == "vllm-0 slots=8\nvllm-0-1 slots=8\nvllm-0-2 slots=8\n"
    assert "every group would share it" in world.recorder.notes[0].message


def test_wait_for_running_holds_the_list_until_every_container_runs():
    world = GangWorld.plain(1, annotations={"lwsctl.io/wait-for": "running"})
    assert not world.peers()["complete"]
    pod = pod_of(world.owner, 0)
    pod["status"]["containerStatuses"] = [{"name": "main", "ready": False, "state": {"running": {}}}]
    world.add(pod)
    assert world.peers()["complete"]


def big_gang(size):
    owner = statefulset("llama-405b-pretrain-0", size)
    world = GangWorld(owner)
    for rank in range(size):
        name = f"ip-10-120-{rank // 250}-{rank % 250}.us-west-2.compute.internal"
        world.nodes.add(
            node(name, {f"nic.lwsctl.io/{index}": f"100.{100 + index}.200.{rank % 250}" for index in range(8)})
        )
        pod = pod_of(owner, rank, gpus=8, on=name)
        pod["metadata"]["uid"] = f"{rank:036}"
        world.add(pod)
    return world, owner["metadata"]["name"]


def test_1024_members_with_8_nics_fit_without_the_derived_keys():
    world, name = big_gang(1024)
    assert list(world.data(name)) == ["peers.json"]
    assert [len(member["nics"]) for member in world.peers(name)["members"]] == [8] * 1024
    assert world.recorder.reasons == ["PeerListTrimmed"]


def test_a_list_past_the_limit_says_too_large_once_and_is_not_retried():
    world, name = big_gang(1500)
    peers = world.peers(name)
    assert (peers["complete"], peers["reason"], peers["size"]) == (False, "TooLarge", 1500)
    assert (world.sync(name), world.result, world.recorder.reasons) == ([], None, ["PeerListTooLarge"])
