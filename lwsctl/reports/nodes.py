"""What `lwsctl node list` and `describe` show."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from lwsctl.capacity.usage import UNFINISHED
from lwsctl.hardware.site import Hardware
from lwsctl.incidents.model import INCIDENTS, Incident
from lwsctl.incidents.suspects import Suspect, find_suspects
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.resources import EVENTS, PODS
from lwsctl.kube.types.devices import RESOURCE_SLICES
from lwsctl.kube.types.meta import LONG_AGO, MANAGER, Json
from lwsctl.kube.types.node import Node
from lwsctl.nodes.edits import MAX_REASON, is_protected
from lwsctl.nodes.inventory import NodeSummary, summarise
from lwsctl.reports.snapshot import Snapshot, for_owners, read_cluster
from lwsctl.reports.source import Source
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.wording import brief, counted
from lwsctl.workloads.model import Gang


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
    incidents: list[Incident] | None
    suspect_reasons: list[str]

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
            "incidents": None
            if self.incidents is None
            else [
                {"namespace": incident.metadata.namespace} | msgspec.to_builtins(incident.report)
                for incident in self.incidents
            ],
            "suspectReasons": self.suspect_reasons,
        }


def read_use(client: Client, nodes: Sequence[Node] = ()) -> Snapshot:
    """What runs on the nodes, and what happened to them. Naming one spares reading the rest."""
    only_on = nodes[0].name if len(nodes) == 1 else None
    pods = Scope(fields=f"{UNFINISHED},spec.nodeName={only_on}" if only_on else UNFINISHED)
    about = "involvedObject.kind=Node" + (f",involvedObject.name={only_on}" if only_on else "")
    return read_cluster(client, None, {PODS.kind: pods, EVENTS.kind: Scope("default", fields=about)}, required=())


def what_is_unknown(snapshot: Snapshot, *, of_suspects: bool = False) -> list[str]:
    without = {PODS.kind: "use is unknown", EVENTS.kind: "recent changes are unknown"} | for_owners("gangs are missing")
    if of_suspects:
        without[INCIDENTS.kind] = "suspects are only the nodes that report a fault themselves"
    return snapshot.warnings(without)


def read_suspects(
    origin: Client | Snapshot, snapshot: Snapshot, hardware: Hardware, fleet: Sequence[Node] | None = None
) -> list[Suspect]:
    """`fleet` spares reading all the nodes again."""

    def gangs() -> Iterator[Gang]:
        for namespace in {incident.metadata.namespace for incident in snapshot.incidents}:
            yield from Source(origin, namespace).gangs(required=False).gangs

    nodes = snapshot.nodes if fleet is None else fleet
    slices = snapshot.objects.all(RESOURCE_SLICES)
    return find_suspects(nodes, snapshot.incidents, gangs, REAL_CLOCK.now(), hardware.accelerators, slices)


def cordon_command(suspect: Suspect) -> tuple[str, str]:
    """For a shell, in two parts that may stand on two lines."""
    reason = brief("; ".join(suspect.reasons), MAX_REASON - 10)
    return shlex.join(["lwsctl", "node", "fence" if suspect.silent else "cordon", suspect.name]), shlex.join(
        ["--reason", reason]
    )


def summaries_of(
    nodes: Sequence[Node],
    snapshot: Snapshot,
    hardware: Hardware,
    suspects: Sequence[Suspect],
    *,
    with_gangs: bool = True,
) -> list[NodeSummary]:
    gangs = snapshot.gangs if with_gangs else ()
    summaries = summarise(
        nodes, snapshot.pods if snapshot.objects.has_all(PODS) else None, gangs, hardware, snapshot.devices
    )
    names = {suspect.name for suspect in suspects}
    return [
        msgspec.structs.replace(summary, suspect=True) if summary.name in names else summary for summary in summaries
    ]


def descriptions_of(
    nodes: Sequence[Node], snapshot: Snapshot, hardware: Hardware, suspects: Sequence[Suspect]
) -> list[NodeDescription]:
    reasons = {suspect.name: suspect.reasons for suspect in suspects}
    incidents: defaultdict[str | None, list[Incident]] = defaultdict(list)
    for incident in sorted(snapshot.incidents, key=lambda incident: incident.report.last_seen, reverse=True):
        incidents[incident.report.culprit.node if incident.report.culprit else None].append(incident)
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
            pods[node.name] if snapshot.objects.has_all(PODS) else None,
            changes[node.name] if snapshot.objects.has_all(EVENTS) else None,
            [
                incident
                for incident in incidents[node.name]
                if incident.report.last_seen >= (node.metadata.creation_timestamp or LONG_AGO)
            ]
            if snapshot.objects.has_all(INCIDENTS)
            else None,
            reasons.get(node.name, []),
        )
        for node, summary in zip(nodes, summaries_of(nodes, snapshot, hardware, suspects), strict=True)
    ]


def total_of(nodes: Sequence[NodeSummary]) -> str:
    known = all(node.accelerators.free is not None for node in nodes)
    total = sum(node.accelerators.total for node in nodes)
    free = sum(node.accelerators.free or 0 for node in nodes if node.takes_pods) if known else "unknown"
    idle = sum(node.accelerators.free or 0 for node in nodes if not node.takes_pods)
    stranded = f" ({idle} more are idle on nodes that are cordoned or not ready)" if idle else ""
    return f"Total: {counted(len(nodes), 'node')}, {free} of {total} accelerators free{stranded}"
