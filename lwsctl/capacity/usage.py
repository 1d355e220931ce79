"""What the pods on each node hold."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from lwsctl.capacity.marks import marks_of
from lwsctl.capacity.needs import Footprint, footprint_of
from lwsctl.kube.types.pod import Pod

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
    """Without its DRA devices, which its claims hold."""
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    allocated = {status.name: status.allocated_resources for status in statuses if status.allocated_resources}
    return footprint_of(pod.spec, pod.metadata, allocated)


def node_kept_for(pod: Pod) -> str:
    """Its own, or the one that the scheduler is clearing for it by preemption."""
    if holds_room(pod):
        return pod.spec.node_name
    return pod.status.nominated_node_name if pod.active else ""


def plus(amounts: Amounts, footprint: Footprint, times: int = 1) -> Amounts:
    summed = dict(amounts)
    for name, amount in footprint:
        summed[name] = summed.get(name, 0) + times * amount
    return {name: amount for name, amount in summed.items() if amount}


class _Holding(NamedTuple):
    node: str
    footprint: Footprint
    lasting: bool
    priority: int


class Usage:
    """Thread-safe. As a Mirror of the pod informer it keeps the sums up to date, so that nobody walks all the pods."""

    def __init__(self, pods: Iterable[Pod] = ()) -> None:
        self._lock = threading.Lock()
        self._total: dict[str, Amounts] = {}
        self._lasting: dict[str, Amounts] = {}
        self._pods: dict[str, _Holding] = {}
        self._priorities: Counter[int] = Counter()
        self._shapes: dict[bytes, Footprint] = {}
        for pod in pods:
            self.observe(pod)

    def observe(self, obj: Pod) -> None:
        owner = obj.metadata.controller
        lasting = owner is not None and owner.kind in ("DaemonSet", "Node")
        node = node_kept_for(obj)
        self._set(obj, _Holding(node, self._footprint(obj), lasting, obj.spec.priority) if node else None)

    def forget(self, obj: Pod) -> None:
        self._set(obj, None)

    def held(self) -> Held:
        with self._lock:
            return Held(dict(self._total), dict(self._lasting))

    def held_against(self, priority: int) -> Held | None:
        """Without the pods that one of this priority may preempt. None if there are none."""
        with self._lock:
            if min(+self._priorities, default=priority) >= priority:
                return None
            total, lasting, holdings = dict(self._total), dict(self._lasting), list(self._pods.values())
        for holding in holdings:
            if holding.priority < priority and not holding.lasting:
                total[holding.node] = plus(total.get(holding.node, {}), holding.footprint, -1)
        return Held(total, lasting)

    def _footprint(self, pod: Pod) -> Footprint:
        """The pods of one workload are alike, so they share one, and it is worked out once."""
        spec, statuses = pod.spec, pod.status.init_container_statuses + pod.status.container_statuses
        parts = (spec.containers, spec.init_containers, spec.overhead, spec.resources, spec.host_network)
        marks = list(marks_of(spec, pod.metadata.namespace, pod.metadata.labels))
        shape = msgspec.msgpack.encode((parts, marks, [status.allocated_resources for status in statuses]))
        if shape not in self._shapes:
            if len(self._shapes) >= _REMEMBERED_SHAPES:
                self._shapes.clear()
            self._shapes[shape] = held_by_pod(pod)
        return self._shapes[shape]

    def _set(self, pod: Pod, entry: _Holding | None) -> None:
        identity = pod.metadata.uid or pod.metadata.key
        with self._lock:
            before = self._pods.pop(identity, None)
            if entry:
                self._pods[identity] = entry
            if before == entry:
                return
            if before:
                self._count(before, times=-1)
            if entry:
                self._count(entry, times=1)

    def _count(self, holding: _Holding, *, times: int) -> None:
        node = holding.node
        if not holding.lasting:
            self._priorities[holding.priority] += times
        for sums in (self._total, self._lasting) if holding.lasting else (self._total,):
            sums[node] = plus(sums.get(node, {}), holding.footprint, times)
            if not sums[node]:
                del sums[node]
