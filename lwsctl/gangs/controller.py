"""Joins the gang reconciler to a Manager: its informers, watches and metrics."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import Metric

from lwsctl.caches import Caches
from lwsctl.capacity.usage import Usage
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.gangs.failures import FailureReporter
from lwsctl.gangs.placement.allocator import ALL, Allocator
from lwsctl.gangs.placement.recovery import RecoveryAdvice
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.gangs.sync import GangReconciler, GangState
from lwsctl.gangs.triggers import GangTriggers, stray_keys
from lwsctl.hardware.site import Hardware
from lwsctl.kube.resources import PODS
from lwsctl.pods.status import PodStatusCache
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family, with_zeros
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import SERVICE
from lwsctl.workloads.model import Gang
from lwsctl.workloads.owner import Placeable


def add_gang_controller(
    manager: Manager,
    caches: Caches,
    *,
    workers: int,
    hardware: Hardware,
    default_scheduler_ok: bool,
    advise: Callable[[Gang], RecoveryAdvice],
    advice_from: SharedInformer[Any],
    is_held_back: Callable[[Gang], object],
) -> None:
    """`advise` tells what a gang's incidents ask of its next pods, from the informer `advice_from`.

    A gang that `is_held_back` by a rollout stays gated.
    """
    pods, nodes = caches.tracking, caches.nodes
    pod_groups = caches.informer(POD_GROUPS, optional=True)
    gang_queue, placement_queue = manager.queue("gangs", workers=workers), manager.queue("placement")

    def start_counting() -> Usage:
        caches.pods.add_mirror(usage := Usage())
        return usage

    writer = PodWriter(manager.client, caches.pods.lister)
    allocator = Allocator(
        GangFinder(caches.with_lister(PODS, writer.lister), Placeable),
        nodes.lister,
        start_counting,
        hardware.accelerators,
        wake_allocator=placement_queue.add,
        wake_gang=gang_queue.add,
        devices=caches.devices,
        sees_all_pods=manager.namespace is None,
    )
    reconciler = GangReconciler(
        manager.client,
        manager.recorder,
        caches,
        writer,
        allocator,
        advise=advise,
        is_held_back=is_held_back,
        has_pod_groups=lambda: pod_groups.available and "pod-groups" not in manager.disabled,
        hardware=hardware,
        default_scheduler_ok=default_scheduler_ok,
    )

    triggers = GangTriggers(caches, hardware.nic_prefixes)
    gangs = manager.controller("gangs", reconciler.sync_gang, workers=workers, queue=gang_queue)
    gangs.watch(caches.pods, triggers.pod)
    for owner in caches.placeable:
        gangs.watch(owner, triggers.owner)
    gangs.watch(nodes, triggers.node, replay=False)
    gangs.watch(caches.config_maps, lambda change: () if reconciler.is_own_write(change) else triggers.child(change))
    gangs.watch(pod_groups, triggers.child)
    gangs.reads(advice_from)
    manager.feature("gangs", lambda: gangs.is_on)
    manager.feature("pod-groups", lambda: pod_groups.available)

    placement = manager.controller("placement", allocator.sync_placement, queue=placement_queue)
    placement.watch(caches.pods, allocator.pod_keys, replay=False)
    placement.watch(nodes, allocator.node_keys)
    for informer_of_devices in caches.device_informers:
        placement.watch(informer_of_devices, lambda _: [ALL] if allocator.waiting else [], replay=False)
    gangs.reads(*caches.device_informers)
    placement.needs(*caches.essential)

    strays = manager.controller("strays", reconciler.release_stray, workers=2)
    strays.watch(caches.pods, stray_keys)
    strays.needs(*caches.essential)

    finder = GangFinder(caches, Placeable)
    reporter = FailureReporter(manager.recorder, finder)
    pods.claim(lambda pod: SERVICE not in pod.metadata.labels and finder.manages(pod), reporter.report)
    manager.add_metrics(lambda: _metrics(reconciler, allocator, pods.statuses))


def _metrics(reconciler: GangReconciler, allocator: Allocator, statuses: PodStatusCache) -> Iterator[Metric]:
    yield gauge_family(
        "lwsctl_gangs_waiting_for_room", "Gangs that wait at the gate until they fit.", (), {(): allocator.waiting}
    )
    gangs = with_zeros(reconciler.states(), GangState)
    yield gauge_family("lwsctl_gangs", "Gangs that opt in, by state.", ("namespace", "workload", "state"), gangs)
    now = REAL_CLOCK.now()
    created = (pod.metadata.creation_timestamp or now for pod in statuses.unready_pods() if is_gated(pod))
    oldest = max(0.0, (now - min(created, default=now)).total_seconds())
    yield gauge_family("lwsctl_oldest_gated_pod_age_seconds", "The oldest pod behind lwsctl's gate.", (), {(): oldest})
