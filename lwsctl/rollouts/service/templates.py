"""What follows from a pod template: its revision, its deadline, whether it may run, and its controller."""

import hashlib
import json
from collections.abc import Iterator, Sequence

import msgspec

from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Json, Slim
from lwsctl.kube.types.pod import Container, PodSpec, PodTemplate
from lwsctl.pods.identity import SERVICE
from lwsctl.rollouts.service.model import (
    IMAGE_NOT_ALLOWED,
    INVALID_TEMPLATE,
    NUMBER,
    REVISION,
    ROLLING_SERVICES,
    TEMPLATE,
    Failure,
    ReplicationController,
    RollingService,
)

BASE_DEADLINE_SECONDS = 600


class _ImageSource(Slim, frozen=True):
    reference: str = ""


class _Volume(Slim, frozen=True):
    image: _ImageSource | None = None


class _FullSpec(PodSpec, frozen=True):
    ephemeral_containers: tuple[Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class Template(PodTemplate, frozen=True):
    spec: _FullSpec = _FullSpec()

    def images(self) -> Iterator[str]:
        spec = self.spec
        yield from (each.image for each in spec.containers + spec.init_containers + spec.ephemeral_containers)
        yield from (volume.image.reference for volume in spec.volumes if volume.image)

    def default_deadline(self) -> int:
        """Containers start side by side, so only the slowest counts."""

        def budget(container: Container) -> int:
            startup, readiness = container.startup_probe, container.readiness_probe
            seconds = (
                startup.initial_delay_seconds + startup.period_seconds * startup.failure_threshold if startup else 0
            )
            if readiness:
                seconds += readiness.initial_delay_seconds + readiness.period_seconds * readiness.success_threshold
            return min(seconds, 2**31)

        return BASE_DEADLINE_SECONDS + max(map(budget, self.spec.containers + self.spec.init_containers), default=0)


def canonical(template: Json) -> str:
    """Null counts as absent, since one way of writing an object stores it and another drops it."""
    return json.dumps(without_nulls(template), sort_keys=True, separators=(",", ":"))


def revision_of(template: Json) -> str:
    """Stored objects are named by this. Changing how it is computed would roll every service."""
    return hashlib.sha256(canonical(template).encode()).hexdigest()[:10]


def read_template(template: Json) -> Template:
    """Raises msgspec.ValidationError if it does not have the shape of a pod template."""
    return msgspec.convert(without_nulls(template), Template)


def images_of(template: Json) -> list[str]:
    try:
        return list(read_template(template).images())
    except msgspec.ValidationError:
        return []


def stored_template(controller: ReplicationController) -> Json | None:
    """The template as the user wrote it, unless the annotation was lost or edited."""
    try:
        template = msgspec.json.decode(controller.metadata.annotations.get(TEMPLATE, ""), type=Json)
    except msgspec.DecodeError:
        return None
    return template if revision_of(template) == controller.revision else None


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
    refused = next((image for image in parsed.images() if not is_allowed(image, allowed_prefixes)), None)
    if refused is None:
        return parsed.default_deadline(), None
    message = f"image {refused!r} is not under an allowed prefix ({', '.join(allowed_prefixes)})"
    return parsed.default_deadline(), Failure(IMAGE_NOT_ALLOWED, message, None, revision_of(template))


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
