import json
import random

import pytest

from tests.support import DATA
from tests.support.gang_world import GangWorld
from tests.support.manifests import OPT_IN, THEN, node, pod_of, recorded, statefulset


def ranks(peers):
    return [(member["rank"], member["name"]) for member in peers["members"]]


def test_an_lws_group_lists_its_leader_and_workers_and_no_other_groups():
    world = GangWorld(*recorded("lws-two-groups").values())
    for gang in ("vllm-0", "vllm-1"):
        peers = world.peers(gang)
        assert peers["complete"]
        assert ranks(peers) == [(0, gang), (1, f"{gang}-1"), (2, f"{gang}-2")]
        owner = world.config_maps.get("default", gang).metadata.controller
        assert (owner.kind, owner.uid) == ("Pod", peers["members"][0]["uid"])


def test_the_leaders_statefulset_is_no_gang_even_when_labelled():
    objects = recorded("lws-two-groups")
    objects["StatefulSet", "vllm"]["metadata"]["labels"] |= OPT_IN
    assert GangWorld(*objects.values()).sync("vllm") == []


def test_a_group_of_one_is_its_leader():
    peers = GangWorld(*recorded("lws-size-one").values()).peers("solo-1")
    assert (peers["complete"], ranks(peers)) == (True, [(0, "solo-1")])


@pytest.mark.parametrize(
    ("recording", "gang", "name"),
    [("lws-two-groups", "vllm-0", "vllm-0-1.vllm"), ("lws-unique-subdomain", "unique-0", "unique-0-1.unique-0")],
)
def test_dns_names_follow_the_subdomain_policy(recording, gang, name):
    assert GangWorld(*recorded(recording).values()).peers(gang)["members"][1]["dnsName"] == f"{name}.default.svc"


def test_a_leader_whose_workers_do_not_exist_yet_has_an_incomplete_list():
    peers = GangWorld(recorded("lws-two-groups")["Pod", "vllm-0"]).peers("vllm-0")
    assert (peers["size"], peers["complete"], peers["waitingFor"]) == (3, False, ["vllm-0-1", "vllm-0-2"])


def test_a_new_leader_is_never_listed_with_old_workers_and_takes_over_the_config_map():
    objects = recorded("lws-two-groups")
    world = GangWorld(*objects.values())
    world.sync("vllm-0")
    objects["Pod", "vllm-0"]["metadata"]["uid"] = "new-leader"
    world.add(objects["Pod", "vllm-0"])
    peers = world.peers("vllm-0")
    assert (peers["complete"], ranks(peers)) == (False, [(0, "vllm-0")])
    assert [owner.uid for owner in world.config_maps.get("default", "vllm-0").metadata.owner_references] == [
        "new-leader"
    ]


def test_workers_without_their_leader_are_incomplete():
    world = GangWorld(*recorded("lws-two-groups").values())
    world.sync("vllm-0")
    world.pods.remove("default", "vllm-0")
    assert world.peers("vllm-0")["waitingFor"] == ["vllm-0"]


@pytest.mark.parametrize("start", [0, 1, 9])
def test_ranks_of_a_plain_statefulset_start_at_zero(start):
    peers = GangWorld.plain(3, ordinals={"start": start}).peers()
    assert ranks(peers) == [(rank, f"train-{start + rank}") for rank in range(3)]


@pytest.mark.parametrize(("replicas", "complete", "listed"), [(3, False, 2), (1, True, 1), (0, True, 0)])
def test_scaling_follows_the_spec_whatever_the_status_says(replicas, complete, listed):
    world = GangWorld.plain(2)
    world.sync()
    world.add(statefulset(replicas=replicas) | {"status": {"readyReplicas": replicas}})
    peers = world.peers()
    assert (peers["size"], peers["complete"], len(peers["members"])) == (replicas, complete, listed)


@pytest.mark.parametrize(
    ("section", "change"),
    [
        ("spec", {"nodeName": ""}),
        ("status", {"podIP": ""}),
        ("status", {"phase": "Failed"}),
        ("status", {"phase": "Succeeded"}),
        ("metadata", {"deletionTimestamp": THEN}),
        ("metadata", {"ownerReferences": [{"kind": "StatefulSet", "name": "train", "uid": "old", "controller": True}]}),
    ],
)
def test_such_a_pod_is_no_member_and_the_list_is_withdrawn(section, change):
    world = GangWorld.plain()
    before = world.peers()
    pod = pod_of(world.owner, 1)
    pod[section] |= change
    world.add(pod)
    peers = world.peers()
    assert (peers["complete"], peers["reason"], peers["waitingFor"]) == (False, "WaitingForMembers", ["train-1"])
    assert peers["revision"] != before["revision"]
    assert list(world.data()) == ["peers.json"]


