from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.types.sharing import NodeSharer, PartSharer
from lwsctl.runtime.fakes import FakeLister
from lwsctl.workloads.objects import Objects


class TransformedLister(FakeLister):
    """Holds what the controller's informer would, which is less than the server sent."""

    def __init__(self, resource, transform):
        self._transform = transform
        super().__init__(resource)

    def put(self, obj):
        return super().put(self._transform(obj))


def pod_cache():
    return TransformedLister(PODS, PartSharer())


def node_cache():
    return TransformedLister(WHOLE_NODES, NodeSharer())


def objects_in(*listers):
    return Objects({lister._resource.kind: lister for lister in listers})
