"""What a drain would evict, what forbids it, and which gangs it takes down."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from lwsctl.gangs.membership import Gang, GangFinder
from lwsctl.inputs.targets import TargetName
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import PODS, STATEFUL_SETS
from lwsctl.kube.types.meta import Slim, join_key
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.objects import StatefulSet
from lwsctl.kube.types.pod import Pod, PodSpec, Volume
from lwsctl.lws.types import LEADER_WORKER_SETS, LeaderWorkerSet


class _EmptyDir(Slim, frozen=True):
    medium: str = ""


class _Volume(Volume, frozen=True):
    name: str = ""
    empty_dir: _EmptyDir | None = None


class _SpecWithVolumes(PodSpec, frozen=True):
    volumes: tuple[_Volume, ...] = ()


class PodWithVolumes(Pod, frozen=True):
    spec: _SpecWithVolumes = _SpecWithVolumes()


@dataclass(frozen=True)
class GangImpact:
    """If it `restarts`, its pods `elsewhere` go down too. Otherwise they run on in a gang that is incomplete."""

    gang: str
    workload: str
    here: int
    elsewhere: int
    restarts: bool


@dataclass(frozen=True)
class DrainPlan:
    """`concerns` need someone's consent: a workload loses its last ready gang, or that could not be checked."""

    nodes: Sequence[Node]
    evict: Sequence[Pod]
    staying: Sequence[Pod]
    blockers: Sequence[str]
    gangs: Sequence[GangImpact]
    concerns: Sequence[str]
    force: bool
    delete_emptydir_data: bool
    concern_of: Mapping[str | None, str] = field(default_factory=dict)
    """The concerns by `namespace/workload`, and under None the one that is about them all."""


def plan_drain(
    api: Api, nodes: Sequence[Node], *, force: bool = False, delete_emptydir_data: bool = False
) -> DrainPlan:
    """Only reads. `force` allows evicting pods that nothing would recreate."""
    pods = api.list_all(PODS.decoded_as(PodWithVolumes), Scope())
    owners = try_listing(lambda: api.list_all(STATEFUL_SETS))
    statefulsets = None if owners.gap else owners.items
    # Without these every group is taken to restart, as they do by default.
    sets = try_listing(lambda: api.list_all(LEADER_WORKER_SETS)).items
    return decide(nodes, pods, statefulsets, sets, force=force, delete_emptydir_data=delete_emptydir_data)


def decide(
    nodes: Sequence[Node],
    pods: Sequence[PodWithVolumes],
    statefulsets: Sequence[StatefulSet] | None,
    sets: Sequence[LeaderWorkerSet],
    *,
    force: bool,
    delete_emptydir_data: bool,
) -> DrainPlan:
    names = {node.name for node in nodes}
    here = [pod for pod in pods if pod.spec.node_name in names]
    evict, staying = [pod for pod in here if not _stays(pod)], [pod for pod in here if _stays(pod)]
    blockers = []
    for pod in (pod for pod in evict if pod.active):
        # /dev/shm is in memory in nearly every GPU pod, and would not survive a restart of the node either.
        on_disk = [each.name for each in pod.spec.volumes if each.empty_dir and not each.empty_dir.medium]
        if on_disk and not delete_emptydir_data:
            blockers.append(
                f"{pod.metadata.key} has local data in {', '.join(on_disk)} (--delete-emptydir-data allows it)"
            )
        if pod.metadata.controller is None and not force:
            blockers.append(f"{pod.metadata.key} has no controller to recreate it (--force allows it)")
    gangs = GangFinder.over(statefulsets or (), pods).all()
    lenient = {lws.metadata.key for lws in sets if not lws.recreates_groups}
    impacts = [impact for gang in gangs if (impact := _impact(gang, names, lenient))]
    concerns = _last_ready_gangs(gangs, {impact.gang for impact in impacts})
    if statefulsets is None:
        concerns[None] = "listing statefulsets is forbidden, so it is not known which gangs this takes down"
    return DrainPlan(
        nodes, evict, staying, blockers, impacts, list(concerns.values()), force, delete_emptydir_data, concerns
    )


def _stays(pod: Pod) -> bool:
    owner = pod.metadata.controller
    is_daemon = owner is not None and owner.kind == "DaemonSet" and not pod.finished
    return is_daemon or "kubernetes.io/config.mirror" in pod.metadata.annotations


def _impact(gang: Gang, nodes: Collection[str], lenient: Collection[str]) -> GangImpact | None:
    placed = {rank: pod for rank, pod in gang.pods.items() if pod.active and pod.spec.node_name}
    here = [rank for rank, pod in placed.items() if pod.spec.node_name in nodes]
    if not here:
        return None
    # Workers go with their leader under any policy, because it owns them.
    recreated = gang.lws_name is not None and join_key(gang.namespace, gang.lws_name) not in lenient
    return GangImpact(
        gang.key, str(gang.workload), len(here), len(placed) - len(here), recreated or (gang.led and 0 in here)
    )


def _last_ready_gangs(gangs: Sequence[Gang], hit: Collection[str]) -> dict[str | None, str]:
    ready: dict[tuple[str, TargetName], set[str]] = {}
    for gang in gangs:
        if gang.size and gang.ready:
            ready.setdefault((gang.namespace, gang.workload), set()).add(gang.key)
    return {
        f"{namespace}/{workload}": f"{workload} in namespace {namespace} would lose its last ready gang"
        for (namespace, workload), names in ready.items()
        if all(name in hit for name in names)
    }
