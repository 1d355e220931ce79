"""Proves that the pod cache is fresh, at a cost that does not grow with the number of pods."""

import uuid
from collections.abc import Sequence
from datetime import datetime

from lwsctl.kube.client import Api
from lwsctl.kube.errors import ApiError
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.informer import SharedInformer

MARK = "lwsctl.io/observed"
# Past this the cache is lagging, and what it shows at last is older than a list would be.
_PATIENCE_SECONDS = 0.25


class PodBarrier:
    """One watch delivers all pod changes in order. So once the cache shows a write, it shows every earlier one."""

    def __init__(self, api: Api, informer: SharedInformer[Pod]) -> None:
        self._api = api
        self._informer = informer

    def catch_up(self, own_pods: Sequence[Pod]) -> bool:
        """Whether the cache now holds all that the server did at this call. It marks one of a service's own pods."""
        # The oldest, since its kubelet is the least likely to be in the middle of a write.
        pod = min((pod for pod in own_pods if pod.active), key=_age_order, default=None)
        if pod is None:
            return False
        try:
            marked = self._api.patch(PODS, pod, {"metadata": {"annotations": {MARK: uuid.uuid4().hex[:8]}}})
        except ApiError:
            return False  # it has gone, or a policy forbids the mark
        return self._informer.wait_for_version(marked.metadata.resource_version, _PATIENCE_SECONDS)


def _age_order(pod: Pod) -> tuple[datetime, str]:
    return pod.metadata.creation_timestamp or LONG_AGO, pod.metadata.name
