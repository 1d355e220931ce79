"""A RollingService, for the `rollout` commands."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from lwsctl.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import AlreadyExists, NotFound
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.protocol import Edit, Rollout
from lwsctl.rollouts.service.edits import revisions_of, spec_changes
from lwsctl.rollouts.service.model import (
    REPLICATION_CONTROLLERS,
    ROLLING_SERVICES,
    ReplicationController,
    RollingService,
    history_of,
)
from lwsctl.rollouts.service.waiting import ServiceWaiter
from lwsctl.rollouts.state import GuardFailure
from lwsctl.rollouts.templates import images_of
from lwsctl.rollouts.view import HistoryEntry, RolloutView
from lwsctl.rollouts.waiting import Wait, Waiter
from lwsctl.runtime.follower import Follower
from lwsctl.workloads.labels import SERVICE


def orphan_pods(client: Client, service: RolloutView) -> None:
    """Lets its ReplicationControllers outlive it. A controller that runs adopts them again."""
    meta = service.metadata
    for controller in client.list_all(REPLICATION_CONTROLLERS, Scope(meta.namespace, f"{SERVICE}={meta.name}")):
        others = [owner for owner in controller.metadata.owner_references if owner.uid != meta.uid]
        changes = {"metadata": {"ownerReferences": msgspec.to_builtins(others)}}
        client.patch(REPLICATION_CONTROLLERS, controller, changes)


@contextmanager
def crd_installed() -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        if not error.whole_resource:
            raise
        raise InputError("the RollingService CRD is not installed: lwsctl manifests | kubectl apply -f -") from None


def create_service(client: Client, manifest: Json, *, dry_run: bool) -> Rollout:
    try:
        with crd_installed():
            made = (client.dry_run() if dry_run else client).strict().create(ROLLING_SERVICES, manifest)
    except AlreadyExists:
        name = manifest["metadata"]["name"]
        raise InputError(f"{name} already exists; change it with kubectl apply or lwsctl rollout upgrade") from None
    return ServiceRollout(client, made)


def view_of_service(service: RollingService) -> RolloutView:
    spec, status, failure = service.spec, service.status, service.status.failure
    return RolloutView(
        target=TargetName(Kind.SERVICE, service.metadata.name),
        reference=ROLLING_SERVICES.reference(service),
        metadata=service.metadata,
        desired=spec.replicas,
        available=status.available_replicas or 0,
        updated=status.updated_replicas or 0,
        images=images_of(spec.template),
        phase=status.phase,
        message=status.message,
        update_revision=status.update_revision,
        failure=GuardFailure(failure.cause, failure.message, failure.pod, failure.revision) if failure else None,
        standstill="stopped" if spec.stopped else "paused" if spec.paused else None,
    )


class ServiceRollout(Rollout):
    resource = ROLLING_SERVICES.decoded_as(dict)

    def __init__(self, client: Client, service: RollingService) -> None:
        self._client = client
        self._service = service

    @classmethod
    def read(cls, client: Client, namespace: str, name: str) -> "ServiceRollout":
        with crd_installed():
            return cls(client, client.get(ROLLING_SERVICES, namespace, name))

    def view(self) -> RolloutView:
        return view_of_service(self._service)

    def history(self) -> list[HistoryEntry]:
        return revisions_of(self._service, self._controllers())

    def patch_for(self, edit: Edit) -> Json:
        changes = spec_changes(self._service, edit, self._controllers)
        return {"spec": changes} if changes else {}

    def write(self, patch: Json, *, dry_run: bool) -> Rollout:
        writer = self._client.dry_run() if dry_run else self._client
        return ServiceRollout(self._client, writer.patch(ROLLING_SERVICES, self._service, patch, if_unchanged=True))

    def waiter(self, wait: Wait, follower: Follower) -> Waiter:
        return ServiceWaiter(self._service, wait, follower)

    def _controllers(self) -> list[ReplicationController]:
        scope = Scope(self._service.metadata.namespace, self._service.selector)
        return history_of(self._service, self._client.list_all(REPLICATION_CONTROLLERS, scope))
