"""LWS's ControllerRevisions, each of which holds one version of the templates. Their hash is read, never computed."""

from typing import Any

from lwsctl.kube.client import Scope
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.types.meta import Json, ObjectMeta
from lwsctl.owners.lws_labels import LWS_GROUP_INDEX, LWS_NAME, LWS_WORKER_INDEX

VERSIONED_FIELDS = ("leaderWorkerTemplate", "networkConfig")


def versioned_part(spec: Any) -> Json:
    """The part of an LWS's spec that makes a version, fit to be written back."""
    parts = {name: spec.get(name) for name in VERSIONED_FIELDS} if isinstance(spec, dict) else {}
    return {
        name: without_nulls({key: value for key, value in part.items() if key != "$patch"})
        for name, part in parts.items()
        if isinstance(part, dict)
    }


def own_revisions_scope(lws: ObjectMeta) -> Scope:
    """The StatefulSets' revisions carry the name label too, with the rest of their pods' labels."""
    return Scope(lws.namespace, f"{LWS_NAME}={lws.name},!{LWS_WORKER_INDEX},!{LWS_GROUP_INDEX}")


def resembles_spec(version: Json, spec: Json) -> bool:
    """Whether it differs from the spec in nothing but empty values, which Go writes or omits by each field's type.

    That is no proof that they are one revision. It is for a reader that may not ask an old release.
    """
    default_network = {"networkConfig": {"subdomainPolicy": "Shared"}}
    stored = default_network | without_empties(version)
    return bool(stored == default_network | without_empties(versioned_part(spec)))


def without_empties(value: Any) -> Any:
    if isinstance(value, list):
        return [without_empties(item) for item in value]
    if isinstance(value, dict):
        items = ((key, without_empties(item)) for key, item in value.items())
        return {key: item for key, item in items if item}
    return value
