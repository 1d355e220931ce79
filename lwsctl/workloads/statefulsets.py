"""A StatefulSet is one gang. Names and labels survive a restart, so membership follows owner UIDs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from lwsctl.inputs.documents import labels_in, mappings_in
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import whole_number
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Json, Object, ObjectMeta, OwnerReference
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.lws_labels import LWS_GROUP_INDEX, LWS_NAME, is_lws_leader
from lwsctl.owners.statefulsets import STATEFUL_SET_REVISION, STATEFUL_SETS, StatefulSet, UpdateStrategy
from lwsctl.workloads.labels import POD_GROUP, pod_opts_in, watches_for_stalls
from lwsctl.workloads.model import Blueprint, Gang, GangPhase, GangShape, PodSet, Start, Workload
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Deletion, Placeable, Restartable
from lwsctl.workloads.settings import OPT_IN

_MOST_STAND_INS = 1024
_UNCREATED = re.compile(r"[Cc]reate Pod (\S+) in StatefulSet")


def makes_leaders(statefulset: StatefulSet) -> bool:
    """Whether this is the StatefulSet of an LWS's leaders, which is not a gang."""
    owner = statefulset.metadata.controller
    return is_lws_leader(statefulset.spec.template.metadata) or (owner is not None and owner.kind == "LeaderWorkerSet")


def stands_alone(statefulset: StatefulSet) -> bool:
    """Whether it is a gang by itself. The workers of an LWS are not, even when they have been orphaned."""
    labels = statefulset.metadata.labels
    return not (LWS_GROUP_INDEX in labels or LWS_NAME in labels or makes_leaders(statefulset))


def statefulset_opts_in(statefulset: StatefulSet | None) -> bool:
    if statefulset is None:
        return False
    labels = statefulset.metadata.labels
    is_asked = OPT_IN.read(labels) or watches_for_stalls(statefulset.metadata)
    return is_asked or POD_GROUP in labels or pod_opts_in(statefulset.spec.template)


def pods_of(statefulset: StatefulSet, objects: Objects) -> Sequence[Pod]:
    owned = objects.owned_by(PODS, statefulset.metadata, statefulset.spec.selector.match_labels)
    return [pod for pod in owned if pod.metadata.namespace == statefulset.metadata.namespace]


def pod_set_of(statefulset: StatefulSet) -> PodSet:
    spec = statefulset.spec
    return PodSet(statefulset.metadata, spec.template, spec.selector.match_labels, spec.replicas)


def start_of(statefulset: StatefulSet) -> Start:
    return Start.TOGETHER if statefulset.spec.pod_management_policy == "Parallel" else Start.ONE_BY_ONE


def position_in(statefulset: StatefulSet, pod: Pod) -> int | None:
    """Its ordinal, counted from the first."""
    prefix, _, suffix = pod.metadata.name.rpartition("-")
    ordinal = whole_number(suffix) if prefix == statefulset.metadata.name else None
    return None if ordinal is None else ordinal - statefulset.spec.ordinals.start


