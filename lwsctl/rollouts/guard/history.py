"""What the guard keeps beside a LeaderWorkerSet: copies of its revisions, and a record of what must last.

LWS deletes its own revisions as soon as a rollout ends, and `kubectl replace` wipes the state annotation.

A copy is never patched. The API server would serialise its data anew, with `&` as `\\u0026`, and then refuse that as a
change to an immutable field. So a revision's number and health, which do change, are in the record.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from lwsctl.kube.client import Api, Scope, named
from lwsctl.kube.decoding import UNDECODABLE, without_nulls
from lwsctl.kube.errors import NotFound
from lwsctl.kube.patches import difference
from lwsctl.kube.stored import as_stored
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Json, Slim
from lwsctl.lws.revisions import CONTROLLER_REVISIONS, VERSIONED_FIELDS, ControllerRevision, versioned_spec
from lwsctl.rollouts.guard.state import GuardState, decode_state, lasting_part
from lwsctl.rollouts.guard.subject import Subject, reference_to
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
    traffic: str = ""

    @property
    def spec(self) -> Json:
        return versioned_spec(self.copy)


def kept_revisions(api: Api, lws: Subject) -> list[KeptRevision]:
    """Oldest first, read live."""
    return _kept(api, lws, _read_record(api, lws))


def kept_revision(api: Api, lws: Subject, revision: str | None) -> KeptRevision | None:
    return next((each for each in kept_revisions(api, lws) if each.hash == revision), None)


def recorded_state(api: Api, lws: Subject) -> GuardState | None:
    """The lasting part of the state, as it was last recorded. It is read live."""
    record = _read_record(api, lws)
    return decode_state(record.metadata.annotations.get(ROLLOUT, "")) if record else None


def keep(api: Api, lws: Subject, specs: Mapping[str, Json], state: GuardState) -> None:
    """Copies the stable and the current revision from `specs`, records the state, and deletes the oldest copies."""
    record = _read_record(api, lws)
    kept = {each.hash: each for each in _kept(api, lws, record)}
    in_use = list(dict.fromkeys(filter(None, (state.stable_revision, state.update_revision))))
    for revision in in_use:
        newest = max((each.number for each in kept.values()), default=0)
        if revision not in kept and revision in specs:
            copy = api.create(CONTROLLER_REVISIONS, _copy(lws, revision, specs[revision], newest + 1))
            kept[revision] = KeptRevision(revision, newest + 1, False, copy)
        elif revision in kept and revision == state.update_revision and kept[revision].number < newest:
            kept[revision] = replace(kept[revision], number=newest + 1)

    standings = {
        revision: _Standing(
            each.number,
            each.was_healthy or revision == state.stable_revision,
            (revision == state.update_revision and state.traffic) or each.traffic,
        )
        for revision, each in kept.items()
    }
    annotations = {
        ROLLOUT: as_stored(lasting_part(state)),
        HISTORY: as_stored(standings),
    }
    if record is None:
        metadata = _metadata(lws, _name(lws, "state"), {}) | {"annotations": annotations}
        api.create(CONTROLLER_REVISIONS, {"metadata": metadata, "revision": 0, "data": {}})
    else:
        api.patch(CONTROLLER_REVISIONS, record, {"metadata": {"annotations": annotations}})

    spent = sorted((each for each in kept.values() if each.hash not in in_use), key=lambda each: each.number)
    for oldest in spent[: max(0, len(kept) - KEPT_REVISIONS)]:
        with suppress(NotFound):
            api.delete(CONTROLLER_REVISIONS, oldest.copy)


def _read_record(api: Api, lws: Subject) -> ControllerRevision | None:
    found = api.list_all(CONTROLLER_REVISIONS, named(lws.metadata.namespace, _name(lws, "state")))
    return next((each for each in found if lws.metadata.uid in by_owner_uid(each)), None)


def _kept(api: Api, lws: Subject, record: ControllerRevision | None) -> list[KeptRevision]:
    standings: dict[str, _Standing] = {}
    if record:
        with suppress(*UNDECODABLE):
            standings = msgspec.json.decode(record.metadata.annotations.get(HISTORY, ""), type=dict[str, _Standing])
    kept = []
    for copy in api.list_all(CONTROLLER_REVISIONS, Scope(lws.metadata.namespace, f"{GUARDED}={lws.metadata.name}")):
        if lws.metadata.uid in by_owner_uid(copy):
            revision = copy.metadata.labels.get(REVISION, "")
            # Release 0.1 wrote both on the copy itself.
            own = _Standing(copy.revision, copy.metadata.annotations.get(WAS_HEALTHY) == "true")
            standing = standings.get(revision, own)
            kept.append(KeptRevision(revision, standing.number, standing.was_healthy, copy, standing.traffic))
    return sorted(kept, key=lambda each: each.number)


def _name(lws: Subject, what: str) -> str:
    """With part of the UID, since a predecessor's objects may still be waiting for the garbage collector."""
    return f"{lws.metadata.name}-guard-{what}-{lws.metadata.uid[:5]}".rstrip("-")


def _metadata(lws: Subject, name: str, labels: Json) -> Json:
    return {
        "name": name,
        "namespace": lws.metadata.namespace,
        "labels": {MANAGED_BY: MANAGER} | labels,
        "ownerReferences": [msgspec.to_builtins(reference_to(lws).as_controller())],
    }


def _copy(lws: Subject, revision: str, spec: Json, number: int) -> Json:
    metadata = _metadata(lws, _name(lws, revision), {GUARDED: lws.metadata.name, REVISION: revision})
    return {"metadata": metadata, "revision": number, "data": {"spec": spec}}


def template_patch(spec: Json, kept: KeptRevision) -> Json:
    """The patch that gives a spec the version that was kept."""
    if "roles" in kept.spec:
        return _roles_patch(without_nulls(spec.get("roles", [])), kept.spec["roles"])
    present = {name: spec[name] for name in VERSIONED_FIELDS if name in spec}
    return difference(without_nulls(present), {name: part for name, part in kept.spec.items() if part})


def _roles_patch(present: list[Json], kept: list[Json]) -> Json:
    """A role that is still there keeps its number of groups, and whatever else is no part of a version."""
    by_name, roles = {role["name"]: role for role in present}, []
    for old in kept:
        role = by_name.get(old["name"], old)
        roles.append(role | {"spec": role["spec"] | {"leaderWorkerTemplate": old["spec"]["leaderWorkerTemplate"]}})
    return {} if roles == present else {"roles": roles}


def changes_between(before: KeptRevision, after: KeptRevision) -> list[str]:
    """Each field that differs, such as `workerTemplate.spec.containers[main].image: a -> b`."""
    old, new = (dict(_fields(each.spec, "")) for each in (before, after))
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
