"""These break the control plane, so they have one of their own."""

import pytest
import urllib3

from lwsctl.kube.resources import PODS
from lwsctl.runtime import SharedInformer
from lwsctl.runtime.reflector import WatchTimings
from lwsctl.sandbox import shapes
from lwsctl.sandbox.cluster import CRDS
from tests.support.cluster import LWSCTL, AuditedSandbox
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with AuditedSandbox(tmp_path_factory.mktemp("outages"), nodes=1, crds=[]) as own:
        yield own


def test_a_crd_is_picked_up_when_installed_and_let_go_when_removed(space, group):
    informer = SharedInformer(space.client, shapes.POD_GROUPS, optional=True, timings=WatchTimings(absent_poll=0.1))
    informer.start(group)
    assert informer.synced.wait(30)
    assert not informer.installed
    space.sandbox.install_crd(shapes.minimal_crd(shapes.POD_GROUPS))
    space.create(shapes.POD_GROUPS, "g")
    eventually(lambda: informer.installed and informer.lister.get(space.name, "g"))
    space.delete(CRDS, str(shapes.POD_GROUPS))
    eventually(lambda: not informer.installed and not informer.lister.list())


@pytest.mark.parametrize(
    "arguments", [["list"], ["status", "svc"], ["start", "svc", "--image", "app:1"], ["status", "lws/x"]]
)
def test_a_missing_crd_is_said_plainly(space, arguments):
    assert "CRD is not installed" in space.lwsctl("rollout", *arguments, expect=1).stderr


def test_without_the_pod_group_crd_pods_stay_gated_and_that_is_said(space, controller):
    space.add_statefulset("train", 2, space.template(schedulingGates=[{"name": "lwsctl.io/gang"}]))
    crd = str(shapes.POD_GROUPS)
    assert crd in eventually(lambda: space.events("PodGroupCRDMissing"))[0].message
    eventually(lambda: len(space.all(PODS)) == 2)
    assert crd in space.lwsctl("diagnose", expect=3).stdout
    assert crd in space.lwsctl("gang", "release", "train", expect=1).stderr
    space.sandbox.install_crd(shapes.minimal_crd(shapes.POD_GROUPS))
    space.true_list("train", 2)
    assert len([entry for entry in controller.logged("not installed;") if entry["resource"] == crd]) == 1
    space.delete(CRDS, crd)


def test_the_list_converges_after_the_api_server_restarts(space, controller):
    space.add_statefulset("train", 2)
    space.true_list("train", 2)
    space.add_statefulset("late", 1, space.template("app:manual"))
    eventually(lambda: space.get(PODS, "late-0").spec.node_name)
    waiter = space.spawn(*LWSCTL, "peers", "late", "--wait", "-o", "hostfile")
    eventually(lambda: "Waiting for late-0" in waiter.stderr)
    space.sandbox.control_plane.stop_apiserver()
    eventually(lambda: any("cannot reach" in entry["error"] for entry in controller.logged("cannot list")))
    latecomer = space.start_controller("--http-address=127.0.0.1:0", "--leader-elect", wait=False)
    eventually(lambda: latecomer.logged("cannot list"))
    address = f"http://127.0.0.1:{latecomer.logged('serving')[0]['port']}"
    assert [urllib3.request("GET", f"{address}/{path}", retries=False).status for path in ("healthz", "readyz")] == [
        200,
        503,
    ]
    assert latecomer.stop() == 0
    space.sandbox.control_plane.start_apiserver()
    space.patch(
        PODS, "train-1", {"status": {"podIP": "192.0.2.9", "podIPs": [{"ip": "192.0.2.9"}]}}, subresource="status"
    )
    assert space.true_list("train", 2)["members"][1]["podIP"] == "192.0.2.9"
    space.patch(PODS, "late-0", {"status": {"podIP": "192.0.2.8"}}, subresource="status")
    assert (waiter.wait(), waiter.stdout) == (0, "192.0.2.8 slots=1\n")
