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


class Role(Slim, frozen=True):
    name: str = ""
    metadata: ObjectMeta = ObjectMeta()
    spec: LwsSpec = LwsSpec()
    scaling: Scaling = Scaling()


class SetSpec(Slim, frozen=True):
    roles: tuple[Role, ...] = ()
    slices: int = 1


class RoleStatus(Slim, frozen=True):
    name: str = ""
    replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0


class SetStatus(Slim, frozen=True):
    observed_generation: int = 0
    role_statuses: tuple[RoleStatus, ...] = ()


class DisaggregatedSet(Object, frozen=True):
    spec: SetSpec = SetSpec()
    status: SetStatus = SetStatus()

    def groups_of(self, role: Role) -> int:
        """In all slices. Where an autoscaler sets the number, it is what runs."""
        if role.scaling.mode == "External":
            return next(
                (role_status.replicas for role_status in self.status.role_statuses if role_status.name == role.name), 0
            )
        return role.spec.replicas * self.spec.slices


DISAGGREGATED_SETS = Resource("disaggregatedset.x-k8s.io/v1", "disaggregatedsets", "DisaggregatedSet", DisaggregatedSet)


def by_set(obj: Any) -> Iterable[str]:
    meta = meta_of(obj)
    return (join_key(meta.namespace, meta.labels[SET_NAME]),) if SET_NAME in meta.labels else ()
