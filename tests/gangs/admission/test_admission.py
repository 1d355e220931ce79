from datetime import UTC, datetime

import pytest

from lwsctl.kube import Conflict, Forbidden, ServerError
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.runtime import Change
from tests.support.gang_world import GangWorld
from tests.support.manifests import THEN, pod_of, recorded, statefulset

GATE, LABEL = "lwsctl.io/gang", "scheduling.x-k8s.io/pod-group"
GATED = {"gates": [GATE]}


def lws_of(leaders, annotations=None, **spec):
    owner = leaders["metadata"]["ownerReferences"][0]
    metadata = {"name": owner["name"], "namespace": "default", "uid": owner["uid"], "annotations": annotations or {}}
    templates = {"workerTemplate": leaders["spec"]["template"]}
    return {"kind": "LeaderWorkerSet", "metadata": metadata, "spec": {"leaderWorkerTemplate": templates} | spec}


@pytest.fixture
def objects():
    found = recorded("lws-gated")
    return found | {"lws": lws_of(found["StatefulSet", "gated"])}


def world_of(objects):
    return GangWorld(*objects.values(), default_scheduler_ok=True)


def plain(replicas=2, **shape):
    owner = statefulset(replicas=replicas, **GATED | shape)
    world = GangWorld(owner, *(pod_of(owner, rank, on="") for rank in range(replicas)), default_scheduler_ok=True)
    world.owner = owner
    return world


def moves(writes):
    def word(write):
        if write.resource == "podgroups":
            return f"{write.verb} group{f' of {write.result.spec.min_member}' if write.result else ''}"
        return f"{'lift' if 'spec' in write.body else 'label'} {write.key.partition('/')[2]}"

    return [word(write) for write in writes if write.resource != "configmaps"]


def warnings(world):
    return [note.reason for note in world.recorder.notes if note.type == "Warning"]


NAMES = ["gated-0", "gated-0-1", "gated-0-2"]
WHOLE = ["create group of 3", *(f"label {name}" for name in NAMES), *(f"lift {name}" for name in NAMES)]


def test_the_group_is_made_then_all_are_labelled_then_only_our_gate_is_lifted(objects):
    objects["Pod", "gated-0-1"]["spec"]["schedulingGates"].append({"name": "kueue.x-k8s.io/admission"})
    world = world_of(objects)
    assert moves(world.sync("gated-0")) == WHOLE
    (group,), leader = world.pod_groups.list(), world.pods.get("default", "gated-0")
    assert group.metadata.name == f"gated-0-{leader.metadata.uid[:8]}"
    assert (group.metadata.controller.uid, group.metadata.managed) == (leader.metadata.uid, True)
    assert {pod.metadata.labels[LABEL] for pod in world.pods.list()} == {group.metadata.name}
    assert [gate.name for pod in world.pods.list() for gate in pod.spec.scheduling_gates] == [
        "kueue.x-k8s.io/admission"
    ]
    assert (world.sync("gated-0"), warnings(world)) == ([], [])


def test_a_stale_cache_repeats_no_write(objects):
    world = world_of(objects)
    for _ in range(2):
        world.reconciler.sync_gang("default/gated-0")
    assert moves(world.api.writes) == WHOLE


@pytest.mark.parametrize("done", range(6))
def test_a_crash_between_any_two_writes_is_finished_by_the_successor(objects, done):
    world = world_of(objects)
    world.api.reply("patch", PODS, *[None] * done, ServerError())
    with pytest.raises(ServerError):
        world.sync("gated-0")
    world.restart()
    assert moves(world.sync("gated-0")) == WHOLE[1 + done :]


def test_no_gate_is_lifted_if_a_label_could_not_be_set(objects):
    world = world_of(objects)
    world.api.reply("patch", PODS, None, None, Conflict())
    with pytest.raises(Conflict):
        world.sync("gated-0")
    assert all(pod.spec.scheduling_gates for pod in world.pods.list())


def test_a_refused_config_map_leaves_no_pod_gated(objects):
    world = world_of(objects)
    world.api.reply("create", CONFIG_MAPS, Forbidden("quota"))
    with pytest.raises(Forbidden):
        world.sync("gated-0")
    assert moves(world.api.writes) == WHOLE


@pytest.mark.parametrize(
    "absent", ["lws", ("StatefulSet", "gated"), ("StatefulSet", "gated-0"), ("Pod", "gated-0-2"), ("Pod", "gated-0")]
)
def test_any_cache_miss_means_wait(objects, absent):
    late = objects.pop(absent)
    world = world_of(objects)
    first = moves(world.sync("gated-0"))
    assert first in ([], WHOLE[:1])
    world.add(late)
    assert first + moves(world.sync("gated-0")) == WHOLE


