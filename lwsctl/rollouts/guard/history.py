"""What the guard keeps beside a workload: copies of its revisions, and a record of what must last.

LWS deletes its own revisions as soon as a rollout ends, and `kubectl replace` wipes the state annotation.

A copy is never patched. The API server would serialise its data anew, with `&` as `\\u0026`, and then refuse that as a
change to an immutable field. So a revision's number and health, which do change, are in the record.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from lwsctl.inputs.documents import mappings_in
from lwsctl.kube.client import Api, Scope, named
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import CONTROLLER_REVISIONS
from lwsctl.kube.stored import as_stored, child_metadata, read_stored
from lwsctl.kube.types.meta import Json, Slim
from lwsctl.kube.types.objects import ControllerRevision
from lwsctl.rollouts.guard.state import GuardState, decode_state, lasting_part
from lwsctl.rollouts.guard.workload import GuardedWorkload
from lwsctl.rollouts.state import REVISION, WAS_HEALTHY
from lwsctl.runtime.store import by_owner_uid
from lwsctl.workloads.labels import ROLLOUT

GUARDED = "lwsctl.io/guarded"
HISTORY = "lwsctl.io/history"
KEPT_REVISIONS = 10


class _Standing(Slim, frozen=True):
    number: int
    was_healthy: bool
    traffic: str = ""


@dataclass(frozen=True)
class KeptRevision:
    hash: str
    number: int
    was_healthy: bool
    copy: ControllerRevision
    spec: Json
    traffic: str = ""


def kept_revisions(api: Api, guarded: GuardedWorkload) -> list[KeptRevision]:
    """Oldest first, read live."""
    return _kept(api, guarded, _read_record(api, guarded))


def kept_revision(api: Api, guarded: GuardedWorkload, revision: str | None) -> KeptRevision | None:
    return next(
        (kept_revision for kept_revision in kept_revisions(api, guarded) if kept_revision.hash == revision), None
    )


def recorded_state(api: Api, guarded: GuardedWorkload) -> GuardState | None:
    """The lasting part of the state, as it was last recorded. It is read live."""
    record = _read_record(api, guarded)
    return decode_state(record.metadata.annotations.get(ROLLOUT, "")) if record else None


def keep(api: Api, guarded: GuardedWorkload, specs: Mapping[str, Json], state: GuardState) -> None:
    """Copies the stable and the current revision from `specs`, records the state, and deletes the oldest copies."""
    record = _read_record(api, guarded)
    kept = {revision.hash: revision for revision in _kept(api, guarded, record)}
    in_use = list(dict.fromkeys(filter(None, (state.stable_revision, state.update_revision))))
    for revision in in_use:
        newest = max((revision.number for revision in kept.values()), default=0)
        if revision not in kept and revision in specs:
            copy = api.create(CONTROLLER_REVISIONS, _copy(guarded, revision, specs[revision], newest + 1))
            kept[revision] = KeptRevision(revision, newest + 1, False, copy, specs[revision])
        elif revision in kept and revision == state.update_revision and kept[revision].number < newest:
            kept[revision] = replace(kept[revision], number=newest + 1)

    standings = {
        revision: _Standing(
            kept_revision.number,
            kept_revision.was_healthy or revision == state.stable_revision,
            (revision == state.update_revision and state.traffic) or kept_revision.traffic,
        )
        for revision, kept_revision in kept.items()
    }
    annotations = {
        ROLLOUT: as_stored(lasting_part(state)),
        HISTORY: as_stored(standings),
    }
    if record is None:
        metadata = child_metadata(guarded.workload.reference, _name(guarded, "state"), {}) | {
            "annotations": annotations
        }
        api.create(CONTROLLER_REVISIONS, {"metadata": metadata, "revision": 0, "data": {}})
    else:
        api.patch(CONTROLLER_REVISIONS, record, {"metadata": {"annotations": annotations}})

    spent = sorted(
        (revision for revision in kept.values() if revision.hash not in in_use), key=lambda revision: revision.number
    )
    for oldest in spent[: max(0, len(kept) - KEPT_REVISIONS)]:
        with suppress(NotFound):
            api.delete(CONTROLLER_REVISIONS, oldest.copy)


def _read_record(api: Api, guarded: GuardedWorkload) -> ControllerRevision | None:
    found = api.list_all(CONTROLLER_REVISIONS, named(guarded.metadata.namespace, _name(guarded, "state")))
    return next(
        (
            controller_revision
            for controller_revision in found
            if guarded.metadata.uid in by_owner_uid(controller_revision)
        ),
        None,
    )


def _kept(api: Api, guarded: GuardedWorkload, record: ControllerRevision | None) -> list[KeptRevision]:
    stored = record.metadata.annotations.get(HISTORY) if record else None
    standings = read_stored(stored, dict[str, _Standing]) or {}
    kept = []
    for copy in api.list_all(
        CONTROLLER_REVISIONS, Scope(guarded.metadata.namespace, f"{GUARDED}={guarded.metadata.name}")
    ):
        if guarded.metadata.uid in by_owner_uid(copy):
            revision = copy.metadata.labels.get(REVISION, "")
            # Release 0.1 wrote both on the copy itself.
            own = _Standing(copy.revision, copy.metadata.annotations.get(WAS_HEALTHY) == "true")
            standing = standings.get(revision, own)
            spec = guarded.owner.version_in(next(iter(mappings_in(copy.data, "spec")), {}))
            kept.append(KeptRevision(revision, standing.number, standing.was_healthy, copy, spec, standing.traffic))
    return sorted(kept, key=lambda revision: revision.number)


def _name(guarded: GuardedWorkload, what: str) -> str:
    """With part of the UID, since a predecessor's objects may still be waiting for the garbage collector."""
    return f"{guarded.metadata.name}-guard-{what}-{guarded.metadata.uid[:5]}".rstrip("-")


def _copy(guarded: GuardedWorkload, revision: str, spec: Json, number: int) -> Json:
    metadata = child_metadata(
        guarded.workload.reference, _name(guarded, revision), {GUARDED: guarded.metadata.name, REVISION: revision}
    )
    return {"metadata": metadata, "revision": number, "data": {"spec": spec}}


def changes_between(before: KeptRevision, after: KeptRevision) -> list[str]:
    """Each field that differs, such as `workerTemplate.spec.containers[main].image: a -> b`."""
    old, new = (dict(_fields(revision.spec, "")) for revision in (before, after))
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
                {key: part for key, part in item.items() if key != "name"} or "present", f"{path}[{item['name']}]"
            )
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)
