"""LWS's ControllerRevisions, each of which holds one version of the templates. Their hash is read, never computed."""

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

ABOVE_EVERY_GROUP = 1_000_000
"""A partition that holds every group, also one that is added later. LWS allows no more replicas than this."""


class ControllerRevision(Object, frozen=True):
    revision: int = 0
    data: Json = {}

    def __post_init__(self) -> None:
        require_shallow(self.data)


CONTROLLER_REVISIONS = Resource("apps/v1", "controllerrevisions", "ControllerRevision", ControllerRevision)


def versioned_part(spec: Json) -> Json:
    """The part of an LWS's spec that makes a version, fit to be written back."""
    if isinstance(spec.get("roles"), list):  # of a DisaggregatedSet
        return {"roles": without_nulls(spec["roles"])}
    parts = {name: spec.get(name) for name in VERSIONED_FIELDS}
    return {
        name: without_nulls({key: value for key, value in part.items() if key != "$patch"})
        for name, part in parts.items()
        if isinstance(part, dict)
    }


def versioned_spec(revision: ControllerRevision) -> Json:
    spec = revision.data.get("spec")
    return versioned_part(spec) if isinstance(spec, dict) else {}


def own_revisions_scope(namespace: str, name: str) -> Scope:
    """The StatefulSets' revisions carry the name label too, with the rest of their pods' labels."""
    return Scope(namespace, f"{LWS_NAME}={name},!{LWS_WORKER_INDEX},!{LWS_GROUP_INDEX}")


def partition_for_asking(lws: LeaderWorkerSet) -> int:
    """The partition to give an LWS whose controller has yet to say which revision its spec is.

    Releases up to v0.8 have no `observedGeneration`. But they copy the partition to the leader StatefulSet in the same
    write as the revision, so a partition that names the generation does that job.
    """
    if not lws.is_old_release:
        return ABOVE_EVERY_GROUP
    names_this_generation = ABOVE_EVERY_GROUP + lws.metadata.generation
    is_asked = lws.rolling_update.partition == names_this_generation
    return names_this_generation if is_asked else names_this_generation + 1  # the write raises the generation


def seen_revision(lws: LeaderWorkerSet, leaders: StatefulSet | None) -> str | None:
    """The hash of the template in the spec, once LWS has acted on it. `leaders` must have been read after `lws`."""
    if leaders is None or lws.metadata.uid not in by_owner_uid(leaders):
        return None
    generation = lws.metadata.generation
    has_observed = (lws.status.observed_generation or 0) >= generation
    has_answered = leaders.spec.update_strategy.rolling_update.partition == ABOVE_EVERY_GROUP + generation
    is_asked = lws.rolling_update.partition == ABOVE_EVERY_GROUP + generation
    return leaders.metadata.labels.get(LWS_REVISION) if has_observed or (is_asked and has_answered) else None


def resembles_spec(revision: ControllerRevision, spec: Json) -> bool:
    """Whether it differs from the spec in nothing but empty values, which Go writes or omits by each field's type.

    That is no proof that they are one revision. It is for a reader that may not ask an old release.
    """
    default_network = {"networkConfig": {"subdomainPolicy": "Shared"}}
    stored = default_network | without_empties(versioned_spec(revision))
    return bool(stored == default_network | without_empties(versioned_part(spec)))


def without_empties(value: Any) -> Any:
    if isinstance(value, list):
        return [without_empties(item) for item in value]
    if isinstance(value, dict):
        items = ((key, without_empties(item)) for key, item in value.items())
        return {key: item for key, item in items if item}
    return value
