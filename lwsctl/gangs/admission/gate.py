"""What a pod's own fields say about its admission."""

from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.labels import GANG, POD_GROUP
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import gang_name_of


def is_gated(pod: Pod) -> bool:
    return bool(pod.spec.scheduling_gates) and pod.spec.has_gate(GANG) and pod.active


def belongs_to_no_gang(pod: Pod) -> bool:
    """To none that lwsctl can admit. It goes by the pod alone, so that no cache miss can be mistaken for it."""
    return gang_name_of(pod, Placeable) is None


def group_label(pod: Pod) -> str | None:
    return pod.metadata.labels.get(POD_GROUP)
