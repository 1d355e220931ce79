"""The guard on manifests as people write them, and beside the tools that apply those."""

import json
import random

import pytest

from lwsctl.kube.resources import CONTROLLER_REVISIONS
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.rollouts.guard.history import GUARDED
from lwsctl.workloads.labels import ROLLOUT
from lwsctl.workloads.settings import GUARD, SOAK
from tests.support import DATA
from tests.support.caches import state_of
from tests.support.groups import crashing
from tests.support.real_shapes import SHAPES
from tests.support.waiting import eventually

QUICK = {GUARD.key: "true", SOAK.key: "0s"}


def state(space, name="vllm"):
    return state_of(space.get(LEADER_WORKER_SETS, name))


def at_rest(space, name="vllm"):
    def check():
        lws = space.get(LEADER_WORKER_SETS, name)
        found = state_of(lws)
        return found and found.is_at_rest and found.observed_generation == lws.metadata.generation and found

    return eventually(check)


def send(space, verb, manifest):
    space.kubectl(*verb.split(), "-f", "-", stdin=json.dumps(manifest))


def helm_applies(space, manifest):
    send(space, "apply --server-side --field-manager=helm", manifest)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_real_shape_takes_a_good_version_rejects_a_bad_one_and_is_undone(space, shape):
    def apply(tag):
        parts = shape(space, tag)
        helm_applies(
            space, space.manifest("vllm", **parts | {"annotations": QUICK | parts.get("annotations", {})}, replicas=2)
        )

    for rack in "ab":
        space.add_rack(rack, 1)
    space.start_controller()
    apply("1")
    space.wait_for_versions("vllm", *"11")
    at_rest(space)
    apply("2")
    space.lwsctl("rollout", "status", "lws/vllm")
    apply("missing")
    space.lwsctl("rollout", "status", "lws/vllm", expect=3)
    space.wait_for_versions("vllm", *"22")
    for tag in "21":
        space.lwsctl("rollout", "undo", "lws/vllm")
        assert space.versions("vllm") == [tag] * 2
    apply("3")  # without force
    space.wait_for_versions("vllm", *"33")


def generated_template(space, chance, number):
    """Values that Go leaves out, escapes or rewrites."""
    text = "".join(chance.choices(["&&", "<", ">", "é", "推", "\u2028", "\\", '"', " ", "😀"], k=6))
    zeroes = {"hostIPC": False, "hostPID": False, "automountServiceAccountToken": False, "priorityClassName": ""}
    template = space.template(f"app:{number}", **dict(chance.sample(sorted(zeroes.items()), 2)))
    requests = {"cpu": chance.choice(["0.5", "1000m", "0"]), "memory": chance.choice(["1024Mi", "0.5Gi", "1e6"])}
    extras = {
        "args": [text, ""],
        "stdin": False,
        "env": [{"name": "A", "value": chance.choice(["", text])}],
        "resources": {"requests": requests},
        "readinessProbe": {"tcpSocket": {"port": 80}, "initialDelaySeconds": 0},
        "fieldOfALaterRelease": {"a": 0},
    }
    template["spec"]["containers"][0] |= dict(chance.sample(sorted(extras.items()), 4))
    return template


def test_every_generated_template_is_one_revision_that_can_be_returned_to(space):
    chance, revisions = random.Random(1), []
    space.start_controller()
    for number in range(6):
        manifest = space.manifest("vllm", 1, generated_template(space, chance, number), annotations=QUICK)
        send(space, "apply --validate=false", manifest)
        space.wait_for_versions("vllm", str(number))
        revisions.append(at_rest(space).stable_revision)
    history = space.json("rollout", "history", "lws/vllm")["items"]
    assert [(each["revision"], each["current"]) for each in history] == [
        (each, each == revisions[-1]) for each in revisions
    ]
    for revision in revisions[:-1]:
        space.lwsctl("rollout", "undo", "lws/vllm", "--to-revision", revision, "--no-wait")
        assert at_rest(space).stable_revision == revision


