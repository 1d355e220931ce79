import json
import sys

import pytest
import yaml

from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.kube.resources import PODS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from tests.support import ROOT
from tests.support.cluster import LWSCTL
from tests.support.waiting import eventually

LABEL = "scheduling.x-k8s.io/pod-group"
GATE = {"name": "lwsctl.io/gang"}


def gated(space, *others, **shape):
    return space.template(labels={}, schedulingGates=[GATE, *others], **shape)


def gates(space):
    return {pod.metadata.name: [gate.name for gate in pod.spec.scheduling_gates] for pod in space.all(PODS)}


def groups(space):
    return {group.metadata.name: group.spec.min_member for group in space.all(POD_GROUPS)}


def test_admission_survives_kill_9_after_every_write(space):
    space.add_lws("g", 3, gated(space))
    eventually(lambda: len(gates(space)) == 3)
    kills = 0
    while any(gates(space).values()):
        arguments = ["--kubeconfig", space.sandbox.account_kubeconfig, "-n", space.name]
        process = space.spawn(
            sys.executable, "-m", "tests.support.killer", "1", *arguments, env={"PYTHONPATH": str(ROOT)}
        )
        assert process.wait() == -9
        kills += 1
        if not all(gates(space).values()):
            assert [{pod.metadata.labels.get(LABEL) for pod in space.all(PODS)}] == [set(groups(space))]
    assert (kills >= 8, list(groups(space).values())) == (True, [3])
    space.start_controller()
    space.true_list("g-0", 3)


def test_a_restarted_group_gets_a_new_pod_group_and_the_old_one_goes(space, controller):
    lws = space.add_lws("g", 2, gated(space))
    space.true_list("g-0", 2)
    (first,) = groups(space)
    assert "default-scheduler" in eventually(lambda: space.events("DefaultScheduler"))[0].message
    space.delete(PODS, "g-0", propagation="Foreground")
    eventually(lambda: gates(space) == {"g-0": [GATE["name"]]} and not space.exists(STATEFUL_SETS, "g-0"))
    space.sandbox.add_workers(lws, 0)
    leader = space.true_list("g-0", 2)["members"][0]
    eventually(lambda: groups(space) == {f"g-0-{leader['uid'][:8]}": 2})
    assert first not in groups(space)


def test_scaling_a_replacement_and_kueues_gate(space):
    space.start_controller("--default-scheduler-has-coscheduling")
    space.add_statefulset("queued", 1, gated(space, {"name": "kueue.x-k8s.io/admission"}))
    name = f"train-{space.add_statefulset('train', 2, gated(space)).metadata.uid[:8]}"
    space.true_list("train", 2)
    space.patch(STATEFUL_SETS, "train", {"spec": {"replicas": 3}})
    space.delete(PODS, "train-0")
    space.true_list("train", 3)
    assert (groups(space)[name], len(space.all(PODS, f"{LABEL}={name}"))) == (3, 3)
    eventually(lambda: gates(space)["queued-0"] == ["kueue.x-k8s.io/admission"] and space.events("Admitted"))
    assert space.events("DefaultScheduler") == []


