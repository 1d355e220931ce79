"""Where other packages get at rollouts: their views, the Rollout behind a name, and what the guard holds."""

from collections.abc import Iterable
from typing import Any

from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.resources import Resource
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.objects import Event
from lwsctl.rollouts.guard.holds.choice import hold_on
from lwsctl.rollouts.guard.release import ReleasedRollout, release_rollout
from lwsctl.rollouts.guard.rollout import GuardedRollout, view_of_guarded
from lwsctl.rollouts.guard.workload import GUARD_RECORDS, all_guardable, guarded_at
from lwsctl.rollouts.protocol import Edit, Rollout
from lwsctl.rollouts.service.edits import new_service
from lwsctl.rollouts.service.manifest import placed, read_manifest
from lwsctl.rollouts.service.model import REPLICATION_CONTROLLERS, ROLLING_SERVICES
from lwsctl.rollouts.service.rollout import ServiceRollout, crd_installed, create_service, orphan_pods, view_of_service
from lwsctl.rollouts.state import CANNOT_GUARD
from lwsctl.rollouts.view import RolloutView
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Guardable
from lwsctl.workloads.registry import able_owner, owners_that_are

__all__ = [
    "GUARD_RECORDS",
    "REPLICATION_CONTROLLERS",
    "ROLLING_SERVICES",
    "ReleasedRollout",
    "change_rollout",
    "crd_installed",
    "create_service",
    "guard_views",
    "is_refused_pods",
    "new_service",
    "orphan_pods",
    "placed",
    "read_manifest",
    "read_rollout",
    "release_rollout",
    "rollout_resources",
    "service_views",
    "view_of_manifest",
    "why_gated",
]


def rollout_resources() -> list[Resource[Any]]:
    return [ROLLING_SERVICES, *(owner.resource for owner in owners_that_are(Guardable))]


def guard_views(objects: Objects, events: Iterable[Event] = (), *, managed_only: bool = False) -> list[RolloutView]:
    """Of every workload that can be guarded. `events` tell of an obstacle that the guard could not store."""
    obstacles = [event for event in events if event.reason == CANNOT_GUARD]
    chosen = (guarded for guarded in all_guardable(objects) if guarded.is_guarded or not managed_only)
    return [view_of_guarded(guarded, objects, obstacles) for guarded in chosen]


def service_views(objects: Objects) -> list[RolloutView]:
    return [view_of_service(service) for service in objects.all(ROLLING_SERVICES)]


def view_of_manifest(client: Client, owner: Guardable, raw: Json) -> RolloutView:
    """Of a workload as it is on the server, or as it would be."""
    return GuardedRollout(client, owner, raw).view()


def is_refused_pods(service: RolloutView, objects: Objects) -> bool:
    """Whether the newest revision of a RollingService cannot create its pods."""
    name = f"{service.target.name}-{service.update_revision}"
    controller = objects.lister(REPLICATION_CONTROLLERS).get(service.metadata.namespace, name)
    return controller is not None and controller.refusal is not None


def why_gated(gang: Gang, objects: Objects) -> str | None:
    """Why the guard keeps it from starting, in words that follow "it waits at the gate"."""
    guarded = guarded_at(gang.workload_key, objects) if gang.blueprint.gate_is_for_rollouts else None
    return hold_on(guarded).why_gated(gang) if guarded else None


def read_rollout(client: Client, namespace: str, target: TargetName) -> Rollout:
    if target.kind is Kind.SERVICE:
        return ServiceRollout.read(client, namespace, target.name)
    return GuardedRollout.read(client, able_owner(target, Guardable, "roll out"), namespace, target.name)


def change_rollout(
    client: Client, namespace: str, target: TargetName, edit: Edit, dry_run: str | None
) -> tuple[Rollout, bool]:
    """Returns the workload, and whether the edit changed it."""

    def attempt() -> tuple[Rollout, bool]:
        rollout = read_rollout(client, namespace, target)
        patch = rollout.patch_for(edit)
        if not patch or dry_run == "client":
            return rollout, bool(patch)
        return rollout.write(patch, dry_run=bool(dry_run)), True

    return retry_on_conflict(attempt)
