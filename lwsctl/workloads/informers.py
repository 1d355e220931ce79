"""The informers of every kind of owner, for the controllers that work on gangs."""

from typing import Any

from lwsctl.kube.resources import PODS
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.manager import Manager
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.registry import owner_resources


class OwnerInformers:
    """A custom resource may be absent, so its informer is optional. A controller needs the `required` ones."""

    def __init__(self, manager: Manager, pods: SharedInformer[Pod]) -> None:
        self.all: list[SharedInformer[Any]] = [
            manager.informers.informer(resource, optional=resource.is_custom) for resource in owner_resources()
        ]
        self.required = [informer for informer in self.all if not informer.optional]
        listers = {informer.resource.kind: informer.lister for informer in self.all}
        self.finder = GangFinder(Objects(listers).with_lister(PODS, pods.lister))
