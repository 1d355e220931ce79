"""The changes to a spec behind each `lwsctl rollout` command. None but `scale` touches `replicas`."""

import uuid
from collections.abc import Sequence

from lwsctl.errors import InputError
from lwsctl.kube.patches import difference
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.service.model import ReplicationController, RollingService
from lwsctl.rollouts.service.revisions import revision_of, stored_template
from lwsctl.rollouts.templates import split_image, with_images


def new_service(namespace: str, name: str, images: Sequence[str], replicas: int | None) -> Json:
    containers = [
        {"name": container or name.replace(".", "-"), "image": image} for container, image in map(split_image, images)
    ]
    if len({container["name"] for container in containers}) < len(containers):
        raise InputError("with several images, give each its own container: --image CONTAINER=REF")
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}}
    spec: Json = {"template": template} | ({} if replicas is None else {"replicas": replicas})
    return {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


def upgrade(service: RollingService, images: Sequence[str]) -> Json:
    return _set_template(service, with_images(service.spec.template, images))


def wake(service: RollingService, images: Sequence[str], replicas: int | None) -> Json:
    if not service.spec.stopped and (images or replicas is not None):
        raise InputError(f"{service.metadata.name} is already running; use lwsctl rollout upgrade or scale")
    scaled = {} if replicas is None else {"replicas": replicas}
    return {"stopped": False} | scaled | (upgrade(service, images) if images else {})


def abort(service: RollingService) -> Json:
    revision = revision_of(service.spec.template)
    if service.status.stable_revision == revision:
        raise InputError("no rollout is under way; lwsctl rollout undo returns to an earlier revision")
    if service.status.stable_revision is None:
        raise InputError("there is no stable revision to return to; lwsctl rollout stop removes the pods")
    return {"abortedRevision": revision}


def retry(service: RollingService) -> Json:
    if not service.status.failure and service.spec.aborted_revision != revision_of(service.spec.template):
        raise InputError("there is no failed revision to try again")
    return {"retryToken": uuid.uuid4().hex, "abortedRevision": None}


def undo(service: RollingService, history: Sequence[ReplicationController], to: str | None) -> Json:
    """`to` is a revision's number or hash. By default, the last healthy one that is not the spec's."""
    if to is not None:
        chosen = next((each for each in history if to in (str(each.number), each.revision, each.metadata.name)), None)
        problem = f"there is no revision {to} (it has {', '.join(str(each.number) for each in history) or 'none'})"
    else:
        current = revision_of(service.spec.template)
        healthy = [each for each in history if each.was_healthy and each.revision != current]
        chosen = max(
            healthy, key=lambda each: (each.revision == service.status.stable_revision, each.number), default=None
        )
        problem = "no earlier revision was ever healthy; choose one with --to-revision"
    if chosen is None:
        raise InputError(problem)
    if (template := stored_template(chosen)) is None:
        raise InputError(f"the template stored on {chosen.metadata.name} is missing or was edited")
    return _set_template(service, template)


def _set_template(service: RollingService, template: Json) -> Json:
    if revision_of(template) == revision_of(service.spec.template):
        return {}
    return {"template": difference(service.spec.template, template), "abortedRevision": None}
