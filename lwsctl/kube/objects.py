"""The parts that lwsctl reads of the built-in kinds other than Pod."""

from lwsctl.kube.meta import Object, Slim
from lwsctl.kube.pod import PodTemplate


class Ordinals(Slim, frozen=True):
    start: int = 0


class StatefulSetSpec(Slim, frozen=True):
    replicas: int = 1
    ordinals: Ordinals = Ordinals()
    pod_management_policy: str = "OrderedReady"
    template: PodTemplate = PodTemplate()


class StatefulSet(Object, frozen=True):
    spec: StatefulSetSpec = StatefulSetSpec()


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}
