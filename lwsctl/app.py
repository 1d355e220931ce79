"""Wires informers, queues and controllers together."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime

import structlog

from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.gangs.failures import FailureReporter
from lwsctl.gangs.membership import GangFinder
from lwsctl.gangs.peers.peerlist import DEFAULT_HARDWARE, Hardware
from lwsctl.gangs.sync import GangCaches, GangReconciler
from lwsctl.gangs.triggers import GangTriggers, stray_keys
from lwsctl.kube.client import Client
from lwsctl.kube.metrics import REGISTRY
from lwsctl.kube.resources import CONFIG_MAPS, NODES, PODS, STATEFUL_SETS
from lwsctl.kube.types.meta import MANAGED_SELECTOR, MANAGER
from lwsctl.kube.types.pod import Pod
from lwsctl.kube.types.sharing import PartSharer
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.failure_tracker import Investigator
from lwsctl.pods.identity import SERVICE
from lwsctl.pods.status import PodStatusCache, log_milestone
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.service.model import REPLICATION_CONTROLLERS, ROLLING_SERVICES, by_service
from lwsctl.rollouts.service.sync import RolloutReconciler, child_keys, service_keys
from lwsctl.runtime.controller import Controller, Reconciler
from lwsctl.runtime.election import LeaderElector, LeaseTimings
from lwsctl.runtime.events import EventRecorder
from lwsctl.runtime.informer import InformerFactory
from lwsctl.runtime.ratelimit import ExponentialLimiter, MaxOfLimiter, TokenBucket
from lwsctl.runtime.serving import serve
from lwsctl.runtime.threads import ThreadGroup
from lwsctl.telemetry import WorkloadCollector, count_milestone

__all__: list[str] = []

log = structlog.get_logger()

# client-go's cap of 1,000 s would leave a wrong peer list standing long after an outage has ended.
_MAX_RETRY_SECONDS = 15.0


@dataclass(frozen=True)
class Election:
    namespace: str | None
    name: str
    timings: LeaseTimings


@dataclass(frozen=True)
class Options:
    namespace: str | None = None
    workers: int = 16
    hardware: Hardware = DEFAULT_HARDWARE
    default_scheduler_ok: bool = False
    allowed_image_prefixes: tuple[str, ...] = ()
    election: Election | None = None
    http_address: tuple[str, int] | None = None


class Manager:
    """The whole controller."""

    def __init__(self, client: Client, options: Options) -> None:
        self._elector = None
        if election := options.election:
            # By default in the watched namespace, so that installs for different namespaces do not exclude each other.
            namespace = election.namespace or options.namespace or client.namespace
            impatient = client.with_timeout(max(1.0, election.timings.renew_deadline / 2))
            self._elector = LeaderElector(impatient, namespace, election.name, timings=election.timings)
            client = client.guarded(self._elector.require_leadership)
        self._client = client
        self._options = options
        self._acting = False
        self._recorder = EventRecorder(client, MANAGER)
        self._informers = InformerFactory(client, namespace=options.namespace)
        self._pods = self._informers.informer(PODS, transform=PartSharer())
        self._statefulsets = self._informers.informer(STATEFUL_SETS)
        self._nodes = self._informers.informer(NODES)
        self._config_maps = self._informers.informer(CONFIG_MAPS, labels=MANAGED_SELECTOR)
        self._leader_worker_sets = self._informers.informer(LEADER_WORKER_SETS, optional=True)
        self._pod_groups = self._informers.informer(POD_GROUPS, optional=True)
        self._services = self._informers.informer(ROLLING_SERVICES, optional=True)
        self._revisions = self._informers.informer(REPLICATION_CONTROLLERS, labels=MANAGED_SELECTOR)
        self._finder = GangFinder(self._statefulsets.lister, self._pods.lister)
        self._statuses = PodStatusCache(self._announce)
        self._pods.add_mirror(self._statuses)
        self._failures = FailureReporter(self._recorder, self._statefulsets.lister)
        self._investigator = Investigator(
            client,
            self._statuses,
            is_managed=self._manages,
            on_failure=self._on_failure,
            accelerators=options.hardware.accelerators,
        )

    @contextmanager
    def running(self) -> Iterator[ThreadGroup]:
        """Runs for the length of a `with` block. Raises ThreadDied if a thread died or the lease was lost."""
        log.info("starting", server=self._client.server, namespace=self._options.namespace or "(all)")
        with ExitStack() as cleanup:
            if self._elector:
                cleanup.callback(self._elector.release)  # after the workers have finished
            with ThreadGroup() as group:
                if address := self._options.http_address:
                    log.info("serving", port=serve(group, *address, ready=lambda: self._informers.synced))
                self._informers.start(group)
                group.go("start", lambda: self._start_when_synced(group), may_return=True)
                yield group

    def _start_when_synced(self, group: ThreadGroup) -> None:
        # Only then does it stand for election, so that a replica which cannot read never holds the lease.
        if not self._informers.wait_for_sync(group.stopping):
            return
        if self._elector:
            self._elector.start(group, lambda: self._act(group))
        else:
            self._act(group)
        log.info("caches synced")

    def _act(self, group: ThreadGroup) -> None:
        self._acting = True
        self._recorder.start(group)
        self._rollouts = self._rollout_controller()
        for controller in (*self._gang_controllers(), self._rollouts):
            controller.start(group)
        self._pods.add_handler(self._investigator.on_change, inline=True)
        group.go("investigator", lambda: self._investigator.run(group.stopping))

    def _manages(self, pod: Pod) -> bool:
        return SERVICE in pod.metadata.labels or self._finder.manages(pod)

    def _on_failure(self, pod: Pod, verdict: Verdict) -> None:
        for key in by_service(pod):
            self._rollouts.queue.add(key)
        if SERVICE not in pod.metadata.labels:
            self._failures.report(pod, verdict)

    def _announce(self, pod: Pod, milestone: str, reached: datetime) -> None:
        # What the first list holds was reached before this process started, and announced by its predecessor.
        if self._acting and self._manages(pod):
            log_milestone(pod, milestone, reached)
            count_milestone(pod, milestone, reached)

    def _controller(self, name: str, reconcile: Reconciler, workers: int) -> Controller:
        limiter = MaxOfLimiter(ExponentialLimiter(cap=_MAX_RETRY_SECONDS), TokenBucket())
        return Controller(name, reconcile, workers=workers, limiter=limiter)

    def _gang_controllers(self) -> list[Controller]:
        options = self._options
        caches = GangCaches(
            self._pods.lister,
            self._statuses,
            self._statefulsets.lister,
            self._nodes.lister,
            self._config_maps.lister,
            self._leader_worker_sets.lister,
            self._pod_groups.lister,
            lambda: self._pod_groups.installed,
        )
        reconciler = GangReconciler(
            self._client,
            self._recorder,
            caches,
            hardware=options.hardware,
            default_scheduler_ok=options.default_scheduler_ok,
        )
        if options.http_address:
            REGISTRY.register(
                WorkloadCollector(reconciler.states, self._statuses, self._investigator, self._services.lister)
            )
        triggers = GangTriggers(caches, options.hardware.nic_prefixes)
        gangs = self._controller("gangs", reconciler.sync_statefulset, options.workers)
        gangs.watch(self._pods, triggers.pod)
        gangs.watch(self._statefulsets, triggers.statefulset)
        gangs.watch(self._nodes, triggers.node)
        gangs.watch(self._config_maps, lambda change: () if reconciler.is_own_write(change) else triggers.child(change))
        gangs.watch(self._pod_groups, triggers.child)
        gangs.watch(self._leader_worker_sets, triggers.leader_worker_set)
        strays = self._controller("strays", reconciler.release_stray, 1)
        strays.watch(self._pods, stray_keys)
        return [gangs, strays]

    def _rollout_controller(self) -> Controller:
        reconciler = RolloutReconciler(
            self._client,
            self._recorder,
            services=self._services.lister,
            controllers=self._revisions.lister,
            pods=self._pods.lister,
            statuses=self._statuses,
            verdict_of=self._investigator.verdict,
            allowed_image_prefixes=self._options.allowed_image_prefixes,
        )
        controller = self._controller("rollouts", reconciler.sync_rolling_service, self._options.workers)
        controller.watch(self._services, service_keys)
        controller.watch(self._revisions, child_keys)
        controller.watch(self._pods, child_keys)
        return controller
