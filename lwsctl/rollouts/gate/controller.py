"""Joins the guard at the gate to a Manager."""

from collections.abc import Iterable, Iterator
from typing import Any

from lwsctl.incidents.model import Incident, by_workload
from lwsctl.inputs.targets import Kind
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.types.meta import MANAGED_SELECTOR, Object
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.lws.deployments import DEPLOYMENTS
from lwsctl.lws.disaggregated import DISAGGREGATED_SETS, SET_NAME, DisaggregatedSet
from lwsctl.lws.labels import LWS_NAME
from lwsctl.lws.types import LEADER_WORKER_SETS, LeaderWorkerSet
from lwsctl.pods.tracking import PodTracking
from lwsctl.rollouts.gate.hold import held_back
from lwsctl.rollouts.gate.sync import GateCaches, GateReconciler
from lwsctl.rollouts.guard.observe import GuardCaches
from lwsctl.rollouts.guard.state import state_of
from lwsctl.rollouts.guard.subject import Subject, subjects_of
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.manager import Manager
from lwsctl.workloads.informers import OwnerInformers
from lwsctl.workloads.labels import GUARD, RECORD
from lwsctl.workloads.model import Gang


class GateGuard:
    def __init__(
        self,
        manager: Manager,
        pods: PodTracking,
        caches: GuardCaches,
        incidents: SharedInformer[Incident],
        workers: int,
    ) -> None:
        owners = OwnerInformers(manager, pods.informer)
        config_maps = manager.informers.informer(CONFIG_MAPS, labels=MANAGED_SELECTOR)
        deployments = manager.informers.informer(DEPLOYMENTS, labels=LWS_NAME, optional=True)
        self._caches = GateCaches(caches, owners.finder, config_maps.lister, deployments.lister)
        self.reconciler = GateReconciler(manager.client, manager.recorder, self._caches, pods.failures.verdict)

        self.controller = controller = manager.controller("gate-guard", self.reconciler.sync_gate, workers=workers)
        for informer in (*owners.all, deployments):
            controller.watch(informer, self._owner_keys)
        controller.watch(config_maps, self._notes_keys)
        controller.watch(pods.informer, lambda change: self._rolling(_keys_above(change.sides[-1])), replay=False)
        controller.watch(incidents, lambda change: self._rolling(by_workload(change.sides[-1])))

        def on_failure(pod: Object, _: object) -> None:
            for key in self._rolling(_keys_above(pod)):
                controller.queue.add(key)

        pods.on_any_failure(on_failure)

    def holds(self, gang: Gang) -> bool:
        return held_back(gang, self._caches.finder.objects, self._caches.config_maps) is not None

    def subjects(self) -> list[Subject]:
        """Every workload that can be guarded, in either way."""
        objects = self._caches.finder.objects
        sets, parents = objects.lister(LEADER_WORKER_SETS).list(), objects.lister(DISAGGREGATED_SETS).list()
        return subjects_of(sets, parents, self._caches.config_maps)

    def _owner_keys(self, change: Change[Any]) -> Iterable[str]:
        return [key for key in _keys_above(change.sides[-1]) if self._caches.subject(key) or change.new is None]

    def _notes_keys(self, change: Change[ConfigMap]) -> Iterable[str]:
        meta = change.sides[-1].metadata
        owners = meta.owner_references if meta.labels.get(RECORD) == "guard" else ()
        return [f"{meta.namespace}/{Kind.LWS}/{owner.name}" for owner in owners]

    def _rolling(self, keys: Iterable[str]) -> Iterator[str]:
        for key in keys:
            subject = self._caches.subject(key)
            if subject and GUARD in subject.metadata.annotations and not ((it := state_of(subject)) and it.is_at_rest):
                yield key


def _keys_above(obj: Object) -> list[str]:
    """Of the workload that an object is, or is a part of."""
    meta = obj.metadata
    if name := meta.name if isinstance(obj, DisaggregatedSet) else meta.labels.get(SET_NAME):
        return [f"{meta.namespace}/{Kind.DISAGGREGATED_SET}/{name}"]
    name = meta.name if isinstance(obj, LeaderWorkerSet) else meta.labels.get(LWS_NAME)
    return [f"{meta.namespace}/{Kind.LWS}/{name}"] if name else []
