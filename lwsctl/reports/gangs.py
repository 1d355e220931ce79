"""How each gang stands, for people to read. It is pure, and needs no controller."""

from collections.abc import Mapping
from datetime import datetime

import msgspec

from lwsctl.gangs.admission.checks import startup_warnings
from lwsctl.gangs.admission.decision import decide
from lwsctl.gangs.peers.peerlist import build_peer_list
from lwsctl.gangs.settings import peer_settings
from lwsctl.hardware.nics import Nic
from lwsctl.hardware.site import Hardware
from lwsctl.incidents.model import Report, latest_of
from lwsctl.kube.client import Client
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.types.meta import ObjectMeta, join_key
from lwsctl.kube.types.node import Node
from lwsctl.pods.status import status_of
from lwsctl.pods.verdict import Severity, Verdict
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot, read_cluster
from lwsctl.reports.survey import survey
from lwsctl.runtime.config_warnings import foremost
from lwsctl.runtime.store import Store
from lwsctl.workloads.model import Gang
from lwsctl.workloads.registry import essential_resources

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
    """One gang and its members. `cause` and `summary` are its verdict's, while something is wrong."""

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


def read_gangs(client: Client, namespace: str | None) -> Snapshot:
    return read_cluster(client, namespace, members_only=True, required=(PODS, *essential_resources()))


def overviews(snapshot: Snapshot, hardware: Hardware, now: datetime, *, with_nics: bool) -> list[Overview]:
    """Where nodes are not listed, every member's node is taken to exist and to have no NICs."""
    if with_nics and snapshot.objects.has_all(WHOLE_NODES):
        nodes = snapshot.objects.lister(WHOLE_NODES)
    else:
        nodes = Store.of([Node(ObjectMeta(name)) for name in {pod.spec.node_name for pod in snapshot.pods}])
    found = survey(snapshot, Selection(), now, hardware.accelerators)
    of_pods = {join_key(verdict.namespace, verdict.pod): verdict for verdict in found.verdicts}
    of_gangs = {join_key(verdict.namespace, verdict.gang): verdict for verdict in found.gangs}
    rows = []
    for gang in snapshot.gangs:
        warnings = startup_warnings(gang)
        peers = build_peer_list(gang, nodes, peer_settings(gang, warnings), hardware, warnings)
        decide(gang, warnings, default_scheduler_ok=True)  # for its warnings
        ranks = _ranks(gang, of_pods, {member.rank: member.nics for member in peers.members})
        verdict = of_gangs[gang.key]
        is_failing = verdict.severity is Severity.FAILING
        is_held_up = is_failing or (verdict.severity is Severity.WAITING and not verdict.is_over)
        latest = latest_of(snapshot.incidents_by_gang.get(gang.key, ()))
        overview = Overview(
            namespace=gang.namespace,
            name=gang.name,
            workload=str(gang.workload_name),
            opted_in=gang.opted_in,
            size=gang.size,
            placed=sum(bool(pod.spec.node_name) and pod.active for pod in gang.pods.values()),
            ready=sum(rank.ready is not None for rank in ranks),
            complete=peers.complete,
            cause=verdict.cause.value if is_held_up else None,
            summary=verdict.summary if is_held_up else None,
            failing=is_failing,
            warnings=[warning.message for warning in foremost(warnings)] if gang.opted_in else [],
            members=ranks,
            latest_incident=latest.report if latest else None,
        )
        rows.append(overview)
    return rows


def _ranks(gang: Gang, verdicts: Mapping[str, Verdict], nics: Mapping[int, tuple[Nic, ...]]) -> list[Rank]:
    ranks = []
    for rank in range(min(gang.size, len(gang.pods) + _MAX_ABSENT_SHOWN)):
        pod = gang.pods.get(rank)
        if pod is None:
            # A namesake may be left from an earlier attempt. Only one that was never created has no UID.
            verdict = verdicts.get(join_key(gang.namespace, gang.pod_name(rank)))
            ranks.append(Rank(rank, gang.pod_name(rank), verdict=verdict if verdict and not verdict.uid else None))
            continue
        status = status_of(pod)
        member = Rank(
            rank=rank,
            name=pod.metadata.name,
            node=pod.spec.node_name or None,
            pod_ip=pod.status.pod_ip or None,
            nics=nics.get(rank, ()),
            scheduled=status.scheduled,
            initialized=status.initialized,
            ready=status.ready,
            verdict=verdicts.get(pod.metadata.key),
        )
        ranks.append(member)
    return ranks
