"""How each gang stands, for people to read. It is pure, and needs no controller."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

import msgspec

from lwsctl.gangs.admission.checks import startup_warnings
from lwsctl.gangs.admission.decision import decide
from lwsctl.gangs.peers.peerlist import build_peer_list
from lwsctl.gangs.settings import read_settings
from lwsctl.hardware.nics import Nic
from lwsctl.hardware.site import Hardware
from lwsctl.incidents.model import Incident, Report, latest_of
from lwsctl.kube.client import EVERYTHING
from lwsctl.kube.resources import NODES, STATEFUL_SETS, WHOLE_NODES
from lwsctl.kube.types.meta import Object, ObjectMeta, join_key
from lwsctl.kube.types.node import Node
from lwsctl.pods.status import status_of
from lwsctl.pods.verdict import Severity, Verdict, root_cause_first
from lwsctl.reports.gang_verdicts import GangVerdict
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot, Want
from lwsctl.reports.survey import survey
from lwsctl.runtime.config_warnings import foremost
from lwsctl.runtime.store import Lister, Store
from lwsctl.workloads.model import Gang

_MAX_ABSENT_SHOWN = 1024


class Rank(msgspec.Struct, frozen=True):
    """`verdict` is None for a pod that does not exist and that nothing has refused."""

    rank: int
    name: str
    node: str | None = None
    pod_ip: str | None = msgspec.field(default=None, name="podIP")
    nics: tuple[Nic, ...] = ()
    scheduled: datetime | None = None
    initialized: datetime | None = None
    ready: datetime | None = None
    verdict: Verdict | None = None


class Overview(msgspec.Struct, frozen=True, rename="camel"):
    """`cause` and `summary` are those of the member that holds the gang up, if one does."""

    namespace: str
    name: str
    workload: str
    opted_in: bool
    size: int
    placed: int
    ready: int
    complete: bool
    cause: str | None
    summary: str | None
    failing: bool
    warnings: list[str]
    members: list[Rank]
    latest_incident: Report | None = None


def overview_wants(namespace: str | None, *, with_nics: bool) -> list[Want]:
    wants = [
        replace(want, required=True) if want.resource is STATEFUL_SETS else want
        for want in Selection(namespace).wants(members_only=True)
    ]
    return [*wants, Want(WHOLE_NODES, EVERYTHING, "their NICs are not shown")] if with_nics else wants


def overviews(snapshot: Snapshot, hardware: Hardware, now: datetime) -> list[Overview]:
    """Where nodes were not listed, every member's node is taken to exist and to have no NICs."""
    nodes = snapshot.nodes
    if not snapshot.lists(NODES):
        nodes = [Node(ObjectMeta(name)) for name in {pod.spec.node_name for pod in snapshot.pods}]
    found = survey(snapshot, Selection(), now, hardware.accelerators)
    verdicts, known = {(each.namespace, each.pod): each for each in found.verdicts}, Store.of(nodes)
    judged = {join_key(each.namespace, each.gang): each for each in found.gangs}
    return [
        _over_time(
            _overview(gang, verdicts, known, hardware), judged[gang.key], snapshot.incidents_by_gang.get(gang.key, ())
        )
        for gang in snapshot.gangs
    ]


def _over_time(overview: Overview, verdict: GangVerdict, incidents: Iterable[Incident]) -> Overview:
    if verdict.own and verdict.severity is Severity.FAILING:
        overview = msgspec.structs.replace(overview, cause=verdict.cause.value, summary=verdict.summary, failing=True)
    latest = latest_of(incidents)
    return msgspec.structs.replace(overview, latest_incident=latest.report) if latest else overview


def _overview(
    gang: Gang, verdicts: dict[tuple[str, str], Verdict], nodes: Lister[Object], hardware: Hardware
) -> Overview:
    warnings = startup_warnings(gang)
    peers = build_peer_list(gang, nodes, read_settings(gang, warnings), hardware, warnings)
    decide(gang, warnings, default_scheduler_ok=True)
    nics = {member.rank: member.nics for member in peers.members}
    ranks = []
    for rank in range(min(gang.size, len(gang.pods) + _MAX_ABSENT_SHOWN)):
        if pod := gang.pods.get(rank):
            status, name = status_of(pod), pod.metadata.name
            where = (pod.spec.node_name or None, pod.status.pod_ip or None, nics.get(rank, ()))
            times = (status.scheduled, status.initialized, status.ready)
            ranks.append(Rank(rank, name, *where, *times, verdicts.get((gang.namespace, name))))
        else:
            # A namesake may be left from an earlier incarnation. Only one that was never created has no UID.
            verdict = verdicts.get((gang.namespace, name := gang.pod_name(rank)))
            ranks.append(Rank(rank, name, verdict=verdict if verdict and not verdict.uid else None))
    worst = min((each.verdict for each in ranks if each.verdict), key=root_cause_first, default=None)
    absent = [each.name for each in ranks if each.verdict is None]
    cause = summary = None
    if worst and (worst.failing or (worst.severity != Severity.OK and not absent)):
        cause, summary = worst.cause.value, f"{worst.pod}: {worst.summary}"
    elif absent:
        cause, summary = peers.reason, f"{absent[0]} does not exist"
    return Overview(
        gang.namespace,
        gang.name,
        str(gang.workload),
        gang.opted_in,
        gang.size,
        placed=sum(bool(pod.spec.node_name) and pod.active for pod in gang.pods.values()),
        ready=sum(each.ready is not None for each in ranks),
        complete=peers.complete,
        cause=cause,
        summary=summary,
        failing=worst is not None and worst.failing,
        warnings=[warning.message for warning in foremost(warnings)] if gang.opted_in else [],
        members=ranks,
    )
