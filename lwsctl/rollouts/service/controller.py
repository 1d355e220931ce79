"""Joins the RollingService reconciler to a Manager: its informers, watches and metrics."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import Metric

from lwsctl.caches import Caches
from lwsctl.kube.types.meta import MANAGED_SELECTOR
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import Verdict
from lwsctl.rollouts.service.model import REPLICATION_CONTROLLERS, ROLLING_SERVICES, by_service
from lwsctl.rollouts.service.sync import RolloutReconciler, child_keys, service_keys
from lwsctl.rollouts.state import Phase
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family, with_zeros
from lwsctl.workloads.labels import SERVICE


def add_service_controller(
    manager: Manager, caches: Caches, *, workers: int, allowed_image_prefixes: Sequence[str]
) -> None:
    pods = caches.tracking
    services = caches.informer(ROLLING_SERVICES, optional=True)
    revisions = caches.informer(REPLICATION_CONTROLLERS, labels=MANAGED_SELECTOR)
    reconciler = RolloutReconciler(
        manager.client,
        manager.recorder,
        services=services.lister,
        controllers=revisions.lister,
        pods=pods.informer.lister,
        statuses=pods.statuses,
        verdict_of=pods.failures.verdict,
        allowed_image_prefixes=allowed_image_prefixes,
    )
    controller = manager.controller("rollouts", reconciler.sync_rolling_service, workers=workers)
    controller.needs(services)
    controller.watch(services, service_keys)
    controller.watch(revisions, child_keys)
    controller.watch(pods.informer, child_keys)
    manager.feature("rolling-services", lambda: controller.is_on)

    def on_failure(pod: Pod, _: Verdict) -> None:
        for key in by_service(pod):
            controller.queue.add(key)

    def metrics() -> Iterator[Metric]:
        phases = (
            (service.metadata.namespace, service.status.phase)
            for service in services.lister.list()
            if service.status.phase
        )
        yield gauge_family("lwsctl_rollouts", "RollingServices.", ("namespace", "phase"), with_zeros(phases, Phase))

    pods.claim(lambda pod: SERVICE in pod.metadata.labels, on_failure)
    manager.add_metrics(metrics)
