from lwsctl.owners.lws_labels import LWS_REVISION
from lwsctl.sandbox.kubelet import _gang_key
from tests.support.manifests import as_pod, pod_of, statefulset


def test_a_crash_reaches_the_ranks_of_its_own_revision_only():
    def reach(rank, revision):
        pod = pod_of(statefulset(), rank)
        pod["metadata"]["labels"] = {LWS_REVISION: revision}
        return _gang_key(as_pod(pod))

    assert reach(0, "old") == reach(1, "old") != reach(0, "new")