def test_a_write_back_leaves_no_conflict_and_no_field_behind_and_ends_with_the_revert_in_git(space):
    def apply(size, image, **annotations):
        template = space.template(image, annotations=annotations)
        helm_applies(space, space.manifest("vllm", size, template, replicas=2, annotations=QUICK))

    space.start_controller()
    apply(2, "app:1", dropped="later")
    space.wait_for_versions("vllm", *"11")
    at_rest(space)
    apply(4, "app:missing")
    space.lwsctl("rollout", "status", "lws/vllm", expect=3)
    eventually(lambda: "rolled back to" in state(space).message)
    assert [each.blueprint.pod_set.replicas for each in space.wait_for_versions("vllm", *"11").values()] == [1, 1]
    assert space.json("status", expect=3)["items"][0]["summary"].startswith("rolled back, and all groups serve")

    apply(2, "app:1", dropped="later")
    at_rest(space)
    apply(2, "app:2")
    space.wait_for_versions("vllm", *"22")
    assert "dropped" not in json.dumps(space.get(LEADER_WORKER_SETS.decoded_as(dict), "vllm")["spec"])


def test_a_failure_outlasts_kubectl_replace_and_release_ships_no_failed_version(space):
    controller = space.start_controller()
    space.apply("vllm", 1, replicas=3, annotations=QUICK)
    before = space.wait_for_versions("vllm", *"111")
    at_rest(space)
    bad = space.manifest("vllm", 1, space.template("app:missing"), replicas=3, annotations=QUICK)
    send(space, "replace", bad)
    failed = eventually(lambda: (found := state(space)) and "rolled back" in found.message and found)
    send(space, "replace", bad)
    again = eventually(lambda: (found := state(space)) and "rolled back" in found.message and found)
    assert (again.failure, again.started, again.stable_revision) == (failed.failure, failed.started, before[0].revision)

    controller.stop()
    assert "written back" in space.lwsctl("rollout", "release", "lws/vllm").stdout
    space.lwsctl("rollout", "status", "lws/vllm")
    after = space.wait_for_versions("vllm", *"111")
    assert [after[index].owner for index in (0, 1)] == [before[index].owner for index in (0, 1)]


def test_scaling_while_the_canary_waits_spreads_nothing_and_restarts_nothing(space):
    space.start_controller()
    space.apply("vllm", 1, replicas=2, annotations={GUARD.key: "true", SOAK.key: "manual"})
    space.wait_for_versions("vllm", *"11")
    at_rest(space)
    space.lwsctl("rollout", "upgrade", "lws/vllm", "--image", "app:2", "--no-wait")
    eventually(lambda: state(space).phase == "Paused")
    space.kubectl("scale", "lws/vllm", "--replicas=5")
    first = space.wait_for_versions("vllm", *"12111")[0].owner
    space.kubectl("scale", "lws/vllm", "--replicas=1")
    eventually(lambda: "scaled away" in state(space).message)
    assert space.wait_for_versions("vllm", "1")[0].owner == first
    space.lwsctl("rollout", "resume", "lws/vllm")
    assert space.versions("vllm") == ["2"]


def test_a_guard_that_cannot_act_says_so_everywhere(space):
    space.start_controller()
    space.apply("vllm", 1, annotations=QUICK)
    at_rest(space)
    policy = json.loads((DATA / "deny-copies.json").read_text().replace("NAMESPACE", space.name))
    send(space, "apply", policy)
    probe = {"metadata": {"name": "probe", "labels": {GUARDED: "x"}}, "revision": 1, "data": {}}
    probe |= {"apiVersion": "apps/v1", "kind": "ControllerRevision"}
    eventually(
        lambda: space.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(probe), check=False).returncode
    )

    space.apply("vllm", 1, space.template("app:2"), annotations=QUICK)
    for command in (("rollout", "status", "lws/vllm"), ("status",), ("doctor",)):
        assert "no copies here" in " ".join(space.lwsctl(*command, expect=3).stdout.split())
    assert eventually(lambda: space.events("CannotGuard"))
    send(space, "delete", policy)
    space.wait_for_versions("vllm", "2")
    assert at_rest(space).blocked is None


