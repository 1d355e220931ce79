"""Recreating one gang by hand, with the caller's credentials."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from lwsctl.errors import InputError
from lwsctl.gangs import keys
from lwsctl.gangs.confirmation import live_gang
from lwsctl.gangs.membership import Gang
from lwsctl.gangs.placement.demands import template_for
from lwsctl.gangs.placement.recovery import AVOID_SECONDS, AvoidWish, avoid_wishes
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api, Scope
from lwsctl.kube.errors import Conflict, NotFound
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import PODS, STATEFUL_SETS, Resource
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.labels import GANG
from lwsctl.runtime.store import Store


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
    sets = try_listing(lambda: api.list_all(LEADER_WORKER_SETS, Scope(namespace))).items
    gang = live_gang(api, namespace, name, Store.of(sets))
    if gang is None or not (gang.opted_in or gang.lws_name):
        raise InputError(f"gang/{name} was not found in namespace {namespace}; lwsctl gang list shows those there are")
    # The workers go with their leader, under every restart policy.
    pods = [pod for pod in ([gang.leader] if gang.leader else gang.pods.values()) if not pod.metadata.terminating]
    templates = [template_for(gang, rank) for rank in {0, max(0, gang.size - 1)}]
    return Restart(gang, pods, all(each is not None and each.spec.has_gate(GANG) for each in templates))


def restart(api: Api, planned: Restart, avoid: Sequence[str], now: datetime) -> None:
    """The wish is stored first, so that it is there before the next pods are."""
    gang = planned.gang
    if avoid and planned.can_avoid:
        resource: Resource[Any] = LEADER_WORKER_SETS if gang.lws_name else STATEFUL_SETS

        def store_wish() -> None:
            workload = api.get(resource, gang.namespace, gang.workload.name)
            wishes = avoid_wishes(workload, now) | {gang.name: AvoidWish(tuple(avoid), later(now, AVOID_SECONDS))}
            annotations = {keys.AVOID_NODES: msgspec.json.encode(wishes).decode()}
            api.patch(resource, workload, {"metadata": {"annotations": annotations}}, if_unchanged=True)

        retry_on_conflict(store_wish)
    for pod in planned.pods:
        with suppress(NotFound, Conflict):
            api.delete(PODS, pod, propagation="Foreground" if pod is gang.leader else "Background")
