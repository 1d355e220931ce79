"""A workload is what the user applied. A gang is the pods that live and die together."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from lwsctl.inputs.targets import TargetName
from lwsctl.kube.types.meta import LONG_AGO, ObjectMeta, ObjectReference, creation_time, join_key
from lwsctl.kube.types.pod import Pod, PodTemplate
from lwsctl.workloads.labels import pod_opts_in, workload_opts_in


class Start(Enum):
    """When a gang's members are made."""

    TOGETHER = auto()
    ONE_BY_ONE = auto()
    ONCE_LEADER_IS_PLACED = auto()
    ONCE_LEADER_IS_READY = auto()


class PodSet(NamedTuple):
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


class Workload(Struct, frozen=True, kw_only=True):
    """What the user applied. `selector` matches its pods, and whatever its controller makes on the way to them.

    One that is `replicated` runs several gangs that can stand in for each other, `max_unavailable` of them down.
    One that has `roles` runs gangs of several shapes. Its own `shape` is the first, with the number of them all.
    One that is `part_of` another was made by that one's controller, and is not shown by itself.
    Under an `unknown_setting`, lwsctl cannot tell what holding its pods would do.
    `fragility` says why its owner will give it up at its first crash.
    """

    target: TargetName
    metadata: ObjectMeta
    reference: ObjectReference
    shape: GangShape
    selector: str | None = None
    replicated: bool = False
    max_unavailable: int | str = 1
    max_surge: int | str = 0
    roles: Mapping[str, GangShape] = {}
    part_of: TargetName | None = None
    unknown_setting: str | None = None
    fragility: str | None = None

    @property
    def key(self) -> str:
        return workload_key(self.metadata.namespace, self.target)

    @property
    def shapes(self) -> Mapping[str, GangShape]:
        return self.roles or {"": self.shape}

    @property
    def templates(self) -> list[PodTemplate]:
        return [template for shape in self.shapes.values() for template in (shape.first, shape.rest)]

    @property
    def opts_in(self) -> bool:
        return workload_opts_in(self.metadata) or any(map(pod_opts_in, self.templates))


def workload_key(namespace: str, workload: TargetName | str) -> str:
    """`namespace/KIND/NAME`."""
    return f"{namespace}/{workload}"


class GangPhase(StrEnum):
    """What its owner means to do with a gang."""

    ACTIVE = "Active"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    DELETING = "Deleting"

    @property
    def is_at_rest(self) -> bool:
        """Whether the gang is not meant to run, though it still exists."""
        return self not in (GangPhase.ACTIVE, GangPhase.DELETING)


class Problem(NamedTuple):
    """Why its owner runs a gang no more, in the owner's terms. `cause` is the name of a diagnosis.

    `if_one_crash` takes the place of the summary where the gang has had only one incident.
    """

    cause: str
    summary: str
    hint: str = ""
    if_one_crash: str = ""


class Blueprint(Struct, frozen=True, kw_only=True):
    """How a gang's pods are made, which the gate, placement and peer lists rest on. A Placeable owner fills it in.

    Rank 0 is made from `first` and the others from `rest`, without what their owner adds for one attempt.
    """

    start: Start = Start.TOGETHER
    pod_set: PodSet | None = None
    """None while it does not exist, or belongs to another attempt."""
    first: PodTemplate | None = None
    rest: PodTemplate | None = None
    name_prefix: str = ""
    first_ordinal: int = 0
    """With `name_prefix`, the name that rank 0 would have if it were made as the others are."""
    leader_commands: Sequence[str] = ()
    """Known only where the workers wait for the leader to be ready."""
    awaited: str | None = None
    """The object that has yet to be read before any of this can be relied on, if there is one."""
    unknown_setting: str | None = None
    gate_is_for_rollouts: bool = False
    """The gate is how its workload's rollouts are held, and so does not ask for a PodGroup by itself."""

    @property
    def leader_goes_first(self) -> bool:
        return self.start in (Start.ONCE_LEADER_IS_PLACED, Start.ONCE_LEADER_IS_READY)

    def template_for(self, rank: int) -> PodTemplate | None:
        return self.rest if rank else self.first


