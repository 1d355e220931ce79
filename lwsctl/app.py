"""The controllers that `lwsctl run` runs."""

from dataclasses import dataclass

from lwsctl.gangs.controller import add_gang_controller
from lwsctl.hardware.site import DEFAULT_HARDWARE, Hardware
from lwsctl.pods.tracking import PodTracking
from lwsctl.rollouts.service.controller import add_service_controller
from lwsctl.runtime.manager import Manager

__all__: list[str] = []


@dataclass(frozen=True)
class Options:
    workers: int = 16
    hardware: Hardware = DEFAULT_HARDWARE
    default_scheduler_ok: bool = False
    allowed_image_prefixes: tuple[str, ...] = ()


def add_controllers(manager: Manager, options: Options) -> Manager:
    pods = PodTracking(manager, options.hardware.accelerators)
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
    return manager
