import uuid

import pytest

from lwsctl.kube import Scope
from lwsctl.kube.resources import PODS
from lwsctl.sandbox.cluster import default_crds
from tests.e2e import supplies
from tests.e2e.namespaces import require_being_inside
from tests.e2e.nodes import RealCluster
from tests.e2e.space import RealSpace
from tests.support.groups import real_lws
from tests.support.helm import CHART, helm
from tests.support.waiting import eventually

require_being_inside()

HOME = "lwsctl-system"


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Three real nodes, and the chart, installed under the Pod Security level `restricted`."""
    others_crds = [crd for crd in default_crds(real_lws()) if crd["spec"]["group"] != "lwsctl.io"]
    with RealCluster(tmp_path_factory.mktemp("cluster"), 3, crds=others_crds, real_lws=real_lws()) as made:
        made.add_namespace(HOME)
        made.run_kubectl("label", "namespace", HOME, "pod-security.kubernetes.io/enforce=restricted")
        values = f"image.repository={supplies.LWSCTL_REPOSITORY},collectStacks=true"
        helm("install", "lwsctl", CHART, "--set", values, "-n", HOME, "--kubeconfig", made.kubeconfig)
        yield made


@pytest.fixture
def space(cluster, tmp_path):
    eventually(lambda: sum(pod.ready for pod in cluster.client.list_all(PODS, Scope(HOME))) == 2, 120)
    own = RealSpace(cluster, f"t{uuid.uuid4().hex[:8]}", tmp_path)
    yield own
    logged = cluster.run_kubectl("logs", "-n", HOME, "-l", "app.kubernetes.io/name=lwsctl", "--tail=60", check=False)
    print(*(line for line in logged.stdout.splitlines() if '"level": "info"' not in line), sep="\n")
    own.close()
    assert "Traceback" not in logged.stdout
