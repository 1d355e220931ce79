"""Keeps the count of DRA devices current for the controller."""

from typing import Any

from lwsctl.capacity.devices import Devices
from lwsctl.kube.types.devices import DEVICE_RESOURCES
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.manager import Manager


class DeviceInformers:
    """They are optional: clusters before Kubernetes 1.34 lack the API."""

    def __init__(self, manager: Manager) -> None:
        self.all: list[SharedInformer[Any]] = [
            manager.informers.informer(resource, optional=True) for resource in DEVICE_RESOURCES
        ]
        self._counted: tuple[object, Devices] | None = None

    def current(self) -> Devices:
        """They are counted again only once something has changed."""
        state = [(informer.lister.resource_version, informer.forbidden) for informer in self.all]
        if self._counted is None or self._counted[0] != state:
            listers = {informer.resource: informer.lister for informer in self.all}
            forbidden = any(informer.forbidden for informer in self.all)
            self._counted = (state, Devices(lambda resource: listers[resource].list(), forbidden=forbidden))
        return self._counted[1]
