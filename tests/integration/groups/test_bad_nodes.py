import pytest

from lwsctl.incidents.model import INCIDENTS
from lwsctl.kube.resources import NODES
from lwsctl.sandbox.jobs import NODE_FAULT
from lwsctl.workloads.settings import RECOVER, TOPOLOGY
from tests.support.groups import ReadyGroups, crashing
from tests.support.waiting import eventually

RECOVERING = {RECOVER.key: "true"}


def nodes_of(gang):
    return {pod.spec.node_name for pod in gang.pods.values()}


def break_node(space, node):
    space.patch(NODES, node, {"metadata": {"annotations": {NODE_FAULT: "ecc"}}})


@pytest.mark.parametrize("placing", [{}, {TOPOLOGY.key: "rack"}], ids=["alone", "with placement"])
def test_a_group_leaves_a_bad_node_which_alone_is_a_suspect(space, placing):
    bad, good = space.add_rack("r0", 2)
    controller = space.start_cluster_wide_controller()
    space.apply("vllm", 2, space.placed_template("app:job", RECOVERING | placing))
    space.ready("vllm", 1)
    spare = space.add_node("r0-2", labels={"rack": "r0"})
    break_node(space, bad)
    eventually(lambda: (gang := space.gangs("vllm").get(0)) and gang.ready and nodes_of(gang) == {good, spare})
    assert sum(each.report.count for each in space.all(INCIDENTS)) <= 2
    [suspect] = space.json("node", "suspects", expect=3)["items"]
    assert (suspect["name"], "GPUFault" in suspect["reasons"][0]) == (bad, True)
    assert f"lwsctl node cordon {bad} --reason" in space.lwsctl("node", "suspects", expect=3).stdout
    assert "GPUFault" in space.lwsctl("node", "describe", f"node/{bad}").stdout
    assert "Suspect" in space.lwsctl("node", "list").stdout
    controller.stop()
    assert not [
        write
        for write in space.sandbox.audit()
        if "lwsctl" in write["user"]["username"]
        and write["verb"] not in ("get", "list", "watch")
        and write.get("objectRef", {}).get("resource") == "nodes"
    ]
    space.lwsctl("node", "cordon", bad)
    space.lwsctl("node", "uncordon", bad)
    space.lwsctl("node", "suspects")


def test_a_version_that_crashes_everywhere_makes_no_suspect_and_waits_at_the_gate(space):
    space.add_rack("r0", 4)
    space.start_cluster_wide_controller()
    space.apply("vllm", 2, space.placed_template("app:rank-crash", RECOVERING | crashing(1, how="ecc")))
    eventually(lambda: sum(each.report.count for each in space.all(INCIDENTS)) >= 2)
    eventually(lambda: "waits" in space.spawn_lwsctl("status", "-o", "json").output())
    space.lwsctl("node", "suspects")
    space.apply("vllm", 2, space.placed_template("app:2", RECOVERING))
    space.wait_for_versions("vllm", "2")


def test_a_rack_is_drained_with_the_service_up(space, group):
    space.add_rack("r0", 4)
    space.apply("vllm", 2, space.template(gpus=8), replicas=2)
    space.ready("vllm", 2)
    space.add_rack("r1", 4)
    ready = ReadyGroups(space, group, 2)
    assert f"{space.name}-r1-0" in space.lwsctl("node", "drain", "-l", "rack=r0", "--dry-run").stdout
    assert not space.writes()
    space.lwsctl("node", "drain", "-l", "rack=r0")
    assert [space.racks_of(gang) for gang in space.ready("vllm", 2)] == [{"r1"}, {"r1"}]
    assert ready.fewest == 1


def test_a_drain_stops_when_a_replacement_does_not_come_up_and_the_same_command_carries_on(space):
    space.add_rack("r0", 4)
    space.apply("vllm", 2, space.template("app:job", gpus=8), replicas=2)
    space.ready("vllm", 2)
    spares = space.add_rack("r1", 4)
    for node in spares:
        break_node(space, node)
    stopped = space.lwsctl("node", "drain", "-l", "rack=r0", expect=1)
    assert "vllm-" in stopped.stderr
    assert {"r0"} in [space.racks_of(gang) for gang in space.gangs("vllm").values() if gang.ready]
    for node in spares:
        space.patch(NODES, node, {"metadata": {"annotations": {NODE_FAULT: None}}})
    space.lwsctl("node", "drain", "-l", "rack=r0")
    assert [space.racks_of(gang) for gang in space.ready("vllm", 2)] == [{"r1"}, {"r1"}]


def test_a_restart_by_hand_avoids_a_node_and_is_no_incident(space):
    space.add_rack("r0", 3)
    space.start_cluster_wide_controller()
    space.apply("vllm", 2, space.placed_template("app:job", RECOVERING))
    space.apply("plain", 2)
    [before], _ = space.ready("vllm", 1), space.ready("plain", 1)
    avoided = before.pods[0].spec.node_name
    assert "no gate" in space.lwsctl("gang", "restart", "plain-0", "--avoid", avoided, expect=1).stderr
    space.lwsctl("gang", "restart", "vllm-0", "--avoid", avoided)
    after = eventually(
        lambda: (gang := space.gangs("vllm").get(0)) and gang.ready and gang.owner != before.owner and gang
    )
    assert avoided not in nodes_of(after)
    assert space.all(INCIDENTS) == []
