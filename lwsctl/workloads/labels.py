"""The labels by which a pod is lwsctl's business."""

from lwsctl.kube.types.pod import Pod, PodTemplate

GANG = "lwsctl.io/gang"  # the opt-in label, and the scheduling gate
GUARD = "lwsctl.io/guard"  # on a workload, or on the pod templates of an LWS that has an owner
RECORD = "lwsctl.io/record"  # on the ConfigMaps that hold what lwsctl must remember
POD_GROUP = "scheduling.x-k8s.io/pod-group"
SERVICE = "lwsctl.io/service"


def pod_opts_in(pod: Pod | PodTemplate) -> bool:
    return pod.metadata.labels.get(GANG) == "true" or pod.spec.has_gate(GANG)
