"""The labels and affinities that LWS gives a pod as it is created."""

import base64
import hashlib
import json
import uuid
from pathlib import Path

from lwsctl.kube.client import Client
from lwsctl.kube.types.meta import Json
from lwsctl.owners.lws_labels import (
    LWS_EXCLUSIVE_TOPOLOGY,
    LWS_GROUP_INDEX,
    LWS_GROUP_KEY,
    LWS_REVISION,
    LWS_WORKER_INDEX,
)
from lwsctl.sandbox import shapes
from lwsctl.sandbox.shapes import MUTATING_WEBHOOKS


def register_webhook(client: Client, port: int, certificate: Path) -> None:
    hook = {
        "name": "pods.sandbox.lwsctl.io",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": shapes.webhook_address(port, "/", certificate),
        "objectSelector": {"matchExpressions": [{"key": LWS_REVISION, "operator": "Exists"}]},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    }
    client.create(MUTATING_WEBHOOKS, {"metadata": {"name": "lws-stand-in"}, "webhooks": [hook]})


def review_pod(_path: str, _query: dict[str, str], body: bytes) -> tuple[int, bytes]:
    review = json.loads(body)
    request = review.pop("request")
    patch = base64.b64encode(json.dumps(_changes(request["namespace"], request["object"])).encode()).decode()
    response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": patch}
    return 200, json.dumps(review | {"response": response}).encode()


def _changes(namespace: str, pod: Json) -> list[Json]:
    meta = pod["metadata"]
    name = meta.get("name") or uuid.uuid4().hex  # a Deployment's pod has none yet
    labels, ordinal = dict(meta["labels"]), name.rpartition("-")[2]
    affinity = pod["spec"].get("affinity", {})
    if labels.get(LWS_WORKER_INDEX) == "0":
        group_key = hashlib.sha1(f"{namespace}/{name}".encode()).hexdigest()
        labels |= {LWS_GROUP_INDEX: ordinal, LWS_GROUP_KEY: group_key}
        if topology := meta.get("annotations", {}).get(LWS_EXCLUSIVE_TOPOLOGY):
            affinity |= _exclusive(topology, group_key)
    else:
        labels[LWS_WORKER_INDEX] = ordinal
    changes = [{"op": "add", "path": "/metadata/labels", "value": labels}]
    return [*changes, {"op": "add", "path": "/spec/affinity", "value": affinity}] if affinity else changes


def _exclusive(topology: str, group_key: str) -> Json:
    def rule(*expressions: Json) -> Json:
        selector = {"matchExpressions": [{"key": LWS_GROUP_KEY} | expression for expression in expressions]}
        return {
            "requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": selector, "topologyKey": topology}]
        }

    return {
        "podAffinity": rule({"operator": "In", "values": [group_key]}),
        "podAntiAffinity": rule({"operator": "Exists"}, {"operator": "NotIn", "values": [group_key]}),
    }
