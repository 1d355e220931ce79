"""Recreating one gang by hand, with the caller's credentials."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from lwsctl.errors import InputError
from lwsctl.gangs import keys
from lwsctl.gangs.confirmation import live_gang
from lwsctl.gangs.placement.recovery import AVOID_SECONDS, AvoidWish, avoid_wishes
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.errors import Conflict, NotFound
from lwsctl.kube.resources import PODS
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.stored import as_stored
from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.finder import list_owners, objects_of
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang
from lwsctl.workloads.registry import kind_named


@dataclass(frozen=True)
class Restart:
    """`pods` are those to delete.

    `can_avoid` says whether the gang has the gate, at which its next pods are steered.
    """

    gang: Gang
    pods: Sequence[Pod]
    can_avoid: bool


def plan_restart(api: Api, namespace: str, name: str) -> Restart:
    """Only reads."""
    gang = live_gang(api, namespace, name, objects_of(list_owners(api, Scope(namespace))))
    if gang is None or not (gang.opted_in or gang.is_replica):
        raise InputError(f"gang/{name} was not found in namespace {namespace}; lwsctl gang list shows those there are")
    templates = [gang.template_for(rank) for rank in {0, max(0, gang.size - 1)}]
    return Restart(gang, gang.pods_to_delete, all(each is not None and each.spec.has_gate(GANG) for each in templates))


def restart(api: Api, planned: Restart, avoid: Sequence[str], now: datetime) -> None:
    """The wish is stored first, so that it is there before the next pods are."""
    gang = planned.gang
    if avoid and planned.can_avoid and (kind := kind_named(gang.workload.kind)):
        resource = kind.resource

        def store_wish() -> None:
            workload = api.get(resource, gang.namespace, gang.workload.name)
            wishes = avoid_wishes(workload.metadata, now) | {
                gang.lineage or gang.name: AvoidWish(tuple(avoid), later(now, AVOID_SECONDS))
            }
            annotations = {keys.AVOID_NODES: as_stored(wishes)}
            api.patch(resource, workload, {"metadata": {"annotations": annotations}}, if_unchanged=True)

        retry_on_conflict(store_wish)
    for pod in planned.pods:
        with suppress(NotFound, Conflict):
            api.delete(PODS, pod, propagation="Foreground" if pod is gang.leader else "Background")
