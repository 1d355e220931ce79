"""Which nodes the evidence points at. It is pure.

A rank that always lands on one node says nothing about which of the two is at fault. A failure that shows on several
nodes is the software's, and one that the same software does not show elsewhere is the node's.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from lwsctl.capacity.devices import current_slices
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.hardware.health import NodeFault, device_faults, faults_of
from lwsctl.incidents.blame import Blame, Circumstances, blame_for
from lwsctl.incidents.history import count_since, has_healed
from lwsctl.incidents.logs.signatures import Signature
from lwsctl.incidents.model import Incident
from lwsctl.inputs.text import natural_order
from lwsctl.inputs.times import later, parse_time
from lwsctl.kube.types.devices import ResourceSlice
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.node import Node
from lwsctl.pods.verdict import Cause
from lwsctl.wording import some_of
from lwsctl.workloads.model import Gang
from lwsctl.workloads.registry import split_workload

CLEARED = "lwsctl.io/cleared"

_WINDOW = timedelta(hours=24)
_ENOUGH_FAILURES = 3
# Below this, even most of a fleet can be bad by chance.
_FEWEST_IN_A_STORM = 3
_SAYS_NOTHING_OF_A_NODE = {
    Cause.PREEMPTED,
    Cause.OOM_KILLED,
    Cause.CRASH_LOOP_BACK_OFF,
    Signature.BAD_ARGUMENTS,
    Signature.MODEL_ACCESS_DENIED,
    Signature.SHARED_MEMORY_TOO_SMALL,
}


class Suspect(msgspec.Struct, frozen=True):
    """`incidents` counts the failures whose culprit it held."""

    name: str
    reasons: list[str]
    incidents: int


class _NodeFailure(NamedTuple):
    version: tuple[str, str, str]
    """Namespace, workload and revision."""
    rank: int
    failure: tuple[str, str | None]
    times: int


def counts_since(node: Node, now: datetime) -> datetime:
    """A repaired node may return under its old name, so nothing from before its creation counts."""
    cleared = parse_time(node.metadata.annotations.get(CLEARED, ""))
    return max(filter(None, (now - _WINDOW, node.metadata.creation_timestamp, cleared and later(cleared, 1))))


def find_suspects(
    nodes: Sequence[Node],
    incidents: Iterable[Incident],
    gangs: Callable[[], Iterable[Gang]],
    now: datetime,
    accelerators: Accelerators,
    slices: Iterable[ResourceSlice] = (),
) -> list[Suspect]:
    """`nodes` are the whole fleet. `gangs` is called only if there are incidents to weigh."""
    by_name = {node.name: node for node in nodes}
    failures: defaultdict[str, list[_NodeFailure]] = defaultdict(list)
    seen_on: defaultdict[object, set[str]] = defaultdict(set)
    for incident in incidents:
        report, culprit = incident.report, incident.report.culprit
        if (
            culprit is None
            or not culprit.node
            or not _SAYS_NOTHING_OF_A_NODE.isdisjoint((report.cause, report.signature))
        ):
            continue
        version, failure = (
            (incident.metadata.namespace, report.workload, report.revision),
            (report.cause, report.signature),
        )
        if report.last_seen >= now - _WINDOW:
            seen_on[version, failure].add(culprit.node)
            seen_on[version].add(culprit.node)
        if (node := by_name.get(culprit.node)) and (times := count_since([incident], counts_since(node, now))):
            failures[node.name].append(_NodeFailure(version, culprit.rank, failure, times))

    proven = _proven_places(gangs(), now) if failures else {}
    of_devices = device_faults(current_slices(slices))
    faults = {
        node.name: found
        for node in nodes
        if (
            found := faults_of(node, accelerators)
            + of_devices.get(node.name, [])
            + _from_failures(node.name, failures.get(node.name, []), seen_on, proven)
        )
    }
    fleet = sum(any(map(accelerators.counts_devices, node.status.capacity)) for node in nodes) if faults else 0
    spread = Counter(signal for found in faults.values() for signal in {each.signal for each in found})
    storms = {
        signal for signal, count in spread.items() if count >= _FEWEST_IN_A_STORM and count > (fleet or len(nodes)) / 2
    }
    suspects = (
        Suspect(
            name,
            [each.words for each in found if each.signal not in storms],
            sum(each.times for each in failures.get(name, ())),
        )
        for name, found in faults.items()
    )
    return sorted(
        (each for each in suspects if each.reasons), key=lambda each: (-each.incidents, natural_order(each.name))
    )


def _proven_places(gangs: Iterable[Gang], now: datetime) -> dict[object, set[str]]:
    """For each version and rank, the nodes on which it has been running well."""
    places: dict[object, set[str]] = {}
    for gang in gangs:
        if has_healed(gang, LONG_AGO, now):
            for rank, pod in gang.pods.items():
                places.setdefault(((gang.namespace, str(gang.workload_name), gang.revision), rank), set()).add(
                    pod.spec.node_name
                )
    return places


def _from_failures(
    node: str, failures: Sequence[_NodeFailure], seen_on: Mapping[object, set[str]], proven: Mapping[object, set[str]]
) -> list[NodeFault]:
    def runs_well_elsewhere(failed: _NodeFailure) -> bool:
        return bool(proven.get((failed.version, failed.rank), set()) - {node})

    def is_only_here(failed: _NodeFailure) -> bool:
        return seen_on[failed.version, failed.failure] == {node}

    def points_at_the_gpu(failed: _NodeFailure) -> bool:
        """While nothing says whose a GPU fault is, the only node that shows it is worth a look."""
        blame = blame_for(
            Circumstances(
                *failed.failure,
                nodes_with_this_failure=len(seen_on[failed.version, failed.failure]),
                nodes_with_any_failure=len(seen_on[failed.version]),
                runs_well_elsewhere=runs_well_elsewhere(failed),
            )
        )
        return blame is Blame.CLUSTER or (blame is Blame.UNKNOWN and is_only_here(failed))

    gpu_faults = [each for each in failures if each.failure[1] == Signature.GPU_FAULT and points_at_the_gpu(each)]
    if gpu_faults:
        times = sum(each.times for each in gpu_faults)
        how_often = "once" if times == 1 else f"{times} times"
        return [NodeFault(Signature.GPU_FAULT, f"GPUFault {how_often}, in {_workloads(gpu_faults)}")]
    own = [each for each in failures if is_only_here(each)]
    if (times_here := sum(each.times for each in own)) < _ENOUGH_FAILURES:
        return []
    held = f"it held the culprit of {times_here} incidents of {_workloads(own)}"
    if len({each.version[:2] for each in own}) > 1:
        return [NodeFault("incidents", held)]
    if sum(each.times for each in own if runs_well_elsewhere(each)) >= _ENOUGH_FAILURES:
        return [NodeFault("incidents", f"{held}, and the same rank of that revision runs well elsewhere")]
    return []


def _workloads(failures: Iterable[_NodeFailure]) -> str:
    return some_of(sorted({f"{each.version[0]}/{split_workload(each.version[1])[1]}" for each in failures}))
