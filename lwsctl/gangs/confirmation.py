"""Checks with the server what the caches say of a gang, before a write that a stale cache would make harmful."""

from collections.abc import Callable

from lwsctl.gangs import keys
from lwsctl.kube.client import Api
from lwsctl.kube.errors import Conflict
from lwsctl.kube.types.meta import split_key
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import LiveObjects, Objects
from lwsctl.workloads.registry import owner_resources

Confirm = Callable[[str, Gang | None], None]
"""Takes a gang's key and what the caches show under it. Raises StaleCache unless the server shows the same."""


class StaleCache(Conflict):
    """The cache is behind. Its catching up, or else the retry, brings the key round again."""


def live_gang(api: Api, namespace: str, name: str, workloads: Objects | None) -> Gang | None:
    """The gang as it is now. Of `workloads`, the custom resources stand in for the server's."""
    cached = (resource for resource in owner_resources() if resource.is_custom)
    listers = {resource.kind: workloads.lister(resource) for resource in cached} if workloads else {}
    return GangFinder(LiveObjects(api, listers)).find(namespace, name)


def confirming(api: Api, objects: Objects) -> Confirm:
    def confirm(key: str, cached: Gang | None) -> None:
        # A custom resource matters here only as a way of opting in.
        live = live_gang(api, *split_key(key), objects if cached is None or cached.opted_in else None)
        if _essence(live) != _essence(cached):
            raise StaleCache(f"the cache is behind on gang {key}")

    return confirm


def _essence(gang: Gang | None) -> object:
    """What decides whether a gang has children, under which names, and who is listed in them."""
    if gang is None:
        return None
    template = gang.maker.metadata.generation if gang.maker else None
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
