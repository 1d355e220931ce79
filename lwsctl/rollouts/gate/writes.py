"""The writes that the controller and the commands share for a workload that is guarded at the gate."""

import msgspec

from lwsctl.kube.client import Api
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Json, OwnerReference
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.lws.deployments import DEPLOYMENTS, Deployment
from lwsctl.rollouts.guard.subject import AtTheGate, notes_name, reference_to
from lwsctl.workloads.labels import RECORD

PAUSED_BY_GUARD = "lwsctl.io/paused-by-guard"


def pause_patch(deployment: Deployment, pause: bool) -> Json:
    """Empty if there is nothing to do. Someone else's pause is neither taken over nor ended."""
    is_ours = PAUSED_BY_GUARD in deployment.metadata.annotations
    if deployment.spec.paused if pause else not is_ours:
        return {}
    return {
        "metadata": {"annotations": {PAUSED_BY_GUARD: "true" if pause else None}},
        "spec": {"paused": pause or None},
    }


def set_paused(api: Api, deployment: Deployment, pause: bool) -> Deployment:
    patch = pause_patch(deployment, pause)
    return api.patch(DEPLOYMENTS, deployment, patch) if patch else deployment


def write_notes(api: Api, subject: AtTheGate, annotations: Json) -> ConfigMap:
    """For one that has an owner. Raises Conflict or AlreadyExists if the notes have changed since they were read."""
    if subject.notes:
        return api.patch(CONFIG_MAPS, subject.notes, {"metadata": {"annotations": annotations}}, if_unchanged=True)
    lws = reference_to(subject)
    metadata = {
        "name": notes_name(subject),
        "namespace": lws.namespace,
        "labels": {MANAGED_BY: MANAGER, RECORD: "guard"},
        "annotations": {key: value for key, value in annotations.items() if value is not None},
        "ownerReferences": [msgspec.to_builtins(OwnerReference(lws.api_version, lws.kind, lws.name, lws.uid))],
    }
    return api.create(CONFIG_MAPS, {"metadata": metadata})
