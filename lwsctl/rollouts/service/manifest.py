"""A RollingService manifest from a user's file, made fit to be created."""

from lwsctl.errors import InputError
from lwsctl.inputs.documents import yaml_documents
from lwsctl.inputs.names import is_subdomain
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.service.model import ROLLING_SERVICES


def read_manifest(text: str) -> Json:
    documents = list(yaml_documents(text, typed=True))
    manifest = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
    if manifest.get("kind") != ROLLING_SERVICES.kind or not isinstance(manifest.get("metadata"), dict):
        raise InputError("it must hold one RollingService with metadata, and nothing else")
    # What `kubectl get -o yaml` adds would be refused on create.
    meta = {key: manifest["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
    return {key: value for key, value in manifest.items() if key != "status"} | {"metadata": meta}


def placed(manifest: Json, *, name: str | None, namespace: str | None, default_namespace: str) -> Json:
    """With its name and namespace settled. `name` and `namespace` are what the user asked for, if anything."""
    meta = dict(manifest["metadata"])
    for key, asked in (("name", name), ("namespace", namespace)):
        if asked and meta[key] and asked != meta[key]:
            raise InputError(f"it has the {key} {meta[key]}, not {asked}")
    meta["name"], meta["namespace"] = str(meta["name"] or name or ""), str(meta["namespace"] or default_namespace)
    if not is_subdomain(meta["name"]):
        raise InputError("it has no valid metadata.name")
    return manifest | {"metadata": meta}
