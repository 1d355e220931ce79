"""The changes to a spec behind each `lwsctl rollout` command. None but `scale` touches `replicas`."""

import uuid
from collections.abc import Callable, Sequence

from lwsctl.errors import InputError
from lwsctl.kube.patches import difference
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.protocol import Edit, Verb, revision_to_undo_to
from lwsctl.rollouts.service.model import ReplicationController, RollingService
from lwsctl.rollouts.service.revisions import revision_of, stored_template
from lwsctl.rollouts.templates import images_of, split_image, with_images
from lwsctl.rollouts.view import HistoryEntry


def new_service(namespace: str, name: str, images: Sequence[str], replicas: int | None) -> Json:
    containers = [
        {"name": container or name.replace(".", "-"), "image": image} for container, image in map(split_image, images)
    ]
    if len({container["name"] for container in containers}) < len(containers):
        raise InputError("with several images, give each its own container: --image CONTAINER=REF")
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}}
    spec: Json = {"template": template} | ({} if replicas is None else {"replicas": replicas})
    return {"metadata": {"name": name, "namespace": namespace}, "spec": spec}


def spec_changes(service: RollingService, edit: Edit, history: Callable[[], Sequence[ReplicationController]]) -> Json:
    """Empty if the spec is so already."""
    spec = service.spec
    match edit.verb:
        case Verb.START:
            return wake(service, edit.images, edit.replicas)
        case Verb.UPGRADE:
            return upgrade(service, edit.images)
        case Verb.UNDO:
            return undo(service, history(), edit.to_revision)
        case Verb.RETRY:
            return retry(service)
        case Verb.ABORT:
            return abort(service)
        case Verb.PAUSE | Verb.RESUME:
            wanted = edit.verb is Verb.PAUSE
            return {} if spec.paused == wanted else {"paused": wanted}
        case Verb.SCALE:
            return {} if spec.replicas == edit.replicas else {"replicas": edit.replicas}
        case Verb.STOP:
            return {} if spec.stopped else {"stopped": True}


def revisions_of(service: RollingService, history: Sequence[ReplicationController]) -> list[HistoryEntry]:
    return [
        HistoryEntry(
            name=controller.metadata.name,
            number=controller.number,
            revision=controller.revision,
            replicas=controller.spec.replicas,
            was_healthy=controller.was_healthy,
            stable=controller.revision == service.status.stable_revision,
            current=controller.revision == revision_of(service.spec.template),
            images=images_of(stored_template(controller) or {}),
            created=controller.metadata.creation_timestamp,
        )
        for controller in history
    ]


def upgrade(service: RollingService, images: Sequence[str]) -> Json:
    return _set_template(service, with_images(service.spec.template, images))


def wake(service: RollingService, images: Sequence[str], replicas: int | None) -> Json:
    if not service.spec.stopped and (images or replicas is not None):
        raise InputError(f"{service.metadata.name} is already running; use lwsctl rollout upgrade or scale")
    if not service.spec.stopped:
        return {}
    scaled = {} if replicas is None else {"replicas": replicas}
    return {"stopped": False} | scaled | (upgrade(service, images) if images else {})


def abort(service: RollingService) -> Json:
    revision = revision_of(service.spec.template)
    if service.status.stable_revision == revision:
        raise InputError("no rollout is under way; lwsctl rollout undo returns to an earlier revision")
    if service.status.stable_revision is None:
        raise InputError("there is no stable revision to return to; lwsctl rollout stop removes the pods")
    return {} if service.spec.aborted_revision == revision else {"abortedRevision": revision}


def retry(service: RollingService) -> Json:
    if not service.status.failure and service.spec.aborted_revision != revision_of(service.spec.template):
        raise InputError("there is no failed revision to try again")
    return {"retryToken": uuid.uuid4().hex, "abortedRevision": None}


def undo(service: RollingService, history: Sequence[ReplicationController], to: str | None) -> Json:
    entry = revision_to_undo_to(revisions_of(service, history), to)
    chosen = next(controller for controller in history if controller.metadata.name == entry.name)
    if (template := stored_template(chosen)) is None:
        raise InputError(f"the template stored on {chosen.metadata.name} is missing or was edited")
    return _set_template(service, template)


def _set_template(service: RollingService, template: Json) -> Json:
    if revision_of(template) == revision_of(service.spec.template):
        return {}
    return {"template": difference(service.spec.template, template), "abortedRevision": None}
