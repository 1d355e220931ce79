"""No object, missing right or slow namespace stops the rest, and a stale cache undoes nothing."""

import subprocess
import threading

import msgspec
import pytest

from lwsctl.gangs import keys
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Object
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from lwsctl.sandbox import shapes
from lwsctl.sandbox.serving import serve_https
from lwsctl.sandbox.shapes import VALIDATING_WEBHOOKS
from lwsctl.workloads.labels import GANG
from tests.support.cluster import LWSCTL
from tests.support.metrics import answer_to, samples
from tests.support.proxy import FaultyProxy
from tests.support.waiting import eventually

METRICS = "--http-address=127.0.0.1:0"


@pytest.fixture(scope="module")
def sandbox(own_sandbox):
    """These tests change the controller's role, and watch every namespace."""
    return own_sandbox


def test_numbers_too_large_for_a_clock_stop_nothing(space, controller):
    huge = {"progressDeadlineSeconds": 2**62, "minReadySeconds": 2**62, "strategy": {"stepIntervalSeconds": 2**62}}
    space.add_service("stuck", 1, space.template("app:never-ready", labels={}), wait=False, **huge)
    space.add_service("warming", 1, wait=False, **huge)
    eventually(lambda: space.get(ROLLING_SERVICES, "stuck").status.replicas == 1)
    eventually(lambda: space.get(ROLLING_SERVICES, "warming").status.ready_replicas == 1)
    space.add_service("fine", 1)


@pytest.mark.parametrize("depth", [150, 2000])
def test_a_template_nested_too_deeply_is_skipped_with_a_warning_and_a_metric(space, depth):
    nested = msgspec.Raw(b"[" * depth + b"]" * depth)
    body = {"metadata": {"name": "deep", "namespace": space.name}, "spec": {"template": {"x": nested}}}
    deep = space.client.create(ROLLING_SERVICES.decoded_as(Object), body)
    controller = space.start_controller(METRICS)
    space.client.patch(ROLLING_SERVICES.decoded_as(Object), deep, {"spec": {"replicas": 2}})
    space.add_service("fine", 1)
    assert eventually(lambda: space.events("Unreadable"))[0].about.name == "deep"
    assert samples(controller)["lwsctl_unreadable_objects", "rollingservices.lwsctl.io"] == 1
    assert "fine" in space.lwsctl("rollout", "list").stdout


def test_a_namespace_whose_writes_hang_leaves_workers_for_the_others(space, group, tmp_path):
    plane, hanging, release = space.sandbox.control_plane, [], threading.Event()

    def hang(_path, _query, _body):
        hanging.append(1)
        release.wait(30)
        return 500, b"{}"

    space.sandbox.add_namespace("slow")
    hook = {
        "name": "slow.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "failurePolicy": "Ignore",
        "clientConfig": shapes.webhook_address(
            serve_https(group, plane.certificate, plane.key, hang), "/", plane.certificate
        ),
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "slow"}},
        "objectSelector": {"matchLabels": {MANAGED_BY: MANAGER}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
    }
    space.client.create(VALIDATING_WEBHOOKS, {"metadata": {"name": "slow"}, "webhooks": [hook]})
    for number in range(48):
        space.client.create(STATEFUL_SETS, shapes.statefulset("slow", f"gang-{number}", 0, space.template()))
    space.start_cluster_wide_controller()
    eventually(lambda: len(hanging) >= 12)
    space.add_statefulset("train", 1)
    space.true_list("train", 1)
    assert len(hanging) == 12  # so none of them had to end first
    release.set()


def test_a_missing_right_switches_off_its_own_feature_until_it_is_granted(space):
    space.sandbox.grant_shipped_rights(without=["podgroups", "incidents"])
    controller = space.start_controller(METRICS)
    space.add_statefulset("gated", 1, space.template(schedulingGates=[{"name": GANG}]))
    space.add_statefulset("train", 1)
    space.true_list("train", 1)
    space.add_service("svc", 1)
    assert {entry["feature"] for entry in controller.logged("a feature is off")} == {"pod-groups", "incidents"}
    assert samples(controller)["lwsctl_feature_enabled", "pod-groups"] == 0
    assert answer_to(controller, "readyz").status == 200

    space.sandbox.grant_shipped_rights()
    space.true_list("gated", 1)
    assert samples(controller)["lwsctl_feature_enabled", "pod-groups"] == 1


def test_it_goes_on_when_nobody_reads_its_log(space):
    command = [*LWSCTL, "run", "--kubeconfig", space.kubeconfig, "-n", space.name]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as controller:
        try:
            assert any(b"caches synced" in line for line in controller.stderr)
            controller.stderr.close()
            space.add_statefulset("train", 2)
            space.true_list("train", 2)
        finally:
            controller.kill()


def test_a_new_leader_whose_watches_lag_undoes_nothing(space, group):
    plane, flags = space.sandbox.control_plane, ("--leader-elect", "--leader-elect-lease-duration=1h")
    space.add_statefulset("grows", 2)
    leader = space.start_controller(*flags, kubeconfig=space.kubeconfig)
    space.true_list("grows", 2)
    proxy = FaultyProxy(plane.port)
    standby = space.start_controller(
        *flags, kubeconfig=plane.write_kubeconfig(space.folder / "lag", plane.admin, port=proxy.port)
    )
    proxy.doom("hold")
    space.add_statefulset("new", 1)
    space.patch(STATEFUL_SETS, "grows", {"spec": {"replicas": 3}})
    before = space.true_list("new", 1), space.true_list("grows", 3), space.all(CONFIG_MAPS)

    leader.stop()
    eventually(lambda: standby.logged("became the leader"))
    space.add_statefulset("later", 1)
    space.true_list("later", 1)
    assert [each for each in space.all(CONFIG_MAPS) if each.metadata.name != "later"] == before[-1]
    proxy.refuse()


def test_a_standing_warning_is_one_event_however_often_the_controller_starts(space):
    space.add_statefulset("train", 1, space.template(annotations={"lwsctl.io/address": "wrong"}))
    for _ in range(2):
        controller = space.start_controller()
        eventually(lambda controller=controller: controller.logged("lwsctl.io/address"))
        eventually(lambda: space.events("InvalidAnnotation"))
        controller.stop()
    assert len(space.events("InvalidAnnotation")) == 1


def test_members_that_mount_the_list_are_nudged_once_for_each(space, controller):
    volumes = [{"name": "peers", "configMap": {"name": "train", "optional": True}}]
    space.add_statefulset("train", 2, space.template(volumes=volumes))
    space.add_statefulset("other", 1)
    revision = space.true_list("train", 2)["revision"]
    eventually(
        lambda: [pod.metadata.annotations.get(keys.NUDGED) for pod in space.all(PODS)] == [None, revision, revision]
    )
