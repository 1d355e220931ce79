"""A pod that has no peers is a gang of one, named `POD.pod`. Most are a Deployment's."""

from collections.abc import Iterable

from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.resources import DEPLOYMENTS, PODS
from lwsctl.kube.types.meta import Object, join_key, owner_of
from lwsctl.kube.types.objects import Deployment
from lwsctl.kube.types.pod import Pod, PodTemplate
from lwsctl.kube.types.requests import asks_for_devices
from lwsctl.workloads.labels import pod_opts_in
from lwsctl.workloads.model import Gang, GangPhase, GangShape, Workload
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import ObjectOwner, Owner

_SUFFIX = ".pod"
_TEMPLATE_HASH = "pod-template-hash"


def lone_name(pod: Pod) -> str | None:
    """None for one that could never be recorded, as most pods of a cluster are."""
    return pod.metadata.name + _SUFFIX if asks_for_devices(pod.spec) or pod_opts_in(pod) else None


def is_lone(gang_name: str) -> bool:
    return gang_name.endswith(_SUFFIX)


def lone_pod(objects: Objects, namespace: str, gang_name: str) -> Pod | None:
    return objects.get(PODS, namespace, gang_name.removesuffix(_SUFFIX)) if is_lone(gang_name) else None


def lone_gang(pod: Pod, target: TargetName, workload: Workload | None = None, *, place: str = "") -> Gang:
    """Pods of one workload that have the same `place` in it replace each other."""
    meta, reference = pod.metadata, PODS.reference(pod)
    name = meta.name + _SUFFIX
    phase = {"Succeeded": GangPhase.SUCCEEDED, "Failed": GangPhase.FAILED}.get(pod.status.phase, GangPhase.ACTIVE)
    return Gang(
        namespace=meta.namespace,
        name=name,
        slot=name if target.kind is Kind.POD else ":".join(filter(None, (*target, place))),
        attempt=meta.uid,
        size=1,
        owner=reference,
        workload_name=target,
        workload_reference=workload.reference if workload else owner_of(meta) or reference,
        workload=workload,
        opted_in=pod_opts_in(pod) or (workload is not None and workload.opts_in),
        phase=GangPhase.DELETING if meta.terminating else phase,
        phase_since=pod.ended_at if pod.finished else None,
        born=meta.creation_timestamp,
        pods={0: pod},
        is_lone=True,
        revision_labels=(_TEMPLATE_HASH,),
        index=None,
    )


def _deployment_of(obj: Object) -> str | None:
    owner, suffix = obj.metadata.controller, f"-{obj.metadata.labels.get(_TEMPLATE_HASH)}"
    is_of_one = owner is not None and owner.kind == "ReplicaSet" and owner.name.endswith(suffix)
    return owner.name.removesuffix(suffix) if owner and is_of_one else None


def _by_deployment(pod: Pod) -> Iterable[str]:
    name = _deployment_of(pod)
    return (join_key(pod.metadata.namespace, name),) if name and lone_name(pod) else ()


class Deployments(ObjectOwner):
    kind = Kind("deployment", "deployments", "deploy")
    resource = DEPLOYMENTS

    def read_workload(self, obj: Deployment) -> Workload:
        return Workload(
            target=TargetName(self.kind, obj.metadata.name),
            metadata=obj.metadata,
            reference=DEPLOYMENTS.reference(obj),
            shape=GangShape(obj.spec.replicas, 1, PodTemplate(), PodTemplate()),
        )

    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        pod = lone_pod(objects, namespace, name)
        if pod is None or (workload_name := _deployment_of(pod)) is None:
            return None
        deployment = objects.get(DEPLOYMENTS, namespace, workload_name)
        workload = self.read_workload(deployment) if deployment else None
        return lone_gang(pod, TargetName(self.kind, workload_name), workload)

    def gang_names(self, objects: Objects, namespace: str, workload_name: str) -> Iterable[str]:
        pods = objects.lister(PODS).by_index(_by_deployment, join_key(namespace, workload_name))
        return filter(None, map(lone_name, pods))

    def gangs_of(self, obj: Object, objects: Objects) -> Iterable[str]:
        return ()  # they rest on their pods alone

    def gang_of(self, pod: Pod) -> str | None:
        return lone_name(pod) if _deployment_of(pod) else None

    def workload_of(self, obj: Object) -> str | None:
        return _deployment_of(obj)

    def rank_of(self, pod: Pod) -> int | None:
        return None


class OtherPods(Owner):
    """Whoever owns it, such a pod is its own workload."""

    kind = Kind.POD

    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        pod = lone_pod(objects, namespace, name)
        return lone_gang(pod, TargetName(self.kind, pod.metadata.name)) if pod else None

    def gang_names(self, objects: Objects, namespace: str, workload_name: str) -> Iterable[str]:
        return (workload_name + _SUFFIX,)

    def gang_of(self, pod: Pod) -> str | None:
        return lone_name(pod)

    def workload_of(self, obj: Object) -> str | None:
        return obj.metadata.name if isinstance(obj, Pod) and lone_name(obj) else None

    def rank_of(self, pod: Pod) -> int | None:
        return None