def test_a_version_that_can_never_be_placed_fails_at_once_and_costs_no_group(space):
    space.add_rack("a", 2)
    space.start_cluster_wide_controller()
    space.apply("vllm", 2, space.placed_template(), annotations=QUICK)
    before = space.wait_for_versions("vllm", "1")
    at_rest(space)
    space.apply("vllm", 2, space.placed_template("app:2", gpus=16), annotations=QUICK)
    assert "needs 16 GPUs on one node" in space.lwsctl("rollout", "status", "lws/vllm", expect=3).stdout
    assert space.gangs("vllm")[0].owner == before[0].owner


def test_a_gpu_fault_on_every_node_fails_the_version_and_a_revert_ends_the_restart_loop(space):
    annotations = {GUARD.key: "true", SOAK.key: "1m"}
    space.start_controller()
    space.apply("vllm", 2, replicas=2, annotations=annotations)
    space.wait_for_versions("vllm", *"11")
    at_rest(space)
    faulty = space.template("app:rank-crash", annotations=crashing(1, after=1, how="ecc"))
    space.apply("vllm", 2, faulty, replicas=2, annotations=annotations)
    assert "GPUFault" in space.lwsctl("rollout", "status", "lws/vllm", expect=3).stdout
    space.apply("vllm", 2, replicas=2, annotations=annotations)
    space.wait_for_versions("vllm", *"11")
    at_rest(space)
    assert space.json("status")["items"][0]["phase"] == "Healthy"


def test_what_the_last_release_stored_opens_whole(space):
    """With an `&` in a copy, which that release could not patch."""
    stored = json.loads((DATA / "released" / "guard.json").read_text())
    space.apply("vllm", 1, space.template("app:2"), annotations={SOAK.key: "0s"})
    revision = space.wait_for_versions("vllm", "2")[0].revision
    lws = space.get(LEADER_WORKER_SETS, "vllm")
    text = json.dumps(stored).replace("LWS_UID", lws.metadata.uid).replace("STABLE", revision)
    stored = json.loads(text.replace("NAMESPACE", space.name))
    for copy in stored["revisions"]:
        space.client.create(CONTROLLER_REVISIONS, copy)
    annotations = {GUARD.key: "true", ROLLOUT: json.dumps(stored["state"])}
    space.patch(LEADER_WORKER_SETS, "vllm", {"metadata": {"annotations": annotations}})
    space.set_partition("vllm", 1_000_000)
    space.start_controller()
    assert at_rest(space).stable_revision == revision
    history = space.json("rollout", "history", "lws/vllm")["items"]
    assert [(each["number"], each["wasHealthy"], each["images"]) for each in history] == [
        (1, True, ["app:1"]),
        (2, True, ["app:2"]),
    ]
    space.lwsctl("rollout", "undo", "lws/vllm")
    assert space.versions("vllm") == ["1"]


def test_a_pause_outlasts_kubectl_replace_and_losing_the_guard_that_way_is_told(space):
    space.start_controller()
    space.apply("vllm", 1, replicas=4, annotations=QUICK)
    space.wait_for_versions("vllm", *"1111")
    at_rest(space)
    space.lwsctl("rollout", "pause", "lws/vllm")
    eventually(lambda: state(space).paused)
    # Groups that were ready at once would all be replaced within a few of the guard's requests.
    send(space, "replace", space.manifest("vllm", 1, space.template("app:slow"), replicas=4, annotations=QUICK))
    eventually(lambda: (found := state(space)) and found.update_revision != found.stable_revision)
    assert (state(space).phase, space.versions("vllm")[0]) == ("Paused", "1")
    assert not space.events("GuardRemoved")

    send(space, "replace", space.manifest("vllm", 1, space.template("app:3"), replicas=4))
    eventually(lambda: space.events("GuardRemoved"))
