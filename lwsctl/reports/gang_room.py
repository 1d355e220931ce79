"""What the nodes say about a gang whose members wait for one. It is pure."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from lwsctl.capacity.demand import Demand
from lwsctl.capacity.fit import fit
from lwsctl.capacity.needs import PORT, needs_of
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import Shortage, explain
from lwsctl.gangs.admission.gate import group_label, is_gated
from lwsctl.gangs.placement.demands import demand_of, has_node, other_placer
from lwsctl.gangs.placement.plan import MOST_MEMBERS
from lwsctl.gangs.placement.planner import AUTOSCALER_NOTE
from lwsctl.gangs.settings import PlacementSettings, placement_of
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.rules.scheduler_messages import resource_cause
from lwsctl.pods.verdict import Cause, Finding, Verdict
from lwsctl.reports.fit import held_in_words, holders_of, room_of
from lwsctl.reports.snapshot import Snapshot
from lwsctl.workloads.model import Gang, Start
from lwsctl.workloads.settings import PLACE

_CAUSES = {
    Shortage.NO_SUCH_LABEL: Cause.NODE_AFFINITY_MISMATCH,
    Shortage.NO_NODE_MATCHES: Cause.NODE_AFFINITY_MISMATCH,
    Shortage.TAINTED: Cause.UNTOLERATED_TAINT,
    Shortage.CORDONED: Cause.NODES_CORDONED,
    Shortage.ANTI_AFFINITY: Cause.POD_AFFINITY_CONFLICT,
}
_HINTS = {
    Shortage.NO_SUCH_LABEL: "Correct the label, or put it on the nodes.",
    Shortage.NO_NODE_MATCHES: "Compare its nodeSelector and affinity with kubectl get nodes --show-labels.",
    Shortage.NOT_OFFERED: "Check the resource's name, and that its device plugin or driver runs on the nodes.",
    Shortage.TOO_LARGE: "Ask for less in each pod, or add larger nodes.",
    Shortage.TAINTED: "Add a toleration for that taint, or remove it.",
    Shortage.CORDONED: "lwsctl node list shows who cordoned them and why.",
    Shortage.TOO_FEW_NODES: "Add nodes, or make the gang smaller.",
    Shortage.FRAGMENTED: "Move small pods together, so that whole nodes come free.",
    Shortage.ANTI_AFFINITY: "Other pods keep it away from the nodes with room: move those, or add nodes.",
    Shortage.FULL: "The cluster is full: free some room, or add nodes.",
}
_LONE_LEADER_HINT = (
    "Under startupPolicy: LeaderReady, coscheduling places each leader alone, and leaders can hold all the room while "
    f'no group serves. The annotation {PLACE.key}: "true" on the default scheduler places whole groups.'
)


class RoomJudge:
    """Judges each gang by itself, against the room that is free now."""

    def __init__(self, snapshot: Snapshot, accelerators: Accelerators) -> None:
        self._snapshot = snapshot
        self._accelerators = accelerators
        self._known: dict[Demand, Finding | None] = {}

    @property
    def _can_count(self) -> bool:
        return self._snapshot.counts_room and bool(self._snapshot.nodes)

    @cached_property
    def _room(self) -> Room:
        return room_of(self._snapshot)

    def misfit(self, gang: Gang) -> Finding | None:
        """Why the members that have no node cannot all get one, if that is so."""
        unplaced = [rank for rank in range(min(gang.size, MOST_MEMBERS)) if not has_node(gang, rank)]
        is_changing = gang.terminating or any(pod.metadata.terminating for pod in gang.pods.values())
        if (
            is_changing
            or not any(rank in gang.pods and gang.pods[rank].active for rank in unplaced)
            or not self._can_count
        ):
            return None
        settings = PlacementSettings() if other_placer(gang) else placement_of(gang, [])
        demand = demand_of(gang, unplaced, settings)
        if demand not in self._known:
            self._known[demand] = None if fit(self._room, demand) else self._verdict(demand)
        found = self._known[demand]
        if found and any(map(is_gated, gang.pods.values())):
            return replace(found, hint=f"{found.hint} It waits at the gate; {AUTOSCALER_NOTE}.")
        return found

    def alone(self, pod: Pod) -> Finding | None:
        """Why one pod has no node, going by the nodes."""
        demand = Demand(((0, needs_of(pod.spec, pod.metadata)),))
        if self._can_count and demand not in self._known:
            self._known[demand] = None if fit(self._room, demand) else self._verdict(demand)
        return self._known.get(demand)

    def _verdict(self, demand: Demand) -> Finding:
        short = explain(self._room, demand, self._accelerators)
        cause = _CAUSES.get(short.shortage) or resource_cause(short.resource or "", self._accelerators)
        if short.resource and short.resource.startswith(PORT):
            cause = Cause.PORT_CONFLICT
        holders = held_in_words(holders_of(self._snapshot, short), short.resource, self._accelerators)
        return Finding(cause, short.sentence, f"{_HINTS[short.shortage]} {holders}".strip())


def lone_leader_hint(gang: Gang) -> str:
    """For a gang whose leader has a node and whose workers wait behind a PodGroup."""
    grouped = any(group_label(pod) and not pod.spec.node_name for pod in gang.pods.values())
    return (
        _LONE_LEADER_HINT
        if grouped and gang.blueprint.start is Start.ONCE_LEADER_IS_READY and has_node(gang, 0)
        else ""
    )


_SAYS_NOTHING_OF_ROOM = (
    Cause.SCHEDULING_GATED,
    Cause.GANG_INCOMPLETE,
    Cause.STARTING,
    Cause.NO_SCHEDULER,
    Cause.TERMINATING,
)


def with_room(verdicts: Sequence[Verdict], misfit: Finding | None) -> Finding | None:
    """The misfit, unless something other than room holds the gang up, or a node is on its way."""
    waiting = [verdict for verdict in verdicts if verdict.node is None]
    is_passing = any(not verdict.failing and verdict.cause not in _SAYS_NOTHING_OF_ROOM for verdict in waiting)
    return None if is_passing or not waiting else misfit
