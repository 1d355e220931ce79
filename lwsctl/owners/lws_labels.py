"""The labels and annotations that LeaderWorkerSet puts on its pods and StatefulSets."""

from collections.abc import Iterable
from typing import Any

from lwsctl.kube.types.meta import Object, ObjectMeta, join_key, meta_of

LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
LWS_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
LWS_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
LWS_REVISION = "leaderworkerset.sigs.k8s.io/template-revision-hash"
LWS_GROUP_KEY = "leaderworkerset.sigs.k8s.io/group-key"
LWS_LEADER_NAME = "leaderworkerset.sigs.k8s.io/leader-name"
LWS_EXCLUSIVE_TOPOLOGY = "leaderworkerset.sigs.k8s.io/exclusive-topology"
LWS_SUBGROUP_INDEX = "leaderworkerset.sigs.k8s.io/subgroup-index"
LWS_SUBGROUP_KEY = "leaderworkerset.sigs.k8s.io/subgroup-key"
LWS_SUBGROUP_EXCLUSIVE_TOPOLOGY = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
RECREATE_GROUP = "RecreateGroup"  # the reason of LWS's Event when it replaces a group
LWS_GROUP_IDENTITY = "leaderworkerset.sigs.k8s.io/group-identity"
LWS_BUDGET_EXHAUSTED = "leaderworkerset.sigs.k8s.io/group-restart-budget-exhausted"
LWS_RESTART_COUNTS = "leaderworkerset.sigs.k8s.io/group-restart-counts"
LWS_RECOVER = "leaderworkerset.sigs.k8s.io/recover"
GROUP_READY = "leaderworkerset.sigs.k8s.io/group-ready"  # the readiness gate of a leader under Hash
GROUP_REPLACEMENT = "leaderworkerset.sigs.k8s.io/group-replacement"  # and its scheduling gate
LWS_SIZE = "leaderworkerset.sigs.k8s.io/size"


def is_lws_leader(meta: ObjectMeta) -> bool:
    return meta.labels.get(LWS_WORKER_INDEX) == "0" and LWS_NAME in meta.labels


def by_lws(obj: Any) -> Iterable[str]:
    """Indexes a pod, a StatefulSet or a revision under the key of the LeaderWorkerSet that its label names."""
    meta = meta_of(obj)
    return (join_key(meta.namespace, meta.labels[LWS_NAME]),) if LWS_NAME in meta.labels else ()


def leaders_by_lws(pod: Object) -> Iterable[str]:
    return by_lws(pod) if is_lws_leader(pod.metadata) else ()
