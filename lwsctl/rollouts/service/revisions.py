"""How a RollingService's template is hashed, and stored as a ReplicationController."""

import hashlib
import json

import msgspec

from lwsctl.kube.decoding import require_shallow, without_nulls
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Json
from lwsctl.rollouts.service.model import NUMBER, ROLLING_SERVICES, TEMPLATE, ReplicationController, RollingService
from lwsctl.rollouts.state import REVISION
from lwsctl.workloads.labels import SERVICE


def canonical(template: Json) -> str:
    """Null counts as absent, since one way of writing an object stores it and another drops it."""
    return json.dumps(without_nulls(template), sort_keys=True, separators=(",", ":"))


def revision_of(template: Json) -> str:
    """Stored objects are named by this. Changing how it is computed would roll every service."""
    return hashlib.sha256(canonical(template).encode()).hexdigest()[:10]


def stored_template(controller: ReplicationController) -> Json | None:
    """The template as the user wrote it, unless the annotation was lost or edited."""
    try:
        template = msgspec.json.decode(controller.metadata.annotations.get(TEMPLATE, ""), type=Json)
        require_shallow(template)
    except (ValueError, RecursionError):
        return None
    return template if revision_of(template) == controller.revision else None


def new_controller(service: RollingService, number: int) -> Json:
    """A ReplicationController for the template in the spec, at 0 replicas."""
    template = without_nulls(service.spec.template)
    revision = revision_of(template)
    selector = {SERVICE: service.metadata.name, REVISION: revision}
    pod_metadata = template.get("metadata", {})
    return {
        "metadata": {
            "name": f"{service.metadata.name}-{revision}",
            "namespace": service.metadata.namespace,
            "labels": selector | {MANAGED_BY: MANAGER},
            # The server fills defaults into the real template, which would then hash differently on undo.
            "annotations": {NUMBER: str(number), TEMPLATE: canonical(template)},
            "ownerReferences": [msgspec.to_builtins(ROLLING_SERVICES.reference(service).as_controller())],
        },
        "spec": {
            "replicas": 0,
            "selector": selector,
            "template": template | {"metadata": pod_metadata | {"labels": pod_metadata.get("labels", {}) | selector}},
        },
    }
