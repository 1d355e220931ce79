"""The parts of a StatefulSet that lwsctl reads."""

from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, Slim
from lwsctl.kube.types.pod import PodTemplate, Present

STATEFUL_SET_REVISION = "controller-revision-hash"


class Ordinals(Slim, frozen=True):
    start: int = 0


class Selector(Slim, frozen=True):
    match_labels: dict[str, str] = {}


class Partitioned(Slim, frozen=True):
    partition: int = 0


class UpdateStrategy(Slim, frozen=True):
    rolling_update: Partitioned = Partitioned()


class StatefulSetStatus(Slim, frozen=True):
    observed_generation: int = 0
    current_revision: str = ""
    update_revision: str = ""


class StatefulSetSpec(Slim, frozen=True):
    selector: Selector = Selector()
    replicas: int = 1
    ordinals: Ordinals = Ordinals()
    pod_management_policy: str = "OrderedReady"
    template: PodTemplate = PodTemplate()
    update_strategy: UpdateStrategy = UpdateStrategy()
    volume_claim_templates: tuple[Present, ...] = ()


class StatefulSet(Object, frozen=True):
    spec: StatefulSetSpec = StatefulSetSpec()
    status: StatefulSetStatus = StatefulSetStatus()


STATEFUL_SETS = Resource("apps/v1", "statefulsets", "StatefulSet", StatefulSet)
