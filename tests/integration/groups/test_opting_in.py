import json

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.placement.plan import pinned_node
from lwsctl.kube.resources import PODS
from tests.support.waiting import eventually


def states(space, expect):
    return {each["name"]: each for each in space.json("doctor", expect=expect)["items"]}


def test_a_workload_is_opted_in_and_out_and_doctor_sees_what_is_held(space):
    space.add_rack("r0", 2)
    space.apply("vllm", 2, space.template(gpus=8), group={"leaderTemplate": space.template(gpus=8)})
    [before], original = space.ready("vllm", 1), space.kubectl("get", "lws", "vllm", "-o", "jsonpath={.spec}")
    assert states(space, 3)["controller"]["state"] == "problem"

    assert "No pod will restart" in space.lwsctl("enable", "lws/vllm", "--guard").stderr
    assert space.ready("vllm", 1)[0].owner == before.owner
    space.lwsctl("disable", "lws/vllm", "--guard")
    assert "--yes" in space.lwsctl("enable", "lws/vllm", "--topology", "rack", expect=1).stderr
    space.lwsctl("enable", "lws/vllm", "--topology", "rack", "--recover", "--yes")
    eventually(lambda: any(map(is_gated, space.all(PODS))))
    assert "gang release" in states(space, 3)["held workloads"]["fix"]

    flags = (
        "--leader-elect",
        "--leader-elect-namespace=lwsctl-system",
        "--disable=rolling-services,incident-logs,pod-groups",
    )
    controller = space.start_cluster_wide_controller(*flags)
    eventually(
        lambda: (gang := space.gangs("vllm").get(0)) and gang.ready and all(map(pinned_node, gang.pods.values()))
    )
    found = states(space, 0)
    assert (found["its permissions"]["state"], "rolling-services" in found["features"]["message"]) == ("ok", True)
    assert "unchanged" in space.lwsctl("enable", "lws/vllm", "--recover").stdout

    space.lwsctl("disable", "lws/vllm", "--yes")
    assert json.loads(space.kubectl("get", "lws", "vllm", "-o", "jsonpath={.spec}")) == json.loads(original)
    controller.stop()
