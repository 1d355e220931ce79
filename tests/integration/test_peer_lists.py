import json
import signal
import sys

import pytest
import yaml

from lwsctl.kube import Conflict, Invalid, Resource
from lwsctl.kube.resources import CONFIG_MAPS, NODES, PODS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from tests.support import ROOT
from tests.support.waiting import eventually


def test_a_statefulset_is_followed_through_scaling_and_opting_out(space, controller):
    space.add_statefulset("train", 3, space.template("app:never-ready"), ordinals={"start": 5})
    assert [member["name"] for member in space.true_list("train", 3)["members"]] == ["train-5", "train-6", "train-7"]
    for replicas in (4, 1, 0):
        space.patch(STATEFUL_SETS, "train", {"spec": {"replicas": replicas}})
        space.true_list("train", replicas)
    space.patch(STATEFUL_SETS, "train", {"spec": {"template": {"metadata": {"labels": {"lwsctl.io/gang": None}}}}})
    eventually(lambda: not space.exists(CONFIG_MAPS, "train"))
    assert controller.stop() == 0


@pytest.mark.parametrize("propagation", ["Foreground", "Background"])
def test_an_lws_group_is_followed_through_a_restart(space, controller, propagation):
    lws = space.add_lws("vllm", 4, replicas=2)
    before = space.true_list("vllm-0", 4)
    space.true_list("vllm-1", 4)
    assert not space.exists(CONFIG_MAPS, "vllm")
    space.delete(PODS, "vllm-0", propagation=propagation)
    eventually(lambda: space.get(PODS, "vllm-0").metadata.uid != before["members"][0]["uid"])
    eventually(lambda: space.peers("vllm-0")["waitingFor"] == ["vllm-0-1", "vllm-0-2", "vllm-0-3"])
    eventually(lambda: not space.exists(STATEFUL_SETS, "vllm-0"))
    space.sandbox.add_workers(lws, 0)
    after = space.true_list("vllm-0", 4)
    assert not {member["uid"] for member in before["members"]} & {member["uid"] for member in after["members"]}


def test_a_pods_ip_a_nodes_label_and_an_edit_each_wake_the_gang(space, controller):
    node = space.add_node(nics=0)
    space.add_statefulset("train", 1, space.template(on_own_nodes=True))
    space.true_list("train", 1)
    space.patch(
        PODS, "train-0", {"status": {"podIP": "192.0.2.9", "podIPs": [{"ip": "192.0.2.9"}]}}, subresource="status"
    )
    eventually(lambda: space.get(CONFIG_MAPS, "train").data["hostfile"] == "192.0.2.9 slots=1\n")
    space.patch(NODES, node, {"metadata": {"labels": {"pf.brainpp.cn/1": "203.0.113.1", "pf.brainpp.cn/2": "no"}}})
    eventually(lambda: [nic["nicIP"] for nic in space.peers("train")["members"][0]["nics"]] == ["203.0.113.1"])
    assert eventually(lambda: space.events("InvalidNIC"))[0].type == "Warning"
    space.patch(CONFIG_MAPS, "train", {"metadata": {"labels": None}, "data": {"hostfile": "x", "notes": "mine"}})
    eventually(lambda: space.get(CONFIG_MAPS, "train").data["hostfile"] == "192.0.2.9 slots=1\n")
    assert space.get(CONFIG_MAPS, "train").data["notes"] == "mine"
    space.delete(CONFIG_MAPS, "train")
    space.true_list("train", 1)


def test_ipv6_host_network_and_a_group_of_one(space, controller):
    space.add_statefulset("six", 1, space.template(annotations={"sandbox.lwsctl.io/ip-family": "IPv6"}))
    space.add_lws("host", 1, space.template(hostNetwork=True))
    address = space.true_list("six", 1)["members"][0]["podIP"]
    assert address.startswith("2001:db8:")
    assert yaml.safe_load(space.get(CONFIG_MAPS, "six").data["worker-info.yaml"])["six-0"]["podIP"] == address
    assert space.true_list("host-0", 1)["members"][0]["podIP"] == "127.1.0.1"


def test_a_users_config_map_survives_the_gang_coming_and_going(space, controller):
    theirs = space.create(CONFIG_MAPS, "train", data={"mine": "yes"})
    space.add_statefulset("train", 1)
    assert "delete it" in eventually(lambda: space.events("ConfigMapConflict"))[0].message
    space.delete(STATEFUL_SETS, "train")
    space.add_statefulset("later", 1)
    space.true_list("later", 1)
    assert space.get(CONFIG_MAPS, "train") == theirs


