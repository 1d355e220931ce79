"""Which pods make up a gang. Names and labels survive a restart, so membership follows owner UIDs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from lwsctl.gangs import keys
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import whole_number
from lwsctl.kube.resources import PODS, STATEFUL_SETS
from lwsctl.kube.types.meta import LONG_AGO, ObjectReference, join_key, owner_of
from lwsctl.kube.types.objects import STATEFUL_SET_REVISION, StatefulSet
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import LWS_GROUP_INDEX, LWS_NAME, LWS_REVISION, LWS_SIZE, LWS_WORKER_INDEX, is_lws_leader
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.pods.identity import gang_name_of
from lwsctl.pods.labels import GANG, GUARD, pod_opts_in
from lwsctl.runtime.store import Lister, Store, by_owner_uid


@dataclass(frozen=True)
class Gang:
    """One incarnation of a StatefulSet's pods and, if a pod owns that StatefulSet, this leader at rank 0.

    `leader` and `statefulset` are None while they are missing or belong to another incarnation.
    `leaders` is the StatefulSet that made an LWS leader, and `lws` what is known under its LWS's name.
    `pods` includes terminating and finished ones.
    """

    namespace: str
    name: str
    size: int
    owner: ObjectReference
    opted_in: bool
    statefulset: StatefulSet | None
    leader: Pod | None = None
    leaders: StatefulSet | None = None
    pods: Mapping[int, Pod] = field(default_factory=dict)
    lws: LeaderWorkerSet | None = None

    @property
    def key(self) -> str:
        return join_key(self.namespace, self.name)

    @property
    def led(self) -> bool:
        return self.owner.kind == "Pod"

    @property
    def lws_name(self) -> str | None:
        labelled = self.leader or self.statefulset
        return labelled.metadata.labels.get(LWS_NAME) if labelled else None

    @property
    def workload(self) -> TargetName:
        return TargetName(Kind.LWS, self.lws_name) if self.lws_name else TargetName(Kind.STATEFUL_SET, self.name)

    @property
    def terminating(self) -> bool:
        return any(obj is not None and obj.metadata.terminating for obj in (self.leader, self.statefulset))

    @property
    def ready(self) -> bool:
        """Whether every member serves, and the gang is not on its way out."""
        return len(self.pods) == self.size and not self.terminating and all(pod.ready for pod in self.pods.values())

    @property
    def ready_since(self) -> datetime | None:
        """When its last member turned ready, if it is ready."""
        conditions = (pod.condition("Ready") for pod in self.pods.values())
        times = (each.last_transition_time or LONG_AGO for each in conditions if each)
        return max(times, default=LONG_AGO) if self.ready else None

    @property
    def revision(self) -> str:
        """LWS's hash of its templates, or else the StatefulSet's hash of the member that an update reaches first."""
        labels = [pod.metadata.labels for pod in self.pods.values()] or [{}]
        return labels[0].get(LWS_REVISION) or labels[0 if self.led else -1].get(STATEFUL_SET_REVISION, "")

    @property
    def size_is_disputed(self) -> bool:
        """Older LWS versions give a leader that restarts during a resize the workers of the other size."""
        return self.led and self.statefulset is not None and self.statefulset.spec.replicas + 1 != self.size

    @property
    def owner_alive(self) -> bool:
        """Whether a child made now would be kept. The garbage collector removes those of a dying owner at once."""
        owner = self.leader if self.led else self.statefulset
        return owner is not None and not owner.metadata.terminating

    def pod_name(self, rank: int) -> str:
        if self.led and rank == 0:
            return self.owner.name
        return f"{self.name}-{self._first_ordinal + rank - self._first_worker_rank}"

    def rank_of(self, worker: Pod) -> int | None:
        """The rank of one of the StatefulSet's pods, or None if it is on its way out after a scale-down."""
        first = self._first_worker_rank
        rank = whole_number(worker.metadata.labels.get(LWS_WORKER_INDEX)) if self.led else None
        if rank is None:
            prefix, _, suffix = worker.metadata.name.rpartition("-")
            if prefix != self.name or (ordinal := whole_number(suffix)) is None:
                return None
            rank = ordinal - self._first_ordinal + first
        return rank if first <= rank < self.size else None

    @property
    def _first_worker_rank(self) -> int:
        return 1 if self.led else 0

    @property
    def _first_ordinal(self) -> int:
        return self.statefulset.spec.ordinals.start if self.statefulset else 1


def makes_leaders(statefulset: StatefulSet) -> bool:
    """Whether this is the StatefulSet of an LWS's leaders, which is not a gang."""
    owner = statefulset.metadata.controller
    return is_lws_leader(statefulset.spec.template.metadata) or (owner is not None and owner.kind == "LeaderWorkerSet")


def statefulset_opts_in(statefulset: StatefulSet | None) -> bool:
    if statefulset is None:
        return False
    labels = statefulset.metadata.labels
    return labels.get(GANG) == "true" or keys.POD_GROUP in labels or pod_opts_in(statefulset.spec.template)


def lws_opts_in(lws: LeaderWorkerSet | None) -> bool:
    return lws is not None and "true" in (lws.metadata.labels.get(GANG), lws.metadata.annotations.get(GUARD))


