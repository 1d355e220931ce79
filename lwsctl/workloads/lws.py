"""Each group of a LeaderWorkerSet is a gang, named after its leader."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from lwsctl.inputs.documents import labels_in, mappings_in
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.text import whole_number
from lwsctl.kube.client import Api
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.errors import AlreadyExists
from lwsctl.kube.patches import difference
from lwsctl.kube.resources import CONTROLLER_REVISIONS, DEPLOYMENTS, PODS
from lwsctl.kube.stored import child_metadata
from lwsctl.kube.types.meta import Json, Object, ObjectMeta, ObjectReference, join_key
from lwsctl.kube.types.objects import Deployment, Event
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.disaggregated import SET_NAME, SET_ROLE
from lwsctl.owners.lws import HASH, LEADER_WORKER_SETS, ORDINAL, LeaderWorkerSet
from lwsctl.owners.lws_labels import (
    GROUP_REPLACEMENT,
    LWS_LEADER_NAME,
    LWS_NAME,
    LWS_REVISION,
    LWS_WORKER_INDEX,
    RECREATE_GROUP,
    by_lws,
    is_lws_leader,
    leaders_by_lws,
)
from lwsctl.owners.lws_revisions import VERSIONED_FIELDS, own_revisions_scope, resembles_spec, versioned_part
from lwsctl.owners.statefulsets import STATEFUL_SETS, StatefulSet
from lwsctl.runtime.store import by_owner_uid
from lwsctl.wording import quoted
from lwsctl.workloads.labels import workload_opts_in
from lwsctl.workloads.lws_groups import as_gang, as_workload, find_group, index_in, leader_of
from lwsctl.workloads.model import Gang, Workload
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.owner import Deletion, Guardable, Recreation, Restartable
from lwsctl.workloads.statefulsets import makes_leaders, pods_of

_MOST_GROUPS = 10_000
_RECREATED = re.compile(r"Worker pod (?P<pod>\S+) failed, deleted leader pod (?P<leader>\S+) ")


class LeaderWorkerSets(Guardable, Restartable):
    kind = Kind.LWS
    resource = LEADER_WORKER_SETS
    parts = (STATEFUL_SETS,)
    member_label = LWS_NAME
    version_fields = VERSIONED_FIELDS
    replacement_gate = GROUP_REPLACEMENT

    def read_workload(self, obj: LeaderWorkerSet) -> Workload:
        return as_workload(obj)

    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        group = find_group(objects, namespace, name, with_pods=with_pods)
        return as_gang(group, with_pods=with_pods) if group else None

    def gangs_of(self, obj: Object, objects: Objects) -> Iterable[str]:
        if isinstance(obj, LeaderWorkerSet):
            return [pod.metadata.name for pod in objects.lister(PODS).by_index(leaders_by_lws, obj.metadata.key)]
        if isinstance(obj, StatefulSet) and makes_leaders(obj):
            return [pod.metadata.name for pod in pods_of(obj, objects)]
        if isinstance(obj, StatefulSet) and LWS_NAME in obj.metadata.labels and (leader := leader_of(obj)):
            return (leader.name,)
        return ()

    def gang_of(self, pod: Pod) -> str | None:
        if LWS_NAME not in pod.metadata.labels:
            return None
        if is_lws_leader(pod.metadata):
            return pod.metadata.name
        owner = pod.metadata.controller
        if owner is None or owner.kind != STATEFUL_SETS.kind:
            return None
        return pod.metadata.annotations.get(LWS_LEADER_NAME, owner.name)

    def workload_of(self, obj: Object) -> str | None:
        return obj.metadata.labels.get(LWS_NAME)

    def rank_of(self, pod: Pod) -> int | None:
        return whole_number(pod.metadata.labels.get(LWS_WORKER_INDEX) or pod.metadata.name.rpartition("-")[2])

    def relevant_fields(self, obj: LeaderWorkerSet) -> object:
        """Without the partition and the guard's state, which change at each step of a rollout."""
        opts_in = workload_opts_in(obj.metadata)
        return obj.spec.startup_policy, obj.spec.leader_worker_template, obj.exclusive_topology, opts_in

    def wants_gang(self, workload: Workload, name: str) -> bool:
        index = index_in(name)
        return index is not None and name == f"{workload.target.name}-{index}" and index < workload.shape.gangs

    def could_have_pod(self, workload_name: str, pod_name: str) -> bool:
        return re.fullmatch(rf"{re.escape(workload_name)}-\d+(-\d+)?", pod_name) is not None

    def refused_pods(self, objects: Objects, refusals: Sequence[Event]) -> Iterator[tuple[Pod, Event]]:
        """The first leader of each LeaderWorkerSet that has nothing at all."""
        seen = set()
        for refusal in refusals:
            about = refusal.about
            key = join_key(about.namespace, about.name)
            if about.kind != LEADER_WORKER_SETS.kind or key in seen or not _is_present(about, objects):
                continue
            seen.add(key)
            if not (objects.lister(PODS).by_index(by_lws, key) or objects.lister(STATEFUL_SETS).by_index(by_lws, key)):
                yield Pod(ObjectMeta(f"{about.name}-0", about.namespace, labels={LWS_NAME: about.name})), refusal

    def recreations(self, objects: Objects, events: Iterable[Event]) -> Iterator[Recreation]:
        for event in events:
            about = event.about
            match = _RECREATED.match(event.text) if event.reason == RECREATE_GROUP else None
            lws = objects.get(LEADER_WORKER_SETS, about.namespace, about.name) if match else None
            if match and (lws is None or about.uid in ("", lws.metadata.uid)):
                yield Recreation(event, TargetName(self.kind, about.name), match["leader"], match["pod"])

    def to_restart(self, gang: Gang, objects: Objects) -> list[Deletion]:
        if gang.leader:
            # In the foreground, so that the next leader is made only once these workers are gone.
            return [] if gang.leader.metadata.terminating else [Deletion(PODS, gang.leader, "Foreground")]
        return [Deletion(PODS, pod) for pod in gang.pods.values() if not pod.metadata.terminating]

    def templates_in(self, spec: Json) -> list[Json]:
        groups = mappings_in(spec, "leaderWorkerTemplate")
        return [template for group in groups for template in mappings_in(group, "leaderTemplate", "workerTemplate")]

    def why_not_editable(self, manifest: Json) -> str | None:
        if parent := labels_in(manifest).get(SET_NAME):
            return f"a DisaggregatedSet makes and replaces this: enable dset/{parent} instead"
        identity = manifest["spec"].get("groupIdentity") or ORDINAL
        if identity not in (ORDINAL, HASH):
            return f"lwsctl does not know groupIdentity: {quoted(str(identity))}, so it could hold pods for ever"
        return None

    def allows_partition(self, spec: Json) -> bool:
        return spec.get("groupIdentity") != HASH

    def version_in(self, spec: Json) -> Json:
        return versioned_part(spec)

    def patch_for_version(self, spec: Json, version: Json) -> Json:
        present = {name: spec[name] for name in VERSIONED_FIELDS if name in spec}
        return difference(without_nulls(present), {name: part for name, part in version.items() if part})

    def revision_in_spec(
        self, live: ServerObjects, obj: LeaderWorkerSet, spec: Json, known: Mapping[str, Json], last: str | None
    ) -> str | None:
        meta = obj.metadata
        if (obj.status.observed_generation or meta.generation) < meta.generation:
            return None
        if obj.is_hash:
            deployment = self.deployment_of(live, obj)
            return deployment.metadata.labels.get(LWS_REVISION) if deployment else None
        leaders = live.get(STATEFUL_SETS, meta.namespace, meta.name)
        if leaders is None or meta.uid not in by_owner_uid(leaders):
            return None
        # Without LWS's label, a group's revision is its leader StatefulSet's own.
        revision = leaders.metadata.labels.get(LWS_REVISION) or leaders.status.update_revision or None
        if not obj.is_old_release:
            return revision
        # Such a release does not say what it has seen. If its copies may not be read, only the images show that.
        if versions := self.own_versions(live, obj):
            return revision if resembles_spec(versions.get(revision or "", {}), spec) else None
        return revision if leaders.spec.template.images == obj.spec.templates[0].images else None

    def own_versions(self, live: ServerObjects, obj: LeaderWorkerSet) -> Mapping[str, Json]:
        copies = live.listing(CONTROLLER_REVISIONS, own_revisions_scope(obj.metadata)).items
        own = (copy for copy in copies if obj.metadata.uid in by_owner_uid(copy))
        return {copy.metadata.labels.get(LWS_REVISION, ""): versioned_part(copy.data.get("spec")) for copy in own}

    def lasting_gangs(self, objects: Objects, obj: LeaderWorkerSet, revision: str | None) -> Mapping[str, str]:
        count = 0 if obj.is_hash else min(obj.spec.replicas, _MOST_GROUPS)
        return {f"{obj.metadata.name}-{index}": obj.metadata.labels.get(SET_ROLE, "") for index in range(count)}

    def may_be_down(self, obj: LeaderWorkerSet) -> Mapping[str, int]:
        return {"": obj.spec.may_be_down(obj.spec.replicas)}

    def count_groups(self, objects: Objects, obj: LeaderWorkerSet, revision: str | None) -> tuple[int, int]:
        return obj.status.ready_replicas, obj.status.updated_replicas

    def deployment_of(self, objects: Objects, obj: LeaderWorkerSet) -> Deployment | None:
        meta = obj.metadata
        found = objects.get(DEPLOYMENTS, meta.namespace, meta.name) if obj.is_hash else None
        return found if found and meta.uid in by_owner_uid(found) else None

    def restore_version(self, api: Api, obj: LeaderWorkerSet, revision: str, version: Json) -> None:
        """Under Hash, LWS deletes the old revision as the template changes. A leader without one gets no workers."""
        meta = obj.metadata
        present = api.list_all(CONTROLLER_REVISIONS, own_revisions_scope(meta))
        if any(copy.metadata.labels.get(LWS_REVISION) == revision for copy in present):
            return
        labels = {LWS_NAME: meta.name, LWS_REVISION: revision}
        metadata = child_metadata(LEADER_WORKER_SETS.reference(obj), f"{meta.name}-{revision}-0", {}) | {
            "labels": labels
        }
        data = {"spec": {name: part | {"$patch": "replace"} for name, part in version.items()}}
        with suppress(AlreadyExists):
            api.create(CONTROLLER_REVISIONS, {"metadata": metadata, "revision": 0, "data": data})


def _is_present(about: ObjectReference, objects: Objects) -> bool:
    """Or may be, where LeaderWorkerSets cannot be read."""
    lws = objects.get(LEADER_WORKER_SETS, about.namespace, about.name)
    return (lws is not None and lws.metadata.uid == about.uid) or not objects.has_all(LEADER_WORKER_SETS)
