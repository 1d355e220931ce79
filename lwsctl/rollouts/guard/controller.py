"""Joins the guard to a Manager: its informers, watches and metrics."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import Metric

from lwsctl.capacity.device_informers import DeviceInformers
from lwsctl.engines.trial import TrafficBook
from lwsctl.gangs.controller import node_informer
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.controller import IncidentTracking
from lwsctl.incidents.model import Incident
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.types.meta import join_key, split_key
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import by_lws
from lwsctl.lws.types import LEADER_WORKER_SETS, LeaderWorkerSet
from lwsctl.pods.tracking import PodTracking
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.gate.controller import GateGuard
from lwsctl.rollouts.guard.observe import GuardCaches
from lwsctl.rollouts.guard.state import release_patch, state_of
from lwsctl.rollouts.guard.sync import GuardReconciler
from lwsctl.rollouts.guard.traffic import Trials
from lwsctl.rollouts.state import Phase
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family, with_zeros
from lwsctl.workloads.labels import GUARD
from lwsctl.workloads.registry import split_workload


def add_guard(
    manager: Manager,
    pods: PodTracking,
    incidents: IncidentTracking,
    accelerators: Accelerators,
    book: TrafficBook | None,
    *,
    workers: int,
) -> GateGuard:
    """Without a `book`, no canary is judged by its traffic."""
    sets, statefulsets = (
        manager.informers.informer(LEADER_WORKER_SETS, optional=True),
        manager.informers.informer(STATEFUL_SETS),
    )
    nodes, devices = node_informer(manager), DeviceInformers(manager)
    caches = GuardCaches(
        sets.lister,
        statefulsets.lister,
        pods.informer.lister,
        incidents.lister,
        nodes.lister,
        devices.current,
        Trials(book) if book else None,
    )
    reconciler = GuardReconciler(manager.client, manager.recorder, caches, pods.failures.verdict, accelerators)

    gate = GateGuard(manager, pods, caches, incidents.informer, workers)

    def guarded(keys: Iterable[str], *, also_at_rest: bool) -> Iterator[str]:
        for key in keys:
            lws = sets.lister.get(*split_key(key))
            if lws and GUARD in lws.metadata.annotations and (also_at_rest or not _is_at_rest(lws)):
                yield key

    def set_keys(change: Change[LeaderWorkerSet]) -> Iterable[str]:
        return {lws.metadata.key for lws in change.sides if GUARD in lws.metadata.annotations or release_patch(lws)}

    def incident_keys(change: Change[Incident]) -> Iterable[str]:
        incident = change.sides[-1]
        _, name = split_workload(incident.report.workload)
        return guarded([join_key(incident.metadata.namespace, name)], also_at_rest=False)

    def node_keys(change: Change[Node]) -> Iterable[str]:
        if change.new and (change.old is None or change.old.readiness == change.new.readiness):
            return ()
        return guarded((lws.metadata.key for lws in sets.lister.list()), also_at_rest=False)

    controller = manager.controller("guard", reconciler.sync_guard, workers=workers)
    controller.needs(sets)
    controller.reads(*devices.all)
    controller.watch(sets, set_keys)
    controller.watch(statefulsets, lambda change: guarded(by_lws(change.sides[-1]), also_at_rest=True))
    controller.watch(pods.informer, lambda change: guarded(by_lws(change.sides[-1]), also_at_rest=False), replay=False)
    controller.watch(incidents.informer, incident_keys)
    controller.watch(nodes, node_keys, replay=False)
    manager.feature("guard", lambda: controller.is_on and reconciler.has_its_rights)

    def on_failure(pod: Pod, _: Verdict) -> None:
        for key in guarded(by_lws(pod), also_at_rest=False):
            controller.queue.add(key)

    def metrics() -> Iterator[Metric]:
        phases = ((each.metadata.namespace, state.phase) for each in gate.subjects() if (state := state_of(each)))
        yield gauge_family(
            "lwsctl_guarded_rollouts", "Guarded workloads.", ("namespace", "phase"), with_zeros(phases, Phase)
        )
        blocked = {(*split_key(key), obstacle.reason): 1 for key, obstacle in reconciler.obstacles().items()}
        for key, obstacle in gate.reconciler.obstacles().items():
            blocked[key.partition("/")[0], key.rpartition("/")[2], obstacle.reason] = 1
        yield gauge_family(
            "lwsctl_guard_blocked", "1 while the guard cannot act.", ("namespace", "workload", "reason"), blocked
        )

    pods.on_any_failure(on_failure)
    manager.add_metrics(metrics)
    return gate


def _is_at_rest(lws: LeaderWorkerSet) -> bool:
    state = state_of(lws)
    has_surge_groups = lws.status.replicas > lws.spec.replicas
    return state is not None and state.is_at_rest and not has_surge_groups
