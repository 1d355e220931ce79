"""Joins the notices to a Manager. Each receiver has a thread of its own, so one that is down delays nothing else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, Metric

from lwsctl.caches import Caches
from lwsctl.incidents.controller import IncidentTracking
from lwsctl.incidents.model import Incident
from lwsctl.notices.notice import (
    Notice,
    is_of_a_lost_node,
    is_settled,
    of_incidents,
    of_lost_guards,
    of_lost_nodes,
    of_restart_loops,
    of_rollouts,
    of_suspects,
)
from lwsctl.notices.receivers import Receiver
from lwsctl.notices.sync import Notifier
from lwsctl.rollouts.lookup import ROLLING_SERVICES, guard_views, service_views
from lwsctl.rollouts.view import RolloutView
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.manager import Manager


def add_notices(
    manager: Manager,
    caches: Caches,
    incidents: IncidentTracking,
    receivers: Sequence[Receiver],
    lost_guards: Callable[[], list[RolloutView]],
    *,
    quote_logs: bool,
) -> None:
    has_services = "rolling-services" not in manager.disabled
    services = [caches.informer(ROLLING_SERVICES, optional=True)] if has_services else []

    def notices(since: datetime) -> list[Notice]:
        now = REAL_CLOCK.now()

        def is_told_alone(incident: Incident) -> bool:
            return not incident.report.is_minor and is_settled(incident, now) and not is_of_a_lost_node(incident)

        recorded = incidents.lister.list()
        recent = (incident for incident in recorded if incident.report.last_seen >= since)
        lost = [incident for incident in recent if is_of_a_lost_node(incident) and not incident.report.is_minor]
        silent = {node.name for node in caches.nodes.lister.list() if node.silent_since} if lost else set()
        found = [
            *of_incidents(filter(is_told_alone, recorded), since, now),
            *of_lost_nodes(lost, silent, now),
            *of_restart_loops(filter(is_told_alone, incidents.restart_loops())),
            *of_rollouts(() if "guard" in manager.disabled else guard_views(caches, managed_only=True)),
            *of_rollouts(service_views(caches)),
            *of_lost_guards(lost_guards()),
            *of_suspects(incidents.suspects()),
        ]
        return found if quote_logs else [replace(notice, line=None) for notice in found]

    notifiers = {}
    for receiver in receivers:
        home = manager.namespace or manager.client.namespace
        notifier = notifiers[receiver.name] = Notifier(
            manager.client, home, receiver, notices, manager.recorder, REAL_CLOCK
        )
        controller = manager.controller(f"notices-{receiver.name}", notifier.sync_notice)
        controller.reads(caches.pods, incidents.informer, caches.nodes, *services, *caches.owners)
        controller.queue.add("all")

    def metrics() -> Iterator[Metric]:
        family = CounterMetricFamily(
            "lwsctl_notice_failures", "Messages that were not delivered.", labels=("receiver",)
        )
        for name, notifier in notifiers.items():
            family.add_metric((name,), notifier.failures)
        yield family

    manager.add_metrics(metrics)
