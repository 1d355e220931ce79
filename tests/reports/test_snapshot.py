import pytest

from lwsctl.kube.resources import PODS
from lwsctl.reports.holdings import holdings
from lwsctl.reports.selection import Selection
from tests.support.scripted import listing

MORE_THAN_ANY_REPORT_ASKS_FOR = 30


@pytest.fixture
def empty_cluster(server):
    server.script(*[listing(1)] * MORE_THAN_ANY_REPORT_ASKS_FOR)
    return server


def versions_of_pod_lists(server):
    return {seen.query.get("resourceVersion") for seen in server.requests if seen.path.endswith(f"/{PODS.plural}")}


@pytest.mark.parametrize(("namespace", "version"), [(None, "0"), ("ns", None)])
def test_only_a_report_on_the_whole_cluster_reads_pods_from_the_servers_cache(empty_cluster, namespace, version):
    Selection(namespace).read(empty_cluster.client())
    assert versions_of_pod_lists(empty_cluster) == {version}


def test_what_an_uninstall_lets_go_is_never_read_from_the_servers_cache(empty_cluster):
    holdings(empty_cluster.client(), None)
    assert versions_of_pod_lists(empty_cluster) == {None}
