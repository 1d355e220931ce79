"""The parts of a DisaggregatedSet that lwsctl reads. It runs one LeaderWorkerSet for each slice, role and revision."""

from collections.abc import Iterable
from typing import Any

from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, ObjectMeta, Slim, join_key, meta_of
from lwsctl.owners.lws import LwsSpec

SET_NAME = "disaggregatedset.x-k8s.io/name"
SET_ROLE = "disaggregatedset.x-k8s.io/role"
SET_REVISION = "disaggregatedset.x-k8s.io/revision"
SET_SLICE = "disaggregatedset.x-k8s.io/slice"


class Scaling(Slim, frozen=True):
    mode: str = ""


class SubRole(Slim, frozen=True):
    replicas: int = 1
    scaling: Scaling = Scaling()


class Role(Slim, frozen=True):
    name: str = ""
    metadata: ObjectMeta = ObjectMeta()
    spec: LwsSpec = LwsSpec()
    scaling: Scaling = Scaling()
    sub_roles: tuple[SubRole, ...] = ()

    @property
    def is_autoscaled(self) -> bool:
        return self.scaling.mode == "External" or any(pool.scaling.mode == "External" for pool in self.sub_roles)


class SetSpec(Slim, frozen=True):
    roles: tuple[Role, ...] = ()
    slices: int = 1


class RoleStatus(Slim, frozen=True):
    name: str = ""
    desired_replicas: int | None = None
    replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0


class SetStatus(Slim, frozen=True):
    observed_generation: int = 0
    role_statuses: tuple[RoleStatus, ...] = ()


class DisaggregatedSet(Object, frozen=True):
    spec: SetSpec = SetSpec()
    status: SetStatus = SetStatus()

    @property
    def has_a_status(self) -> bool:
        """Releases up to v0.10 write none."""
        return self.status != SetStatus()

    def groups_of(self, role: Role) -> int:
        """In all slices. Where an autoscaler sets the number, only the status has it."""
        if not role.is_autoscaled:
            in_one_slice = sum(pool.replicas for pool in role.sub_roles) if role.sub_roles else role.spec.replicas
            return in_one_slice * self.spec.slices
        status = next((status for status in self.status.role_statuses if status.name == role.name), RoleStatus())
        return status.replicas if status.desired_replicas is None else status.desired_replicas


DISAGGREGATED_SETS = Resource("disaggregatedset.x-k8s.io/v1", "disaggregatedsets", "DisaggregatedSet", DisaggregatedSet)


def by_set(obj: Any) -> Iterable[str]:
    meta = meta_of(obj)
    return (join_key(meta.namespace, meta.labels[SET_NAME]),) if SET_NAME in meta.labels else ()
