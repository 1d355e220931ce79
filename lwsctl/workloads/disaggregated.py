"""A DisaggregatedSet's gangs are the groups of the LeaderWorkerSets that it makes, and outlives."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from lwsctl.inputs.documents import mappings_in
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Scope
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Json, Object, ObjectMeta, creation_time, owner_of
from lwsctl.kube.types.pod import Pod
from lwsctl.owners.disaggregated import (
    DISAGGREGATED_SETS,
    SET_NAME,
    SET_REVISION,
    SET_ROLE,
    DisaggregatedSet,
    Role,
    by_set,
)
from lwsctl.owners.lws import LEADER_WORKER_SETS, LeaderWorkerSet
from lwsctl.owners.lws_labels import LWS_NAME, is_lws_leader
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.runtime.store import by_owner_uid
from lwsctl.workloads.labels import workload_opts_in
from lwsctl.workloads.lws import LeaderWorkerSets
from lwsctl.workloads.lws_groups import as_gang, as_workload, find_group
from lwsctl.workloads.model import Gang, GangShape, Workload
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.owner import Deletion, Guardable, Restartable
from lwsctl.workloads.set_revisions import (
    children_of,
    revision_by_status,
    revision_by_templates,
    revision_of,
    with_version_of,
)

_LWS = LeaderWorkerSets()


class DisaggregatedSets(Guardable, Restartable):
    kind = Kind.DISAGGREGATED_SET
    resource = DISAGGREGATED_SETS
    parts = (STATEFUL_SETS, LEADER_WORKER_SETS)
    member_label = LWS_NAME
    version_fields = ("roles",)

    def read_workload(self, obj: DisaggregatedSet) -> Workload | None:
        roles = {role.name: _shape_of(obj, role) for role in obj.spec.roles}
        if not roles:
            return None
        return Workload(
            target=TargetName(self.kind, obj.metadata.name),
            metadata=obj.metadata,
            reference=DISAGGREGATED_SETS.reference(obj),
            shape=next(iter(roles.values()))._replace(gangs=sum(shape.gangs for shape in roles.values())),
            selector=f"{SET_NAME}={obj.metadata.name}",
            replicated=True,
            roles=roles,
            unknown_setting=_unknown_setting(obj),
        )

    def read_gang(self, objects: Objects, namespace: str, name: str, *, with_pods: bool) -> Gang | None:
        marked = objects.get(PODS, namespace, name) or objects.get(STATEFUL_SETS, namespace, name)
        set_name = self.workload_of(marked) if marked else None
        group = find_group(objects, namespace, name, with_pods=with_pods) if set_name else None
        if set_name is None or group is None:
            return None
        gang = as_gang(group, with_pods=with_pods)
        target, role = TargetName(self.kind, set_name), group.labels.get(SET_ROLE, "")
        parent = objects.get(DISAGGREGATED_SETS, namespace, set_name)
        if parent:
            reference = DISAGGREGATED_SETS.reference(parent)
        else:
            reference = (group.lws and owner_of(group.lws.metadata)) or gang.workload_reference
        return replace(
            gang,
            slot=":".join(filter(None, (*target, role))) if group.is_hash else name,
            workload_name=target,
            workload_reference=reference,
            workload=self._role_as_workload(parent, role, gang.workload) if parent and gang.workload else None,
            selector=f"{SET_NAME}={set_name}",
            opted_in=gang.opted_in or (parent is not None and workload_opts_in(parent.metadata)),
            revision_labels=(SET_REVISION,),
            role=role,
            blueprint=replace(gang.blueprint, gate_is_for_rollouts=True),
        )

    def _role_as_workload(self, parent: DisaggregatedSet, role_name: str, lws: Workload) -> Workload:
        """With the shape of one role at one revision, and the number of its groups in all slices."""
        groups = sum(parent.groups_of(role) for role in parent.spec.roles if role.name == role_name)
        return replace(
            lws,
            target=TargetName(self.kind, parent.metadata.name),
            metadata=parent.metadata,
            reference=DISAGGREGATED_SETS.reference(parent),
            shape=lws.shape._replace(gangs=groups),
            selector=f"{SET_NAME}={parent.metadata.name}",
            part_of=None,
        )

    def gangs_of(self, obj: Object, objects: Objects) -> Iterable[str]:
        pods = objects.lister(PODS).by_index(by_set, obj.metadata.key) if isinstance(obj, DisaggregatedSet) else ()
        return [pod.metadata.name for pod in pods if is_lws_leader(pod.metadata)]

    def gang_of(self, pod: Pod) -> str | None:
        return _LWS.gang_of(pod) if SET_NAME in pod.metadata.labels else None

    def workload_of(self, obj: Object) -> str | None:
        return obj.metadata.labels.get(SET_NAME)

    def rank_of(self, pod: Pod) -> int | None:
        return _LWS.rank_of(pod)

    def relevant_fields(self, obj: DisaggregatedSet) -> object:
        return workload_opts_in(obj.metadata)

    def could_have_pod(self, workload_name: str, pod_name: str) -> bool:
        return pod_name.startswith(f"{workload_name}-")

    def to_restart(self, gang: Gang, objects: Objects) -> list[Deletion]:
        return _LWS.to_restart(gang, objects)

    def templates_in(self, spec: Json) -> list[Json]:
        return [template for role_spec in _role_specs(spec) for template in _LWS.templates_in(role_spec)]

    def why_not_editable(self, manifest: Json) -> str | None:
        reasons = (_LWS.why_not_editable({"spec": spec}) for spec in _role_specs(manifest["spec"]))
        return next(filter(None, reasons), None)

    def allows_partition(self, spec: Json) -> bool:
        return False

    def version_in(self, spec: Json) -> Json:
        return {"roles": without_nulls(spec.get("roles") or [])}

    def patch_for_version(self, spec: Json, version: Json) -> Json:
        """A role that is still there keeps its number of groups, and whatever else is no part of a version."""
        present = self.version_in(spec)["roles"]
        by_name = {role["name"]: role for role in present}
        roles = [with_version_of(old, by_name.get(old["name"], old)) for old in version["roles"]]
        return {} if roles == present else {"roles": roles}

    def revision_in_spec(
        self, live: ServerObjects, obj: DisaggregatedSet, spec: Json, known: Mapping[str, Json], last: str | None
    ) -> str | None:
        if obj.has_a_status:
            return revision_by_status(live, obj, spec, known, last)
        meta = obj.metadata
        whole = live.listing(LEADER_WORKER_SETS.decoded_as(dict), Scope(meta.namespace, f"{SET_NAME}={meta.name}"))
        return revision_by_templates([child for child in whole.items if meta.uid in by_owner_uid(child)], spec, known)

    def lasting_gangs(self, objects: Objects, obj: DisaggregatedSet, revision: str | None) -> Mapping[str, str]:
        roles: dict[str, str] = {}
        for child in children_of(objects, obj):
            if revision_of(child) == revision:
                roles |= _LWS.lasting_gangs(objects, child, revision)
        return roles

    def may_be_down(self, obj: DisaggregatedSet) -> Mapping[str, int]:
        slices = max(1, obj.spec.slices)
        return {role.name: slices * role.spec.may_be_down(obj.groups_of(role) // slices) for role in obj.spec.roles}

    def count_groups(self, objects: Objects, obj: DisaggregatedSet, revision: str | None) -> tuple[int, int]:
        if not obj.has_a_status and (children := children_of(objects, obj)):
            revision = revision or revision_of(max(children, key=creation_time))
            updated = sum(child.status.replicas for child in children if revision_of(child) == revision)
            return sum(child.status.ready_replicas for child in children), updated
        roles = obj.status.role_statuses
        return sum(role.ready_replicas for role in roles), sum(role.updated_replicas for role in roles)


def _shape_of(parent: DisaggregatedSet, role: Role) -> GangShape:
    meta = ObjectMeta(f"{parent.metadata.name}-{role.name}", annotations=role.metadata.annotations)
    return as_workload(LeaderWorkerSet(meta, role.spec)).shape._replace(gangs=parent.groups_of(role))


def _role_specs(spec: Json) -> list[Json]:
    roles = spec.get("roles")
    return [found for role in roles for found in mappings_in(role, "spec")] if isinstance(roles, list) else []


def _unknown_setting(parent: DisaggregatedSet) -> str | None:
    if not parent.has_a_status and any(role.is_autoscaled for role in parent.spec.roles):
        return "an autoscaled role with no count in the status, as under LWS v0.10"
    return next(filter(None, (role.spec.unknown_setting for role in parent.spec.roles)), None)
