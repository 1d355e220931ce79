"""These break the control plane, so they have one of their own."""

import pytest

from lwsctl.kube.resources import PODS
from lwsctl.runtime import SharedInformer
from lwsctl.runtime.reflector import WatchTimings
from lwsctl.sandbox import shapes
from lwsctl.sandbox.cluster import CRDS
from tests.support.cluster import AuditedSandbox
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


def test_the_list_converges_after_the_api_server_restarts(space, controller):
    space.add_statefulset("train", 2)
    space.true_list("train", 2)
    space.sandbox.control_plane.stop_apiserver()
    eventually(lambda: any("cannot reach" in entry["error"] for entry in controller.logged("cannot list")))
    latecomer = space.start_controller(wait=False)
    eventually(lambda: latecomer.logged("cannot list"))
    assert latecomer.stop() == 0
    space.sandbox.control_plane.start_apiserver()
    space.patch(
        PODS, "train-1", {"status": {"podIP": "192.0.2.9", "podIPs": [{"ip": "192.0.2.9"}]}}, subresource="status"
    )
    assert space.true_list("train", 2)["members"][1]["podIP"] == "192.0.2.9"
