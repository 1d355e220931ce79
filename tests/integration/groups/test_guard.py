from lwsctl.kube.resources import CONTROLLER_REVISIONS, PODS
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.owners.lws_revisions import own_revisions_scope
from lwsctl.rollouts.guard.state import HELD
from lwsctl.workloads.labels import ROLLOUT
from lwsctl.workloads.settings import GUARD, SOAK
from tests.support.caches import state_of
from tests.support.groups import ReadyGroups, crashing
from tests.support.waiting import eventually

GUARDED = {GUARD.key: "true", SOAK.key: "3s"}


def state(space, name="vllm"):
    return state_of(space.get(LEADER_WORKER_SETS, name))


def at_rest(space):
    return eventually(lambda: (found := state(space)) and found.is_at_rest and found)


def test_bad_versions_stop_at_one_group_and_a_good_one_reaches_all(space, group):
    def apply(template):
        space.apply("vllm", 2, template, replicas=4, annotations=GUARDED)

    space.apply("vllm", 2, replicas=4)
    before = space.wait_for_versions("vllm", *"1111")
    space.start_controller()
    apply(space.template())
    first, ready = at_rest(space).stable_revision, ReadyGroups(space, group, 2)

    crash = space.template("app:rank-crash", annotations=crashing(1, after=1.5))
    for template, cause in (
        (space.template("app:missing"), "ImagePullError"),
        (space.template("app:oom"), "OOMKilled"),
        (crash, "ExitedWithError"),
    ):
        apply(template)
        assert cause in space.lwsctl("rollout", "status", "lws/vllm", expect=3).stdout
        now = space.wait_for_versions("vllm", *"1111")
        assert [now[index].owner for index in range(3)] == [before[index].owner for index in range(3)]
    assert (state(space).failure.rank, state(space).failure.signature) == (1, "GPUOutOfMemory")
    assert "CUDA out of memory" in space.lwsctl("incident", state(space).failure.incident).stdout
    assert "rank 1" in space.json("status", expect=3)["items"][0]["summary"]
    assert "app:rank-crash" in space.kubectl("get", "lws", "vllm", "-o", "jsonpath={.spec}")

    apply(space.template("app:2"))
    space.lwsctl("rollout", "status", "lws/vllm")
    assert space.versions("vllm") == list("2222")
    assert "image: app:rank-crash -> app:2" in space.lwsctl("rollout", "history", "lws/vllm").stdout
    space.lwsctl("rollout", "undo", "lws/vllm")
    assert (space.versions("vllm"), at_rest(space).stable_revision, ready.fewest) == (list("1111"), first, 3)
    assert "lws/vllm  Healthy" in space.lwsctl("rollout", "list").stdout

    def guards_requests():
        return [
            each
            for each in space.requests()
            if each["objectRef"]["resource"] == "leaderworkersets" and each["verb"] != "watch"
        ]

    requests = guards_requests()
    space.delete(PODS, "vllm-0")
    eventually(lambda: space.wait_for_versions("vllm", *"1111")[0].owner != now[0].owner)
    assert guards_requests() == requests


def test_one_replica_goes_back_by_its_template_and_gitops_is_not_fought(space):
    space.start_controller()
    space.apply("vllm", 2, annotations=GUARDED)
    at_rest(space)
    space.wait_for_versions("vllm", "1")
    bad = space.template("app:rank-crash", annotations=crashing(1, after=1.5))
    space.apply("vllm", 2, bad, annotations=GUARDED)
    assert "Git needs the same revert" in space.lwsctl("rollout", "status", "lws/vllm", expect=3).stdout
    space.wait_for_versions("vllm", "1")
    eventually(lambda: "rolled back" in state(space).message)

    space.apply("vllm", 2, bad, annotations=GUARDED)
    eventually(lambda: "put the failed template back" in state(space).message)
    assert space.versions("vllm") == ["1"]


def test_surge_and_a_change_of_size(space):
    def apply(size, image):
        space.apply(
            "vllm",
            size,
            space.template(image),
            replicas=3,
            annotations=GUARDED,
            rolling={"maxSurge": 1, "maxUnavailable": 0},
        )

    space.start_controller()
    apply(2, "app:1")
    at_rest(space)
    space.wait_for_versions("vllm", *"111")
    apply(3, "app:missing")
    space.lwsctl("rollout", "status", "lws/vllm", expect=3)
    shape = (2, 1, True)  # the size, the workers, and whether it is ready
    eventually(
        lambda: (
            [
                (each.size, each.blueprint.pod_set and each.blueprint.pod_set.replicas, each.ready)
                for each in space.gangs("vllm").values()
            ]
            == [shape] * 3
        )
    )
    apply(3, "app:2")
    space.lwsctl("rollout", "status", "lws/vllm")
    assert [len(gang.pods) for gang in space.wait_for_versions("vllm", *"222").values()] == [3] * 3


