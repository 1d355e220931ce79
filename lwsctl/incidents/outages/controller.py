"""Joins the sweep for gangs that are down, and the timing of starts, to a Manager."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import Metric

from lwsctl.caches import Caches
from lwsctl.incidents.controller import IncidentTracking
from lwsctl.incidents.outages.starts import StartTimes
from lwsctl.incidents.outages.sweep import Means, OutageSweep
from lwsctl.inputs.times import later
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family
from lwsctl.workloads.model import Gang

_SWEEPS_UNTIL_DOWN = 15


def add_outages(
    manager: Manager,
    caches: Caches,
    incidents: IncidentTracking,
    is_held_back: Callable[[Gang], object],
    down_after_seconds: float,
) -> None:
    means = Means(
        scope=incidents.scope,
        archive=incidents.archive,
        allowance=incidents.allowance,
        recorder=manager.recorder,
        read_log=incidents.read_log,
        keep_logs=incidents.keep_logs,
        is_held_by_the_guard=is_held_back,
    )
    outages = OutageSweep(caches.finder, caches.tracking.failures, means, down_after_seconds, REAL_CLOCK)
    starts = StartTimes(caches.finder, incidents.scope)

    def sweep(_key: str) -> RequeueAfter:
        starts.forget_what_is_gone()
        outages.sweep(caches.tracking.statuses.unready_pods())
        return RequeueAfter(down_after_seconds / _SWEEPS_UNTIL_DOWN)

    sweeper = manager.controller("outages", sweep)
    sweeper.needs(incidents.informer)
    sweeper.reads(*caches.owners)
    sweeper.watch(caches.pods, outages.on_pod, replay=False)
    sweeper.queue.add("all")
    manager.controller("starts", starts.count).watch(caches.pods, starts.keys_of, replay=False)

    def metrics() -> Iterator[Metric]:
        now, down = REAL_CLOCK.now(), set()
        for incident in incidents.lister.list():
            report = incident.report
            if report.down_since and not report.is_minor and now >= later(report.down_since, down_after_seconds):
                down.add((incident.metadata.namespace, report.workload, report.gang))
        counts = Counter(place[:2] for place in down)
        meaning = "Gangs that have been down for five minutes or more."
        yield gauge_family("lwsctl_down_gangs", meaning, ("namespace", "workload"), counts)
        yield from starts.collect()

    manager.add_metrics(metrics)
