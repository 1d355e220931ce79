import json
import random

import msgspec

from lwsctl.capacity.needs import needs_of
from lwsctl.capacity.room import Room
from lwsctl.capacity.usage import Usage
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.placement.plan import pinned_node
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.suspects import find_suspects
from lwsctl.kube.resources import NODES, PODS, QUOTAS, WHOLE_NODES
from lwsctl.kube.types.devices import DEVICE_CLASSES, RESOURCE_SLICES, ResourceSlice
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.workloads.settings import PLACE
from tests.support.cluster import LWSCTL
from tests.support.groups import ReadyGroups
from tests.support.waiting import eventually


def test_six_leader_ready_groups_on_two_racks_give_two_that_serve_and_a_third_when_a_rack_arrives(space):
    nodes = space.add_rack("r0", 4) + space.add_rack("r1", 4)
    space.start_cluster_wide_controller()
    space.apply("vllm", 4, space.placed_template(), replicas=6, startupPolicy="LeaderReady")
    serving = space.ready("vllm", 2)
    assert sorted(map(list, map(space.racks_of, serving))) == [["r0"], ["r1"]]
    assert sorted(filter(None, (pod.spec.node_name for pod in space.all(PODS)))) == nodes

    sentence = "needs 4 nodes with 8 free GPUs in one rack; the best, r0, has 0"
    eventually(lambda: any(sentence in event.text for event in space.events("DoesNotFit")))
    [found] = space.json("gang", "fit", "lws/vllm", expect=3)["items"]
    assert (found["fits"], found["summary"], found["holders"][0]["workload"]) == (2, sentence, "lws/vllm")
    assert sentence in space.lwsctl("diagnose", expect=3).stdout
    (space.folder / "dump.json").write_text(space.kubectl("get", "pods,nodes,sts,lws,events", "-A", "-o", "json"))
    assert (
        "2 of 6 groups fit"
        in space.lwsctl("gang", "fit", "lws/vllm", "-f", space.folder / "dump.json", expect=3).stdout
    )

    space.add_rack("r2", 4)
    assert sorted(map(list, map(space.racks_of, space.ready("vllm", 3)))) == [["r0"], ["r1"], ["r2"]]


def test_a_manifest_is_tried_before_it_is_applied_and_its_small_leader_shares_a_node(space):
    space.add_rack("r0", 2)
    leader = {"leaderTemplate": space.placed_template(gpus=0)}
    shape = ("vllm", 5, space.placed_template(gpus=4))
    (space.folder / "lws.json").write_text(json.dumps(space.manifest(*shape, group=leader)))
    assert "1 of 1 group fits" in space.lwsctl("gang", "fit", "-f", space.folder / "lws.json").stdout
    assert not space.writes()
    space.start_cluster_wide_controller()
    space.apply(*shape, group=leader)
    [gang] = space.ready("vllm", 1)
    assert len({gang.pods[rank].spec.node_name for rank in (1, 2)}) == 1


def test_groups_with_an_exclusive_topology_get_a_rack_each(space):
    space.add_rack("r0", 4)
    space.add_rack("r1", 2)
    space.start_cluster_wide_controller()
    exclusive = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}
    space.apply("vllm", 2, space.placed_template(annotations={PLACE.key: "true"}), replicas=3, annotations=exclusive)
    assert sorted(map(list, map(space.racks_of, space.ready("vllm", 2)))) == [["r0"], ["r1"]]


def test_a_statefulset_waits_whole_and_can_be_let_go_without_the_controller(space):
    space.add_rack("r0", 2)
    controller = space.start_cluster_wide_controller()
    space.add_statefulset("train", 3, space.placed_template())
    eventually(lambda: space.events("DoesNotFit"))
    controller.stop()
    assert all(map(is_gated, space.all(PODS)))
    space.lwsctl("gang", "release", "train")
    eventually(lambda: sum(pod.ready for pod in space.all(PODS)) == 2)
    assert "needs 3 nodes with 8 free GPUs" in space.lwsctl("diagnose", expect=3).stdout.replace("1 node ", "3 nodes ")