def test_the_revision_changes_when_and_only_when_the_members_do():
    world = GangWorld.plain()
    first = world.peers()["revision"]
    world.add(statefulset(replicas=3))
    assert world.peers()["revision"] == first
    replacement = pod_of(world.owner, 1)
    replacement["metadata"]["uid"] = "replacement"
    world.add(world.owner, replacement)
    assert world.peers()["revision"] != first


def test_a_member_whose_node_is_unknown_holds_the_list_back_until_it_appears():
    world = GangWorld.plain()
    world.nodes.remove("", "node")
    assert not world.peers()["complete"]
    world.nodes.add(node("node"))
    assert [member["nics"] for member in world.peers()["members"]] == [[], []]


def test_a_statefulset_that_is_being_deleted_is_not_complete():
    world = GangWorld.plain()
    world.sync()
    world.owner["metadata"]["deletionTimestamp"] = THEN
    world.add(world.owner)
    assert (world.peers()["complete"], world.peers()["reason"]) == (False, "Terminating")


def test_the_list_exists_before_any_pod_and_names_at_most_twenty():
    peers = GangWorld(statefulset(replicas=2_000_000_000)).peers()
    assert peers["waitingFor"] == [f"train-{rank}" for rank in range(20)]


@pytest.mark.parametrize(
    ("own_labels", "shape", "published"),
    [
        (OPT_IN, {"labels": {}}, True),
        ({"scheduling.x-k8s.io/pod-group": "other"}, {"labels": {}}, True),
        ({}, {"labels": {}, "gates": ["lwsctl.io/gang"]}, True),
        ({}, {"labels": {"lwsctl.io/gang": "false"}}, False),
        ({}, {"labels": {"scheduling.x-k8s.io/pod-group": "train"}}, False),
    ],
)
def test_ways_of_opting_in(own_labels, shape, published):
    owner = statefulset(**shape)
    owner["metadata"]["labels"] = own_labels
    assert bool(GangWorld(owner).sync()) == published


@pytest.mark.parametrize("where", [("Pod", "vllm-0"), ("StatefulSet", "vllm-0"), ("StatefulSet", "vllm"), None])
def test_either_template_of_an_lws_opts_the_group_in(where):
    objects = recorded("lws-two-groups")
    for key, obj in objects.items():
        if key != where:
            obj["spec"].get("template", obj)["metadata"].get("labels", {}).pop("lwsctl.io/gang", None)
    assert bool(GangWorld(*objects.values()).sync("vllm-0")) == bool(where)


RESTART = [json.loads(line) for line in (DATA / "recorded/lws-group-restart.jsonl").read_text().splitlines()]


def deliver(world, line):
    if line["type"] == "DELETED":
        world.listers[line["object"]["kind"]].remove("default", line["object"]["metadata"]["name"])
    else:
        world.add(line["object"])


@pytest.mark.parametrize("pod_share", [0.0, 0.2, 0.5, 0.7, 0.9, 1.0])
def test_a_group_restart_never_yields_a_mixed_list_however_the_streams_are_delayed(pod_share):
    owner_of = {line["object"]["metadata"]["uid"]: line["object"]["metadata"]["ownerReferences"][0] for line in RESTART}
    for seed in range(15):
        chance, world = random.Random(seed), GangWorld()
        pods, sets = ([line for line in RESTART if line["object"]["kind"] == kind] for kind in ("Pod", "StatefulSet"))
        while pods or sets:
            deliver(world, (pods if pods and (not sets or chance.random() < pod_share) else sets).pop(0))
            world.sync("vllm-0", seconds_later=0)
            config_map = world.config_maps.get("default", "vllm-0")
            if config_map and (peers := json.loads(config_map.data["peers.json"]))["complete"]:
                leader, *workers = peers["members"]
                assert [owner_of[owner_of[worker["uid"]]["uid"]]["uid"] for worker in workers] == [leader["uid"]] * 2
                for member in peers["members"]:
                    pod = world.pods.get("default", member["name"])
                    assert (pod.metadata.uid, pod.metadata.terminating) == (member["uid"], False)
        assert [member["podIP"] for member in world.peers("vllm-0")["members"]] == [
            f"198.18.0.{n}" for n in (14, 15, 16)
        ]


def test_pod_events_that_arrive_in_the_middle_of_a_sync_cannot_mix_incarnations():
    world = GangWorld()
    for line in RESTART[:9]:
        deliver(world, line)
    read_workers = world.pods.by_index

    def late(index, value):
        for line in RESTART[9:19]:
            deliver(world, line)
        return read_workers(index, value)

    world.pods.by_index = late
    assert world.finder.find("default", "vllm-0").terminating
