"""Reading, creating and changing a RollingService with the caller's credentials."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lwsctl.errors import InputError
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import AlreadyExists, NotFound
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.service.model import (
    REPLICATION_CONTROLLERS,
    ROLLING_SERVICES,
    ReplicationController,
    RollingService,
    history_of,
)

DryRun = str | None


@contextmanager
def crd_installed() -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        if not error.whole_resource:
            raise
        raise InputError("the RollingService CRD is not installed: lwsctl manifests | kubectl apply -f -") from None


def get_service(client: Client, namespace: str, name: str) -> RollingService:
    with crd_installed():
        return client.get(ROLLING_SERVICES, namespace, name)


def list_history(client: Client, service: RollingService) -> list[ReplicationController]:
    scope = Scope(service.metadata.namespace, service.selector)
    return history_of(service, client.list_all(REPLICATION_CONTROLLERS, scope))


def create_service(client: Client, manifest: Json, *, dry_run: bool) -> RollingService:
    try:
        with crd_installed():
            return (client.dry_run() if dry_run else client).strict().create(ROLLING_SERVICES, manifest)
    except AlreadyExists:
        name = manifest["metadata"]["name"]
        raise InputError(f"{name} already exists; change it with kubectl apply or lwsctl rollout upgrade") from None


def change_service(
    client: Client, namespace: str, name: str, edit: Callable[[RollingService], Json], dry_run: DryRun
) -> tuple[RollingService, bool]:
    """Patches the spec with what `edit` gives. Returns the service, and whether that changed it."""
    writer = client.dry_run() if dry_run == "server" else client

    def attempt() -> tuple[RollingService, bool]:
        before = get_service(client, namespace, name)
        changes = edit(before)
        if not changes or dry_run == "client":
            return before, bool(changes)
        after = writer.patch(ROLLING_SERVICES, before, {"spec": changes}, if_unchanged=True)
        return after, after.spec != before.spec

    return retry_on_conflict(attempt)


def require_rolling(service: RollingService, *, changed: bool) -> None:
    """Raises InputError where waiting for a rollout would be waiting for ever."""
    name = service.metadata.name
    if service.spec.stopped or (service.spec.paused and changed):
        state, way_on = ("stopped", "start") if service.spec.stopped else ("paused", "resume")
        raise InputError(f"{name} is {state}, so nothing rolls out until lwsctl rollout {way_on} {name}")
