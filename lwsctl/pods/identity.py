"""What a pod's own metadata says about the gang or service that it is in."""

from collections.abc import Iterable

from lwsctl.inputs.text import whole_number
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import LWS_NAME, LWS_WORKER_INDEX, is_lws_leader
from lwsctl.pods.labels import pod_opts_in


def gang_name_of(pod: Pod) -> str | None:
    """The gang that a pod says it is in. It takes a GangFinder to tell whether that is still so."""
    if is_lws_leader(pod.metadata):
        return pod.metadata.name
    owner = pod.metadata.controller
    return owner.name if owner and owner.kind == "StatefulSet" else None


def claimed_place(pod: Pod) -> tuple[str | None, int | None]:
    """The gang and rank, as far as the pod alone can tell: it does not know its StatefulSet's first ordinal."""
    meta, gang = pod.metadata, gang_name_of(pod)
    if gang is None or not (LWS_NAME in meta.labels or pod_opts_in(pod)):
        return None, None
    return gang, whole_number(meta.labels.get(LWS_WORKER_INDEX) or meta.name.rpartition("-")[2])


def by_node(pod: Pod) -> Iterable[str]:
    return (pod.spec.node_name,) if pod.spec.node_name else ()
