"""The informers that the controllers share."""

from collections.abc import Callable
from typing import Any, TypeVar

from lwsctl.capacity.devices import Devices, devices_in
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.listing import Gap
from lwsctl.kube.resources import CONFIG_MAPS, WHOLE_NODES, Resource
from lwsctl.kube.types.devices import DEVICE_RESOURCES
from lwsctl.kube.types.meta import MANAGED_SELECTOR
from lwsctl.kube.types.sharing import NodeSharer, without_last_applied
from lwsctl.pods.tracking import PodTracking
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.manager import Manager
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import essential_resources, owner_resources

T = TypeVar("T")


class Caches(Objects):
    """Pods, nodes, devices, lwsctl's ConfigMaps and every kind of owner, with whatever a controller adds by `informer`.

    An owner's informer is optional, so a missing CRD or right switches off that kind alone. But a controller that
    writes for a gang needs the `essential` ones.
    """

    def __init__(self, manager: Manager, accelerators: Accelerators) -> None:
        super().__init__({})
        self._manager = manager
        self._informers: dict[str, SharedInformer[Any]] = {}
        self._counted_devices: tuple[object, Devices] | None = None
        self.tracking = PodTracking(manager, accelerators)
        self.pods = self._keep(self.tracking.informer)
        self.nodes = self._keep(manager.informers.informer(WHOLE_NODES, transform=NodeSharer(), large=True))
        self.config_maps = self.informer(CONFIG_MAPS, labels=MANAGED_SELECTOR)
        self.device_informers = [self.informer(resource, optional=True) for resource in DEVICE_RESOURCES]
        essential = essential_resources()
        placeable = owner_resources(Placeable)
        self.owners = [
            self.informer(
                resource,
                optional=resource not in essential,
                transform=None if resource in placeable else without_last_applied,
            )
            for resource in owner_resources()
        ]
        self.placeable = [informer for informer in self.owners if informer.resource in placeable]
        self.essential = [informer for informer in self.owners if not informer.optional]
        self.finder = GangFinder(self)

    def informer(
        self,
        resource: Resource[T],
        *,
        labels: str | None = None,
        optional: bool = False,
        transform: Callable[[T], T] | None = None,
    ) -> SharedInformer[T]:
        """There is one for each kind, so the first caller settles the rest."""
        known = self._informers.get(resource.kind)
        informers = self._manager.informers
        return known or self._keep(informers.informer(resource, labels=labels, optional=optional, transform=transform))

    def gap(self, resource: Resource[Any]) -> Gap | None:
        informer = self._informers.get(resource.kind)
        if informer is None or informer.available:
            return None
        return Gap.FORBIDDEN if informer.forbidden else Gap.NOT_INSTALLED

    def devices(self) -> Devices:
        """They are counted again only once something has changed."""
        state = [(informer.lister.resource_version, informer.forbidden) for informer in self.device_informers]
        if self._counted_devices is None or self._counted_devices[0] != state:
            self._counted_devices = (state, devices_in(self))
        return self._counted_devices[1]

    def _keep(self, informer: SharedInformer[T]) -> SharedInformer[T]:
        self._informers[informer.resource.kind] = informer
        self._listers[informer.resource.kind] = informer.lister
        return informer
