"""A real node loses its power, and comes back."""

from contextlib import contextmanager

from lwsctl.kube.resources import PODS
from lwsctl.runtime.election import LEASES
from tests.e2e.conftest import HOME
from tests.support.waiting import eventually


def leader_s_node(cluster):
    holder = cluster.client.get(LEASES, HOME, "lwsctl").spec.holder_identity
    return cluster.client.get(PODS, HOME, holder.partition("_")[0]).spec.node_name


@contextmanager
def powered_off(node):
    node.power_off()
    try:
        yield
    finally:
        node.boot()
        node.wait_until_ready()


def test_a_lost_node_is_recorded_though_the_gang_had_crashed_and_recovered(space, cluster):
    pods = space.run_statefulset("job")
    space.order(pods[0], "exception")
    space.incident(lambda report: report.exception and report.down_since is None, 90)

    rank, lost = next(pair for pair in enumerate(pods) if pair[1].spec.node_name != leader_s_node(cluster))
    with powered_off(cluster.nodes[lost.spec.node_name]):
        report = space.incident(lambda report: report.cause == "NodeLost")
    assert (report.culprit.rank, report.culprit.node) == (rank, lost.spec.node_name)
    # Its pod has a new address, so nothing resets the connections on which its peers wait.
    eventually(lambda: space.spawn_lwsctl("gang", "restart", "job").wait() == 0)
    ended = space.incident(lambda report: report.cause == "NodeLost" and report.down_since is None, 150)
    assert (ended.count, ended.down_seconds > 0) == (1, True)


def test_a_crash_while_the_leader_s_node_is_dead_is_recorded_by_the_standby(space, cluster):
    doomed = leader_s_node(cluster)
    elsewhere = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [doomed]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}
    }
    gang = space.run_lws("job", 2, space.template(affinity={"nodeAffinity": required}))
    with powered_off(cluster.nodes[doomed]):
        space.order(gang.pods[1], "exception")
        report = space.incident(lambda report: report.exception)
    assert (report.culprit.uid, report.culprit.line) == (gang.pods[1].metadata.uid, "KeyError: 'rope_theta'")
