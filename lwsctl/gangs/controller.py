"""Joins the gang reconciler to a Manager: its informers, watches and metrics."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.gangs.failures import FailureReporter
from lwsctl.gangs.membership import GangFinder
from lwsctl.gangs.sync import GangCaches, GangReconciler, GangState
from lwsctl.gangs.triggers import GangTriggers, stray_keys
from lwsctl.hardware.site import Hardware
from lwsctl.kube.resources import CONFIG_MAPS, NODES, STATEFUL_SETS
from lwsctl.kube.types.meta import MANAGED_SELECTOR
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.labels import SERVICE
from lwsctl.pods.status import PodStatusCache
from lwsctl.pods.tracking import PodTracking
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family, with_zeros


def add_gang_controller(
    manager: Manager, pods: PodTracking, *, workers: int, hardware: Hardware, default_scheduler_ok: bool
) -> None:
    informer = manager.informers.informer
    statefulsets, nodes = informer(STATEFUL_SETS), informer(NODES)
    config_maps = informer(CONFIG_MAPS, labels=MANAGED_SELECTOR)
    leader_worker_sets = informer(LEADER_WORKER_SETS, optional=True)
    pod_groups = informer(POD_GROUPS, optional=True)
    caches = GangCaches(
        pods.informer.lister,
        statefulsets.lister,
        nodes.lister,
        config_maps.lister,
        leader_worker_sets.lister,
        pod_groups.lister,
        lambda: pod_groups.available,
    )
    reconciler = GangReconciler(
        manager.client, manager.recorder, caches, hardware=hardware, default_scheduler_ok=default_scheduler_ok
    )

    triggers = GangTriggers(caches, hardware.nic_prefixes)
    gangs = manager.controller("gangs", reconciler.sync_statefulset, workers=workers)
    gangs.watch(pods.informer, triggers.pod)
    gangs.watch(statefulsets, triggers.statefulset)
    gangs.watch(nodes, triggers.node)
    gangs.watch(config_maps, lambda change: () if reconciler.is_own_write(change) else triggers.child(change))
    gangs.watch(pod_groups, triggers.child)
    gangs.watch(leader_worker_sets, triggers.leader_worker_set)
    manager.feature("gangs", lambda: gangs.is_on)
    manager.feature("pod-groups", lambda: pod_groups.available)

    strays = manager.controller("strays", reconciler.release_stray, workers=2)
    strays.watch(pods.informer, stray_keys)
    strays.needs(statefulsets)

    finder = GangFinder(statefulsets.lister, pods.informer.lister, leader_worker_sets.lister)
    reporter = FailureReporter(manager.recorder, statefulsets.lister)
    pods.claim(lambda pod: SERVICE not in pod.metadata.labels and finder.manages(pod), reporter.report)
    manager.add_metrics(lambda: _metrics(reconciler, pods.statuses))


def _metrics(reconciler: GangReconciler, statuses: PodStatusCache) -> Iterator[Metric]:
    gangs = with_zeros(reconciler.states(), GangState)
    yield gauge_family("lwsctl_gangs", "Gangs that opt in, by state.", ("namespace", "workload", "state"), gangs)
    now = REAL_CLOCK.now()
    created = (pod.metadata.creation_timestamp or now for pod in statuses.unready_pods() if is_gated(pod))
    oldest = max(0.0, (now - min(created, default=now)).total_seconds())
    yield gauge_family("lwsctl_oldest_gated_pod_age_seconds", "The oldest pod behind lwsctl's gate.", (), {(): oldest})
