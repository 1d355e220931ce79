"""A workload is what the user applied. A gang is the pods that live and die together."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from lwsctl.inputs.targets import TargetName
from lwsctl.kube.types.meta import LONG_AGO, Object, ObjectMeta, ObjectReference, join_key
from lwsctl.kube.types.pod import Pod, PodTemplate
from lwsctl.workloads.labels import pod_opts_in, workload_opts_in


class Start(Enum):
    """When a gang's members are made."""

    TOGETHER = auto()
    ONE_BY_ONE = auto()
    ONCE_LEADER_IS_PLACED = auto()
    ONCE_LEADER_IS_READY = auto()


class PodMaker(NamedTuple):
    """The object that makes a gang's members, apart from a leader: a StatefulSet, say, or a Job."""

    metadata: ObjectMeta
    template: PodTemplate
    selector: Mapping[str, str]
    replicas: int


class Subgroups(NamedTuple):
    """Runs of `size` ranks. With `exclusive_topology`, each has one value of that node label to itself."""

    size: int
    include_leader: bool = True
    exclusive_topology: str | None = None

    def index_of(self, rank: int, gang_size: int) -> int | None:
        """Where the workers alone fill whole subgroups, the leader is an extra member of the first."""
        if rank == 0:
            return 0 if self.include_leader else None
        leader_is_extra = (gang_size - 1) % self.size == 0 and gang_size % self.size != 0
        return (rank - 1 if leader_is_extra else rank) // self.size


class GangShape(NamedTuple):
    """So many `gangs` a workload asks for. Rank 0 is made from `first`, and the others from `rest`.

    With `exclusive_topology`, each has one value of that node label to itself. Its controller gives every pod the
    `labels`, and volumes of its own if it `claims_volumes`.
    """

    gangs: int
    size: int
    first: PodTemplate
    rest: PodTemplate
    exclusive_topology: str | None = None
    subgroups: Subgroups | None = None
    labels: Mapping[str, str] = {}
    claims_volumes: bool = False


@dataclass(frozen=True)
class Workload:
    """One that is `replicated` runs several gangs that can stand in for each other, `max_unavailable` of them down.

    One that has `roles` runs gangs of several shapes. Its own `shape` is the first, with the number of them all.
    """

    target: TargetName
    metadata: ObjectMeta
    reference: ObjectReference
    shape: GangShape
    replicated: bool = False
    max_unavailable: int | str = 1
    roles: Mapping[str, GangShape] = field(default_factory=dict)

    @property
    def opts_in(self) -> bool:
        templates = (template for shape in self.shapes.values() for template in (shape.first, shape.rest))
        return workload_opts_in(self.metadata) or any(map(pod_opts_in, templates))

    @property
    def shapes(self) -> Mapping[str, GangShape]:
        return self.roles or {"": self.shape}