@pytest.mark.parametrize(
    "policy",
    [{"startupPolicy": "LeaderReady"}, {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": "r"}}],
)
def test_a_leader_that_comes_first_goes_alone(space, controller, policy):
    lws = space.add_lws("g", 3, gated(space, annotations={"lwsctl.io/deliver": "true"}), workers=False, **policy)
    eventually(lambda: space.get(PODS, "g-0").status.pod_ip)
    space.sandbox.add_workers(lws, 0)
    space.true_list("g-0", 3)
    assert (list(groups(space).values()), len(space.all(PODS, LABEL))) == ([2], 2)
    eventually(lambda: bool(space.events("LeaderWaitsForWorkers")) == ("startupPolicy" in policy))


def test_what_cannot_be_a_gang_is_let_through_and_half_a_gang_is_warned_of(space, controller):
    space.add_statefulset("ordered", 2, gated(space), podManagementPolicy="OrderedReady")
    space.create(PODS, "stray", spec=gated(space)["spec"])
    space.add_lws("half", 2, gated(space), leader=space.template())
    space.add_lws("mixed", 2, gated(space), leader=gated(space, schedulerName="other"))
    eventually(lambda: len(gates(space)) == 7 and not any(gates(space).values()))
    assert not [name for name in groups(space) if name.startswith("ordered")]
    for reason in ("OrderedReady", "NotInAGang", "GateOnOneTemplate", "MixedSchedulers"):
        assert eventually(lambda reason=reason: space.events(reason))[0].type == "Warning"


def test_a_labelled_statefulset_gets_a_pod_group_unless_the_user_has_one(space, controller):
    theirs = space.create(POD_GROUPS, "theirs", spec={"minMember": 9})
    for name in ("theirs", "ours"):
        space.add_statefulset(name, 2, space.template(labels={}))
        space.patch(STATEFUL_SETS, name, {"metadata": {"labels": {LABEL: name}}})
    eventually(lambda: groups(space) == {"theirs": 9, "ours": 2} and space.events("PodGroupConflict"))
    for name in ("theirs", "ours"):
        space.delete(STATEFUL_SETS, name)
    eventually(lambda: space.all(POD_GROUPS) == [theirs])


def test_release_admits_with_the_controller_down(space):
    space.add_lws("g", 2, gated(space))
    space.add_lws("partial", 2, gated(space), workers=False)
    space.create(PODS, "stray", spec=gated(space)["spec"])
    eventually(lambda: len(gates(space)) == 4)
    for mode in ("client", "server"):
        assert "released 2 pods" in space.lwsctl("gang", "release", "g-0", f"--dry-run={mode}").stdout
    assert (all(gates(space).values()), groups(space)) == (True, {})
    assert "was not found" in space.lwsctl("gang", "release", "typo", expect=1).stderr
    assert "partial-0 stays gated: it waits for 1 more" in space.lwsctl("gang", "release", "--all", expect=1).stderr
    assert [name for name, held in gates(space).items() if held] == ["partial-0"]
    space.lwsctl("gang", "release", "partial-0", "--ungrouped")
    assert (any(gates(space).values()), len(space.all(PODS, LABEL))) == (False, 2)


def test_each_group_is_delivered_its_own_list_and_loses_it_when_incomplete(space, controller):
    def delivered(name):
        return space.get(PODS, name).metadata.annotations.get("lwsctl.io/peers")

    space.add_lws("g", 2, space.template(annotations={"lwsctl.io/deliver": "true"}), replicas=2)
    for gang in ("g-0", "g-1"):
        peers = space.true_list(gang, 2)
        eventually(lambda peers=peers: all(json.loads(delivered(m["name"]) or "0") == peers for m in peers["members"]))
    space.delete(STATEFUL_SETS, "g-0")
    eventually(lambda: delivered("g-0") is None)
    assert delivered("g-1")


def test_gangs_are_listed_and_described_without_a_controller(space):
    space.add_lws("good", 2, space.template(labels={}))
    space.add_lws("bad", 2, space.template("app:missing"), leader=space.template())
    watcher = space.spawn(*LWSCTL, "gang", "list", "-w")
    rows = [["bad-0", "2", "2", "1", "yes", "ImagePullError"], ["good-0", "2", "2", "2", "yes", "-"]]
    eventually(lambda: [line.split() for line in watcher.stdout.splitlines()[-2:]] == rows)
    assert watcher.stop() == 0
    tree = space.lwsctl("gang", "describe", "bad-0", expect=3).stdout
    for shown in (
        "├─ 0 bad-0: Healthy",
        "└─ 1 bad-0-1: ImagePullError",
        "node gpu-0, IP 198.18.",
        "NICs 0=",
        "not ready",
    ):
        assert shown in tree
    items = json.loads(space.lwsctl("gang", "list", "-o", "json").stdout)["items"]
    assert [(item["name"], item["complete"], item["optedIn"]) for item in items] == [
        ("bad-0", True, True),
        ("good-0", True, False),
    ]


def apply_example(space, name):
    """Applies it strictly, and makes an LWS's StatefulSets, which checks its pod templates too."""
    for document in yaml.safe_load_all((ROOT / "examples" / name).read_text()):
        if document["kind"] != "LeaderWorkerSet":
            space.kubectl("create", "--validate=strict", "-f", "-", stdin=json.dumps(document))
            continue
        for template in (value for key, value in document["spec"]["leaderWorkerTemplate"].items() if key != "size"):
            probe = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "probe"}, "template": template}
            space.kubectl("create", "--validate=strict", "--dry-run=server", "-f", "-", stdin=json.dumps(probe))
        document["metadata"]["namespace"] = space.name
        space.sandbox.add_lws(document)


@pytest.mark.parametrize(
    ("name", "gang", "size"), [("mpi-on-lws.yaml", "mpi-1", 2), ("torchrun-on-statefulset.yaml", "train", 2)]
)
def test_the_examples_come_up_without_a_warning(space, controller, name, gang, size):
    space.add_node(gpus=32)
    apply_example(space, name)
    space.true_list(gang, size)
    assert [
        entry for entry in controller.logged("") if entry["level"] == "warning" and "Insufficient" not in entry["event"]
    ] == []


def test_the_gang_scheduled_example_is_admitted_for_the_plugins_scheduler(space, controller):
    apply_example(space, "gang-scheduled-lws.yaml")
    eventually(lambda: len(space.all(PODS, LABEL)) == 6 and not any(gates(space).values()))
    assert [(each.spec.min_member, each.spec.schedule_timeout_seconds) for each in space.all(POD_GROUPS)] == [
        (3, 120)
    ] * 2
    assert [entry for entry in controller.logged("") if entry["level"] == "warning"] == []


def test_the_rolling_service_example_is_valid(space):
    space.lwsctl("rollout", "start", "-f", ROOT / "examples/rolling-service.yaml", "--dry-run=server")
    assert space.kubectl("apply", "--dry-run=server", "-f", ROOT / "examples/rolling-service.yaml")


def test_the_init_container_example_works_with_only_its_role(space):
    space.add_node(gpus=32)
    apply_example(space, "init-container.yaml")
    pod = eventually(lambda: space.get(PODS.decoded_as(dict), "pretrain-1-1"))
    command = [
        word.replace("/etc/peers", str(space.folder)) for word in pod["spec"]["initContainers"][0]["command"][1:]
    ]
    environment = space.in_cluster(space.sandbox.token_for(space.name, "pretrain"))
    environment |= {"POD_UID": pod["metadata"]["uid"], "LWS_LEADER_ADDRESS": f"pretrain-1.pretrain.{space.name}"}
    init = space.spawn(*LWSCTL, *command, env=environment)
    eventually(lambda: "Waiting for ConfigMap" in init.stderr)
    space.start_controller()
    assert init.wait() == 0
    leader = space.true_list("pretrain-1", 2)["members"][0]
    assert f"MASTER_ADDR={leader['podIP']}\nNNODES=2\nNODE_RANK=1\n" in (space.folder / "env").read_text()
    late = space.lwsctl("peers", "pretrain-1", "--timeout", "1s", env={"POD_UID": "successor"}, expect=1)
    assert "predecessor" in late.stderr
