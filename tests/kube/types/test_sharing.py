from lwsctl.kube.types.sharing import PartSharer
from tests.support.manifests import as_pod, recorded


def test_pods_stay_equal_and_siblings_share_their_parts():
    manifests = [obj for (kind, _), obj in recorded("lws-coscheduled").items() if kind == "Pod"]
    shared = list(map(PartSharer(), map(as_pod, manifests)))
    for manifest in (each for each in manifests if each["spec"].get("nodeName")):
        manifest["spec"] |= {"tolerations": [], "nodeSelector": None}
    assert shared == list(map(as_pod, manifests))
    assert shared[1].spec.containers is shared[2].spec.containers
