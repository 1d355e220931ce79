"""Recreating one gang."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from lwsctl.errors import InputError
from lwsctl.gangs.confirmation import live_finder
from lwsctl.gangs.placement.recovery import AVOID_SECONDS, AvoidRequest, avoid_requests
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.errors import Conflict, NotFound
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.stored import as_stored
from lwsctl.workloads.labels import AVOID_NODES, GANG
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.owner import Deletion, Placeable, Restartable
from lwsctl.workloads.registry import able_owner


@dataclass(frozen=True)
class Restart:
    """What to delete so that a gang's owner makes it anew."""

    gang: Gang
    deletions: Sequence[Deletion]

    @property
    def can_avoid(self) -> bool:
        """Whether the gang has the gate, at which its next pods are steered."""
        blueprint = self.gang.blueprint
        templates = (blueprint.first, blueprint.rest) if self.gang.size > 1 else (blueprint.first,)
        return all(template is not None and template.spec.has_gate(GANG) for template in templates)


def deletions_for(gang: Gang, objects: Objects) -> list[Deletion]:
    """Raises InputError if lwsctl cannot restart a gang of its kind."""
    return able_owner(gang.workload_name, Restartable, "restart").to_restart(gang, objects)


def delete_all(api: Api, deletions: Iterable[Deletion]) -> None:
    """One that has gone or been replaced meanwhile is left alone."""
    for resource, obj, propagation in deletions:
        with suppress(NotFound, Conflict):
            api.delete(resource, obj, propagation=propagation)


def read_gang(api: Api, namespace: str, name: str) -> tuple[Gang, Objects]:
    """As it is now, with the caller's credentials, and the objects that it was read from."""
    finder = live_finder(api, ServerObjects(api.list_all, Scope(namespace)), Scope(namespace))
    gang = finder.find(namespace, name)
    if gang is None:
        raise InputError(f"gang/{name} was not found in namespace {namespace}; lwsctl gang list shows those there are")
    return gang, finder.objects


def plan_restart(api: Api, namespace: str, name: str) -> Restart:
    """Only reads."""
    gang, objects = read_gang(api, namespace, name)
    return Restart(gang, deletions_for(gang, objects))


def restart(api: Api, planned: Restart, avoid: Sequence[str], now: datetime) -> None:
    """The nodes to avoid are stored first, so that they are there before the next pods are."""
    gang = planned.gang

    def store_request() -> None:
        resource = able_owner(gang.workload_name, Placeable, "place").resource
        workload = api.get(resource, gang.namespace, gang.workload_name.name)
        requests = avoid_requests(workload.metadata, now)
        requests[gang.slot] = AvoidRequest(tuple(avoid), later(now, AVOID_SECONDS))
        api.patch(
            resource, workload, {"metadata": {"annotations": {AVOID_NODES: as_stored(requests)}}}, if_unchanged=True
        )

    if avoid and planned.can_avoid:
        retry_on_conflict(store_request)
    delete_all(api, planned.deletions)
