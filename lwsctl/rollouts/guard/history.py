"""The guard's own copies of LWS's revisions, which LWS deletes as soon as a rollout ends."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from lwsctl.kube.client import Api, Scope
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.errors import NotFound
from lwsctl.kube.patches import difference
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Json
from lwsctl.lws.labels import LWS_REVISION
from lwsctl.lws.revisions import CONTROLLER_REVISIONS, VERSIONED_FIELDS, ControllerRevision, versioned_spec
from lwsctl.lws.types import LEADER_WORKER_SETS, LeaderWorkerSet
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.state import REVISION, WAS_HEALTHY
from lwsctl.runtime.store import by_owner_uid

GUARDED = "lwsctl.io/guarded"
KEPT_REVISIONS = 10


def revision_hash(kept: ControllerRevision) -> str:
    return kept.metadata.labels.get(REVISION, "")


def was_healthy(kept: ControllerRevision) -> bool:
    return kept.metadata.annotations.get(WAS_HEALTHY) == "true"


def kept_revisions(api: Api, lws: LeaderWorkerSet) -> list[ControllerRevision]:
    """Oldest first, read live."""
    listed = api.list_all(CONTROLLER_REVISIONS, Scope(lws.metadata.namespace, f"{GUARDED}={lws.metadata.name}"))
    return sorted((each for each in listed if lws.metadata.uid in by_owner_uid(each)), key=lambda each: each.revision)


def keep_revisions(api: Api, lws: LeaderWorkerSet, originals: Sequence[ControllerRevision], state: GuardState) -> None:
    """Copies the stable and the current revision, numbers the current one last, and deletes the oldest of the rest."""
    kept = {revision_hash(each): each for each in kept_revisions(api, lws)}
    sources = {
        each.metadata.labels.get(LWS_REVISION): each for each in originals if lws.metadata.uid in by_owner_uid(each)
    }
    in_use = list(dict.fromkeys(filter(None, (state.stable_revision, state.update_revision))))
    for revision in in_use:
        number = 1 + max((each.revision for each in kept.values()), default=0)
        if revision not in kept and revision in sources:
            kept[revision] = api.create(CONTROLLER_REVISIONS, _copy(lws, revision, sources[revision], number))
        elif revision in kept and revision == state.update_revision and kept[revision].revision < number - 1:
            kept[revision] = api.patch(CONTROLLER_REVISIONS, kept[revision], {"revision": number})
    stable = kept.get(state.stable_revision or "")
    if stable and not was_healthy(stable):
        api.patch(CONTROLLER_REVISIONS, stable, {"metadata": {"annotations": {WAS_HEALTHY: "true"}}})
    spent = sorted((each for revision, each in kept.items() if revision not in in_use), key=lambda each: each.revision)
    for each in spent[: max(0, len(kept) - KEPT_REVISIONS)]:
        with suppress(NotFound):
            api.delete(CONTROLLER_REVISIONS, each)


def _copy(lws: LeaderWorkerSet, revision: str, original: ControllerRevision, number: int) -> Json:
    meta = lws.metadata
    metadata = {
        # With part of the UID, since a predecessor's copies may still be waiting for the garbage collector.
        "name": f"{meta.name}-guard-{revision}-{meta.uid[:5]}".rstrip("-"),
        "namespace": meta.namespace,
        "labels": {MANAGED_BY: MANAGER, GUARDED: meta.name, REVISION: revision},
        "ownerReferences": [msgspec.to_builtins(LEADER_WORKER_SETS.reference(lws).as_controller())],
    }
    return {"metadata": metadata, "revision": number, "data": {"spec": versioned_spec(original)}}


def template_patch(spec: Json, kept: ControllerRevision) -> Json:
    """The patch that gives an LWS's spec the version that was kept."""
    present = {name: spec[name] for name in VERSIONED_FIELDS if name in spec}
    return difference(without_nulls(present), {name: part for name, part in versioned_spec(kept).items() if part})


def changes_between(before: ControllerRevision, after: ControllerRevision) -> list[str]:
    """Each field that differs, such as `workerTemplate.spec.containers[main].image: a -> b`."""
    old, new = (dict(_fields(versioned_spec(each), "")) for each in (before, after))
    return [
        f"{path[1:].removeprefix('leaderWorkerTemplate.')}: {old.get(path, '(none)')} -> {new.get(path, '(none)')}"
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    ]


def _fields(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}")
    elif isinstance(value, list) and all(isinstance(item, dict) and "name" in item for item in value):
        for item in value:
            yield from _fields(
                {key: each for key, each in item.items() if key != "name"} or "present", f"{path}[{item['name']}]"
            )
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)