class GangFinder:
    """Assembles gangs from several caches, any of which may be behind the others."""

    def __init__(
        self, statefulsets: Lister[StatefulSet], pods: Lister[Pod], sets: Lister[LeaderWorkerSet] | None = None
    ) -> None:
        self._sets = sets
        self._statefulsets = statefulsets
        self._pods = pods

    @classmethod
    def over(
        cls, statefulsets: Iterable[StatefulSet], pods: Iterable[Pod], sets: Iterable[LeaderWorkerSet] = ()
    ) -> "GangFinder":
        """For objects that were listed once."""
        return cls(Store.of(statefulsets), Store.of(pods), Store.of(sets))

    def all(self) -> list[Gang]:
        """Every LWS group, and every other gang that opts in."""
        leaders = (pod.metadata for pod in self._pods.list() if is_lws_leader(pod.metadata))
        places = {
            (meta.namespace, meta.name) for meta in (*leaders, *(each.metadata for each in self._statefulsets.list()))
        }
        found = (self.find(*place) for place in sorted(places))
        return [gang for gang in found if gang and (gang.opted_in or gang.lws_name)]

    def manages(self, pod: Pod) -> bool:
        """Whether the pod is in a gang that opts in."""
        outlines = (self.outline(pod.metadata.namespace, name) for name in self.names_for(pod))
        return any(gang is not None and gang.opted_in for gang in outlines)

    def find(self, namespace: str, name: str) -> Gang | None:
        statefulset = self._statefulsets.get(namespace, name)
        # Workers are read before the leader. A dying StatefulSet can still make a fresh worker, but only once its
        # leader is terminating, so in this order such a worker is never seen beside a leader that looks alive.
        workers = self.pods_of(statefulset) if statefulset else ()
        gang = self._outline(namespace, name, statefulset)
        if gang is None:
            return None
        pods = {0: gang.leader} if gang.leader else {}
        for worker in workers if gang.statefulset else ():
            if worker.metadata.namespace == namespace and (rank := gang.rank_of(worker)) is not None:
                pods[rank] = worker
        return replace(gang, pods=dict(sorted(pods.items())))

    def outline(self, namespace: str, name: str) -> Gang | None:
        """The gang without its `pods`, at a cost that does not grow with its size."""
        return self._outline(namespace, name, self._statefulsets.get(namespace, name))

    def names_for(self, pod: Pod) -> set[str]:
        """The gangs that a pod may be in: as a member, or as the leader of any StatefulSet that it owns."""
        owned = self._statefulsets.by_index(by_owner_uid, pod.metadata.uid)
        names = {name} if (name := gang_name_of(pod)) else set()
        return names.union(statefulset.metadata.name for statefulset in owned) if owned else names

    def pods_of(self, statefulset: StatefulSet) -> Sequence[Pod]:
        return self._pods.by_index(by_owner_uid, statefulset.metadata.uid)

    def _outline(self, namespace: str, name: str, statefulset: StatefulSet | None) -> Gang | None:
        owner = owner_of(statefulset.metadata) if statefulset else None
        if statefulset is not None and owner is not None and owner.kind == "Pod":
            leader = self._pods.get(namespace, owner.name)
            if leader is None or leader.metadata.uid == owner.uid:
                return self._led(name, owner, leader, statefulset, statefulset)
            return self._led(name, PODS.reference(leader), leader, None, statefulset)
        # A StatefulSet of LWS workers that no leader owns was orphaned, and is no gang by itself.
        if statefulset and not makes_leaders(statefulset) and LWS_GROUP_INDEX not in statefulset.metadata.labels:
            reference = STATEFUL_SETS.reference(statefulset)
            size = statefulset.spec.replicas
            return Gang(namespace, name, size, reference, statefulset_opts_in(statefulset), statefulset)
        leader = self._pods.get(namespace, name)
        if leader is not None and is_lws_leader(leader.metadata):
            return self._led(name, PODS.reference(leader), leader, None, None)
        return None

    def _led(
        self,
        name: str,
        owner: ObjectReference,
        leader: Pod | None,
        statefulset: StatefulSet | None,
        namesake: StatefulSet | None,
    ) -> Gang | None:
        """`namesake` is the workers' StatefulSet of whichever incarnation, which still tells size and opt-in."""
        size = whole_number(leader.metadata.annotations.get(LWS_SIZE)) if leader else None
        if not size:
            if namesake is None:
                return None
            size = namesake.spec.replicas + 1
        maker = leader.metadata.controller if leader and is_lws_leader(leader.metadata) else None
        leaders = self._statefulsets.get(owner.namespace, maker.name) if maker else None
        if leaders and maker and leaders.metadata.uid != maker.uid:
            leaders = None
        labelled = leader or statefulset
        lws_name = labelled.metadata.labels.get(LWS_NAME) if labelled else None
        lws = self._sets.get(owner.namespace, lws_name) if lws_name and self._sets is not None else None
        opted_in = (
            (leader is not None and pod_opts_in(leader))
            or statefulset_opts_in(namesake)
            or statefulset_opts_in(leaders)
            or lws_opts_in(lws)
        )
        return Gang(owner.namespace, name, size, owner, opted_in, statefulset, leader, leaders, lws=lws)
