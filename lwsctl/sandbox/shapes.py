"""Manifests for simulated nodes, and for groups shaped as the LeaderWorkerSet controller shapes them."""

import base64
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path

from lwsctl.gangs.admission.podgroup import POD_GROUPS as TYPED_POD_GROUPS
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Json
from lwsctl.owners.disaggregated import DISAGGREGATED_SETS as TYPED_DISAGGREGATED_SETS
from lwsctl.owners.disaggregated import SET_NAME
from lwsctl.owners.lws import LEADER_WORKER_SETS as TYPED_LEADER_WORKER_SETS
from lwsctl.owners.lws_labels import (
    LWS_EXCLUSIVE_TOPOLOGY,
    LWS_GROUP_INDEX,
    LWS_GROUP_KEY,
    LWS_LEADER_NAME,
    LWS_NAME,
    LWS_REVISION,
    LWS_SIZE,
    LWS_WORKER_INDEX,
)

LEADER_WORKER_SETS: Resource[Json] = TYPED_LEADER_WORKER_SETS.decoded_as(dict)
DISAGGREGATED_SETS: Resource[Json] = TYPED_DISAGGREGATED_SETS.decoded_as(dict)
POD_GROUPS: Resource[Json] = TYPED_POD_GROUPS.decoded_as(dict)


_ADMISSION = "admissionregistration.k8s.io/v1"
MUTATING_WEBHOOKS: Resource[Json] = Resource(
    _ADMISSION, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration", namespaced=False
)
VALIDATING_WEBHOOKS: Resource[Json] = Resource(
    _ADMISSION, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration", namespaced=False
)


def webhook_address(port: int, path: str, certificate: Path) -> Json:
    return {"url": f"https://127.0.0.1:{port}{path}", "caBundle": base64.b64encode(certificate.read_bytes()).decode()}


def lws_crd() -> Json:
    """It stores whatever it is given, and has the short name and the subresources of the real one."""
    crd = minimal_crd(LEADER_WORKER_SETS)
    crd["spec"]["names"]["shortNames"] = ["lws"]
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.hpaPodSelector",
    }
    crd["spec"]["versions"][0]["subresources"] = {"status": {}, "scale": scale}
    return crd


def disaggregated_set_crd() -> Json:
    crd = minimal_crd(DISAGGREGATED_SETS)
    crd["spec"]["versions"][0]["subresources"] = {"status": {}}
    return crd


def minimal_crd(resource: Resource[Json]) -> Json:
    """A CRD that stores whatever it is given."""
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


def node(name: str, serial: int, *, gpus: int, nics: int, labels: Mapping[str, str], log_port: int = 0) -> Json:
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
            # For logs the API server dials the name in preference to the IP, so one server can play every kubelet.
            "addresses": [
                {"type": "InternalIP", "address": str(ip_address("127.1.0.0") + serial)},
                {"type": "InternalDNS", "address": "localhost"},
            ],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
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


def leader_worker_set(namespace: str, name: str, size: int, template: Json, **spec: object) -> Json:
    return {
        "apiVersion": LEADER_WORKER_SETS.api_version,
        "kind": LEADER_WORKER_SETS.kind,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": 1, "leaderWorkerTemplate": {"size": size, "workerTemplate": template}, **spec},
    }


def leader_statefulset(lws: Json, revision: str | None = None) -> Json:
    meta, group = lws["metadata"], lws["spec"]["leaderWorkerTemplate"]
    exclusive = {key: value for key, value in meta.get("annotations", {}).items() if key == LWS_EXCLUSIVE_TOPOLOGY}
    made = statefulset(
        meta["namespace"],
        meta["name"],
        lws["spec"].get("replicas", 1),
        group.get("leaderTemplate", group["workerTemplate"]),
        selector={LWS_NAME: meta["name"], LWS_WORKER_INDEX: "0"},
        annotations={LWS_SIZE: str(group.get("size", 1))} | exclusive,
        updateStrategy={"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
    )
    made["metadata"] |= {
        "labels": _of_its_set(lws) | {LWS_NAME: meta["name"]},
        "ownerReferences": [controller_reference(lws)],
    }
    return _labelled(made, {LWS_REVISION: revision} if revision else {})


def worker_statefulset(lws: Json, leader: Json, revision: str | None = None) -> Json:
    meta, group = leader["metadata"], lws["spec"]["leaderWorkerTemplate"]
    selector = {LWS_NAME: lws["metadata"]["name"], LWS_GROUP_INDEX: meta["name"].rpartition("-")[2]}
    made = statefulset(
        meta["namespace"],
        meta["name"],
        group["size"] - 1,
        group["workerTemplate"],
        selector=selector,
        annotations={LWS_SIZE: str(group["size"]), LWS_LEADER_NAME: meta["name"]},
        serviceName=lws["metadata"]["name"],
        ordinals={"start": 1},
    )
    made["metadata"] |= {"labels": _of_its_set(lws) | selector, "ownerReferences": [controller_reference(leader)]}
    return _labelled(made, {LWS_REVISION: revision, LWS_GROUP_KEY: meta["labels"][LWS_GROUP_KEY]} if revision else {})


def _of_its_set(lws: Json) -> Json:
    labels: Json = lws["metadata"].get("labels", {})
    return labels if SET_NAME in labels else {}


def _labelled(made: Json, labels: Mapping[str, str]) -> Json:
    for metadata in (made["metadata"], made["spec"]["template"]["metadata"]):
        metadata["labels"] = {**metadata["labels"], **labels}
    return made


def controller_reference(owner: Json) -> Json:
    identity = {"name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    kind = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
    return kind | identity | {"controller": True, "blockOwnerDeletion": True}
