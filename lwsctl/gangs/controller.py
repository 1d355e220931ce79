"""Joins the gang reconciler to a Manager: its informers, watches and metrics."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import Metric

from lwsctl.capacity.device_informers import DeviceInformers
from lwsctl.capacity.usage import Usage
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.gangs.failures import FailureReporter
from lwsctl.gangs.placement.allocator import ALL, Allocator
from lwsctl.gangs.placement.recovery import RecoveryAdvice
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.gangs.sync import GangCaches, GangReconciler, GangState
from lwsctl.gangs.triggers import GangTriggers, stray_keys
from lwsctl.hardware.site import Hardware
from lwsctl.kube.resources import CONFIG_MAPS, PODS, WHOLE_NODES
from lwsctl.kube.types.meta import MANAGED_SELECTOR
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.sharing import NodeSharer
from lwsctl.pods.status import PodStatusCache
from lwsctl.pods.tracking import PodTracking
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family, with_zeros
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.informers import OwnerInformers
from lwsctl.workloads.labels import SERVICE
from lwsctl.workloads.model import Gang


def add_gang_controller(
    manager: Manager,
    pods: PodTracking,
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
    informer = manager.informers.informer
    owners, nodes = OwnerInformers(manager, pods.informer), node_informer(manager)
    config_maps = informer(CONFIG_MAPS, labels=MANAGED_SELECTOR)
    pod_groups = informer(POD_GROUPS, optional=True)
    finder = owners.finder
    caches = GangCaches(
        finder.objects,
        nodes.lister,
        config_maps.lister,
        pod_groups.lister,
        lambda: pod_groups.available and "pod-groups" not in manager.disabled,
    )
    gang_queue, placement_queue = manager.queue("gangs", workers=workers), manager.queue("placement")

    def start_counting() -> Usage:
        pods.informer.add_mirror(usage := Usage())
        return usage

    writer, devices = PodWriter(manager.client, caches.pods), DeviceInformers(manager)
    allocator = Allocator(
        GangFinder(finder.objects.with_lister(PODS, writer.lister)),
        caches.nodes,
        start_counting,
        hardware.accelerators,
        wake_allocator=placement_queue.add,
        wake_gang=gang_queue.add,
        devices=devices.current,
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
        hardware=hardware,
        default_scheduler_ok=default_scheduler_ok,
    )

    triggers = GangTriggers(caches, hardware.nic_prefixes)
    gangs = manager.controller("gangs", reconciler.sync_statefulset, workers=workers, queue=gang_queue)
    gangs.watch(pods.informer, triggers.pod)
    for owner in owners.all:
        gangs.watch(owner, triggers.owner)
    gangs.watch(nodes, triggers.node, replay=False)
    gangs.watch(config_maps, lambda change: () if reconciler.is_own_write(change) else triggers.child(change))
    gangs.watch(pod_groups, triggers.child)
    gangs.reads(advice_from)
    manager.feature("gangs", lambda: gangs.is_on)
    manager.feature("pod-groups", lambda: pod_groups.available)

    placement = manager.controller("placement", allocator.sync_placement, queue=placement_queue)
    placement.watch(pods.informer, allocator.pod_keys, replay=False)
    placement.watch(nodes, allocator.node_keys)
    for informer_of_devices in devices.all:
        placement.watch(informer_of_devices, lambda _: [ALL] if allocator.waiting else [], replay=False)
    gangs.reads(*devices.all)
    placement.needs(*owners.required)

    strays = manager.controller("strays", reconciler.release_stray, workers=2)
    strays.watch(pods.informer, stray_keys)
    strays.needs(*owners.required)

    reporter = FailureReporter(manager.recorder, finder)
    pods.claim(lambda pod: SERVICE not in pod.metadata.labels and finder.manages(pod), reporter.report)
    manager.add_metrics(lambda: _metrics(reconciler, allocator, pods.statuses))


def node_informer(manager: Manager) -> SharedInformer[Node]:
    return manager.informers.informer(WHOLE_NODES, transform=NodeSharer(), large=True)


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
