"""Joins the notices to a Manager. Each receiver has a thread of its own, so one that is down delays nothing else."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, Metric

from lwsctl.gangs.controller import node_informer
from lwsctl.incidents.controller import IncidentTracking
from lwsctl.notices.notice import Notice, of_guards, of_incidents, of_restart_loops, of_services, of_suspects
from lwsctl.notices.receivers import Receiver
from lwsctl.notices.sync import Notifier
from lwsctl.pods.tracking import PodTracking
from lwsctl.rollouts.guard.subject import Subject
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.manager import Manager
from lwsctl.workloads.informers import OwnerInformers


def add_notices(
    manager: Manager,
    pods: PodTracking,
    incidents: IncidentTracking,
    guarded: Callable[[], Sequence[Subject]],
    receivers: Sequence[Receiver],
    *,
    quote_logs: bool,
) -> None:
    has_services = "rolling-services" not in manager.disabled
    services = [manager.informers.informer(ROLLING_SERVICES, optional=True)] if has_services else []

    def notices(since: datetime) -> list[Notice]:
        found = [
            *of_incidents(incidents.lister.list(), since, REAL_CLOCK.now()),
            *of_restart_loops(incidents.restart_loops()),
            *of_guards(guarded()),
            *of_services(service for informer in services for service in informer.lister.list()),
            *of_suspects(incidents.suspects()),
        ]
        return found if quote_logs else [replace(notice, line=None) for notice in found]

    notifiers = {}
    for receiver in receivers:
        home = manager.namespace or manager.client.namespace
        notifier = notifiers[receiver.name] = Notifier(manager.client, home, receiver, notices, REAL_CLOCK)
        controller = manager.controller(f"notices-{receiver.name}", notifier.sync_notice)
        controller.reads(
            pods.informer,
            incidents.informer,
            node_informer(manager),
            *services,
            *OwnerInformers(manager, pods.informer).all,
        )
        controller.queue.add("all")

    def metrics() -> Iterator[Metric]:
        family = CounterMetricFamily(
            "lwsctl_notice_failures", "Messages that were not delivered.", labels=("receiver",)
        )
        for name, notifier in notifiers.items():
            family.add_metric((name,), notifier.failures)
        yield family

    manager.add_metrics(metrics)