@dataclass(frozen=True)
class Gang(ABC):
    """One incarnation of a gang. `owner` is the object whose UID tells it from the next one of that name.

    `pods` are by rank, and include terminating and finished ones.
    """

    namespace: str
    name: str
    size: int
    owner: ObjectReference
    opted_in: bool
    workload: TargetName
    pods: Mapping[int, Pod] = field(default_factory=dict)

    @property
    @abstractmethod
    def lifelines(self) -> Sequence[Object]:
        """The objects, the owner among them, whose deletion ends this incarnation. Those that are gone are left out."""

    @property
    @abstractmethod
    def maker(self) -> PodMaker | None:
        """None while it does not exist, or belongs to another incarnation."""

    @property
    @abstractmethod
    def applied(self) -> Workload | None:
        """Its workload, if that is known."""

    @abstractmethod
    def pod_name(self, rank: int) -> str: ...

    @abstractmethod
    def revision_of(self, pod: Pod) -> str:
        """What tells a member's version from others."""

    @property
    def revision(self) -> str:
        """That of the member which an update reaches first."""
        members = list(self.pods.values())
        return self.revision_of(members[0 if self.has_leader else -1]) if members else ""

    def template_for(self, rank: int) -> PodTemplate | None:
        """From which the member is made, without what its owner adds for one incarnation."""
        return self.maker.template if self.maker else None

    def command_lines(self, rank: int) -> list[str]:
        """Of the member's containers, where they are known."""
        return []

    @property
    def workload_reference(self) -> ObjectReference:
        """For the Events and Incidents that must outlast this incarnation."""
        return self.applied.reference if self.applied else self.owner

    @property
    def pool(self) -> tuple[str, str, str]:
        """The same for the gangs that can stand in for each other."""
        return self.namespace, str(self.workload), self.role

    @property
    def role(self) -> str:
        """Empty where all of its workload's gangs do the same work."""
        return ""

    @property
    def lineage(self) -> str:
        """Where a restarted gang has a new name, what it shares with its predecessors and their fellows. Else empty."""
        return ""

    @property
    def born(self) -> datetime | None:
        """When this incarnation was made."""
        return self.lifelines[0].metadata.creation_timestamp if self.lifelines else None

    @property
    def rolls_by_the_gate(self) -> bool:
        """Whether the gate is how its workload's rollouts are held, and so does not ask for a PodGroup by itself."""
        return False

    @property
    def owner_backs_off(self) -> bool:
        return False

    @property
    def stopped_for_good(self) -> tuple[str, str] | None:
        """If its owner restarts it no more: why, and how to resume it."""
        return None

    @property
    def unknown_setting(self) -> str | None:
        """One of its workload's, under which lwsctl cannot tell what a hold would do."""
        return None

    @property
    def workload_selector(self) -> str | None:
        """A label selector for the pods, and their makers, of all its workload's gangs."""
        return None

    @property
    def awaited(self) -> str | None:
        """The object that has yet to be read before `start` and the templates can be relied on, if there is one."""
        return None

    @property
    def index(self) -> int | None:
        """Its place among its workload's gangs, if they are numbered."""
        return 0

    @property
    def is_replica(self) -> bool:
        """Whether its workload is replicated, which shows even where that cannot be read."""
        return False

    @property
    def has_leader(self) -> bool:
        """Whether rank 0 is made apart from the others, which are deleted with it."""
        return False

    @property
    def start(self) -> Start:
        return Start.TOGETHER

    @property
    def is_recreated_whole(self) -> bool:
        """Whether one member's restart or deletion replaces them all."""
        return False

    @property
    def exclusive_topology(self) -> str | None:
        return self.applied.shape.exclusive_topology if self.applied else None

    @property
    def key(self) -> str:
        return join_key(self.namespace, self.name)

    @property
    def leader(self) -> Pod | None:
        return self.pods.get(0) if self.has_leader else None

    @property
    def leader_goes_first(self) -> bool:
        return self.start in (Start.ONCE_LEADER_IS_PLACED, Start.ONCE_LEADER_IS_READY)

    def restarts_whole(self, deleted_ranks: Collection[int]) -> bool:
        return self.is_recreated_whole or (self.has_leader and 0 in deleted_ranks)

    @property
    def pods_to_delete(self) -> list[Pod]:
        """To restart it."""
        pods = [self.leader] if self.leader else self.pods.values()
        return [pod for pod in pods if not pod.metadata.terminating]

    @property
    def terminating(self) -> bool:
        return any(lifeline.metadata.terminating for lifeline in self.lifelines)

    @property
    def owner_alive(self) -> bool:
        """Whether a child made now would be kept. The garbage collector removes those of a dying owner at once."""
        metas = (lifeline.metadata for lifeline in self.lifelines)
        return any(
            (meta.name, meta.uid) == (self.owner.name, self.owner.uid) and not meta.terminating for meta in metas
        )

    @property
    def ready(self) -> bool:
        """Whether every member serves, and the gang is not on its way out."""
        return len(self.pods) == self.size and not self.terminating and all(pod.ready for pod in self.pods.values())

    @property
    def has_served(self) -> bool:
        """Whether every member is ready, or has been since its containers started. A frozen one fails its probe."""
        is_whole = len(self.pods) == self.size and not self.terminating
        return is_whole and all(pod.has_served for pod in self.pods.values())

    @property
    def ready_since(self) -> datetime | None:
        """When its last member turned ready, if it is ready."""
        conditions = filter(None, (pod.condition("Ready") for pod in self.pods.values()))
        times = (condition.last_transition_time or LONG_AGO for condition in conditions)
        return max(times, default=LONG_AGO) if self.ready else None

    @property
    def size_is_disputed(self) -> bool:
        """LWS up to v0.10 gives a leader that restarts during a resize the workers of the other size."""
        return self.has_leader and self.maker is not None and self.maker.replicas + 1 != self.size
