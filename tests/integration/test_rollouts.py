import json
import signal

import pytest
import yaml

from lwsctl.kube import Invalid, Resource
from lwsctl.kube.resources import PODS
from lwsctl.rollouts.service.model import REPLICATION_CONTROLLERS, ROLLING_SERVICES
from tests.support.census import Census
from tests.support.cluster import LWSCTL
from tests.support.waiting import eventually


def sizes(space):
    return [each.spec.replicas for each in sorted(space.all(REPLICATION_CONTROLLERS), key=lambda each: each.number)]


def test_an_upgrade_never_has_fewer_than_four_ready_and_survives_kill_9_at_every_step(space, group):
    # At its own pace it would take several steps before each kill could land.
    slowly = "--max-writes-per-second=1"
    controller = space.start_controller(slowly)
    space.add_service("svc", 4, space.template("app:slow-stop", labels={}, terminationGracePeriodSeconds=1))
    census = Census(space, "svc", group)
    space.lwsctl("rollout", "upgrade", "svc", "--image", "app:2", "--no-wait")
    seen = [[4]]
    while seen[-1] != [0, 4]:
        eventually(lambda: sizes(space) != seen[-1])
        controller.stop(signal.SIGKILL)
        seen.append(sizes(space))
        controller = space.start_controller(slowly, wait=False)
    space.kubectl("wait", "--for=condition=Ready", "rsvc/svc", "--timeout=60s")
    assert (census.fewest_ready, census.most, len(seen) >= 5) == (4, 5, True)


@pytest.mark.parametrize(("tag", "cause"), [("missing", "ImagePullError"), ("oom", "OOMKilled")])
def test_a_bad_version_is_rolled_back_with_its_cause(space, controller, group, tag, cause):
    space.add_service("svc", 2)
    census = Census(space, "svc", group)
    assert f"({cause}: pod svc-" in space.lwsctl("rollout", "upgrade", "svc", "--image", f"app:{tag}", expect=3).stdout
    space.service_status("svc", "rolled back")
    assert (sizes(space), census.fewest_ready) == ([2, 0], 2)
    assert eventually(lambda: space.events(cause))[0].about.kind == "RollingService"
    assert json.loads(space.lwsctl("diagnose", "rsvc/svc", "-o", "json", expect=3).stdout)["items"][0]["cause"] == cause
    watcher = space.spawn(*LWSCTL, "diagnose", "rsvc/svc", "-w")
    eventually(lambda: cause in watcher.stdout and "rolled back" in watcher.stdout)
    assert cause in space.lwsctl("rollout", "list").stdout
    space.lwsctl("rollout", "retry", "svc", expect=3)
    space.lwsctl("rollout", "undo", "svc")
    items = json.loads(space.lwsctl("rollout", "history", "svc", "-o", "json").stdout)["items"]
    assert [(item["number"], item["images"], item["stable"]) for item in items] == [
        (2, [f"app:{tag}"], False),
        (3, ["app:1"], True),
    ]


def test_a_full_cluster_waits_and_then_upgrades_under_replace(space, controller, group):
    space.add_node(gpus=3)
    space.add_service("svc", 3, space.template(labels={}, gpus=1, on_own_nodes=True))
    census = Census(space, "svc", group)
    space.lwsctl("rollout", "upgrade", "svc", "--image", "app:2", "--no-wait")
    space.service_status("svc", "whenFull: Replace")
    assert census.fewest_ready == 3
    assert "timed out" in space.lwsctl("rollout", "status", "svc", "--timeout", "0.5s", expect=1).stderr
    space.patch(ROLLING_SERVICES, "svc", {"spec": {"strategy": {"whenFull": "Replace"}}})
    space.lwsctl("rollout", "status", "svc", "--image", "app:2")
    assert (sizes(space), census.fewest_ready) == ([0, 3], 2)


def test_a_quota_refusal_is_named(space, controller):
    space.kubectl("create", "quota", "small", "--hard=pods=1")
    eventually(lambda: space.get(Resource("v1", "resourcequotas", "ResourceQuota"), "small")["status"].get("used"))
    space.add_service("svc", 1)
    space.lwsctl("rollout", "upgrade", "svc", "--image", "app:2", "--no-wait")
    space.service_status("svc", "QuotaExceeded: a pod cannot be created: exceeded quota: small")
    eventually(lambda: space.events("FailedCreate"))
    assert "QuotaExceeded" in space.lwsctl("diagnose", "rsvc/svc", expect=3).stdout
    assert "rolled back" in space.lwsctl("rollout", "abort", "svc").stdout