def test_a_predecessor_of_the_lws_does_not_tell_the_policy(objects):
    objects["lws"]["metadata"]["uid"] = "older"
    assert moves(world_of(objects).sync("gated-0")) == []


def test_a_long_wait_is_not_silent(objects):
    del objects["Pod", "gated-0-2"]
    world = world_of(objects)
    born = datetime.fromisoformat(objects["Pod", "gated-0"]["metadata"]["creationTimestamp"]).astimezone(UTC)
    world.sync("gated-0", seconds_later=(born - world.clock.now()).total_seconds())
    assert warnings(world) == []
    world.sync("gated-0", seconds_later=world.result.seconds)
    assert "gated-0-2" in world.recorder.notes[-1].message


def test_each_incarnation_has_a_group_of_its_own_and_never_takes_old_workers(objects):
    world = world_of(objects)
    world.sync("gated-0")
    objects["Pod", "gated-0"]["metadata"] |= {"uid": "successor", "resourceVersion": "9000000"}
    world.add(objects["Pod", "gated-0"])
    assert moves(world.sync("gated-0")) == ["create group of 3"]
    assert world.pod_groups.get("default", "gated-0-successo")


LEADER_FIRST = [
    {"startupPolicy": "LeaderReady"},
    {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}},
]


@pytest.mark.parametrize("policy", LEADER_FIRST)
def test_a_leader_that_must_come_first_goes_alone_and_the_workers_form_the_gang(objects, policy):
    objects["lws"] = lws_of(objects["StatefulSet", "gated"], **policy)
    later = [objects.pop(key) for key in (("StatefulSet", "gated-0"), ("Pod", "gated-0-1"), ("Pod", "gated-0-2"))]
    world = world_of(objects)
    assert moves(world.sync("gated-0")) == ["lift gated-0"]
    assert world.sync("gated-0") == []
    world.add(*later)
    assert moves(world.sync("gated-0")) == [
        "create group of 2",
        "label gated-0-1",
        "label gated-0-2",
        "lift gated-0-1",
        "lift gated-0-2",
    ]
    assert LABEL not in world.pods.get("default", "gated-0").metadata.labels
    assert warnings(world) == []


@pytest.mark.parametrize("how", ["annotation", "init container", None])
def test_a_leader_that_would_wait_for_the_list_under_leader_ready_gets_a_warning(how):
    objects = recorded("lws-gated-leader-ready")
    lws = lws_of(objects["StatefulSet", "leaderready"], startupPolicy="LeaderReady")
    if how == "annotation":
        objects["Pod", "leaderready-0"]["metadata"]["annotations"]["lwsctl.io/deliver"] = "true"
    elif how:
        lws["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["initContainers"] = [
            {"args": ["peers", "--wait"]}
        ]
    world = world_of(objects | {"lws": lws})
    assert "lift leaderready-0" in moves(world.sync("leaderready-0"))
    assert warnings(world) == ["LeaderWaitsForWorkers"] * bool(how)


@pytest.mark.parametrize(
    ("ungated", "expected"),
    [
        ([("Pod", "gated-0"), ("StatefulSet", "gated")], "create group of 2"),
        ([("Pod", "gated-0-1"), ("Pod", "gated-0-2"), ("StatefulSet", "gated-0")], "create group of 1"),
    ],
)
def test_a_gate_on_one_template_admits_those_pods_with_a_warning(objects, ungated, expected):
    for key in ungated:
        objects[key]["spec"].get("template", objects[key])["spec"]["schedulingGates"] = []
    world = world_of(objects)
    assert moves(world.sync("gated-0"))[0] == expected
    assert not any(pod.spec.scheduling_gates for pod in world.pods.list())
    assert warnings(world) == ["GateOnOneTemplate"]


@pytest.mark.parametrize(
    ("schedulers", "expected"),
    [("aaa", []), ("aab", ["MixedSchedulers"]), (["default-scheduler"] * 3, ["DefaultScheduler"])],
)
def test_schedulers_that_cannot_place_a_gang_get_a_warning(objects, schedulers, expected):
    for name, scheduler in zip(NAMES, schedulers, strict=True):
        objects["Pod", name]["spec"]["schedulerName"] = scheduler
    world = GangWorld(*objects.values())
    assert (moves(world.sync("gated-0")), warnings(world)) == (WHOLE, expected)


def renewed(world, ordinal):
    pod = pod_of(world.owner, ordinal, on="")
    pod["metadata"] |= {"uid": "renewed", "resourceVersion": "9000000"}
    world.add(pod)


