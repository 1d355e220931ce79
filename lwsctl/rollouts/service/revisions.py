"""A RollingService's revisions: their names, their ReplicationControllers, and whether one may run."""

import hashlib
import json
from collections.abc import Sequence

import msgspec

from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.stored import child_metadata, read_stored
from lwsctl.kube.types.meta import Json, require_shallow
from lwsctl.rollouts.service.model import (
    IMAGE_NOT_ALLOWED,
    INVALID_TEMPLATE,
    NUMBER,
    ROLLING_SERVICES,
    TEMPLATE,
    ReplicationController,
    RollingService,
)
from lwsctl.rollouts.state import REVISION, Failure
from lwsctl.rollouts.templates import BASE_DEADLINE_SECONDS, read_template
from lwsctl.workloads.labels import SERVICE


def canonical(template: Json) -> str:
    """Null counts as absent, since one way of writing an object stores it and another drops it."""
    return json.dumps(without_nulls(template), sort_keys=True, separators=(",", ":"))


def revision_of(template: Json) -> str:
    """Stored objects are named by this. Changing how it is computed would roll every service."""
    return hashlib.sha256(canonical(template).encode()).hexdigest()[:10]


def stored_template(controller: ReplicationController) -> Json | None:
    """The template as the user wrote it, unless the annotation was lost or edited."""
    template = read_stored(controller.metadata.annotations.get(TEMPLATE), dict) or {}
    try:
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
    metadata = child_metadata(ROLLING_SERVICES.reference(service), f"{service.metadata.name}-{revision}", selector)
    return {
        # The server fills defaults into the real template, which would then hash differently on undo.
        "metadata": metadata | {"annotations": {NUMBER: str(number), TEMPLATE: canonical(template)}},
        "spec": {
            "replicas": 0,
            "selector": selector,
            "template": template | {"metadata": pod_metadata | {"labels": pod_metadata.get("labels", {}) | selector}},
        },
    }


def is_allowed(image: str, prefixes: Sequence[str]) -> bool:
    """`reg.io/ml` allows `reg.io/ml/app` and `reg.io/ml:1`, but not `reg.io/mlx` or, for `reg.io`, `reg.io:5000/x`."""
    for prefix in prefixes:
        rest = image.removeprefix(prefix)
        if image.startswith(prefix) and ".." not in rest.split("/"):
            # Without a slash, `reg.io:1` would be an image of that name on Docker Hub.
            is_tag = "/" in prefix and rest[:1] in (":", "@") and "/" not in rest
            if prefix.endswith("/") or rest[:1] in ("", "/") or is_tag:
                return True
    return not prefixes


def vet(template: Json, allowed_prefixes: Sequence[str]) -> tuple[int, Failure | None]:
    """The template's default deadline, and why it may not run, if so."""
    try:
        parsed = read_template(template)
    except msgspec.ValidationError as error:
        return BASE_DEADLINE_SECONDS, Failure(
            INVALID_TEMPLATE, f"not a pod template: {error}", None, revision_of(template)
        )
    refused = next((image for image in parsed.images if not is_allowed(image, allowed_prefixes)), None)
    if refused is None:
        return parsed.default_deadline(), None
    message = f"image {refused!r} is not under an allowed prefix ({', '.join(allowed_prefixes)})"
    return parsed.default_deadline(), Failure(IMAGE_NOT_ALLOWED, message, None, revision_of(template))
