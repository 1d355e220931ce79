from lwsctl.kube import Scope
from lwsctl.kube.resources import PODS
from lwsctl.pods.status import status_of
from lwsctl.runtime import SharedInformer


class Census:
    """The fewest ready pods and the most pods that a service has had, over every state that the server went through."""

    def __init__(self, space, service, group):
        self.ready, self.fewest_ready, self.most = {}, None, 0
        informer = SharedInformer(space.client, PODS, scope=Scope(space.name, f"lwsctl.io/service={service}"))
        self._registration = informer.add_handler(self._count)
        informer.start(group)
        assert self._registration.synced.wait(30)
        self.fewest_ready = sum(self.ready.values())

    def _count(self, change):
        if change.new:
            self.ready[change.new.metadata.uid] = status_of(change.new).ready is not None
        else:
            del self.ready[change.old.metadata.uid]
        self.most = max(self.most, len(self.ready))
        if self.fewest_ready is not None:
            self.fewest_ready = min(self.fewest_ready, sum(self.ready.values()))
