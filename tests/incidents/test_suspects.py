from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from benchmarks.suspects import simulate
from lwsctl.gangs.placement.recovery import RecoveryAdvice
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.model import Culprit, Incident, Report
from lwsctl.incidents.recovery import advise
from lwsctl.incidents.suspects import CLEARED, find_suspects
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.node import Node
from tests.support.fleet import gpu_node

NOW = datetime(2026, 1, 2, tzinfo=UTC)


def incident(node, *, count=1, signature="GPUFault", workload="lws/a", revision="v1", ago=60, cause="ExitedWithError"):
    times = tuple(NOW - timedelta(seconds=ago + 10 * number) for number in reversed(range(count)))
    report = Report(
        workload, "a-0", revision, count, times[0], times[-1], cause, signature, Culprit(1, node=node), recent=times
    )
    return Incident(ObjectMeta(f"{node}-{workload}", "default"), report)


def fleet(**changes):
    nodes = {name: gpu_node(name) for name in "abcdef"}
    for name, change in changes.items():
        for part, fields in change.items():
            nodes[name][part] = nodes[name][part] | fields
    return msgspec.convert(list(nodes.values()), list[Node])


def suspects(*incidents, **changes):
    return [each.name for each in find_suspects(fleet(**changes), incidents, list, NOW, KNOWN_ACCELERATORS)]


def condition(kind, status):
    return {"status": {"conditions": [{"type": kind, "status": status}]}}


def test_one_gpu_fault_is_enough():
    assert suspects(incident("a")) == ["a"]


@pytest.mark.parametrize("signature", ["GPUFault", "GPUOutOfMemory", None])
def test_a_version_that_fails_on_several_nodes_makes_no_suspect(signature):
    assert suspects(*(incident(node, count=50, signature=signature) for node in "ab")) == []


def test_a_version_that_always_lands_on_one_node_makes_no_suspect_until_another_workload_fails_there():
    first = incident("a", count=50, signature=None)
    assert (suspects(first), suspects(first, incident("a", signature=None, workload="lws/b"))) == ([], ["a"])


def test_a_fault_of_most_of_the_fleet_makes_no_suspect():
    assert suspects(**dict.fromkeys("abcd", condition("GpuMemWatch", "True"))) == []


def test_conditions_are_read_with_their_own_polarity():
    changes = {
        "a": condition("GpuMemWatch", "True"),
        "b": condition("GpuMemWatch", "False"),
        "c": condition("AcceleratedHardwareReady", "False"),
        "d": condition("AcceleratedHardwareReady", "True"),
    }
    assert suspects(**changes) == ["a", "c"]


@pytest.mark.parametrize(
    "metadata", [{"creationTimestamp": "2026-01-01T23:59:30Z"}, {"annotations": {CLEARED: "2026-01-01T23:59:30Z"}}]
)
def test_a_node_that_was_replaced_or_cleared_starts_afresh(metadata):
    assert suspects(incident("a"), a={"metadata": metadata}) == []


def test_evidence_runs_out_after_a_day():
    assert suspects(incident("a", ago=86401)) == []


def test_the_first_retry_is_not_delayed_and_later_ones_wait_longer_up_to_a_cap():
    waits = [advise([incident("a", count=count, ago=0)], "v1", NOW).not_before for count in (1, 2, 3, 40)]
    assert [each and (each - NOW).total_seconds() for each in waits] == [None, 10, 20, 300]


def test_a_new_revision_or_a_spell_of_health_ends_the_wait_and_the_avoiding():
    assert advise([incident("a", count=9, ago=0)], "v1", NOW).avoid == {"a"}
    assert advise([incident("a", count=9, ago=0)], "v2", NOW) == RecoveryAdvice()
    assert advise([incident("a", count=9, ago=3600)], "v1", NOW) == RecoveryAdvice()


def test_in_a_simulated_fleet_suspects_are_bad_and_bad_nodes_are_suspects():
    truly_bad, found = simulate(fleets=20)
    assert (truly_bad >= 0.95, found >= 0.9) == (True, True), (truly_bad, found)