class StatefulSets(Placeable, Restartable):
    kind = Kind.STATEFUL_SET
    resource = STATEFUL_SETS
    member_label = "statefulset.kubernetes.io/pod-name"

    def read_workload(self, obj: StatefulSet) -> Workload:
        meta, spec = obj.metadata, obj.spec
        return Workload(
            target=TargetName(self.kind, meta.name),
            metadata=meta,
            reference=STATEFUL_SETS.reference(obj),
            shape=GangShape(
                1, spec.replicas, spec.template, spec.template, claims_volumes=bool(spec.volume_claim_templates)
            ),
            part_of=TargetName(Kind.LWS, meta.labels[LWS_NAME]) if LWS_NAME in meta.labels else None,
        )

    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        statefulset = objects.get(STATEFUL_SETS, namespace, name)
        if statefulset is None or not stands_alone(statefulset):
            return None
        meta, spec = statefulset.metadata, statefulset.spec
        members = {}
        for pod in pods_of(statefulset, objects) if with_pods else ():
            rank = position_in(statefulset, pod)
            if rank is not None and 0 <= rank < spec.replicas:  # others are on their way out after a scale-down
                members[rank] = pod
        workload = self.read_workload(statefulset)
        return Gang(
            namespace=namespace,
            name=name,
            slot=name,
            attempt=meta.uid,
            size=spec.replicas,
            owner=workload.reference,
            workload_name=workload.target,
            workload_reference=workload.reference,
            workload=workload,
            opted_in=statefulset_opts_in(statefulset),
            phase=GangPhase.DELETING if meta.terminating else GangPhase.ACTIVE,
            born=meta.creation_timestamp,
            pods=dict(sorted(members.items())),
            revision_labels=(STATEFUL_SET_REVISION,),
            is_owner_alive=not meta.terminating,
            blueprint=Blueprint(
                start=start_of(statefulset),
                pod_set=pod_set_of(statefulset),
                first=spec.template,
                rest=spec.template,
                name_prefix=name,
                first_ordinal=spec.ordinals.start,
            ),
        )

    def gangs_of(self, obj: Object, objects: Objects) -> Iterable[str]:
        return (obj.metadata.name,) if isinstance(obj, StatefulSet) and stands_alone(obj) else ()

    def gang_of(self, pod: Pod) -> str | None:
        return self.workload_of(pod)

    def workload_of(self, obj: Object) -> str | None:
        owner = obj.metadata.controller
        return owner.name if owner and owner.kind == STATEFUL_SETS.kind else None

    def rank_of(self, pod: Pod) -> int | None:
        """The pod does not know its StatefulSet's first ordinal."""
        return whole_number(pod.metadata.name.rpartition("-")[2]) if pod_opts_in(pod) else None

    def relevant_fields(self, obj: StatefulSet) -> object:
        """Most updates of a StatefulSet change only its status."""
        meta, spec = obj.metadata, replace(obj.spec, update_strategy=UpdateStrategy())
        return spec, meta.labels, meta.owner_references, meta.deletion_timestamp, watches_for_stalls(meta)

    def could_have_pod(self, workload_name: str, pod_name: str) -> bool:
        return re.fullmatch(rf"{re.escape(workload_name)}-\d+", pod_name) is not None

    def refused_pods(self, objects: Objects, refusals: Sequence[Event]) -> Iterator[tuple[Pod, Event]]:
        newest: dict[tuple[str, str], Event] = {}
        for refusal in refusals:
            if refusal.about.kind == STATEFUL_SETS.kind and "already exists" not in refusal.text:
                newest.setdefault((refusal.about.namespace, refusal.about.name), refusal)
        for (namespace, name), refusal in newest.items():
            statefulset = objects.get(STATEFUL_SETS, namespace, name)
            labels = statefulset.spec.template.metadata.labels if statefulset else {}
            owners = (OwnerReference(kind=STATEFUL_SETS.kind, name=name, controller=True),)
            wanted = _wanted_pods(statefulset, refusal, objects)
            missing = (pod_name for pod_name in wanted if objects.get(PODS, namespace, pod_name) is None)
            for pod_name in islice(missing, _MOST_STAND_INS):
                yield Pod(ObjectMeta(pod_name, namespace, labels=labels, owner_references=owners)), refusal

    def to_restart(self, gang: Gang, objects: Objects) -> list[Deletion]:
        return [Deletion(PODS, pod) for pod in gang.pods.values() if not pod.metadata.terminating]

    def templates_in(self, spec: Json) -> list[Json]:
        return mappings_in(spec, "template")

    def why_not_editable(self, manifest: Json) -> str | None:
        lws = labels_in(manifest).get(LWS_NAME)
        return f"LWS makes this StatefulSet: enable lws/{lws} instead" if lws else None

    def why_not_gated(self, manifest: Json) -> str | None:
        if manifest["spec"].get("podManagementPolicy") == "Parallel":
            return None
        return "a gang needs podManagementPolicy: Parallel, which can be set only when it is created"


def _wanted_pods(statefulset: StatefulSet | None, refusal: Event, objects: Objects) -> Iterable[str]:
    if statefulset is None:
        return () if objects.has_all(STATEFUL_SETS) else _UNCREATED.findall(refusal.text)
    meta, spec = statefulset.metadata, statefulset.spec
    if meta.terminating or refusal.about.uid not in ("", meta.uid):
        return ()
    return (f"{meta.name}-{spec.ordinals.start + offset}" for offset in range(spec.replicas))
