"""What a pod's own metadata says about the gang or service that it is in."""

from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import Pod, PodTemplate

GANG = "lwsctl.io/gang"  # the opt-in label, and the scheduling gate
SERVICE = "lwsctl.io/service"

LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
LWS_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
LWS_WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
LWS_REVISION = "leaderworkerset.sigs.k8s.io/template-revision-hash"
LWS_SIZE = "leaderworkerset.sigs.k8s.io/size"


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 10 else None


def is_lws_leader(meta: ObjectMeta) -> bool:
    return meta.labels.get(LWS_WORKER_INDEX) == "0" and LWS_NAME in meta.labels


def gang_name_of(pod: Pod) -> str | None:
    """The gang that a pod says it is in. It takes a GangFinder to tell whether that is still so."""
    if is_lws_leader(pod.metadata):
        return pod.metadata.name
    owner = pod.metadata.controller
    return owner.name if owner and owner.kind == "StatefulSet" else None


def pod_opts_in(pod: Pod | PodTemplate) -> bool:
    return pod.metadata.labels.get(GANG) == "true" or pod.spec.has_gate(GANG)


def claimed_place(pod: Pod) -> tuple[str | None, int | None]:
    """The gang and rank, as far as the pod alone can tell: it does not know its StatefulSet's first ordinal."""
    meta, gang = pod.metadata, gang_name_of(pod)
    if gang is None or not (LWS_NAME in meta.labels or pod_opts_in(pod)):
        return None, None
    return gang, whole_number(meta.labels.get(LWS_WORKER_INDEX) or meta.name.rpartition("-")[2])
