"""The controllers that `lwsctl run` runs."""

from collections.abc import Callable
from dataclasses import dataclass

from lwsctl.caches import Caches
from lwsctl.gangs.controller import add_gang_controller
from lwsctl.gangs.lost_nodes.controller import add_replacing
from lwsctl.hardware.site import DEFAULT_HARDWARE, Hardware
from lwsctl.incidents.controller import IncidentTracking
from lwsctl.incidents.history import KEPT_SECONDS
from lwsctl.incidents.outages.controller import add_outages
from lwsctl.incidents.outages.sweep import DOWN_AFTER_SECONDS
from lwsctl.incidents.scope import RECORD_ALL, RecordScope
from lwsctl.incidents.stalls.controller import add_stall_watch
from lwsctl.incidents.stalls.response import StallOptions
from lwsctl.notices.controller import add_notices
from lwsctl.notices.keys import add_key_check
from lwsctl.notices.receivers import Receiver
from lwsctl.rollouts.guard.controller import add_guard
from lwsctl.rollouts.lookup import why_gated
from lwsctl.rollouts.service.controller import add_service_controller
from lwsctl.rollouts.view import RolloutView
from lwsctl.runtime.manager import Manager
from lwsctl.workloads.model import Gang

__all__: list[str] = []


@dataclass(frozen=True)
class Options:
    workers: int = 16
    hardware: Hardware = DEFAULT_HARDWARE
    default_scheduler_ok: bool = False
    allowed_image_prefixes: tuple[str, ...] = ()
    keep_logs: bool = True
    kept_seconds: float = KEPT_SECONDS
    down_after_seconds: float = DOWN_AFTER_SECONDS
    collector_image: str | None = None
    receivers: tuple[Receiver, ...] = ()
    notices_quote_logs: bool = False


def add_controllers(manager: Manager, options: Options) -> Manager:
    hardware, workers = options.hardware, options.workers
    caches = Caches(manager, hardware.accelerators)
    scope = RecordScope(hardware.accelerators, only_opted_in=RECORD_ALL in manager.disabled)
    incidents = IncidentTracking(manager, caches, scope, keep_logs=options.keep_logs, kept_seconds=options.kept_seconds)
    traffic = None
    if {"engines", "incidents"}.isdisjoint(manager.disabled):
        stalls = StallOptions(hardware.accelerators, options.keep_logs, options.collector_image)
        traffic = add_stall_watch(manager, caches, incidents, stalls)
    has_guard = "guard" not in manager.disabled
    unguarded: Callable[[], list[RolloutView]] = list
    if has_guard:
        unguarded = add_guard(manager, caches, incidents, hardware.accelerators, traffic, workers=min(workers, 4))

    def is_held_back(gang: Gang) -> object:
        return has_guard and why_gated(gang, caches)

    add_gang_controller(
        manager,
        caches,
        workers=workers,
        hardware=hardware,
        default_scheduler_ok=options.default_scheduler_ok,
        advise=incidents.advice_for,
        advice_from=incidents.informer,
        is_held_back=is_held_back,
    )
    add_replacing(manager, caches)
    add_key_check(manager, caches)
    if "incidents" not in manager.disabled:
        incidents.record()
        add_outages(manager, caches, incidents, is_held_back, options.down_after_seconds)
    if "rolling-services" not in manager.disabled:
        add_service_controller(manager, caches, workers=workers, allowed_image_prefixes=options.allowed_image_prefixes)
    if options.receivers:
        add_notices(manager, caches, incidents, options.receivers, unguarded, quote_logs=options.notices_quote_logs)
    return manager
