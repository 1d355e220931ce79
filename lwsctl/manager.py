"""Wires informers, queues and controllers together."""

from dataclasses import dataclass

import structlog

from lwsctl.gangs.membership import GangFinder
from lwsctl.gangs.peerlist import DEFAULT_HARDWARE, Hardware
from lwsctl.gangs.sync import GangReconciler
from lwsctl.gangs.triggers import GangTriggers
from lwsctl.kube.client import Client
from lwsctl.kube.meta import MANAGED_SELECTOR, MANAGER
from lwsctl.kube.resources import CONFIG_MAPS, NODES, PODS, STATEFUL_SETS
from lwsctl.runtime.controller import Controller, Reconciler
from lwsctl.runtime.events import EventRecorder
from lwsctl.runtime.informer import InformerFactory
from lwsctl.runtime.ratelimit import ExponentialLimiter, MaxOfLimiter, TokenBucket
from lwsctl.runtime.threads import ThreadGroup

__all__: list[str] = []

log = structlog.get_logger()

# client-go's cap of 1,000 s would leave a wrong peer list standing long after an outage has ended.
_MAX_RETRY_SECONDS = 15.0


@dataclass(frozen=True)
class Options:
    namespace: str | None = None
    workers: int = 4
    hardware: Hardware = DEFAULT_HARDWARE


class Manager:
    """The whole controller."""

    def __init__(self, client: Client, options: Options) -> None:
        self._client = client
        self._options = options
        self._informers = InformerFactory(client, namespace=options.namespace)
        self._recorder = EventRecorder(client, MANAGER)
        self._pods = self._informers.informer(PODS)
        self._controllers = [self._gang_controller()]

    def start(self, group: ThreadGroup) -> None:
        log.info("starting", server=self._client.server, namespace=self._options.namespace or "(all)")
        self._informers.start(group)
        group.go("start", lambda: self._start_when_synced(group), may_return=True)

    def _start_when_synced(self, group: ThreadGroup) -> None:
        if self._informers.wait_for_sync(group.stopping):
            log.info("caches synced")
            self._recorder.start(group)
            for controller in self._controllers:
                controller.start(group)

    def _controller(self, name: str, reconcile: Reconciler) -> Controller:
        limiter = MaxOfLimiter(ExponentialLimiter(cap=_MAX_RETRY_SECONDS), TokenBucket())
        return Controller(name, reconcile, workers=self._options.workers, limiter=limiter)

    def _gang_controller(self) -> Controller:
        statefulsets = self._informers.informer(STATEFUL_SETS)
        nodes = self._informers.informer(NODES)
        config_maps = self._informers.informer(CONFIG_MAPS, labels=MANAGED_SELECTOR)
        finder = GangFinder(statefulsets.lister, self._pods.lister)
        reconciler = GangReconciler(
            self._client,
            self._recorder,
            finder=finder,
            nodes=nodes.lister,
            config_maps=config_maps.lister,
            hardware=self._options.hardware,
        )
        triggers = GangTriggers(finder, self._pods.lister, config_maps.lister, self._options.hardware.nic_prefixes)
        controller = self._controller("gangs", reconciler.sync_statefulset)
        controller.watch(self._pods, triggers.pod)
        controller.watch(statefulsets, triggers.statefulset)
        controller.watch(nodes, triggers.node)
        controller.watch(config_maps, triggers.config_map)
        return controller