def test_after_kill_9_it_catches_up_and_writes_nothing_for_what_had_converged(space, controller):
    for name in ("steady", "changed", "deleted"):
        space.add_statefulset(name, 2)
        space.true_list(name, 2)
    controller.stop(signal.SIGKILL)
    space.delete(STATEFUL_SETS, "deleted")
    eventually(lambda: not space.exists(CONFIG_MAPS, "deleted"))
    space.patch(STATEFUL_SETS, "changed", {"spec": {"replicas": 1}})
    before = len(space.writes())
    space.start_controller("--workers", "1")
    space.true_list("changed", 1)
    space.add_statefulset("last", 0)
    eventually(lambda: "create configmaps/last" in space.writes())
    assert space.writes()[before:] == ["patch configmaps/changed", "create configmaps/last"]


def test_a_forbidden_list_is_logged_by_name_and_retried(space):
    plane = space.sandbox.control_plane
    kubeconfig = plane.write_kubeconfig(space.folder / "limited", plane.admin | {"as": space.name})
    controller = space.start_controller(kubeconfig=kubeconfig, wait=False)
    eventually(
        lambda: any('cannot list resource "pods"' in entry["error"] for entry in controller.logged("cannot list"))
    )
    space.kubectl("create", "clusterrolebinding", space.name, "--clusterrole=cluster-admin", f"--user={space.name}")
    space.add_statefulset("train", 1)
    space.true_list("train", 1)
    assert plane.admin["token"] not in controller.stderr


def test_a_write_meant_for_a_predecessor_is_a_conflict(space):
    old = space.create(CONFIG_MAPS, "c")
    space.client.delete(CONFIG_MAPS, old)
    new = space.create(CONFIG_MAPS, "c")
    with pytest.raises(Conflict):
        space.client.patch(CONFIG_MAPS, old, {"data": {"a": "b"}})
    with pytest.raises(Conflict):
        space.client.delete(CONFIG_MAPS, old)
    assert space.get(CONFIG_MAPS, "c") == new


def test_a_conditional_patch_cannot_undo_another_writers_finalizer(space):
    read = space.create(CONFIG_MAPS, "c", metadata={"finalizers": ["example.com/mine"]})
    space.patch(CONFIG_MAPS, "c", {"metadata": {"finalizers": ["example.com/mine", "example.com/theirs"]}})
    with pytest.raises(Conflict):
        space.client.patch(CONFIG_MAPS, read, {"metadata": {"finalizers": []}}, if_unchanged=True)
    assert "example.com/theirs" in space.get(CONFIG_MAPS, "c").metadata.finalizers


def test_the_size_limit_of_a_config_map_counts_only_its_values(space):
    space.create(CONFIG_MAPS, "fits", data={"peers.json": '"' * 2**20})
    with pytest.raises(Invalid):
        space.create(CONFIG_MAPS, "over", data={"peers.json": "x" * 2**20, "b": "x"})


def test_the_example_controller_works_and_is_short(space):
    example = ROOT / "examples/replica_notes.py"
    assert len(example.read_text().splitlines()) <= 40
    process = space.spawn(sys.executable, example, space.name)
    space.kubectl("create", "deployment", "web", "--image=app:1", "--replicas=0")
    eventually(lambda: space.get(CONFIG_MAPS, "web").data == {"replicas": "0"})
    space.patch(Resource("apps/v1", "deployments", "Deployment"), "web", {"spec": {"replicas": 1}})
    eventually(lambda: space.get(CONFIG_MAPS, "web").data == {"replicas": "1"})
    assert process.stop() == 0


def test_an_object_created_as_sent_equals_the_stored_one(space):
    body = {"metadata": {"name": "c", "namespace": space.name, "labels": {"a": "b"}}, "data": {"key": "text"}}
    assert space.client.create(CONFIG_MAPS, body, as_sent=True) == space.get(CONFIG_MAPS, "c")


def test_peers_takes_a_workload_and_offers_the_nearest_name(space, controller):
    space.add_lws("vllm", 2)
    members = space.true_list("vllm-0", 2)["members"]
    for name in ("lws/vllm", "vllm"):
        assert json.loads(space.lwsctl("peers", name, "-o", "json").stdout)["members"] == members
    assert "did you mean lws/vllm?" in space.lwsctl("peers", "vlm", expect=1).stderr
