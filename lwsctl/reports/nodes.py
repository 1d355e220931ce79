"""What `lwsctl node list` and `describe` show."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from lwsctl.hardware.site import Hardware
from lwsctl.inputs.text import counted
from lwsctl.kube.client import EVERYTHING, Scope
from lwsctl.kube.resources import EVENTS, PODS, STATEFUL_SETS
from lwsctl.kube.types.meta import MANAGER, Json
from lwsctl.kube.types.node import Node
from lwsctl.nodes.edits import is_protected
from lwsctl.nodes.inventory import NodeSummary, summarise
from lwsctl.reports.snapshot import Snapshot, Want

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class PodOnNode(msgspec.Struct, frozen=True):
    namespace: str
    name: str
    phase: str
    accelerators: int
    gang: str | None


class RecentChange(msgspec.Struct, frozen=True):
    time: datetime
    message: str


@dataclass(frozen=True)
class NodeDescription:
    """A list is None where it may not be read."""

    node: Node
    summary: NodeSummary
    pods: list[PodOnNode] | None
    recent_changes: list[RecentChange] | None

    def as_json(self) -> Json:
        meta, status = self.node.metadata, self.node.status
        return dict(msgspec.to_builtins(self.summary)) | {
            "protectedLabels": sorted(filter(is_protected, meta.labels)),
            "annotations": meta.annotations,
            "systemInfo": status.node_info,
            "conditions": status.conditions,
            "images": status.images,
            "pods": self.pods,
            "recentChanges": self.recent_changes,
        }


def list_wants(*, with_gangs: bool, only_on: str | None = None) -> list[Want]:
    fields = f"{_UNFINISHED},spec.nodeName={only_on}" if only_on else _UNFINISHED
    wants = [Want(PODS, Scope(fields=fields), "use is unknown")]
    return [*wants, Want(STATEFUL_SETS, EVERYTHING, "gangs are missing")] if with_gangs else wants


def describe_wants(nodes: Sequence[Node]) -> list[Want]:
    only_on = nodes[0].name if len(nodes) == 1 else None
    about = "involvedObject.kind=Node" + (f",involvedObject.name={only_on}" if only_on else "")
    events = Want(EVENTS, Scope("default", fields=about), "recent changes are unknown")
    return [*list_wants(with_gangs=True, only_on=only_on), events]


def summaries_of(nodes: Sequence[Node], snapshot: Snapshot, hardware: Hardware) -> list[NodeSummary]:
    gangs = snapshot.gangs if STATEFUL_SETS.kind in snapshot.listed | snapshot.gaps.keys() else ()
    return summarise(nodes, snapshot.pods if snapshot.lists(PODS) else None, gangs, hardware)


def descriptions_of(nodes: Sequence[Node], snapshot: Snapshot, hardware: Hardware) -> list[NodeDescription]:
    gang_of = {pod.metadata.uid: gang.name for gang in snapshot.gangs for pod in gang.pods.values()}
    pods: defaultdict[str, list[PodOnNode]] = defaultdict(list)
    for pod in snapshot.pods:
        meta, held = pod.metadata, hardware.accelerators.held_by(pod.spec)
        phase = "Terminating" if meta.terminating else pod.status.phase
        pods[pod.spec.node_name].append(PodOnNode(meta.namespace, meta.name, phase, held, gang_of.get(meta.uid)))
    changes: defaultdict[str, list[RecentChange]] = defaultdict(list)
    for event in sorted(snapshot.events, key=lambda event: event.last_seen):
        if event.origin.component == MANAGER:
            changes[event.about.name].append(RecentChange(event.last_seen, event.text))
    return [
        NodeDescription(
            node,
            summary,
            pods[node.name] if snapshot.lists(PODS) else None,
            changes[node.name] if snapshot.lists(EVENTS) else None,
        )
        for node, summary in zip(nodes, summaries_of(nodes, snapshot, hardware), strict=True)
    ]


def total_of(nodes: Sequence[NodeSummary]) -> str:
    known = all(node.accelerators.free is not None for node in nodes)
    total = sum(node.accelerators.total for node in nodes)
    free = sum(node.accelerators.free or 0 for node in nodes if node.takes_pods) if known else "unknown"
    idle = sum(node.accelerators.free or 0 for node in nodes if not node.takes_pods)
    stranded = f" ({idle} more are idle on nodes that are cordoned or not ready)" if idle else ""
    return f"Total: {counted(len(nodes), 'node')}, {free} of {total} accelerators free{stranded}"
