"""What lwsctl relies on LeaderWorkerSet to do. The stand-in must do the same as the real controllers."""

from lwsctl.kube.resources import CONTROLLER_REVISIONS, NODES, PODS
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.owners.lws_labels import (
    LWS_EXCLUSIVE_TOPOLOGY,
    LWS_GROUP_INDEX,
    LWS_NAME,
    LWS_REVISION,
    LWS_WORKER_INDEX,
    RECREATE_GROUP,
)
from lwsctl.owners.lws_revisions import resembles_spec, versioned_part
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.sandbox import shapes
from lwsctl.sandbox.jobs import NODE_FAULT
from tests.support.groups import crashing
from tests.support.waiting import eventually


def test_groups_come_up_with_their_labels_and_a_status(space):
    space.apply("vllm", 3, replicas=2, group={"leaderTemplate": space.template("app:leader")})
    gangs = space.wait_for_versions("vllm", "1+leader", "1+leader")
    worker = gangs[1].pods[2].metadata
    assert (worker.name, worker.labels[LWS_GROUP_INDEX], worker.labels[LWS_WORKER_INDEX]) == ("vllm-1-2", "1", "2")
    assert worker.labels[LWS_REVISION] == space.get(STATEFUL_SETS, "vllm").metadata.labels[LWS_REVISION]
    eventually(lambda: space.get(LEADER_WORKER_SETS, "vllm").status.ready_replicas == 2)

    (stored,) = space.all(
        CONTROLLER_REVISIONS, f"{LWS_NAME}=vllm,{LWS_REVISION},!{LWS_WORKER_INDEX},!{LWS_GROUP_INDEX}"
    )
    assert resembles_spec(versioned_part(stored.data["spec"]), space.get(shapes.LEADER_WORKER_SETS, "vllm")["spec"])


def test_under_leader_ready_the_workers_wait_for_their_leader(space):
    space.apply("waits", 2, space.template("app:never-ready"), startupPolicy="LeaderReady")
    space.apply("runs", 2, startupPolicy="LeaderReady")
    space.wait_for_versions("runs", "1")
    assert list(space.gangs("waits")[0].pods) == [0]


def test_a_crashing_group_is_recreated_and_its_previous_log_says_why(space):
    space.apply("job", 3, space.template("app:rank-crash", annotations=crashing(2)))
    first = eventually(lambda: space.get(PODS, "job-0")).metadata.uid
    eventually(lambda: "CUDA out of memory" in space.kubectl("logs", "job-0-2", "--previous", check=False).stdout)
    eventually(lambda: space.get(PODS, "job-0").metadata.uid != first)
    assert "job-0-2" in eventually(lambda: space.events(RECREATE_GROUP))[0].text


def test_without_a_restart_policy_the_ranks_restart_in_place(space):
    space.apply("job", 2, space.template("app:rank-crash", annotations=crashing(1)), group={"restartPolicy": "None"})
    first = eventually(lambda: space.get(PODS, "job-0")).metadata.uid
    eventually(lambda: "closed by peer" in space.kubectl("logs", "job-0", "--previous", check=False).stdout)
    assert space.get(PODS, "job-0").metadata.uid == first


def test_a_partition_holds_a_rollout_survives_an_apply_and_gives_a_way_back(space):
    space.apply("vllm", 2, replicas=3)
    space.wait_for_versions("vllm", "1", "1", "1")
    space.set_partition("vllm", 2)
    space.apply("vllm", 2, space.template("app:2"), replicas=3)
    old = space.wait_for_versions("vllm", "1", "1", "2")[0].leader
    space.delete(PODS, "vllm-0")
    eventually(lambda: space.get(PODS, "vllm-0").metadata.uid != old.metadata.uid)
    space.wait_for_versions("vllm", "1", "1", "2")

    space.set_partition("vllm", 10000)
    eventually(lambda: "10000" in space.kubectl("get", "sts", "vllm", "-o", "jsonpath={.spec.updateStrategy}"))
    space.delete(PODS, "vllm-2", propagation="Foreground")
    space.apply("vllm", 2, space.template("app:2"), replicas=4)
    space.wait_for_versions("vllm", "1", "1", "1", "1")

    space.set_partition("vllm", 0)
    space.wait_for_versions("vllm", "2", "2", "2", "2")
    own = f"{LWS_NAME}=vllm,!{LWS_WORKER_INDEX},!{LWS_GROUP_INDEX}"
    eventually(lambda: len(space.all(CONTROLLER_REVISIONS, own)) == 1)


def test_a_surge_group_stays_while_a_rollout_is_held_and_goes_at_its_end(space):
    rolling = {"maxSurge": 1, "maxUnavailable": 1}
    space.apply("vllm", 2, replicas=2, rolling=rolling)
    space.wait_for_versions("vllm", "1", "1")
    space.set_partition("vllm", 10000)
    space.apply("vllm", 2, space.template("app:2"), replicas=2, rolling=rolling)
    space.wait_for_versions("vllm", "1", "1", "1")
    space.set_partition("vllm", 0)
    space.wait_for_versions("vllm", "2", "2")


def test_exclusive_topology_gives_each_group_a_rack(space):
    for rack in ("r0", "r1"):
        space.add_rack(rack, 2)
    space.apply("vllm", 2, space.template(gpus=1), replicas=2, annotations={LWS_EXCLUSIVE_TOPOLOGY: "rack"})
    gangs = space.wait_for_versions("vllm", "1", "1").values()
    assert sorted([{pod.spec.node_name.split("-")[1] for pod in gang.pods.values()} for gang in gangs], key=min) == [
        {"r0"},
        {"r1"},
    ]


def test_a_faulty_node_crashes_what_lands_on_it_and_the_log_vanishes_with_the_pod(space):
    space.patch(NODES, space.add_node(), {"metadata": {"annotations": {NODE_FAULT: "ecc"}}})
    space.add_statefulset("job", 1, space.template(gpus=1))
    eventually(lambda: "uncorrectable ECC" in space.kubectl("logs", "job-0", "--previous", check=False).stdout)
    # The log goes only a moment before the pod does, so the pod is held.
    space.patch(PODS, "job-0", {"metadata": {"finalizers": ["example.com/hold"]}})
    space.delete(PODS, "job-0")
    eventually(lambda: "unable to retrieve container logs" in space.kubectl("logs", "job-0", check=False).stdout)
    space.patch(PODS, "job-0", {"metadata": {"finalizers": None}})
