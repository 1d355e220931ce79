"""Owners that are known by their pods' labels alone, so that they need no CRD and no right. Each is one row."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from lwsctl.inputs.names import is_leading
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import natural_order, whole_number
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Object, creation_time, join_key, owner_of
from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.labels import pod_opts_in
from lwsctl.workloads.lone import is_lone, lone_gang, lone_name, lone_pod
from lwsctl.workloads.model import Gang, GangPhase
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Owner

_KUBEFLOW, _RAY, _VOLCANO = "training.kubeflow.org/", "ray.io/", "volcano.sh/"
_GROVE, _RBG = "grove.io/", "rbg.workloads.x-k8s.io/"
_MOST_RANKS = 100_000


@dataclass
class LabelledOwner(Owner):
    """A pod is its own if it has the `member_label` and the `marks`, and no controller but one of `owner_kind`.

    The label `workload` names the workload. The `gang` labels tell its gangs apart, and the pods that lack them are
    one more gang, or with `rest_are_lone` each alone. Ranks go by `role`, leaders first, and then by `index`.
    The role `launcher` comes last unless it has an index, and its log has everyone's output. The role `head` decides
    whether the gang has succeeded, and its log may tell of any gang of the workload.
    """

    kind: Kind
    workload: str
    index: str
    role: str = ""
    member_label: str = ""
    marks: Mapping[str, str] = field(default_factory=dict)
    owner_kind: str = ""
    gang: tuple[str, ...] = ()
    rest_are_lone: bool = False
    size: str = ""
    launcher: str = ""
    head: str = ""

    def __post_init__(self) -> None:
        self.member_label = self.member_label or self.workload

    def workload_of(self, obj: Object) -> str | None:
        labels = obj.metadata.labels
        if self.member_label not in labels or not self.marks.items() <= labels.items():
            return None
        owner = obj.metadata.controller
        return None if self.owner_kind and owner and owner.kind != self.owner_kind else labels.get(self.workload)

    def gang_of(self, pod: Pod) -> str | None:
        if (workload := self.workload_of(pod)) is None:
            return None
        own = "-".join(filter(None, map(pod.metadata.labels.get, self.gang)))
        return lone_name(pod) if self.rest_are_lone and not own else f"{own or workload}.{self.kind}".lower()

    def rank_of(self, pod: Pod) -> int | None:
        """Within its role."""
        return None if is_lone(self.gang_of(pod) or "") else self._index_of(pod) or 0

    def gang_names(self, objects: Objects, namespace: str, workload_name: str) -> Iterable[str]:
        return set(filter(None, map(self.gang_of, self._pods_of(objects, namespace, workload_name))))

    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        if pod := lone_pod(objects, namespace, name):
            workload_name = self.workload_of(pod)
            return lone_gang(pod, TargetName(self.kind, workload_name)) if workload_name else None
        is_its_own = name.endswith(f".{self.kind}")
        pods = objects.lister(PODS).by_index(_by_gang, join_key(namespace, name)) if is_its_own else ()
        if not pods:
            return None
        gang = self._outline(name, pods)
        return self._with_members(gang, pods, objects) if with_pods else gang

    def _outline(self, name: str, pods: Sequence[Pod]) -> Gang:
        # The newest, since a namesake's may linger. A launcher is not the workload's own child.
        sample = max(pods, key=lambda pod: (self._role_of(pod) != self.launcher, creation_time(pod)))
        meta = sample.metadata
        reference = owner_of(meta) or PODS.reference(sample)
        return Gang(
            namespace=meta.namespace,
            name=name,
            slot=name,
            attempt=reference.uid,
            size=len(pods),
            owner=reference,
            workload_name=TargetName(self.kind, meta.labels[self.workload]),
            workload_reference=reference,
            opted_in=pod_opts_in(sample),
        )

    def _with_members(self, gang: Gang, pods: Sequence[Pod], objects: Objects) -> Gang:
        gang = gang.with_pods(self._ranked(pods))
        roles = {self._role_of(pod): rank for rank, pod in gang.pods.items()}
        stated_size = whole_number(pods[0].metadata.labels.get(self.size)) or 0
        decider = roles.get(self.launcher or self.head) if self.launcher or self.head else None
        phase, since = _phase_of(list(gang.pods.values()), None if decider is None else gang.pods[decider])
        others = self._pods_of(objects, gang.namespace, gang.workload_name.name) if self.head and self.gang else ()
        return replace(
            gang,
            size=min(_MOST_RANKS, max(stated_size, max(gang.pods) + 1)),
            phase=phase,
            phase_since=since,
            born=min(map(creation_time, gang.pods.values())),
            launcher_rank=roles.get(self.launcher) if self.launcher else None,
            witnesses=[pod for pod in others if self._role_of(pod) == self.head and self.head not in roles],
        )

    def _ranked(self, pods: Sequence[Pod]) -> Iterable[tuple[int, Pod]]:
        by_role: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in sorted(pods, key=lambda pod: (creation_time(pod), pod.metadata.name)):
            is_a_worker_too = self._role_of(pod) == self.launcher and self._index_of(pod) is not None
            by_role["worker" if self.launcher and is_a_worker_too else self._role_of(pod)].append(pod)
        first_rank = 0
        for role in sorted(
            by_role, key=lambda role: (role == self.launcher, not is_leading(role), natural_order(role))
        ):
            # Of a launcher there is one at a time. Other pods without an index count by age.
            unindexed = [0] * len(by_role[role]) if role == self.launcher else range(len(by_role[role]))
            indexes = [self._index_or(pod, place) for pod, place in zip(by_role[role], unindexed, strict=True)]
            yield from ((first_rank + index, pod) for index, pod in zip(indexes, by_role[role], strict=True))
            first_rank += max(indexes) + 1

    def _pods_of(self, objects: Objects, namespace: str, workload_name: str) -> Sequence[Pod]:
        return objects.labelled(PODS, namespace, self.workload, workload_name)

    def _role_of(self, pod: Pod) -> str:
        return pod.metadata.labels.get(self.role, "worker").lower()

    def _index_of(self, pod: Pod) -> int | None:
        return whole_number(pod.metadata.labels.get(self.index))

    def _index_or(self, pod: Pod, otherwise: int) -> int:
        index = self._index_of(pod)
        return otherwise if index is None else index


def _phase_of(members: Sequence[Pod], decider: Pod | None) -> tuple[GangPhase, datetime | None]:
    """An owner that means to replace a failed pod deletes it at once, so one that stays has failed for good."""
    if all(pod.metadata.terminating for pod in members):
        return GangPhase.DELETING, None
    deciding = [decider] if decider else members
    if all(pod.has_succeeded for pod in deciding):
        return GangPhase.SUCCEEDED, max(filter(None, (pod.ended_at for pod in deciding)), default=None)
    failed = [pod for pod in members if pod.status.phase == "Failed" and not pod.metadata.terminating]
    if failed:
        return GangPhase.FAILED, max(pod.ended_at or creation_time(pod) for pod in failed)
    return GangPhase.ACTIVE, None


LABELLED_OWNERS = [
    LabelledOwner(
        Kind("mpijob", "mpijobs"),
        workload=f"{_KUBEFLOW}job-name",
        role=f"{_KUBEFLOW}job-role",
        index=f"{_KUBEFLOW}replica-index",
        marks={f"{_KUBEFLOW}operator-name": "mpi-operator"},
        launcher="launcher",
    ),
    LabelledOwner(
        Kind("pytorchjob", "pytorchjobs"),
        workload=f"{_KUBEFLOW}job-name",
        role=f"{_KUBEFLOW}replica-type",
        index=f"{_KUBEFLOW}replica-index",
        owner_kind="PyTorchJob",
        head="master",
    ),
    LabelledOwner(
        Kind("vcjob", "vcjobs", "vj"),
        workload=f"{_VOLCANO}job-name",
        role=f"{_VOLCANO}task-spec",
        index=f"{_VOLCANO}task-index",
    ),
    LabelledOwner(
        Kind("raycluster", "rayclusters"),
        workload=f"{_RAY}cluster",
        role=f"{_RAY}node-type",
        index=f"{_RAY}replica-host-index",
        gang=(f"{_RAY}worker-group-replica-name",),
        head="head",
    ),
    LabelledOwner(
        Kind("rbg", "rolebasedgroup", "rolebasedgroups"),
        workload=f"{_RBG}group-name",
        index=f"{_RBG}component-index",
        gang=(f"{_RBG}role-instance-name",),
        rest_are_lone=True,
        size=f"{_RBG}component-size",
    ),
    LabelledOwner(
        Kind("grove", "podcliqueset", "podcliquesets", "pcs"),
        workload="app.kubernetes.io/part-of",
        member_label=f"{_GROVE}podclique",
        role=f"{_GROVE}podclique",
        index=f"{_GROVE}podclique-pod-index",
        gang=(f"{_GROVE}podcliquescalinggroup", f"{_GROVE}podcliquescalinggroup-replica-index"),
        rest_are_lone=True,
    ),
]


def _by_gang(pod: Pod) -> Iterable[str]:
    name = next(filter(None, (owner.gang_of(pod) for owner in LABELLED_OWNERS)), None)
    return (join_key(pod.metadata.namespace, name),) if name else ()