def test_the_commands_steer_it(space):
    space.start_controller()
    space.apply("vllm", 1, replicas=2, annotations={GUARD.key: "true", SOAK.key: "manual"})
    at_rest(space)
    space.lwsctl("rollout", "upgrade", "lws/vllm", "--image", "app:2", "--no-wait")
    eventually(lambda: state(space).phase == "Paused")
    assert "rolled back" in space.lwsctl("rollout", "abort", "lws/vllm").stdout
    assert space.versions("vllm") == list("11")
    space.lwsctl("rollout", "retry", "lws/vllm", "--no-wait")
    eventually(lambda: state(space).phase == "Paused")
    space.lwsctl("rollout", "resume", "lws/vllm")
    assert space.versions("vllm") == list("22")

    space.lwsctl("rollout", "pause", "lws/vllm")
    assert "is paused" in space.lwsctl("rollout", "upgrade", "lws/vllm", "--image", "app:3", expect=1).stderr
    space.kubectl("annotate", "lws", "vllm", f"{GUARD.key}-")
    space.wait_for_versions("vllm", *"33")
    assert ROLLOUT not in space.get(LEADER_WORKER_SETS, "vllm").metadata.annotations


def test_without_a_controller_status_shows_a_held_template_and_release_lets_it_go(space):
    controller = space.start_controller()
    space.apply("vllm", 1, annotations=GUARDED)
    at_rest(space)
    controller.stop()
    space.apply("vllm", 1, space.template("app:2"), annotations=GUARDED)
    copies = own_revisions_scope(space.get(LEADER_WORKER_SETS, "vllm").metadata)
    eventually(lambda: len(space.all(CONTROLLER_REVISIONS, copies.labels)) == 2)
    assert "nobody is acting" in space.lwsctl("status", expect=3).stdout
    space.lwsctl("rollout", "release", "--all")
    space.lwsctl("rollout", "status", "lws/vllm")
    assert space.versions("vllm") == ["2"]


def test_what_cannot_be_guarded_gets_a_warning_and_is_left_alone(space):
    space.start_controller()
    space.apply("theirs", 1, replicas=2, annotations=GUARDED, rolling={"partition": 1})
    eventually(lambda: any("someone else" in event.text for event in space.events("CannotGuard")))
    theirs = space.get(LEADER_WORKER_SETS, "theirs")
    assert ("someone else" in state_of(theirs).blocked.message, theirs.rolling_update.partition) == (True, 1)

    space.apply("vllm", 1, annotations=GUARDED)
    at_rest(space)
    for _ in range(3):
        eventually(lambda: space.get(LEADER_WORKER_SETS, "vllm").rolling_update.partition == HELD)
        space.set_partition("vllm", 0)
    eventually(lambda: any("keeps resetting" in event.text for event in space.events("CannotGuard")))
    eventually(lambda: space.get(LEADER_WORKER_SETS, "vllm").rolling_update.partition == 0)


def test_a_successor_that_was_restored_from_a_dump_starts_afresh(space):
    space.start_controller()
    space.apply("vllm", 1, annotations=GUARDED)
    old, dump = at_rest(space), space.get(LEADER_WORKER_SETS.decoded_as(dict), "vllm")
    space.kubectl("delete", "lws", "vllm")
    dump["spec"]["leaderWorkerTemplate"]["workerTemplate"] = space.template("app:2")
    space.create(
        LEADER_WORKER_SETS.decoded_as(dict),
        "vllm",
        spec=dump["spec"],
        metadata={"annotations": dump["metadata"]["annotations"]},
    )
    # The real controller may take over its predecessor's pods before they are collected, and roll them.
    space.wait_for_versions("vllm", "2")
    eventually(lambda: (now := at_rest(space)).stable_revision != old.stable_revision and now.uid != old.uid)


def test_an_unguarded_rollout_is_not_done_before_lws_has_seen_an_edit_that_changes_no_image(space):
    space.apply("vllm", 2, replicas=2)
    space.lwsctl("rollout", "status", "lws/vllm")
    space.apply("vllm", 2, space.template(annotations={"edited": "yes"}), replicas=2)
    space.lwsctl("rollout", "status", "lws/vllm")
    assert [pod.metadata.annotations.get("edited") for pod in space.all(PODS)] == ["yes"] * 4

    space.set_partition("vllm", 2)
    space.apply("vllm", 2, space.template("app:2"), replicas=2)
    assert "held" in space.lwsctl("rollout", "status", "lws/vllm", "--image", "app:2", expect=3).stdout
