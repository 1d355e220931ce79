"""Checks with the server what the caches say of a gang, before a write that a stale cache would make harmful."""

from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from lwsctl.gangs import keys
from lwsctl.gangs.membership import Gang, GangFinder, makes_leaders
from lwsctl.kube.client import Api, Scope, named
from lwsctl.kube.errors import Conflict, NotFound
from lwsctl.kube.resources import PODS, STATEFUL_SETS, Resource
from lwsctl.kube.types.meta import split_key
from lwsctl.lws.types import LEADER_WORKER_SETS, LeaderWorkerSet
from lwsctl.runtime.store import Lister, Store

T = TypeVar("T")

Confirm = Callable[[str, Gang | None], None]
"""Takes a gang's key and what the caches show under it. Raises StaleCache unless the server shows the same."""


class StaleCache(Conflict):
    """The cache is behind. Its catching up, or else the retry, brings the key round again."""


class _LiveLister(Store[T], Generic[T]):
    """Answers `get` from the server. It lists by name, since the controller's role has no `get` on these kinds."""

    def __init__(self, api: Api, resource: Resource[T]) -> None:
        super().__init__()
        self._api = api
        self._resource = resource

    def get(self, namespace: str, name: str) -> T | None:
        if (known := super().get(namespace, name)) is not None:
            return known
        with suppress(NotFound):  # without the CRD
            for found in self._api.list_all(self._resource, named(namespace, name)):
                self.put(found)
        return super().get(namespace, name)


def live_gang(api: Api, namespace: str, name: str, sets: Lister[LeaderWorkerSet] | None) -> Gang | None:
    """The gang as it is now. Without `sets`, its LeaderWorkerSet is read live as well."""
    statefulsets, pods = _LiveLister(api, STATEFUL_SETS), _LiveLister(api, PODS)
    if (workers := statefulsets.get(namespace, name)) and not makes_leaders(workers):
        selector = ",".join(f"{key}={value}" for key, value in workers.spec.selector.match_labels.items())
        pods.replace(api.list_all(PODS, Scope(namespace, selector or None)), "")
    finder = GangFinder(statefulsets, pods, _LiveLister(api, LEADER_WORKER_SETS) if sets is None else sets)
    return finder.find(namespace, name)


def confirming(api: Api, sets: Lister[LeaderWorkerSet]) -> Confirm:
    def confirm(key: str, cached: Gang | None) -> None:
        # The LeaderWorkerSet matters only as a way of opting in.
        live = live_gang(api, *split_key(key), sets if cached is None or cached.opted_in else None)
        if _essence(live) != _essence(cached):
            raise StaleCache(f"the cache is behind on gang {key}")

    return confirm


def _essence(gang: Gang | None) -> object:
    """What decides whether a gang has children, under which names, and who is listed in them."""
    if gang is None:
        return None
    template = gang.statefulset.metadata.generation if gang.statefulset else None
    members = [
        (
            pod.metadata.uid,
            pod.active,
            pod.spec.node_name,
            pod.status.pod_ip,
            pod.metadata.annotations.get(keys.CONFIG_MAP),
            [each.state.running is not None for each in pod.status.container_statuses],
        )
        for pod in gang.pods.values()
    ]
    return gang.owner.uid, gang.owner_alive, gang.size, gang.opted_in, template, members
