"""The parts of a Pod that lwsctl reads."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from lwsctl.inputs.masking import masked
from lwsctl.kube.types.meta import Condition, Object, ObjectMeta, Slim, Time, find_condition
from lwsctl.kube.types.scheduling import Affinity, SpreadConstraint, Toleration

DEFAULT_SCHEDULER = "default-scheduler"
RESTARTING_ALL = "RestartingAllContainers"

_FINISHED = ("Succeeded", "Failed")
# A kubelet may report that a container has died only after it has started the next.
_REPORTED_WITHIN_SECONDS = 15

Quantities = dict[str, str | int | float]


class Requirements(Slim, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Probe(Slim, frozen=True):
    initial_delay_seconds: int = 0
    period_seconds: int = 10
    success_threshold: int = 1
    failure_threshold: int = 3


class Port(Slim, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class Container(Slim, frozen=True):
    name: str = ""
    image: str = ""
    resources: Requirements = Requirements()
    restart_policy: str = ""
    startup_probe: Probe | None = None
    readiness_probe: Probe | None = None
    ports: tuple[Port, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Whether this init container keeps running beside the others."""
        return self.restart_policy == "Always"


class Named(Slim, frozen=True):
    name: str = ""


class ResourceClaim(Slim, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Present(Slim, frozen=True):
    """A part of which only the presence matters."""


class Projection(Slim, frozen=True):
    config_map: Named | None = None


class Projected(Slim, frozen=True):
    sources: tuple[Projection, ...] = ()


class Volume(Slim, frozen=True):
    config_map: Named | None = None
    projected: Projected | None = None
    persistent_volume_claim: Present | None = None
    ephemeral: Present | None = None

    @property
    def config_maps(self) -> list[str]:
        sources = (
            [projection.config_map for projection in self.projected.sources] if self.projected else [self.config_map]
        )
        return [source.name for source in sources if source]


class PodSpec(Slim, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    node_name: str = ""
    hostname: str = ""
    subdomain: str = ""
    host_network: bool = False
    restart_policy: str = "Always"
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[ResourceClaim, ...] = ()
    overhead: Quantities | None = None
    resources: Requirements | None = None
    volumes: tuple[Volume, ...] = ()
    priority: int = 0
    preemption_policy: str = ""
    scheduling_group: Present | None = None
    workload_ref: Present | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()

    @property
    def is_in_a_scheduling_group(self) -> bool:
        """Whether Kubernetes' own gang scheduling places it. Release 1.35 called the field `workloadRef`."""
        return self.scheduling_group is not None or self.workload_ref is not None

    def has_gate(self, name: str) -> bool:
        return Named(name) in self.scheduling_gates


class PodTemplate(Slim, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()

    @property
    def images(self) -> list[str]:
        return [container.image for container in self.spec.containers + self.spec.init_containers]


class Waiting(Slim, frozen=True):
    reason: str = ""
    message: str = ""


class Running(Slim, frozen=True):
    started_at: Time | None = None


class Terminated(Slim, frozen=True):
    """Its `message` may be the end of the container's log, so it is masked as it is read."""

    exit_code: int = 0
    reason: str = ""
    message: str = ""
    started_at: Time | None = None
    finished_at: Time | None = None

    @property
    def is_for_a_sibling(self) -> bool:
        """Whether the kubelet ended it under the rule RestartAllContainers, because another container had exited."""
        return self.reason == RESTARTING_ALL

    def __post_init__(self) -> None:
        if self.message:
            msgspec.structs.force_setattr(self, "message", masked(self.message))


class ContainerState(Slim, frozen=True):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Slim, frozen=True):
    name: str = ""
    ready: bool = False
    started: bool | None = None
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    allocated_resources: Quantities | None = None


class PodIP(Slim, frozen=True):
    ip: str = ""


class ReportedStatus(Slim, frozen=True):
    """A pod's `status` field, as the scheduler and the kubelet wrote it."""

    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    nominated_node_name: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")
    pod_ips: tuple[PodIP, ...] = msgspec.field(default=(), name="podIPs")
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: ReportedStatus = ReportedStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in _FINISHED

    @property
    def has_succeeded(self) -> bool:
        """By itself, and not because it was told to stop."""
        return self.status.phase == "Succeeded" and not self.metadata.terminating

    @property
    def ended_at(self) -> datetime | None:
        ends = (status.state.terminated for status in self.status.container_statuses)
        return max((end.finished_at for end in ends if end and end.finished_at), default=None)

    @property
    def active(self) -> bool:
        """Neither finished nor being deleted."""
        return self.metadata.deletion_timestamp is None and self.status.phase not in _FINISHED

    @property
    def ready(self) -> bool:
        """Whether it serves now. The Ready condition alone lags behind a container's death, and outlives a deletion."""
        for container in self.status.container_statuses:
            if not container.ready:
                return False
        condition = find_condition(self.status.conditions, "Ready")
        return condition is not None and condition.status == "True" and self.active

    @property
    def has_served(self) -> bool:
        """Whether it is ready, or has been and still runs the same containers."""
        if self.ready:
            return True
        statuses, unready = self.status.container_statuses, self.condition("ContainersReady")
        starts = [status.state.running.started_at if status.state.running else None for status in statuses]
        since = unready.last_transition_time if unready and unready.status == "False" else None
        if since is None or not (self.active and starts and all(starts)):
            return False
        margin = _REPORTED_WITHIN_SECONDS if self.restart_count else 1
        return (since - max(filter(None, starts))).total_seconds() > margin

    @property
    def restart_count(self) -> int:
        return sum(status.restart_count for status in self.status.container_statuses)

    def condition(self, kind: str) -> Condition | None:
        return find_condition(self.status.conditions, kind)


def by_node(pod: Pod) -> Iterable[str]:
    return (pod.spec.node_name,) if pod.spec.node_name else ()
