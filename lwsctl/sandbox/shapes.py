"""Manifests for simulated nodes, and for groups shaped as the LeaderWorkerSet controller shapes them."""

from collections.abc import Mapping
from ipaddress import ip_address

from lwsctl.gangs.admission.podgroup import POD_GROUPS as TYPED_POD_GROUPS
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Json
from lwsctl.lws.types import LEADER_WORKER_SETS as TYPED_LEADER_WORKER_SETS
from lwsctl.pods.identity import LWS_GROUP_INDEX, LWS_NAME, LWS_SIZE, LWS_WORKER_INDEX

LEADER_WORKER_SETS: Resource[Json] = TYPED_LEADER_WORKER_SETS.decoded_as(dict)
POD_GROUPS: Resource[Json] = TYPED_POD_GROUPS.decoded_as(dict)


def minimal_crd(resource: Resource[Json]) -> Json:
    """A CRD that stores whatever it is given, for a kind whose controller the sandbox does not have."""
    group, version = resource.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": str(resource)},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": resource.plural, "kind": resource.kind},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def node(name: str, serial: int, *, gpus: int, nics: int, labels: Mapping[str, str]) -> Json:
    capacity = {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "250"}
    own_labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
    for index in range(nics):
        own_labels[f"nic.lwsctl.io/{index}"] = str(ip_address("100.64.0.0") + (index << 16) + serial)
    if gpus:
        capacity["nvidia.com/gpu"] = str(gpus)
        own_labels["nvidia.com/gpu.product"] = "Simulated-GPU"
    return {
        "metadata": {"name": name, "labels": own_labels | dict(labels)},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            # On loopback, because the API server dials a node's address when someone asks for logs.
            "addresses": [{"type": "InternalIP", "address": str(ip_address("127.1.0.0") + serial)}],
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux", "architecture": "amd64"},
        },
    }


def pod_template(
    image: str = "registry.example.com/app:1",
    *,
    gpus: int = 0,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> Json:
    container = {"name": "main", "image": image, "resources": {"limits": {"nvidia.com/gpu": str(gpus)} if gpus else {}}}
    return {
        "metadata": {"labels": dict(labels or {}), "annotations": dict(annotations or {})},
        "spec": {"containers": [container], **spec},
    }


def statefulset(
    namespace: str,
    name: str,
    replicas: int,
    template: Json,
    *,
    selector: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: object,
) -> Json:
    """A Parallel StatefulSet. `selector` and `annotations` are added to the template."""
    selector = selector or {"app": name}
    given = template.get("metadata", {})
    metadata = {
        "labels": {**given.get("labels", {}), **selector},
        "annotations": {**given.get("annotations", {}), **(annotations or {})},
    }
    return {
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "replicas": replicas,
            "serviceName": name,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": dict(selector)},
            "template": template | {"metadata": metadata},
            **spec,
        },
    }


def leader_statefulset(lws: Json) -> Json:
    meta, group = lws["metadata"], lws["spec"]["leaderWorkerTemplate"]
    made = statefulset(
        meta["namespace"],
        meta["name"],
        lws["spec"].get("replicas", 1),
        group.get("leaderTemplate", group["workerTemplate"]),
        selector={LWS_NAME: meta["name"], LWS_WORKER_INDEX: "0"},
        annotations={LWS_SIZE: str(group["size"])},
    )
    made["metadata"] |= {"labels": {LWS_NAME: meta["name"]}, "ownerReferences": [_controller(lws)]}
    return made


def worker_statefulset(lws: Json, leader: Json) -> Json:
    meta, group = leader["metadata"], lws["spec"]["leaderWorkerTemplate"]
    selector = {LWS_NAME: lws["metadata"]["name"], LWS_GROUP_INDEX: meta["name"].rpartition("-")[2]}
    made = statefulset(
        meta["namespace"],
        meta["name"],
        group["size"] - 1,
        group["workerTemplate"],
        selector=selector,
        annotations={LWS_SIZE: str(group["size"]), "leaderworkerset.sigs.k8s.io/leader-name": meta["name"]},
        serviceName=lws["metadata"]["name"],
        ordinals={"start": 1},
    )
    made["metadata"] |= {"labels": selector, "ownerReferences": [_controller(leader)]}
    return made


def _controller(owner: Json) -> Json:
    identity = {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    kind = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
    return kind | identity | {"controller": True, "blockOwnerDeletion": True}
