"""The RollingService and its ReplicationControllers, as they are stored."""

from collections.abc import Iterable
from datetime import datetime

from lwsctl.inputs.times import parse_time
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Condition, Json, Object, Slim, find_condition, join_key, meta_of, require_shallow
from lwsctl.rollouts.state import REVISION, WAS_HEALTHY, Failure, Progress
from lwsctl.workloads.labels import SERVICE

NUMBER = "lwsctl.io/revision-number"
TEMPLATE = "lwsctl.io/template"
PROMOTED_AT = "lwsctl.io/promoted-at"

IMAGE_NOT_ALLOWED = "ImageNotAllowed"
INVALID_TEMPLATE = "InvalidTemplate"


class Strategy(Slim, frozen=True):
    max_surge: int | str = 1
    max_unavailable: int | str = 0
    step_interval_seconds: int = 0
    when_full: str = "Wait"


class Spec(Slim, frozen=True):
    template: Json = {}
    replicas: int = 1
    strategy: Strategy = Strategy()
    on_failure: str = "Rollback"
    min_ready_seconds: int = 0
    progress_deadline_seconds: int | None = None
    revision_history_limit: int = 10
    paused: bool = False
    stopped: bool = False
    aborted_revision: str = ""
    retry_token: str = ""

    def __post_init__(self) -> None:
        require_shallow(self.template)


class ObservedCondition(Condition, frozen=True):
    observed_generation: int = 0


class Status(Slim, frozen=True):
    observed_generation: int = -1
    phase: str | None = None
    message: str | None = None
    replicas: int | None = None
    updated_replicas: int | None = None
    ready_replicas: int | None = None
    available_replicas: int | None = None
    selector: str | None = None
    stable_revision: str | None = None
    update_revision: str | None = None
    observed_retry_token: str | None = None
    failure: Failure | None = None
    progress: Progress | None = None
    conditions: tuple[ObservedCondition, ...] = ()


class RollingService(Object, frozen=True):
    spec: Spec = Spec()
    status: Status = Status()

    @property
    def selector(self) -> str:
        return f"{SERVICE}={self.metadata.name}"


class ControllerSpec(Slim, frozen=True):
    replicas: int = 1


class ControllerStatus(Slim, frozen=True):
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()


class ReplicationController(Object, frozen=True):
    spec: ControllerSpec = ControllerSpec()
    status: ControllerStatus = ControllerStatus()

    @property
    def revision(self) -> str:
        return self.metadata.labels.get(REVISION, "")

    @property
    def number(self) -> int:
        text = self.metadata.annotations.get(NUMBER, "")
        return int(text) if text.isdecimal() and len(text) < 19 else 0

    @property
    def was_healthy(self) -> bool:
        return self.metadata.annotations.get(WAS_HEALTHY) == "true"

    @property
    def promoted_at(self) -> datetime | None:
        return parse_time(self.metadata.annotations.get(PROMOTED_AT, ""))

    @property
    def refusal(self) -> Condition | None:
        """Why it cannot create a pod, if it cannot."""
        failure = find_condition(self.status.conditions, "ReplicaFailure")
        return failure if failure and failure.status == "True" else None


ROLLING_SERVICES = Resource("lwsctl.io/v1alpha1", "rollingservices", "RollingService", RollingService)
REPLICATION_CONTROLLERS = Resource("v1", "replicationcontrollers", "ReplicationController", ReplicationController)


def by_service(obj: Object) -> Iterable[str]:
    """Indexes a pod or a ReplicationController under the key of the service that its label names."""
    meta = meta_of(obj)
    return (join_key(meta.namespace, meta.labels[SERVICE]),) if SERVICE in meta.labels else ()


def history_of(service: RollingService, controllers: Iterable[ReplicationController]) -> list[ReplicationController]:
    """Those that this very service controls, oldest first."""
    uid = service.metadata.uid
    owned = (controller for controller in controllers if (owner := controller.metadata.controller) and owner.uid == uid)
    return sorted(
        (controller for controller in owned if not controller.metadata.terminating),
        key=lambda controller: controller.number,
    )
