"""The controllers that `lwsctl run` runs."""

from collections.abc import Collection
from dataclasses import dataclass

from lwsctl.gangs.controller import add_gang_controller
from lwsctl.hardware.site import DEFAULT_HARDWARE, Hardware
from lwsctl.incidents.controller import add_incident_recorder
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
    disabled: Collection[str] = ()


def add_controllers(manager: Manager, options: Options) -> Manager:
    pods = PodTracking(manager, options.hardware.accelerators)
    incidents = add_incident_recorder(
        manager, pods, enabled="incidents" not in options.disabled, keep_logs=options.keep_logs
    )
    add_gang_controller(
        manager,
        pods,
        workers=options.workers,
        hardware=options.hardware,
        default_scheduler_ok=options.default_scheduler_ok,
    )
    add_service_controller(
        manager, pods, workers=options.workers, allowed_image_prefixes=options.allowed_image_prefixes
    )
    if "guard" not in options.disabled:
        add_guard(manager, pods, incidents, workers=min(options.workers, 4))
    return manager
