"""Its name puts it last, since it takes the controller away."""

from lwsctl.kube import Scope
from lwsctl.kube.resources import PODS
from tests.e2e.conftest import HOME
from tests.support.helm import helm
from tests.support.waiting import eventually


def test_after_the_documented_uninstall_pods_run_on_and_a_new_version_rolls_out(space, cluster):
    gang = space.run_lws("job", 2, annotations={"lwsctl.io/guard": "true"})
    eventually(lambda: space.lwsctl("rollout", "status", "lws/job"))
    assert "problem" not in space.lwsctl("doctor", "-o", "json").stdout

    space.lwsctl("prepare-uninstall", "-A", "--yes")
    helm("uninstall", "lwsctl", "-n", HOME, "--kubeconfig", cluster.kubeconfig)
    eventually(lambda: not cluster.client.list_all(PODS, Scope(HOME)))
    assert space.ready("job", 1)[0].owner.uid == gang.owner.uid

    space.apply("job", 2, space.template(env={"VERSION": 2}))
    eventually(lambda: space.get(PODS, "job-0").metadata.uid != gang.owner.uid)
