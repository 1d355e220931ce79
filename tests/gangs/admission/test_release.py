import pytest

from lwsctl.gangs.admission.release import Releaser
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.resources import PODS
from tests.support.memory import MemoryCluster

PLACED = TargetName(Kind.GANG, "placed-1")


@pytest.mark.parametrize(("writing", "patched"), [(True, ["placed-1", "placed-1-1"]), (False, [])])
def test_only_the_named_gang_is_let_through_and_it_is_told_that_it_has_no_plan(writing, patched):
    cluster = MemoryCluster.recorded()
    (released,) = Releaser(cluster, "team", ungrouped=False, writing=writing).release(PLACED)
    assert (released.pods, released.error, cluster.written("patch", PODS)) == (2, None, patched)
    assert [warning.reason for warning in released.warnings] == ["NotPlaced"]


def test_a_gang_that_lacks_a_member_stays_gated():
    cluster = MemoryCluster.recorded()
    del cluster.objects["Pod", "placed-1-1"]
    (released,) = Releaser(cluster, "team", ungrouped=False, writing=True).release(PLACED)
    assert ("placed-1-1" in released.error, cluster.writes) == (True, [])


def test_one_refusal_does_not_stop_the_rest():
    cluster = MemoryCluster.recorded()
    cluster.refused["patch", "Pod"] = Forbidden("a policy says no")
    errors = [released.error for released in Releaser(cluster, "team", ungrouped=True, writing=True).release(None)]
    assert errors == ["a policy says no"] * 2