def test_deleting_a_service_leaves_no_pod_and_a_successor_adopts_what_was_orphaned(space, controller):
    space.add_service("svc", 2)
    pods = {pod.metadata.uid for pod in space.all(PODS)}
    space.kubectl("delete", "rsvc", "svc", "--cascade=orphan")
    space.add_service("svc", 2)
    assert {pod.metadata.uid for pod in space.all(PODS)} == pods
    space.kubectl("delete", "rsvc", "svc")
    eventually(lambda: not space.all(PODS) and not space.all(REPLICATION_CONTROLLERS))


def test_a_users_controller_of_the_same_name_is_left_alone(space, controller):
    space.add_service("svc", 0)
    (ours,) = space.all(REPLICATION_CONTROLLERS)
    space.delete(ROLLING_SERVICES, "svc")
    eventually(lambda: not space.all(REPLICATION_CONTROLLERS))
    theirs = space.create(
        REPLICATION_CONTROLLERS, ours.metadata.name, spec={"replicas": 0, "template": space.template()}
    )
    space.add_service("svc", 1, wait=False)
    space.service_status("svc", "not this service's")
    assert space.get(REPLICATION_CONTROLLERS, ours.metadata.name).metadata.generation == theirs.metadata.generation


def test_refused_templates_create_nothing(space):
    space.start_controller("--allowed-image-prefix", "reg.io/ml")
    assert "ImageNotAllowed" in space.lwsctl("rollout", "start", "svc", "--image", "reg.io/mlx:1", expect=3).stdout
    space.add_service("bad", 1, space.template("reg.io/ml/app", restartPolicy="Never"), wait=False)
    assert space.service_status("bad", "restartPolicy").failure.cause == "InvalidTemplate"
    assert space.all(REPLICATION_CONTROLLERS) == []


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("x" * 64, {}),
        ("svc", {"replicas": -1}),
        ("svc", {"strategy": {"maxSurge": 0}}),
        ("svc", {"strategy": {"maxSurge": "0%", "maxUnavailable": "0%"}}),
        ("svc", {"strategy": {"maxSurge": "two"}}),
        ("svc", {"strategy": {"maxUnavailable": "101%"}}),
        ("svc", {"strategy": {"whenFull": "Sometimes"}}),
        ("svc", {"progressDeadlineSeconds": 0}),
    ],
)
def test_the_crd_refuses(space, name, spec):
    with pytest.raises(Invalid):
        space.create(ROLLING_SERVICES, name, spec={"template": space.template()} | spec)


def test_a_services_whole_life_from_the_command_line(space, controller):
    manifest = {"apiVersion": "lwsctl.io/v1alpha1", "kind": "RollingService", "metadata": {"name": "svc"}}
    template = space.template(labels={}, novelField="kept")
    (path := space.folder / "svc.yaml").write_text(
        yaml.safe_dump(manifest | {"spec": {"template": template}}), "utf-16"
    )
    for mode in ("client", "server"):
        space.lwsctl("rollout", "start", "-f", path, f"--dry-run={mode}")
    assert not space.exists(ROLLING_SERVICES, "svc")
    space.lwsctl("rollout", "start", "-f", path)
    space.kubectl("scale", "rsvc/svc", "--replicas=2")
    space.lwsctl("rollout", "pause", "svc")
    assert "is paused" in space.lwsctl("rollout", "upgrade", "svc", "--image", "main=app:2", expect=1).stderr
    assert "pod svc-" in space.lwsctl("rollout", "resume", "svc").stdout
    space.lwsctl("rollout", "scale", "svc", "--replicas", "3")
    space.lwsctl("rollout", "undo", "svc", "--to-revision", "1")
    assert (sizes(space), space.get(ROLLING_SERVICES, "svc").spec.template) == ([0, 3], template)
    space.lwsctl("rollout", "stop", "svc")
    assert space.all(PODS) == []
    space.lwsctl("rollout", "start", "svc")
    assert space.kubectl("get", "rsvc", "--no-headers").split()[:5] == ["svc", "Healthy", "3", "3", "3"]
    scale = json.loads(space.kubectl("get", "rsvc/svc", "--subresource=scale", "-o", "json"))
    assert scale["status"] == {"replicas": 3, "selector": "lwsctl.io/service=svc"}


def test_with_no_controller_it_says_so_and_ctrl_c_only_stops_watching(space):
    follower = space.spawn(*LWSCTL, "rollout", "start", "svc", "--image", "app:1")
    eventually(lambda: "no lwsctl controller is answering" in follower.stderr)
    assert follower.stop(signal.SIGINT) == 130
    assert space.get(ROLLING_SERVICES, "svc").metadata.generation == 1


def test_an_lws_is_followed_read_only(space):
    space.add_lws("bad", 2, space.template("app:missing"), leader=space.template())
    assert "ImagePullError: pod bad-0-1" in space.lwsctl("rollout", "status", "lws/bad", expect=3).stdout
    space.add_lws("good", 2)
    assert "1 of 1 groups updated, 1 ready" in space.lwsctl("rollout", "status", "lws/good").stdout
