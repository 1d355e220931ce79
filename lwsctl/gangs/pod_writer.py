"""The few changes that lwsctl makes to other people's pods."""

from collections.abc import Callable

from lwsctl.kube.client import Api
from lwsctl.kube.errors import Conflict, NotFound
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import Lister
from lwsctl.workloads.labels import GANG, POD_GROUP


def without_gate(pod: Pod, name: str) -> Json:
    """A patch of its spec."""
    return {"schedulingGates": [{"name": gate.name} for gate in pod.spec.scheduling_gates if gate.name != name] or None}


class PodWriter:
    """`lister` shows its writes at once. Each raises Conflict if the pod has changed or gone since it was read."""

    def __init__(self, api: Api, pods: Lister[Pod], clock: Clock = REAL_CLOCK) -> None:
        self._api = api
        self.lister = MutationCache(pods, clock)

    def patch(self, pod: Pod, changes: Json) -> Pod:
        try:
            return self.lister.wrote(self._api.patch(PODS, pod, changes, if_unchanged=True))
        except NotFound as error:
            raise Conflict(str(error)) from None

    def annotate(self, pod: Pod, changes: Json) -> Pod:
        """Like `patch`, for changes that hold whatever else has happened to this pod since it was read."""
        return self.patch(self.latest(pod), changes)

    def lift_gate(self, pod: Pod, *, unlabel: bool = False, narrow: Callable[[Pod], Json] = lambda _: {}) -> Pod:
        """Removes our scheduling gate, and only ours. What `narrow` gives goes into the spec in the same patch."""
        labels = {"metadata": {"labels": {POD_GROUP: None}}} if unlabel else {}
        return self.patch(pod, {"spec": without_gate(pod, GANG) | narrow(pod)} | labels)

    def latest(self, pod: Pod) -> Pod:
        """With what has been written to it since it was read."""
        latest = self.lister.get(pod.metadata.namespace, pod.metadata.name)
        return latest if latest and latest.metadata.uid == pod.metadata.uid else pod
