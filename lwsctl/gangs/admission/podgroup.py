"""The coscheduling plugin's PodGroup."""

from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, Slim


class PodGroupSpec(Slim, frozen=True):
    min_member: int = 0
    schedule_timeout_seconds: int | None = None


class PodGroup(Object, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()


POD_GROUPS = Resource("scheduling.x-k8s.io/v1alpha1", "podgroups", "PodGroup", PodGroup)

MISSING_CRD = f"the CRD {POD_GROUPS} is not installed"
MISSING_CRD_HINT = "Install the coscheduling plugin, or lift the gate with lwsctl gang release --ungrouped."
