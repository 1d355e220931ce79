"""What a drain would evict, what forbids it, and which gangs it takes down."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from lwsctl.capacity.devices import devices_in
from lwsctl.capacity.usage import UNFINISHED
from lwsctl.gangs.placement.demands import has_node
from lwsctl.gangs.placement.order import Spot
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.types.meta import Slim
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod, PodSpec, Volume
from lwsctl.nodes.moves import Move, Prospect, groups_at_once, in_wave_order, predict_moves, ranks_on
from lwsctl.runtime.store import Store
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import essential_resources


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
    """If it `restarts`, its pods `elsewhere` go down too. Otherwise they run on in a gang that is incomplete.

    `move` is where it will go, and `only` whether its workload has no other group.
    """

    gang: str
    workload: str
    here: int
    elsewhere: int
    restarts: bool
    move: Move = field(default=Move(Prospect.UNKNOWN), compare=False)
    only: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class DrainPlan:
    """`concerns` need someone's consent: a workload loses its last ready gang, a gang has nowhere to go, or
    that could not be checked.
    """

    nodes: Sequence[Node]
    evict: Sequence[Pod]
    staying: Sequence[Pod]
    blockers: Sequence[str]
    gangs: Sequence[GangImpact]
    concerns: Mapping[str | None, str]
    """By `namespace/workload`, and under None the one that is about them all."""
    force: bool
    delete_emptydir_data: bool
    max_unavailable: int | str | None = None
    moving: Sequence[Gang] = ()


def plan_drain(
    api: Api,
    nodes: Sequence[Node],
    *,
    force: bool = False,
    delete_emptydir_data: bool = False,
    max_unavailable: int | str | None = None,
) -> DrainPlan:
    """Only reads. `force` allows evicting pods that nothing would recreate.

    `max_unavailable` is how many groups of one LeaderWorkerSet may be down at once, in place of its own setting.
    """
    objects = ServerObjects(api.list_all)
    return decide(
        nodes,
        api.list_all(PODS.decoded_as(PodWithVolumes)),
        objects,
        force=force,
        delete_emptydir_data=delete_emptydir_data,
        max_unavailable=max_unavailable,
    )


def move_now(api: Api, gang: Gang, drained: Collection[str], promised: Sequence[Spot]) -> Move:
    """Where one gang would go, by a fresh read of the whole cluster."""
    objects = ServerObjects(api.list_all)
    if not (fleet := objects.all(WHOLE_NODES)):
        return Move(Prospect.UNKNOWN)
    pods = api.list_all(PODS, Scope(fields=UNFINISHED))
    return predict_moves([gang], drained, fleet, pods, devices_in(objects), promised)[gang.key]


def decide(
    nodes: Sequence[Node],
    pods: Sequence[PodWithVolumes],
    objects: Objects,
    *,
    force: bool,
    delete_emptydir_data: bool,
    max_unavailable: int | str | None = None,
) -> DrainPlan:
    names = {node.name for node in nodes}
    here = [pod for pod in pods if pod.spec.node_name in names]
    evict, staying = [pod for pod in here if not _stays(pod)], [pod for pod in here if _stays(pod)]
    blockers = []
    for pod in (pod for pod in evict if pod.active):
        # /dev/shm is in memory in nearly every GPU pod, and would not survive a restart of the node either.
        on_disk = [volume.name for volume in pod.spec.volumes if volume.empty_dir and not volume.empty_dir.medium]
        if on_disk and not delete_emptydir_data:
            blockers.append(
                f"{pod.metadata.key} has local data in {', '.join(on_disk)} (--delete-emptydir-data allows it)"
            )
        if pod.metadata.controller is None and not force:
            blockers.append(f"{pod.metadata.key} has no controller to recreate it (--force allows it)")
    gangs = GangFinder(objects.with_lister(PODS, Store.of(pods)), Placeable).all()
    moving = in_wave_order(gang for gang in gangs if ranks_on(gang, names))
    fleet = objects.all(WHOLE_NODES) if moving else ()
    moves = predict_moves(moving, names, fleet, pods, devices_in(objects)) if fleet else {}
    sizes = Counter(gang.pool for gang in gangs)
    impacts = [_impact(gang, names, moves, only=sizes[gang.pool] == 1) for gang in moving]
    concerns = _unplaceable(moving, moves) | _last_ready_gangs(
        gangs, {gang.key for gang in moving}, max_unavailable, is_resumed=all(node.spec.unschedulable for node in nodes)
    )
    for resource in filter(objects.gap, essential_resources()):
        concerns[None] = f"listing {resource.plural} is forbidden, so it is not known which gangs this takes down"
    return DrainPlan(
        nodes=nodes,
        evict=evict,
        staying=staying,
        blockers=blockers,
        gangs=impacts,
        concerns=concerns,
        force=force,
        delete_emptydir_data=delete_emptydir_data,
        max_unavailable=max_unavailable,
        moving=moving,
    )


def _stays(pod: Pod) -> bool:
    owner = pod.metadata.controller
    is_daemon = owner is not None and owner.kind == "DaemonSet" and not pod.finished
    return is_daemon or "kubernetes.io/config.mirror" in pod.metadata.annotations


def _impact(gang: Gang, nodes: Collection[str], moves: Mapping[str, Move], *, only: bool) -> GangImpact:
    here, placed = ranks_on(gang, nodes), sum(has_node(gang, rank) for rank in gang.pods)
    move = moves.get(gang.key, Move(Prospect.UNKNOWN))
    return GangImpact(
        gang.key, str(gang.workload_name), len(here), placed - len(here), gang.restarts_whole(here), move, only
    )


def _unplaceable(moving: Sequence[Gang], moves: Mapping[str, Move]) -> dict[str | None, str]:
    """A gang that is down already loses nothing."""
    return {
        gang.workload_key: f"{gang.key} has nowhere to go, so {gang.workload_name} would stay short"
        for gang in reversed(moving)
        if gang.ready and gang.key in moves and moves[gang.key].prospect is Prospect.NOWHERE
    }


def _last_ready_gangs(
    gangs: Sequence[Gang], hit: Collection[str], max_unavailable: int | str | None, *, is_resumed: bool
) -> dict[str | None, str]:
    """Where all of a workload's ready gangs of one role would go in one wave.

    A drain that is resumed expects groups to be down, since it moved them, and its waves wait for those.
    """
    sizes = Counter(gang.pool for gang in gangs)
    ready: dict[tuple[str, str, str], list[Gang]] = {}
    for gang in gangs:
        if gang.size and gang.ready:
            ready.setdefault(gang.pool, []).append(gang)
    return {
        f"{namespace}/{workload}": f"{workload} in namespace {namespace} would lose its last ready gang"
        + (f" of role {role}" if role else "")
        for (namespace, workload, role), own in ready.items()
        if all(gang.key in hit for gang in own)
        and (sizes[namespace, workload, role] if is_resumed else len(own)) <= groups_at_once(own[0], max_unavailable)
    }
