"""A stand-in for the DisaggregatedSet controller. It knows one slice, and the default surge of one group a role."""

import copy
import hashlib
import json

from lwsctl.kube.client import Api, Scope
from lwsctl.kube.errors import NotFound
from lwsctl.kube.types.meta import Json, meta_of, split_key
from lwsctl.owners.disaggregated import SET_NAME, SET_REVISION, SET_ROLE, SET_SLICE, by_set
from lwsctl.runtime.manager import Manager
from lwsctl.sandbox import shapes
from lwsctl.sandbox.shapes import DISAGGREGATED_SETS, LEADER_WORKER_SETS


def add_set_stand_in(manager: Manager) -> None:
    controller = manager.controller("stand-in-sets", lambda key: _sync(manager.client, key))
    controller.watch(manager.informers.informer(DISAGGREGATED_SETS, optional=True))
    children = manager.informers.informer(LEADER_WORKER_SETS, optional=True)
    controller.watch(children, lambda change: by_set(change.sides[-1]))


def _sync(api: Api, key: str) -> None:
    namespace, name = split_key(key)
    try:
        parent = api.get(DISAGGREGATED_SETS, namespace, name)
    except NotFound:
        return
    roles = parent["spec"]["roles"]
    templates = [(role["name"], role["spec"]["leaderWorkerTemplate"]) for role in roles]
    revision = hashlib.sha256(json.dumps(templates, sort_keys=True).encode()).hexdigest()[:8]
    children = api.list_all(LEADER_WORKER_SETS, Scope(namespace, f"{SET_NAME}={name}"))
    old = [child for child in children if meta_of(child).labels[SET_REVISION] != revision]
    new = {meta_of(child).labels[SET_ROLE]: child for child in children if child not in old}
    for role in (role for role in roles if role["name"] not in new):
        new[role["name"]] = api.create(LEADER_WORKER_SETS, _child(parent, role, revision))
    if not old or all(_is_settled(child) for child in new.values()):
        # As the real one steps in proportion, the smaller roles keep their old groups while the largest begins.
        largest = max(roles, key=lambda role: role["spec"].get("replicas", 1))
        is_half_done = 2 * new[largest["name"]]["spec"]["replicas"] > largest["spec"].get("replicas", 1)
        for role in roles:
            if role is largest or is_half_done or not new[role["name"]]["spec"]["replicas"]:
                _step(api, role, new[role["name"]], old)
    if parent.get("status") != (status := {"observedGeneration": meta_of(parent).generation}):
        api.patch(DISAGGREGATED_SETS, parent, {"status": status}, subresource="status")


def _is_settled(child: Json) -> bool:
    return bool(child.get("status", {}).get("readyReplicas", 0) == child["spec"]["replicas"])


def _step(api: Api, role: Json, new: Json, all_old: list[Json]) -> None:
    """One old group goes, the newest revision's first, or else one new group comes."""
    old = [child for child in all_old if meta_of(child).labels[SET_ROLE] == role["name"]]
    wanted, present = role["spec"].get("replicas", 1), new["spec"]["replicas"]
    if old and present + sum(child["spec"]["replicas"] for child in old) > wanted:
        newest = max(old, key=lambda child: (not _is_settled(child), child["metadata"]["creationTimestamp"]))
        if newest["spec"]["replicas"] > 1:
            _scale(api, newest, newest["spec"]["replicas"] - 1)
        else:
            api.delete(LEADER_WORKER_SETS, newest)
    elif present != wanted:
        _scale(api, new, min(wanted, present + 1) if all_old else wanted)
    else:
        for emptied in old:
            api.delete(LEADER_WORKER_SETS, emptied)


def _scale(api: Api, child: Json, replicas: int) -> None:
    api.patch(LEADER_WORKER_SETS, child, {"spec": {"replicas": replicas}}, if_unchanged=True)


def _child(parent: Json, role: Json, revision: str) -> Json:
    meta, spec = meta_of(parent), copy.deepcopy(role["spec"]) | {"replicas": 0}
    labels = {SET_NAME: meta.name, SET_ROLE: role["name"], SET_REVISION: revision, SET_SLICE: "0"}
    for template in filter(None, map(spec["leaderWorkerTemplate"].get, ("leaderTemplate", "workerTemplate"))):
        template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    metadata = {
        "name": f"{meta.name}-0-{revision}-{role['name']}",
        "namespace": meta.namespace,
        "labels": labels,
        "ownerReferences": [shapes.controller_reference(parent)],
    }
    return {"metadata": metadata, "spec": spec}
