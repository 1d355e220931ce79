"""What the pods on each node hold."""

import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from lwsctl.capacity.needs import Footprint, footprint_of
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import LWS_GROUP_KEY

Amounts = Mapping[str, int]

_REMEMBERED_SHAPES = 256


UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
"""A field selector for the pods that can hold room."""


class Held(NamedTuple):
    """By node. `lasting` is the part that DaemonSets and static pods hold, which never comes free."""

    total: Mapping[str, Amounts]
    lasting: Mapping[str, Amounts]


def holds_room(pod: Pod) -> bool:
    """As for the scheduler, a terminating pod still does, and a finished one does not."""
    return bool(pod.spec.node_name) and not pod.finished


def held_by_pod(pod: Pod) -> Footprint:
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    allocated = {each.name: each.allocated_resources for each in statuses if each.allocated_resources}
    return footprint_of(pod.spec, _group_namespace(pod), allocated)


def _group_namespace(pod: Pod) -> str | None:
    return pod.metadata.namespace if LWS_GROUP_KEY in pod.metadata.labels else None


def plus(amounts: Amounts, footprint: Footprint, times: int = 1) -> Amounts:
    summed = dict(amounts)
    for name, amount in footprint:
        summed[name] = summed.get(name, 0) + times * amount
    return {name: amount for name, amount in summed.items() if amount}


class Usage:
    """Thread-safe. As a Mirror of the pod informer it keeps the sums up to date, so that nobody walks all the pods."""

    def __init__(self, pods: Iterable[Pod] = ()) -> None:
        self._lock = threading.Lock()
        self._total: dict[str, Amounts] = {}
        self._lasting: dict[str, Amounts] = {}
        self._pods: dict[str, tuple[str, Footprint, bool]] = {}
        self._shapes: dict[bytes, Footprint] = {}
        for pod in pods:
            self.observe(pod)

    def observe(self, obj: Pod) -> None:
        owner = obj.metadata.controller
        lasting = owner is not None and owner.kind in ("DaemonSet", "Node")
        self._set(obj, (obj.spec.node_name, self._footprint(obj), lasting) if holds_room(obj) else None)

    def forget(self, obj: Pod) -> None:
        self._set(obj, None)

    def held(self) -> Held:
        with self._lock:
            return Held(dict(self._total), dict(self._lasting))

    def _footprint(self, pod: Pod) -> Footprint:
        """The pods of one workload are alike, so they share one, and it is worked out once."""
        spec, statuses = pod.spec, pod.status.init_container_statuses + pod.status.container_statuses
        parts = (spec.containers, spec.init_containers, spec.overhead, spec.resources, spec.host_network)
        shape = msgspec.msgpack.encode((parts, _group_namespace(pod), [each.allocated_resources for each in statuses]))
        if shape not in self._shapes:
            if len(self._shapes) >= _REMEMBERED_SHAPES:
                self._shapes.clear()
            self._shapes[shape] = held_by_pod(pod)
        return self._shapes[shape]

    def _set(self, pod: Pod, entry: tuple[str, Footprint, bool] | None) -> None:
        identity = pod.metadata.uid or pod.metadata.key
        with self._lock:
            before = self._pods.pop(identity, None)
            if entry:
                self._pods[identity] = entry
            if before == entry:
                return
            if before:
                self._count(*before, times=-1)
            if entry:
                self._count(*entry, times=1)

    def _count(self, node: str, footprint: Footprint, lasting: bool, *, times: int) -> None:
        for sums in (self._total, self._lasting) if lasting else (self._total,):
            sums[node] = plus(sums.get(node, {}), footprint, times)
            if not sums[node]:
                del sums[node]
