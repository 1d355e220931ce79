"""Checks with the server what the caches say of a gang, before a write that a stale cache would make harmful."""

from collections.abc import Callable

from lwsctl.kube.client import EVERYTHING, Api, Scope
from lwsctl.kube.errors import Conflict
from lwsctl.kube.types.meta import split_key
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import owner_resources
from lwsctl.workloads.settings import CONFIG_MAP

Confirm = Callable[[str, Gang | None], None]
"""Takes a gang's key and what the caches show under it. Raises StaleCache unless the server shows the same."""


class StaleCache(Conflict):
    """The cache is behind. Its catching up, or else the retry, brings the key round again."""


def live_finder(api: Api, cached: Objects | None = None, scope: Scope = EVERYTHING) -> GangFinder:
    """Reads each gang as it is now. Of `cached`, the custom resources stand in for the server's."""
    live = ServerObjects(api.list_all, scope, by_name=True)
    for resource in owner_resources(Placeable):
        if cached and resource.is_custom:
            live = live.with_lister(resource, cached.lister(resource))
    return GangFinder(live)


def confirming(api: Api, objects: Objects) -> Confirm:
    def confirm(key: str, cached: Gang | None) -> None:
        # A custom resource matters here only as a way of opting in.
        live = live_finder(api, objects if cached is None or cached.opted_in else None).find(*split_key(key))
        if _relevant_fields(live) != _relevant_fields(cached):
            raise StaleCache(f"the cache is behind on gang {key}")

    return confirm


def _relevant_fields(gang: Gang | None) -> object:
    """What decides whether a gang has children, under which names, and who is listed in them."""
    if gang is None:
        return None
    template = gang.blueprint.pod_set.metadata.generation if gang.blueprint.pod_set else None
    members = [
        (
            pod.metadata.uid,
            pod.active,
            pod.spec.node_name,
            pod.status.pod_ip,
            pod.metadata.annotations.get(CONFIG_MAP.key),
            [status.state.running is not None for status in pod.status.container_statuses],
        )
        for pod in gang.pods.values()
    ]
    return gang.attempt, gang.is_owner_alive, gang.size, gang.opted_in, template, members