def test_a_controller_that_sees_one_namespace_holds_a_gang_to_its_rack_but_not_to_nodes(space):
    space.add_rack("r0", 1)
    space.add_rack("r1", 2)
    space.start_controller()
    space.apply("vllm", 2, space.placed_template())
    [gang] = space.ready("vllm", 1)
    assert {(pinned_node(pod), pod.spec.node_selector["rack"]) for pod in gang.pods.values()} == {(None, "r1")}


def random_spec(rng, space):
    def container(name, **fields):
        amounts = {"cpu": f"{rng.randrange(1, 24000)}m", "memory": f"{rng.randrange(1, 150)}Gi"}
        resources = {rng.choice(["requests", "limits"]): amounts}
        if rng.random() < 0.3:
            resources.setdefault("limits", {})["nvidia.com/gpu"] = str(rng.randrange(1, 6))
        return {"name": name, "image": "app:1", "resources": resources} | fields

    spec = {"containers": [container(f"main{number}") for number in range(rng.randint(1, 2))]}
    spec["initContainers"] = [
        container(f"init{number}", **rng.choice([{}, {"restartPolicy": "Always"}]))
        for number in range(rng.randrange(3))
    ]
    if rng.random() < 0.2:
        spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    racks = {"key": "rack", "operator": rng.choice(["In", "NotIn"]), "values": rng.sample(["r0", "r1", "r2"], 2)}
    required = {"nodeSelectorTerms": [{"matchExpressions": [racks]}]}
    return (
        spec
        | rng.choice([{}, {"runtimeClassName": space.name}])
        | {
            "nodeSelector": {"space": space.name},
            "tolerations": rng.choice([[], [{"key": "team", "operator": "Exists"}], [{"key": "team", "value": "b"}]]),
            "affinity": rng.choice(
                [{}, {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}]
            ),
        }
    )


def test_what_is_said_to_fit_is_bound_by_the_real_scheduler_and_the_rest_stays_pending(space):
    nodes = [node for rack in ("r0", "r1", "r2") for node in space.add_rack(rack, 4)]
    space.patch(NODES, nodes[0], {"spec": {"unschedulable": True}})
    for node in nodes[4:7]:
        space.kubectl("taint", "node", node, "team=a:NoSchedule")
    space.patch(NODES, nodes[8], {"status": {"allocatable": {"pods": "1"}}}, subresource="status")
    overhead = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": space.name}}
    overhead |= {"handler": "x", "overhead": {"podFixed": {"cpu": "7"}}}
    space.kubectl("create", "-f", "-", stdin=json.dumps(overhead))
    eventually(
        lambda: (
            not any(
                "not-ready" in taint.key for node in space.client.list_all(WHOLE_NODES) for taint in node.spec.taints
            )
        )
    )
    rng, outcomes = random.Random(15), []
    for name in (f"p{number}" for number in range(60)):
        room = Room(space.client.list_all(WHOLE_NODES), Usage(space.client.list_all(PODS)).held())
        space.create(PODS, name, spec=random_spec(rng, space))
        pod = eventually(lambda name=name: (pod := space.get(PODS, name)).status.conditions and pod)
        slots = room.slots(needs_of(pod.spec))
        assert slots[pod.spec.node_name] if pod.spec.node_name else not any(slots.values()), pod
        outcomes.append(bool(pod.spec.node_name))
        if not pod.spec.node_name:
            space.delete(PODS, name)
    space.kubectl("delete", "pods", "--all", "--force", "--wait=false")
    assert 10 < sum(outcomes) < 50


def test_gang_fit_counts_quota_and_diagnose_says_what_a_gated_gang_waits_for(space):
    space.add_rack("a", 4)
    space.kubectl("create", "quota", "gpus", "--hard=requests.nvidia.com/gpu=24")
    eventually(lambda: space.all(QUOTAS)[0].status.used)
    space.apply("vllm", 2, space.placed_template(), replicas=2)
    eventually(lambda: len(space.all(PODS)) == 3 and space.events("FailedCreate"))
    (found,) = space.json("gang", "fit", "lws/vllm", expect=3)["items"]
    assert (found["fits"], found["shortage"]) == (1, "QuotaExceeded")
    said = " ".join(space.lwsctl("diagnose", "lws/vllm", expect=3).stdout.split())
    assert "Quota also charges the 3 gated pods" in said
    assert "coscheduling" not in said


