"""The controllers that `lwsctl run` runs."""

from dataclasses import dataclass

from lwsctl.gangs.controller import add_gang_controller
from lwsctl.hardware.site import DEFAULT_HARDWARE, Hardware
from lwsctl.incidents.controller import IncidentTracking
from lwsctl.pods.tracking import PodTracking
from lwsctl.rollouts.guard.controller import add_guard
from lwsctl.rollouts.service.controller import add_service_controller
from lwsctl.runtime.manager import Manager

__all__: list[str] = []


@dataclass(frozen=True)
class Options:
    workers: int = 16
    hardware: Hardware = DEFAULT_HARDWARE
    default_scheduler_ok: bool = False
    allowed_image_prefixes: tuple[str, ...] = ()
    keep_logs: bool = True


def add_controllers(manager: Manager, options: Options) -> Manager:
    hardware, workers = options.hardware, options.workers
    pods = PodTracking(manager, hardware.accelerators)
    incidents = IncidentTracking(manager, pods, hardware.accelerators, keep_logs=options.keep_logs)
    guard_holds = None
    if "guard" not in manager.disabled:
        guard_holds = add_guard(manager, pods, incidents, hardware.accelerators, workers=min(workers, 4))
    add_gang_controller(
        manager,
        pods,
        workers=workers,
        hardware=hardware,
        default_scheduler_ok=options.default_scheduler_ok,
        advise=incidents.advice_for,
        advice_from=incidents.informer,
        is_held_back=guard_holds or (lambda _: False),
    )
    if "incidents" not in manager.disabled:
        incidents.record()
    if "rolling-services" not in manager.disabled:
        add_service_controller(manager, pods, workers=workers, allowed_image_prefixes=options.allowed_image_prefixes)
    return manager