def test_a_replacement_joins_the_running_group_and_scaling_updates_it():
    world = plain()
    world.sync()
    renewed(world, 1)
    assert moves(world.sync()) == ["label train-1", "lift train-1"]
    for replicas, minimum in ((5, 5), (0, 1)):
        world.add(statefulset(replicas=replicas, **GATED))
        assert moves(world.sync()) == [f"patch group of {minimum}"]


def test_members_that_came_in_without_the_gate_are_not_waited_for():
    world = GangWorld.plain(3)
    world.add(owner := statefulset(replicas=3, **GATED))
    world.owner = owner
    renewed(world, 2)
    assert moves(world.sync()) == ["create group of 1", "label train-2", "lift train-2"]


def test_pods_gated_before_an_opt_out_are_still_let_through_and_keep_their_group():
    world = plain()
    world.add(statefulset(labels={}))
    assert list(world.triggers.pod(Change(None, world.pods.get("default", "train-0")))) == ["default/train"]
    assert moves(world.sync())[-2:] == ["lift train-0", "lift train-1"]
    assert world.sync() == []
    for name in ("train-0", "train-1"):
        world.pods.remove("default", name)
    assert moves(world.sync()) == ["delete group"]


@pytest.mark.parametrize(
    ("shape", "warning"),
    [
        ({"podManagementPolicy": "OrderedReady"}, "OrderedReady"),
        ({"selector": {"matchLabels": {LABEL: "x"}}}, "PodGroupLabelInSelector"),
    ],
)
def test_what_cannot_be_a_gang_is_let_through_with_a_warning(shape, warning):
    world = plain(**shape)
    assert (moves(world.sync()), warnings(world)) == (["lift train-0", "lift train-1"], [warning])


def test_without_the_crd_pods_stay_gated_until_it_comes():
    world = plain()
    world.has_crd = False
    assert (moves(world.sync()), world.result is not None) == ([], True)
    assert "podgroups.scheduling.x-k8s.io" in world.recorder.notes[0].message
    world.has_crd = True
    assert moves(world.sync())[-1] == "lift train-1"


def test_a_pod_group_that_is_not_ours_is_neither_used_nor_changed_nor_deleted():
    world = plain()
    world.pod_groups.add({"metadata": {"name": "train-uid-trai", "namespace": "default", "uid": "theirs"}})
    assert (moves(world.sync()), warnings(world)) == ([], ["PodGroupConflict"])
    world.statefulsets.remove("default", "train")
    assert moves(world.sync()) == []


@pytest.mark.parametrize(("label", "expected"), [("train", ["create group of 2", "delete group"]), ("theirs", [])])
def test_without_the_gate_only_a_label_of_its_own_name_gets_a_group(label, expected):
    owner = statefulset(labels={})
    owner["metadata"]["labels"] = {LABEL: label}
    world = GangWorld(owner)
    world.pod_groups.add({"metadata": {"name": "theirs", "namespace": "default"}})
    made = moves(world.sync())
    world.statefulsets.remove("default", "train")
    assert made + moves(world.sync()) == expected


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("2m", 120), ("0", None), ("soon", None), ("", None)])
def test_the_schedule_timeout(text, seconds):
    world = plain(annotations={"lwsctl.io/schedule-timeout": text})
    world.sync()
    assert world.pod_groups.list()[0].spec.schedule_timeout_seconds == seconds
    assert warnings(world) == ([] if seconds else ["InvalidAnnotation"])


def test_a_long_name_still_fits_a_label():
    world = GangWorld(statefulset("x" * 60, **GATED))
    world.sync("x" * 60)
    assert len(world.pod_groups.list()[0].metadata.name) == 63


def test_nothing_is_admitted_for_a_dying_owner():
    world = plain()
    world.owner["metadata"]["deletionTimestamp"] = THEN
    world.add(world.owner)
    assert world.sync() == []


@pytest.mark.parametrize(("kind", "lifted"), [("Job", True), (None, True), ("StatefulSet", False)])
def test_a_gated_pod_is_a_stray_only_by_its_own_reference(kind, lifted):
    pod = pod_of(statefulset("uncached", **GATED), 0, on="")
    pod["metadata"]["ownerReferences"] = [{"kind": kind, "name": "uncached", "controller": True}] if kind else []
    world = GangWorld(pod)
    world.reconciler.release_stray("default/uncached-0")
    assert (moves(world.api.writes), warnings(world)) == (["lift uncached-0"] * lifted, ["NotInAGang"] * lifted)
