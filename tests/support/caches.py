from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.types.sharing import NodeSharer, PartSharer
from lwsctl.rollouts.guard.workload import as_guarded
from lwsctl.runtime.fakes import FakeLister
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.objects import Objects, SavedObjects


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


def gangs_among(*lists):
    return GangFinder(SavedObjects(obj for objects in lists for obj in objects)).all()


def guarded(lws):
    """For one that has no owner."""
    return as_guarded(lws, Objects({}))


def state_of(lws):
    return guarded(lws).state
