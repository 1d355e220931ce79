"""A real node's cable is pulled under a running gang."""

from contextlib import contextmanager

from lwsctl.workloads.settings import ON_NODE_LOST
from tests.e2e.test_reboots import leader_s_node
from tests.support.waiting import eventually


@contextmanager
def cut_off(node):
    node.cut_off()
    try:
        yield
    finally:
        node.reconnect()
        node.wait_until_ready()


def a_member_apart_from_the_controller(gang, cluster):
    return next(pod for pod in reversed(gang.pods.values()) if pod.spec.node_name != leader_s_node(cluster))


def serves_again(space, before, timeout):
    def check():
        (gang,) = space.ready("job", 1, 1)
        return not {pod.metadata.uid for pod in gang.pods.values()} & {pod.metadata.uid for pod in before.pods.values()}

    return eventually(check, timeout)


def test_with_replace_the_gang_serves_again_by_itself(space, cluster):
    gang = space.run_lws("job", annotations={ON_NODE_LOST.key: "Replace"})
    assert {part["rank"] for part in space.json("gang", "timeline", "job-0")["items"]} == {0, 1, 2}
    lost = a_member_apart_from_the_controller(gang, cluster).spec.node_name
    with cut_off(cluster.nodes[lost]):
        serves_again(space, gang, 120)
        report = space.incident(lambda report: report.down_since is None)
    assert (report.cause, report.culprit.node, report.count) == ("NodeLost", lost, 1)


def test_with_wait_a_fence_brings_it_back(space, cluster):
    gang = space.run_lws("job")
    lost = a_member_apart_from_the_controller(gang, cluster).spec.node_name
    with cut_off(cluster.nodes[lost]):
        space.incident(lambda report: report.cause == "NodeLost")
        assert f"lwsctl node fence {lost}" in space.lwsctl("status", expect=3).stdout
        space.lwsctl("node", "fence", lost, "--yes")
        try:
            serves_again(space, gang, 120)
        finally:
            space.lwsctl("node", "uncordon", lost)
