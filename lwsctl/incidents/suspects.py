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
from lwsctl.incidents.history import count_since, crashes_among, has_healed
from lwsctl.incidents.logs.signatures import Signature
from lwsctl.incidents.model import Incident
from lwsctl.inputs.text import natural_order
from lwsctl.inputs.times import later, parse_time, timestamp
from lwsctl.kube.types.devices import ResourceSlice
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.node import Node
from lwsctl.pods.verdict import Cause
from lwsctl.wording import some_of
from lwsctl.workloads.model import Gang

CLEARED = "lwsctl.io/cleared"

_WINDOW = timedelta(hours=24)
_ENOUGH_FAILURES = 3
_SILENT = "silent"
# Below this, even most of a fleet can be bad by chance.
_FEWEST_IN_A_STORM = 3
_SAYS_NOTHING_OF_A_NODE = {
    Cause.PREEMPTED,
    Cause.NODE_LOST,  # one loss fails all that runs there, and the node shows it itself
    Cause.OOM_KILLED,
    Cause.CRASH_LOOP_BACK_OFF,
    Signature.BAD_ARGUMENTS,
    Signature.MODEL_ACCESS_DENIED,
    Signature.SHARED_MEMORY_TOO_SMALL,
}


class Suspect(msgspec.Struct, frozen=True):
    """`incidents` counts the failures whose culprit it held. A `silent` one has stopped reporting."""

    name: str
    reasons: list[str]
    incidents: int
    silent: bool = False


class _Version(NamedTuple):
    namespace: str
    workload: str
    revision: str


class _NodeFailure(NamedTuple):
    """The repeats of one incident whose culprit ran on one node."""

    node: str
    version: _Version
    rank: int
    cause: str
    signature: str | None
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
    evidence = _Evidence(incidents, nodes, gangs, now)
    faults_of_devices = device_faults(current_slices(slices))
    faults: dict[str, list[NodeFault]] = {}
    for node in nodes:
        found = [*faults_of(node, accelerators), *faults_of_devices.get(node.name, []), *evidence.against(node.name)]
        if node.silent_since:
            found.insert(0, NodeFault(_SILENT, f"it has been silent since {timestamp(node.silent_since)}"))
        if found:
            faults[node.name] = found
    fleet_wide = _fleet_wide_signals(faults, nodes, accelerators) if faults else set()

    suspects = []
    for name, found in faults.items():
        if reasons := [fault.words for fault in found if fault.signal not in fleet_wide]:
            is_silent = found[0].signal == _SILENT and _SILENT not in fleet_wide
            suspects.append(Suspect(name, reasons, _count(evidence.failures.get(name, ())), is_silent))
    return sorted(suspects, key=lambda suspect: (-suspect.incidents, natural_order(suspect.name)))


def _fleet_wide_signals(
    faults: Mapping[str, Sequence[NodeFault]], nodes: Sequence[Node], accelerators: Accelerators
) -> set[str]:
    """What most nodes show at once is a fault of the cluster's, or of whatever reports it."""
    with_devices = sum(any(map(accelerators.counts_devices, node.status.capacity)) for node in nodes)
    spread: Counter[str] = Counter()
    for found in faults.values():
        spread.update({fault.signal for fault in found})
    half = (with_devices or len(nodes)) / 2
    return {signal for signal, count in spread.items() if count >= _FEWEST_IN_A_STORM and count > half}


class _Evidence:
    """Where each version has failed lately, and where it runs well."""

    def __init__(
        self, incidents: Iterable[Incident], nodes: Sequence[Node], gangs: Callable[[], Iterable[Gang]], now: datetime
    ) -> None:
        self.failures: defaultdict[str, list[_NodeFailure]] = defaultdict(list)
        self._failed_on: defaultdict[_Version, set[str]] = defaultdict(set)
        self._failed_alike_on: defaultdict[tuple[_Version, str, str | None], set[str]] = defaultdict(set)
        self._runs_well_on: defaultdict[tuple[_Version, int], set[str]] = defaultdict(set)
        by_name = {node.name: node for node in nodes}
        for incident in crashes_among(incidents):
            self._add_incident(incident, by_name, now)
        if self.failures:
            for gang in gangs():
                self._add_gang(gang, now)

    def _add_incident(self, incident: Incident, nodes: Mapping[str, Node], now: datetime) -> None:
        report, culprit = incident.report, incident.report.culprit
        if culprit is None or not culprit.node or _SAYS_NOTHING_OF_A_NODE & {report.cause, report.signature}:
            return
        version = _Version(incident.metadata.namespace, report.workload, report.revision)
        if report.last_seen >= now - _WINDOW:
            self._failed_on[version].add(culprit.node)
            self._failed_alike_on[version, report.cause, report.signature].add(culprit.node)
        node = nodes.get(culprit.node)
        if node and (times := count_since([incident], counts_since(node, now))):
            failure = _NodeFailure(node.name, version, culprit.rank, report.cause, report.signature, times)
            self.failures[node.name].append(failure)

    def _add_gang(self, gang: Gang, now: datetime) -> None:
        if has_healed(gang, LONG_AGO, now):
            version = _Version(gang.namespace, str(gang.workload_name), gang.revision)
            for rank, pod in gang.pods.items():
                self._runs_well_on[version, rank].add(pod.spec.node_name)

    def against(self, node: str) -> list[NodeFault]:
        failures = self.failures.get(node, ())
        if gpu_faults := list(filter(self._points_at_the_gpu, failures)):
            how_often = "once" if _count(gpu_faults) == 1 else f"{_count(gpu_faults)} times"
            return [NodeFault(Signature.GPU_FAULT, f"GPUFault {how_often}, in {_workloads(gpu_faults)}")]
        own = list(filter(self._is_only_there, failures))
        if _count(own) < _ENOUGH_FAILURES:
            return []
        held = f"it held the culprit of {_count(own)} incidents of {_workloads(own)}"
        if len({(failure.version.namespace, failure.version.workload) for failure in own}) > 1:
            return [NodeFault("incidents", held)]
        if _count(filter(self._runs_well_elsewhere, own)) >= _ENOUGH_FAILURES:
            return [NodeFault("incidents", f"{held}, and the same rank of that revision runs well elsewhere")]
        return []

    def _nodes_with(self, failure: _NodeFailure) -> set[str]:
        return self._failed_alike_on[failure.version, failure.cause, failure.signature]

    def _is_only_there(self, failure: _NodeFailure) -> bool:
        return self._nodes_with(failure) == {failure.node}

    def _runs_well_elsewhere(self, failure: _NodeFailure) -> bool:
        return bool(self._runs_well_on[failure.version, failure.rank] - {failure.node})

    def _points_at_the_gpu(self, failure: _NodeFailure) -> bool:
        """While nothing says whose a GPU fault is, the only node that shows it is worth a look."""
        if failure.signature != Signature.GPU_FAULT:
            return False
        around = Circumstances(
            failure.cause,
            failure.signature,
            nodes_with_this_failure=len(self._nodes_with(failure)),
            nodes_with_any_failure=len(self._failed_on[failure.version]),
            runs_well_elsewhere=self._runs_well_elsewhere(failure),
        )
        blame = blame_for(around)
        return blame is Blame.CLUSTER or (blame is Blame.UNKNOWN and self._is_only_there(failure))


def _count(failures: Iterable[_NodeFailure]) -> int:
    return sum(failure.times for failure in failures)


def _workloads(failures: Iterable[_NodeFailure]) -> str:
    versions = {failure.version for failure in failures}
    return some_of(sorted({f"{version.namespace}/{version.workload.partition('/')[2]}" for version in versions}))
