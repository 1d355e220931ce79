"""Objects for unit tests, as dicts."""

import json

import msgspec

from lwsctl.kube.types.pod import Pod
from tests.support import DATA

OPT_IN = {"lwsctl.io/gang": "true"}
THEN = "2026-01-01T00:00:00Z"


def recorded(name):
    """A recording's objects by kind and name, to be changed at will."""
    items = json.loads((DATA / "recorded" / f"{name}.json").read_text())["items"]
    return {(item["kind"], item["metadata"]["name"]): item for item in items}


def owned_by(kind, obj):
    return [{"kind": kind, "name": obj["metadata"]["name"], "uid": obj["metadata"]["uid"], "controller": True}]


def node(name, labels=None, annotations=None):
    return {"metadata": {"name": name, "uid": name, "labels": labels or {}, "annotations": annotations or {}}}


def statefulset(name="train", replicas=2, *, labels=OPT_IN, annotations=None, gates=(), **spec):
    template = {
        "metadata": {"labels": dict(labels), "annotations": annotations or {}},
        "spec": {"schedulingGates": [{"name": gate} for gate in gates]},
    }
    return {
        "kind": "StatefulSet",
        "metadata": {"name": name, "namespace": "default", "uid": f"uid-{name}", "labels": {}},
        "spec": {"replicas": replicas, "podManagementPolicy": "Parallel", "template": template, **spec},
    }


def pod_of(owner, ordinal, *, gpus=0, annotations=None, on="node"):
    """A placed pod with an address, which is not ready."""
    name, template = f"{owner['metadata']['name']}-{ordinal}", owner["spec"]["template"]
    return {
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "default",
            "uid": f"uid-{name}",
            "labels": dict(template["metadata"]["labels"]),
            "annotations": template["metadata"]["annotations"] | (annotations or {}),
            "ownerReferences": owned_by("StatefulSet", owner),
        },
        "spec": {
            "nodeName": on,
            "hostname": name,
            "subdomain": "svc",
            "schedulingGates": list(template["spec"]["schedulingGates"]),
            "containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": str(gpus)} if gpus else {}}}],
        },
        "status": {"phase": "Pending", "podIP": f"198.18.{ordinal // 250}.{ordinal % 250 + 1}"},
    }


def as_pod(manifest):
    return msgspec.convert(manifest, Pod)


def stream(name):
    return [json.loads(line) for line in (DATA / "recorded/streams" / f"{name}.jsonl").read_text().splitlines()]
