"""The marks that lwsctl itself puts on workloads and their pods, and whether one has opted in."""

from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import Pod, PodTemplate
from lwsctl.owners.lws_labels import (
    LWS_GROUP_INDEX,
    LWS_GROUP_KEY,
    LWS_REVISION,
    LWS_SUBGROUP_INDEX,
    LWS_SUBGROUP_KEY,
    LWS_WORKER_INDEX,
)
from lwsctl.owners.statefulsets import STATEFUL_SET_REVISION
from lwsctl.workloads.settings import ENGINE_PORT, GUARD, ON_NODE_LOST, OPT_IN, STALL_AFTER

GANG = OPT_IN.key  # also the name of the scheduling gate
RECORD = "lwsctl.io/record"  # on the ConfigMaps that hold what lwsctl must remember
POD_GROUP = "scheduling.x-k8s.io/pod-group"
SERVICE = "lwsctl.io/service"

ROLLOUT = "lwsctl.io/rollout"  # the guard's state
WRITTEN_BACK = "lwsctl.io/written-back"
ABORTED_REVISION = "lwsctl.io/aborted-revision"
APPROVED_REVISION = "lwsctl.io/approved-revision"
RETRY_TOKEN = "lwsctl.io/retry-token"
AVOID_NODES = "lwsctl.io/avoid-nodes"  # from `lwsctl gang restart --avoid`
WRITTEN_ON_WORKLOADS = (ROLLOUT, WRITTEN_BACK, ABORTED_REVISION, APPROVED_REVISION, RETRY_TOKEN, AVOID_NODES)

# By these, an owner keeps other groups, or other subgroups, out of a gang's domain.
GROUP, SUBGROUP = LWS_GROUP_KEY, LWS_SUBGROUP_KEY

# These differ between pods that are otherwise alike, and most are not known before the pod exists.
PER_POD_LABELS = frozenset(
    {
        "statefulset.kubernetes.io/pod-name",
        "apps.kubernetes.io/pod-index",
        STATEFUL_SET_REVISION,
        POD_GROUP,
        LWS_WORKER_INDEX,
        LWS_GROUP_INDEX,
        LWS_SUBGROUP_INDEX,
        LWS_REVISION,
    }
)


def watches_for_stalls(meta: ObjectMeta) -> bool:
    return ENGINE_PORT.key in meta.annotations or STALL_AFTER.key in meta.annotations


def replaces_lost_pods(meta: ObjectMeta) -> bool:
    return ON_NODE_LOST.read(meta.annotations) == "Replace"


def workload_opts_in(meta: ObjectMeta) -> bool:
    has_a_feature = GUARD.read(meta.annotations) or watches_for_stalls(meta) or replaces_lost_pods(meta)
    return OPT_IN.read(meta.labels) or has_a_feature


def pod_opts_in(pod: Pod | PodTemplate) -> bool:
    return OPT_IN.read(pod.metadata.labels) or pod.spec.has_gate(GANG) or watches_for_stalls(pod.metadata)
