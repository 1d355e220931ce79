"""Makes cached pods and nodes smaller.

Those of one workload or pool are mostly alike, so each equal part is kept once.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from lwsctl.kube.types.meta import Condition, Object
from lwsctl.kube.types.node import Node, NodeStatus
from lwsctl.kube.types.pod import Pod
from lwsctl.kube.types.scheduling import Affinity

T = TypeVar("T")
AnObject = TypeVar("AnObject", bound=Object)

# A list comes in order of name, so siblings are neighbours and a short memory finds them.
_REMEMBERED = 512
_MAX_SHARED_BYTES = 4096
_UNREAD_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"


_KUBELET_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")


def without_last_applied(obj: AnObject) -> AnObject:
    """That annotation is larger than all the rest that is kept of a Job or a Deployment."""
    obj.metadata.annotations.pop(_UNREAD_ANNOTATION, None)
    return obj


class _Sharer:
    def __init__(self) -> None:
        self._parts: dict[tuple[str, bytes], Any] = {}
        self._encode = msgspec.msgpack.Encoder().encode

    def _shared(self, kind: str, part: T, if_new: Callable[[T], T] | None = None) -> T:
        if not part or len(encoded := self._encode(part)) > _MAX_SHARED_BYTES:
            return part
        known: T | None = self._parts.get((kind, encoded))
        if known is None:
            if len(self._parts) >= _REMEMBERED:
                self._parts.clear()
            known = self._parts[kind, encoded] = if_new(part) if if_new else part
        return known


def _is_routine(condition: Condition) -> bool:
    """Of such a one, only the status is read."""
    return condition.type in _KUBELET_CONDITIONS and condition.status != "Unknown"


class NodeSharer(_Sharer):
    """An informer's transform, for one thread. It keeps what placement and a node's health depend on."""

    def __call__(self, node: Node) -> Node:
        meta, status, shared = node.metadata, node.status, self._shared
        conditions = tuple(
            Condition(condition.type, condition.status) if _is_routine(condition) else condition
            for condition in status.conditions
        )
        return Node(
            replace(meta, labels={sys.intern(key): value for key, value in meta.labels.items()}),
            shared("spec", node.spec),
            shared("status", NodeStatus(status.allocatable, conditions, capacity=status.capacity)),
        )


def _anti_affinity_only(affinity: Affinity | None) -> Affinity | None:
    repels = affinity is not None and affinity.pod_anti_affinity.required
    return Affinity(pod_anti_affinity=affinity.pod_anti_affinity) if affinity and repels else None


class PartSharer(_Sharer):
    """An informer's transform, for one thread. What it returns equals what it was given, less what nothing reads."""

    def __call__(self, pod: Pod) -> Pod:
        meta, spec, status, shared = pod.metadata, pod.spec, pod.status, self._shared
        bound = bool(spec.node_name)
        meta.annotations.pop(_UNREAD_ANNOTATION, None)
        return Pod(
            replace(
                meta,
                namespace=sys.intern(meta.namespace),
                labels={sys.intern(key): value for key, value in meta.labels.items()},
                annotations=shared("annotations", meta.annotations),
                owner_references=shared("owners", meta.owner_references),
            ),
            replace(
                spec,
                containers=shared("containers", spec.containers),
                init_containers=shared("containers", spec.init_containers),
                restart_policy=sys.intern(spec.restart_policy),
                scheduler_name=sys.intern(spec.scheduler_name),
                preemption_policy=sys.intern(spec.preemption_policy),
                volumes=shared("volumes", spec.volumes),
                # Where a pod may go is of no interest once it is there. Whom it keeps away is.
                node_selector=None if bound else spec.node_selector,
                affinity=_anti_affinity_only(spec.affinity) if bound else spec.affinity,
                tolerations=() if bound else shared("tolerations", spec.tolerations),
                topology_spread_constraints=() if bound else spec.topology_spread_constraints,
            ),
            replace(
                status,
                conditions=shared("conditions", status.conditions, self._each_shared),
                container_statuses=shared("statuses", status.container_statuses),
            ),
        )

    def _each_shared(self, conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
        return tuple([self._shared("condition", condition) for condition in conditions])