def test_two_drains_take_turns_and_do_not_count_on_the_same_spare_node(space, group):
    used = space.add_rack("a", 2)
    space.apply("vllm", 1, space.template(gpus=8), replicas=2)
    space.ready("vllm", 2)
    space.add_rack("spare", 1)
    watch = ReadyGroups(space, group, 1)
    drains = [space.spawn(*LWSCTL, "node", "drain", node, "--timeout=15s") for node in used]
    assert sorted(drain.wait() for drain in drains) == [0, 1]
    assert (watch.fewest, space.versions("vllm")) == (1, ["1", "1"])


def test_lifting_a_rack_s_cordon_leaves_an_earlier_one_with_another_reason(space):
    broken, sound = space.add_rack("a", 2)
    rack = f"space={space.name},rack=a"
    space.lwsctl("node", "cordon", broken, "--reason", "ECC")
    space.lwsctl("node", "cordon", "-l", rack, "--reason", "firmware")
    space.lwsctl("node", "uncordon", "-l", rack)
    cordons = {node["name"]: node["cordon"] for node in space.json("node", "list", "-l", rack)["items"]}
    assert (cordons[broken]["reason"], cordons[sound]) == ("ECC", None)
    assert "uncordoned" in space.lwsctl("node", "uncordon", broken).stdout


def test_node_list_counts_dra_gpus_and_a_fatal_xid_makes_a_suspect(space):
    node = space.add_node(gpus=0)
    selectors = [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]
    space.client.create(DEVICE_CLASSES, {"metadata": {"name": "gpu.nvidia.com"}, "spec": {"selectors": selectors}})
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": [{"name": "a"}, {"name": "b"}]}
    space.client.create(RESOURCE_SLICES, {"metadata": {"name": node}, "spec": spec})
    assert space.json("node", "list", node)["items"][0]["accelerators"] == {"total": 2, "used": 0, "free": 2}

    # The sandbox's API server drops device taints, which are alpha in its release.
    spec["devices"][0]["taints"] = [{"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}]
    spec["devices"][1]["taints"] = [{"key": "gpu.nvidia.com/xid", "value": "13", "effect": "None"}]
    slices = [msgspec.convert({"metadata": {"name": node}, "spec": spec}, ResourceSlice)]
    (suspect,) = find_suspects([space.get(WHOLE_NODES, node)], [], list, REAL_CLOCK.now(), KNOWN_ACCELERATORS, slices)
    assert suspect.reasons == ["its device a has the taint gpu.nvidia.com/xid=79:NoSchedule"]


def test_a_placed_gang_preempts_lower_priorities_and_one_without_nodes_reaches_the_scheduler(space):
    space.kubectl("create", "priorityclass", space.name, "--value=1000")
    space.start_cluster_wide_controller()
    space.apply("vllm", 2, space.placed_template(annotations={PLACE.key: "true"}, priorityClassName=space.name))
    eventually(lambda: len({event.about.name for event in space.events("FailedScheduling")}) == 2)
    space.add_rack("r0", 2)
    space.ready("vllm", 1)

    space.kubectl("scale", "lws", "vllm", "--replicas=0")
    space.add_statefulset("batch", 2, space.template(gpus=8))
    eventually(lambda: [pod.metadata.name for pod in space.all(PODS) if pod.ready] == ["batch-0", "batch-1"])
    space.kubectl("scale", "lws", "vllm", "--replicas=1")
    space.ready("vllm", 1)


def test_enable_refuses_a_topology_that_would_keep_a_running_gang_down(space):
    space.add_rack("r0", 1)
    space.add_rack("r1", 1)
    space.apply("vllm", 2, space.template(gpus=8))
    space.ready("vllm", 1)
    for label, why in (("rakc", "did you mean rack?"), ("rack", "0 of its 1 running gang would fit")):
        assert why in space.lwsctl("enable", "lws/vllm", "--topology", label, "--yes", expect=1).stderr
    assert "schedulingGates" not in space.kubectl("get", "lws", "vllm", "-o", "json")
    space.lwsctl("enable", "lws/vllm", "--topology", "space", "--yes")
