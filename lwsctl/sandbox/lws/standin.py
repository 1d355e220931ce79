"""A stand-in for the LeaderWorkerSet controller, as its current release behaves.

It makes no Services, sets no environment variables, and knows nothing of subgroups.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from lwsctl.inputs.amounts import share_of
from lwsctl.kube.decoding import converted, without_nulls
from lwsctl.kube.errors import Conflict, Invalid, NotFound
from lwsctl.kube.patches import difference
from lwsctl.kube.resources import CONTROLLER_REVISIONS, NODES, PODS, Resource
from lwsctl.kube.types.meta import Json, join_key, meta_of, split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.owners import lws as lws_types
from lwsctl.owners.lws import LeaderWorkerSet
from lwsctl.owners.lws_labels import (
    LWS_GROUP_IDENTITY,
    LWS_GROUP_INDEX,
    LWS_NAME,
    LWS_REVISION,
    LWS_WORKER_INDEX,
    RECREATE_GROUP,
    by_lws,
    is_lws_leader,
    leaders_by_lws,
)
from lwsctl.owners.lws_revisions import VERSIONED_FIELDS, versioned_part
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.runtime.events import Note
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import by_owner_uid
from lwsctl.sandbox import shapes
from lwsctl.sandbox.lws.disaggregated import add_set_stand_in
from lwsctl.sandbox.lws.hashed import RAW_DEPLOYMENTS, report_group_ready, sync_deployment
from lwsctl.sandbox.lws.pace import GroupState, Limits, group_count, lowest_to_update
from lwsctl.sandbox.shapes import LEADER_WORKER_SETS
from lwsctl.workloads.registry import gang_name_of

HANDS_OFF = "sandbox.lwsctl.io/hands-off"
_STATEFUL_SETS: Resource[Json] = STATEFUL_SETS.decoded_as(dict)


def add_stand_in(manager: Manager) -> None:
    _StandIn(manager)
    add_set_stand_in(manager)


def _lws_keys(change: Change[Any]) -> Iterable[str]:
    return by_lws(change.sides[-1])


class _StandIn:
    def __init__(self, manager: Manager) -> None:
        self._client, self._recorder = manager.client, manager.recorder
        informer, own = manager.informers.informer, f"{LWS_NAME},{LWS_REVISION}"
        sets, pods = informer(LEADER_WORKER_SETS, optional=True), informer(PODS, labels=own)
        statefulsets, revisions = informer(_STATEFUL_SETS, labels=own), informer(CONTROLLER_REVISIONS, labels=own)
        self._sets, self._pods = sets.lister, pods.lister
        self._statefulsets, self._revisions = MutationCache(statefulsets.lister), MutationCache(revisions.lister)

        workloads = manager.controller("stand-in-workloads", self._sync_lws, workers=2)
        workloads.watch(sets)
        workloads.watch(statefulsets, _lws_keys)
        workloads.watch(pods, lambda change: _lws_keys(change) if is_lws_leader(change.sides[-1].metadata) else ())
        workloads.needs(revisions)
        deployments = informer(RAW_DEPLOYMENTS, labels=own)
        self._deployments = deployments.lister
        workloads.watch(deployments, _lws_keys)
        self._groups = manager.controller("stand-in-groups", self._sync_group, workers=4)
        self._groups.watch(pods, self._group_keys)
        self._groups.watch(statefulsets)
        self._groups.needs(sets, revisions)
        self._groups.watch(revisions, self._hash_leaders, replay=False)
        # The pod that restarted or is being deleted, by its group. It may be gone before a worker looks.
        self._fallen: dict[str, Pod] = {}

    def _managed(self, namespace: str, name: str) -> Json | None:
        lws = self._sets.get(namespace, name)
        if lws is None or meta_of(lws).terminating or HANDS_OFF in meta_of(lws).annotations:
            return None
        return dict(without_nulls(lws))

    def _sync_lws(self, key: str) -> None:
        if (raw := self._managed(*split_key(key))) is None:
            return
        lws = converted(raw, lws_types.LEADER_WORKER_SETS)
        revision = self._store_revision(raw)
        if lws.is_hash:
            sync_deployment(self._client, raw, revision, self._deployments.get(*split_key(key)), self._forget_others)
            return
        leaders = self._statefulsets.get(*split_key(key))
        if leaders is None:
            self._statefulsets.wrote(self._client.create(_STATEFUL_SETS, shapes.leader_statefulset(raw, revision)))
            return
        if lws.metadata.uid not in by_owner_uid(leaders):
            return  # a predecessor's, which the garbage collector will take
        groups = [self._group_state(lws, index, revision) for index in range(leaders["spec"]["replicas"])]
        self._steer(raw, lws, leaders, revision, groups)
        self._report(raw, lws, leaders, groups)
        if not lws.rolling_update.partition and sum(map(all, groups[: lws.spec.replicas])) == lws.spec.replicas:
            self._forget_others(raw, revision)

    def _forget_others(self, raw: Json, revision: str) -> None:
        for controller_revision in self._revisions.by_index(by_lws, meta_of(raw).key):
            if controller_revision.metadata.labels[LWS_REVISION] != revision and meta_of(raw).uid in by_owner_uid(
                controller_revision
            ):
                with suppress(NotFound):
                    self._client.delete(CONTROLLER_REVISIONS, controller_revision)
                self._revisions.deleted(controller_revision)

    def _store_revision(self, raw: Json) -> str:
        spec, meta = raw["spec"], meta_of(raw)
        parts = {name: spec.get(name, {}) | {"$patch": "replace"} for name in VERSIONED_FIELDS}
        revision = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]
        if self._revisions.get(meta.namespace, name := f"{meta.name}-{revision}-1") is None:
            metadata = {
                "name": name,
                "namespace": meta.namespace,
                "labels": {LWS_NAME: meta.name, LWS_REVISION: revision},
                "ownerReferences": [shapes.controller_reference(raw)],
            }
            body = {"metadata": metadata, "revision": 1, "data": {"spec": parts}}
            self._revisions.wrote(self._client.create(CONTROLLER_REVISIONS, body))
        return revision

    def _group_state(self, lws: LeaderWorkerSet, index: int, revision: str) -> GroupState:
        place = (lws.metadata.namespace, f"{lws.metadata.name}-{index}")
        leader, workers = self._pods.get(*place), self._statefulsets.get(*place)
        alone = lws.spec.leader_worker_template.size == 1
        if leader is None or not (alone or workers):
            return GroupState(ready=False, updated=False)
        condition = leader.condition("Ready")
        ready = condition is not None and condition.status == "True"
        if workers and not alone:
            ready = ready and workers.get("status", {}).get("availableReplicas") == workers["spec"]["replicas"]
        return GroupState(ready, updated=leader.metadata.labels[LWS_REVISION] == revision)

    def _steer(self, raw: Json, lws: LeaderWorkerSet, leaders: Json, revision: str, groups: list[GroupState]) -> None:
        replicas, config = lws.spec.replicas, lws.rolling_update
        surge = min(replicas, share_of(config.max_surge, replicas, round_up=True))
        limits = Limits(replicas, surge, share_of(config.max_unavailable, replicas, round_up=False))
        partition = leaders["spec"]["updateStrategy"]["rollingUpdate"]["partition"]
        is_new = meta_of(leaders).labels[LWS_REVISION] != revision
        if is_new:
            partition = min(replicas, len(groups))
        if len(groups) < replicas or (partition == 0 and len(groups) == replicas):
            count = replicas
        else:
            count = group_count(limits, groups)
            partition = partition if is_new else min(partition, lowest_to_update(limits, groups))
        wanted = shapes.leader_statefulset(raw, revision)
        wanted["spec"]["replicas"] = count
        wanted["spec"]["updateStrategy"]["rollingUpdate"]["partition"] = max(partition, config.partition)

        changes: Json = {name: wanted["spec"][name] for name in ("replicas", "updateStrategy")}
        if is_new:
            changes["template"] = difference(leaders["spec"]["template"], wanted["spec"]["template"])
        if any(leaders["spec"][name] != value for name, value in changes.items()):
            patch = {"metadata": {"labels": {LWS_REVISION: revision}}, "spec": changes}
            self._statefulsets.wrote(self._client.patch(_STATEFUL_SETS, leaders, patch, if_unchanged=True))

    def _report(self, raw: Json, lws: LeaderWorkerSet, leaders: Json, groups: list[GroupState]) -> None:
        regular = groups[: lws.spec.replicas]
        updating = not all(group_state.updated for group_state in regular[lws.rolling_update.partition :])
        available = not updating and sum(group_state.ready for group_state in regular) == lws.spec.replicas
        holds = {"Available": available, "Progressing": not available, "UpdateInProgress": updating}
        status = {
            "observedGeneration": lws.metadata.generation,
            "replicas": leaders.get("status", {}).get("replicas", 0),
            "readyReplicas": sum(group_state.ready for group_state in groups),
            "updatedReplicas": sum(group_state.updated for group_state in groups),
            "hpaPodSelector": f"{LWS_NAME}={lws.metadata.name},{LWS_WORKER_INDEX}=0",
            "conditions": [{"type": kind, "status": str(value)} for kind, value in holds.items()],
        }
        if status != raw.get("status"):
            self._client.patch(LEADER_WORKER_SETS, raw, {"status": status}, subresource="status")

    def _group_keys(self, change: Change[Pod]) -> Iterable[str]:
        pod = change.sides[-1]
        statuses = pod.status.init_container_statuses + pod.status.container_statuses
        key = join_key(pod.metadata.namespace, gang_name_of(pod) or pod.metadata.name)
        if pod.metadata.terminating or any(status.restart_count for status in statuses):
            self._fallen[key] = pod
        return (key,)

    def _sync_group(self, key: str) -> None:
        fallen, leader = self._fallen.pop(key, None), self._pods.get(*split_key(key))
        if leader is None or leader.metadata.terminating or not is_lws_leader(leader.metadata):
            return
        if (raw := self._managed(leader.metadata.namespace, leader.metadata.labels[LWS_NAME])) is None:
            return
        lws, workers = converted(raw, lws_types.LEADER_WORKER_SETS), self._statefulsets.get(*split_key(key))
        if fallen and lws.recreates_groups and _is_member(fallen, leader, workers):
            with suppress(NotFound, Conflict):
                self._client.delete(PODS, leader, propagation="Foreground")
            group = leader.metadata.labels[LWS_GROUP_INDEX]
            message = f"Worker pod {fallen.metadata.name} failed, deleted leader pod {leader.metadata.name}"
            message += f" to recreate group {group}"
            self._recorder.record(Note(LEADER_WORKER_SETS.reference(raw), "Normal", RECREATE_GROUP, message))
        elif lws.is_hash and workers:
            report_group_ready(self._client, leader, workers)
        elif workers is None and _is_due_its_workers(lws, leader):
            self._add_workers(raw, lws, leader)

    def _hash_leaders(self, change: Change[Any]) -> Iterable[str]:
        pods = (pod for key in _lws_keys(change) for pod in self._pods.by_index(leaders_by_lws, key))
        return [pod.metadata.key for pod in pods if LWS_GROUP_IDENTITY in pod.metadata.annotations]

    def _add_workers(self, raw: Json, lws: LeaderWorkerSet, leader: Pod) -> None:
        revision = leader.metadata.labels[LWS_REVISION]
        kept = (
            controller_revision
            for controller_revision in self._revisions.by_index(by_lws, lws.metadata.key)
            if "spec" in controller_revision.data
        )
        own = (
            controller_revision for controller_revision in kept if lws.metadata.uid in by_owner_uid(controller_revision)
        )
        stored = next(
            (
                controller_revision
                for controller_revision in own
                if controller_revision.metadata.labels[LWS_REVISION] == revision
            ),
            None,
        )
        if stored is None or (lws.exclusive_topology and not leader.spec.node_name):
            return
        then = raw | {"spec": versioned_part(stored.data.get("spec"))}
        if then["spec"]["leaderWorkerTemplate"].get("size", 1) == 1:
            return
        as_owner = {"apiVersion": "v1", "kind": "Pod", "metadata": msgspec.to_builtins(leader.metadata)}
        made = shapes.worker_statefulset(then, as_owner, revision)
        if label := lws.exclusive_topology:
            domain = self._client.get(NODES, None, leader.spec.node_name).metadata.labels.get(label, "")
            spec = made["spec"]["template"]["spec"]
            made["spec"]["template"]["spec"] = spec | {"nodeSelector": spec.get("nodeSelector", {}) | {label: domain}}
        try:
            self._statefulsets.wrote(self._client.create(_STATEFUL_SETS, made))
        except Invalid as error:
            message = f"Failed to create worker statefulset for leader pod {leader.metadata.name}: {error}"
            self._recorder.record(Note(LEADER_WORKER_SETS.reference(raw), "Warning", "FailedCreate", message))


def _is_due_its_workers(lws: LeaderWorkerSet, leader: Pod) -> bool:
    return bool(leader.status.pod_ip) if lws.is_hash else leader.ready or not lws.workers_wait_for_ready_leader


def _is_member(pod: Pod, leader: Pod, workers: Json | None) -> bool:
    """Of this very incarnation, and not a namesake from the last."""
    if workers is not None and meta_of(workers).uid in by_owner_uid(pod):
        return leader.metadata.uid in by_owner_uid(workers)
    return pod.metadata.uid == leader.metadata.uid
