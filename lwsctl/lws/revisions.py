"""LWS's ControllerRevisions, each of which holds one version of the templates. Their hash is read, never computed."""

from collections.abc import Iterable
from typing import Any

from lwsctl.kube.client import Scope
from lwsctl.kube.decoding import require_shallow, without_nulls
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Json, Object
from lwsctl.kube.types.objects import StatefulSet
from lwsctl.lws.labels import LWS_GROUP_INDEX, LWS_NAME, LWS_REVISION, LWS_WORKER_INDEX
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.runtime.store import by_owner_uid

VERSIONED_FIELDS = ("leaderWorkerTemplate", "networkConfig")


class ControllerRevision(Object, frozen=True):
    revision: int = 0
    data: Json = {}

    def __post_init__(self) -> None:
        require_shallow(self.data)


CONTROLLER_REVISIONS = Resource("apps/v1", "controllerrevisions", "ControllerRevision", ControllerRevision)


def versioned_spec(revision: ControllerRevision) -> Json:
    """The part of an LWS's spec that it holds, fit to be written back."""
    spec = revision.data.get("spec")
    parts = {name: spec.get(name) for name in VERSIONED_FIELDS} if isinstance(spec, dict) else {}
    return {
        name: without_nulls({key: value for key, value in part.items() if key != "$patch"})
        for name, part in parts.items()
        if isinstance(part, dict)
    }


def holds_spec(revision: ControllerRevision, spec: Json) -> bool:
    """Whether it is the version that an LWS's spec now has. Go writes out empty values that the stored object lacks."""
    default_network = {"networkConfig": {"subdomainPolicy": "Shared"}}
    stored, present = (
        default_network | _without_empties({name: each.get(name) for name in VERSIONED_FIELDS})
        for each in (versioned_spec(revision), spec)
    )
    return bool(stored == present)


def _without_empties(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_empties(item) for item in value]
    if isinstance(value, dict):
        items = ((key, _without_empties(item)) for key, item in value.items())
        return {key: item for key, item in items if item not in (None, {}, [], "")}
    return value


def own_revisions_scope(namespace: str, name: str) -> Scope:
    """The StatefulSets' revisions carry the name label too, with the rest of their pods' labels."""
    return Scope(namespace, f"{LWS_NAME}={name},!{LWS_WORKER_INDEX},!{LWS_GROUP_INDEX}")


def seen_revision(
    lws: LeaderWorkerSet, spec: Json, leaders: StatefulSet | None, revisions: Iterable[ControllerRevision]
) -> str | None:
    """The hash of the template in `spec`, once LWS has acted on it.

    Releases up to v0.8 show that only in a revision.
    """
    if leaders is None or lws.metadata.uid not in by_owner_uid(leaders):
        return None
    revision = leaders.metadata.labels.get(LWS_REVISION)
    has_observed = (lws.status.observed_generation or 0) >= lws.metadata.generation and not lws.is_old_release
    candidates = (each for each in revisions if each.metadata.labels.get(LWS_REVISION) == revision)
    return revision if has_observed or any(holds_spec(each, spec) for each in candidates) else None
