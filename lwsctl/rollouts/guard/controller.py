"""Joins the guard to a Manager: its informers, watches and metrics."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prometheus_client.core import Metric

from lwsctl.caches import Caches
from lwsctl.engines.trial import TrafficTotals
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.controller import IncidentTracking
from lwsctl.incidents.model import INCIDENTS, by_workload
from lwsctl.kube.resources import DEPLOYMENTS
from lwsctl.kube.types.meta import Object
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.guard.holds.choice import hold_on
from lwsctl.rollouts.guard.sync import GuardReconciler
from lwsctl.rollouts.guard.traffic import CanaryAnalyses
from lwsctl.rollouts.guard.workload import GuardedWorkload, all_guardable, as_guarded, guarded_at
from lwsctl.rollouts.state import Phase
from lwsctl.rollouts.view import RolloutView
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family, with_zeros
from lwsctl.workloads.labels import RECORD
from lwsctl.workloads.model import workload_key
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Guardable
from lwsctl.workloads.registry import owners_that_are, workload_of
from lwsctl.workloads.settings import GUARD


def add_guard(
    manager: Manager,
    caches: Caches,
    incidents: IncidentTracking,
    accelerators: Accelerators,
    traffic: TrafficTotals | None,
    *,
    workers: int,
) -> Callable[[], list[RolloutView]]:
    """Without `traffic`, no canary is judged by it. The result gives the workloads that have just lost their guard."""
    owners = owners_that_are(Guardable)
    workloads = [caches.informer(owner.resource, optional=True) for owner in owners]
    parts = {caches.informer(resource) for owner in owners for resource in owner.parts}.difference(workloads)
    parts.add(caches.informer(DEPLOYMENTS))
    reconciler = GuardReconciler(
        manager.client,
        manager.recorder,
        caches.with_lister(INCIDENTS, incidents.lister),
        caches.tracking.failures.verdict,
        analyses=CanaryAnalyses(traffic) if traffic else None,
        accelerators=accelerators,
    )
    triggers = _Triggers(caches)

    controller = manager.controller("guard", reconciler.sync_guard, workers=workers)
    controller.reads(*caches.device_informers)
    for informer in workloads:
        controller.watch(informer, triggers.workload)
    for informer in parts:
        controller.watch(informer, triggers.part)
    controller.watch(caches.config_maps, triggers.record)
    controller.watch(caches.pods, lambda change: triggers.pod(change.sides[-1]), replay=False)
    controller.watch(incidents.informer, lambda change: triggers.rolling(by_workload(change.sides[-1])))
    controller.watch(caches.nodes, triggers.node, replay=False)

    def is_on() -> bool:
        return controller.is_on and any(informer.available for informer in workloads) and reconciler.has_its_rights

    def on_failure(pod: Pod, _: Verdict) -> None:
        for key in triggers.pod(pod):
            controller.queue.add(key)

    manager.feature("guard", is_on)
    caches.tracking.on_any_failure(on_failure)
    manager.add_metrics(lambda: _metrics(caches, reconciler))
    return reconciler.removals.recent


class _Triggers:
    """Each method maps a change to the keys of the guarded workloads that it concerns."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def workload(self, change: Change[Any]) -> Iterator[str]:
        """One that has just opted out, or still shows a trace of the guard, has to be let go."""
        for guarded in filter(None, (as_guarded(obj, self._objects) for obj in change.sides)):
            if GUARD.key in guarded.annotations or hold_on(guarded).release_patch():
                yield guarded.workload.key
        yield from self.part(change)

    def part(self, change: Change[Any]) -> list[str]:
        return [guarded.workload.key for guarded in self._asking(_keys_above(change.sides[-1]))]

    def record(self, change: Change[ConfigMap]) -> Iterator[str]:
        meta = change.sides[-1].metadata
        if meta.labels.get(RECORD) == "guard":
            kinds = {owner.resource.kind: owner.kind for owner in owners_that_are(Guardable)}
            for reference in meta.owner_references:
                yield workload_key(meta.namespace, f"{kinds.get(reference.kind)}/{reference.name}")

    def pod(self, pod: Pod) -> list[str]:
        return self.rolling(_keys_above(pod))

    def node(self, change: Change[Node]) -> list[str]:
        if change.new and (change.old is None or change.old.readiness == change.new.readiness):
            return []
        return self.rolling(guarded.workload.key for guarded in all_guardable(self._objects))

    def rolling(self, keys: Iterable[str]) -> list[str]:
        return [guarded.workload.key for guarded in self._asking(keys) if not hold_on(guarded).is_at_rest()]

    def _asking(self, keys: Iterable[str]) -> Iterator[GuardedWorkload]:
        for key in keys:
            guarded = guarded_at(key, self._objects)
            if guarded and GUARD.key in guarded.annotations:
                yield guarded


def _keys_above(obj: Object) -> list[str]:
    workload = workload_of(obj)
    return [workload_key(obj.metadata.namespace, workload)] if workload else []


def _metrics(objects: Objects, reconciler: GuardReconciler) -> Iterator[Metric]:
    phases = [(guarded.metadata.namespace, guarded.state.phase) for guarded in all_guardable(objects) if guarded.state]
    yield gauge_family(
        "lwsctl_guarded_rollouts", "Guarded workloads.", ("namespace", "phase"), with_zeros(phases, Phase)
    )
    blocked = {}
    for key, obstacle in reconciler.obstacles().items():
        namespace, _, name = key.split("/")
        blocked[namespace, name, obstacle.reason] = 1
    yield gauge_family(
        "lwsctl_guard_blocked", "1 while the guard cannot act.", ("namespace", "workload", "reason"), blocked
    )
