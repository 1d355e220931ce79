"""Joins the watch for stalls to a Manager."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from prometheus_client.core import Metric

from lwsctl.caches import Caches
from lwsctl.engines.settings import settings_of
from lwsctl.engines.trial import TrafficTotals
from lwsctl.errors import LwsctlError
from lwsctl.incidents.controller import IncidentTracking
from lwsctl.incidents.members import following
from lwsctl.incidents.stalls.response import StallOptions, StallResponse
from lwsctl.incidents.stalls.restarts import is_open_stall
from lwsctl.incidents.stalls.watching import StallWatch
from lwsctl.kube.types.meta import join_key
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.config_warnings import WarningReporter
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import watches_for_stalls
from lwsctl.workloads.owner import Editable


def add_stall_watch(
    manager: Manager, caches: Caches, incidents: IncidentTracking, options: StallOptions
) -> TrafficTotals:
    """Returns the traffic that it sees."""
    finder, queue = GangFinder(caches, Editable), manager.queue("stalls", workers=2)

    def last_line(pod: Pod) -> datetime | None:
        found = incidents.read_log(pod, following(0, pod, options.accelerators).container, False, 1)
        if found.scan is None or (found.began is None and found.scan.tail):
            raise LwsctlError(found.missing or "its lines have no times")
        return found.began

    response = StallResponse(
        manager.client, incidents.archive, manager.recorder, incidents.read_log, options, REAL_CLOCK
    )
    watch = StallWatch(finder, response, WarningReporter(manager.recorder), last_line, queue.add_after, REAL_CLOCK)

    def asking(namespace: str, names: Iterable[str], *, is_sure: bool = False) -> Iterator[str]:
        for name in names:
            key = join_key(namespace, name)
            if is_sure or watch.is_watching(key) or ((gang := finder.outline(namespace, name)) and settings_of(gang)):
                yield key

    def pod_keys(change: Change[Pod]) -> Iterable[str]:
        pod = change.sides[-1]
        before, after = ((side.ready, side.has_served) if side else (False, False) for side in (change.old, change.new))
        if before == after:
            return ()
        return asking(pod.metadata.namespace, filter(None, [finder.name_for(pod)]))

    def owner_keys(change: Change[Any]) -> Iterable[str]:
        owner = change.sides[-1]
        if change.old and change.new and change.old.metadata.annotations == change.new.metadata.annotations:
            return ()
        is_sure = any(watches_for_stalls(side.metadata) for side in change.sides)
        return asking(owner.metadata.namespace, finder.names_under(owner), is_sure=is_sure)

    controller = manager.controller("stalls", watch.sync_stall, workers=2, queue=queue)
    controller.watch(caches.pods, pod_keys, replay=False)
    for owner in caches.owners:
        controller.watch(owner, owner_keys)
    controller.reads(incidents.informer)
    manager.feature("engines", lambda: controller.is_on)

    def metrics() -> Iterator[Metric]:
        stalled = Counter(
            (incident.metadata.namespace, incident.report.workload)
            for incident in incidents.lister.list()
            if is_open_stall(incident)
        )
        yield gauge_family(
            "lwsctl_stalled_gangs", "Gangs that stalled, and do not serve yet.", ("namespace", "workload"), stalled
        )

    manager.add_metrics(metrics)
    return watch.traffic