class Gang(Struct, frozen=True, kw_only=True):
    """One attempt of the pods that live and die together. It is plain data, the same for every kind of owner."""

    namespace: str
    name: str
    slot: str
    """What it shares with the gangs that replace it: its name, or where a restart changes that, its siblings' too."""
    attempt: str
    """Tells it from the next gang of that name. It is made of UIDs."""
    size: int
    owner: ObjectReference
    """The object that this attempt ends with."""
    workload_name: TargetName
    workload_reference: ObjectReference
    """For the Events and Incidents that must outlast this attempt."""
    workload: Workload | None = None
    """None where that cannot be read."""
    selector: str | None = None
    """Its workload's, which shows even where that cannot be read."""
    opted_in: bool = False
    phase: GangPhase = GangPhase.ACTIVE
    phase_since: datetime | None = None
    born: datetime | None = None
    pods: Mapping[int, Pod] = {}
    """The newest pod of each rank, in order. Terminating and finished ones count."""
    former: Sequence[tuple[int, Pod]] = ()
    """The pods that have been replaced and still exist, each with its rank."""
    launcher_rank: int | None = None
    """That of the member in whose log the others' output stands."""
    witnesses: Sequence[Pod] = ()
    """Pods that are no members, and whose logs may yet say why it failed."""
    is_lone: bool = False
    """Whether it is one pod that has no peers."""
    problems: Sequence[Problem] = ()
    revision_labels: tuple[str, ...] = ()
    """The first of these that a member has gives its version."""
    role: str = ""
    """Empty where all of its workload's gangs do the same work."""
    index: int | None = 0
    """Its place among its workload's gangs, if they are numbered."""
    is_replica: bool = False
    """Whether its workload is replicated, which shows even where that cannot be read."""
    has_leader: bool = False
    """Whether rank 0 is made apart from the others, which are deleted with it."""
    is_recreated_whole: bool = False
    """Whether one member's restart or deletion replaces them all."""
    is_owner_alive: bool = True
    """Whether a child made now would be kept. The garbage collector removes those of a dying owner at once."""
    owner_backs_off: bool = False
    blueprint: Blueprint = Blueprint()

    @property
    def key(self) -> str:
        return join_key(self.namespace, self.name)

    @property
    def workload_key(self) -> str:
        return workload_key(self.namespace, self.workload_name)

    @property
    def pool(self) -> tuple[str, str, str]:
        """The same for the gangs that can stand in for each other."""
        return self.namespace, str(self.workload_name), self.role

    @property
    def keeps_its_name(self) -> bool:
        return self.slot == self.name

    @property
    def leader(self) -> Pod | None:
        return self.pods.get(0) if self.has_leader else None

    @property
    def exclusive_topology(self) -> str | None:
        return self.workload.shape.exclusive_topology if self.workload else None

    def pod_name(self, rank: int) -> str:
        """Also of a member that does not exist. Where names are random, that is only its rank."""
        blueprint = self.blueprint
        if self.has_leader and rank == 0:
            return self.owner.name
        return f"{blueprint.name_prefix}-{blueprint.first_ordinal + rank}" if blueprint.name_prefix else f"rank {rank}"

    def revision_of(self, pod: Pod) -> str:
        return next(filter(None, map(pod.metadata.labels.get, self.revision_labels)), "")

    @property
    def revision(self) -> str:
        """That of the member which an update reaches first."""
        members = list(self.pods.values())
        return self.revision_of(members[0 if self.has_leader else -1]) if members else ""

    def restarts_whole(self, deleted_ranks: Collection[int]) -> bool:
        return self.is_recreated_whole or (self.has_leader and 0 in deleted_ranks)

    @property
    def ranked_pods(self) -> list[tuple[int, Pod]]:
        """The present and the former ones."""
        return [*self.pods.items(), *self.former]

    def with_pods(self, ranked: Iterable[tuple[int, Pod]]) -> "Gang":
        """For an owner that may have several pods of one rank. The newest is the member."""
        members: dict[int, Pod] = {}
        former = []
        for rank, pod in sorted(ranked, key=lambda pair: (pair[0], creation_time(pair[1]), pair[1].active)):
            if rank in members:
                former.append((rank, members[rank]))
            members[rank] = pod
        return replace(self, pods=members, former=former)

    def as_seen_by(self, pod_uid: str, moment: datetime) -> "Gang":
        """With that pod as a member, beside those that were its peers at that moment."""
        members = dict(self.pods)
        for rank, pod in sorted(self.former, key=lambda pair: creation_time(pair[1]), reverse=True):
            present = members.get(rank)
            is_too_new = present is None or (creation_time(present) >= moment and present.metadata.uid != pod_uid)
            if is_too_new or pod.metadata.uid == pod_uid:
                members[rank] = pod
        return replace(self, pods=dict(sorted(members.items())), former=())

    @property
    def terminating(self) -> bool:
        return self.phase is GangPhase.DELETING

    @property
    def is_whole(self) -> bool:
        """Whether every member exists, and the gang is meant to run."""
        return len(self.pods) == self.size and self.phase is GangPhase.ACTIVE

    @property
    def ready(self) -> bool:
        """A rank of a job may finish before the others do."""
        return self.is_whole and all(pod.ready or pod.has_succeeded for pod in self.pods.values())

    @property
    def has_served(self) -> bool:
        """Whether every member is ready, or has been since its containers started. A frozen one fails its probe."""
        return self.is_whole and all(pod.has_served for pod in self.pods.values())

    @property
    def ready_since(self) -> datetime | None:
        """When its last member turned ready, if it is ready."""
        conditions = filter(None, (pod.condition("Ready") for pod in self.pods.values()))
        times = (condition.last_transition_time or LONG_AGO for condition in conditions)
        return max(times, default=LONG_AGO) if self.ready else None

    @property
    def size_is_disputed(self) -> bool:
        """LWS up to v0.10 gives a leader that restarts during a resize the workers of the other size."""
        pod_set = self.blueprint.pod_set
        return self.has_leader and pod_set is not None and pod_set.replicas + 1 != self.size
