"""Objects that lwsctl keeps for a gang: how they are marked, and how they are told from other people's."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec

from lwsctl.gangs import keys
from lwsctl.gangs.confirmation import Confirm
from lwsctl.kube.client import Api
from lwsctl.kube.errors import AlreadyExists, Conflict, NotFound
from lwsctl.kube.resources import Resource
from lwsctl.kube.stored import child_metadata
from lwsctl.kube.types.meta import MANAGED_BY, MANAGER, Json, Object, join_key
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.mutation_cache import MutationCache
from lwsctl.runtime.store import Lister
from lwsctl.workloads.model import Gang

T = TypeVar("T", bound=Object)

RECHECK_FOREIGN_SECONDS = 10.0
"""Nothing tells a gang when someone else's object gets out of its way, so it looks again at this pace."""


def gang_of(child: Object) -> str | None:
    """The gang that lwsctl made this object for, if it did."""
    meta = child.metadata
    if (mark := meta.annotations.get(keys.MADE_FOR)) is not None:
        gang, _, name = mark.partition("/")
        return gang if name == meta.name else None
    owner = meta.controller
    return owner.name if meta.managed and owner and owner.kind in ("Pod", "StatefulSet") else None


def by_gang(child: Object) -> Iterable[str]:
    gang = gang_of(child)
    return (join_key(child.metadata.namespace, gang),) if gang and child.metadata.managed else ()


def is_ours(child: Object, gang: Gang) -> bool:
    """One that lost our label is still ours while this very gang owns it."""
    owner = child.metadata.controller
    owned = owner is not None and owner.uid == gang.owner.uid
    return gang_of(child) == gang.name and (child.metadata.managed or owned)


def metadata_repairs(child: Object, gang: Gang) -> Json:
    """The patch, if any, that restores our marks and hands the child to this incarnation of the gang."""
    meta = child.metadata
    repairs: Json = {}
    if not meta.managed:
        repairs["labels"] = {MANAGED_BY: MANAGER}
    if keys.MADE_FOR not in meta.annotations:
        repairs["annotations"] = {keys.MADE_FOR: f"{gang.name}/{meta.name}"}
    if gang.is_owner_alive and (meta.controller is None or meta.controller.uid != gang.owner.uid):
        others = [owner for owner in meta.owner_references if not owner.controller and owner.uid != gang.owner.uid]
        repairs["ownerReferences"] = msgspec.to_builtins([gang.owner.as_controller(), *others])
    return {"metadata": repairs} if repairs else {}


class Children(Generic[T]):
    """Reads and writes one resource's children, seeing its own writes at once. Calls for one gang must not overlap."""

    def __init__(
        self,
        api: Api,
        resource: Resource[T],
        lister: Lister[T],
        confirm: Confirm,
        clock: Clock,
        *,
        caches_foreign: bool = False,
    ) -> None:
        self._api = api
        self._resource = resource
        self._cache = MutationCache(lister, clock)
        self._caches_foreign = caches_foreign
        self._confirm = confirm
        self._blocked: set[str] = set()
        # For each gang, the owner that last had a child.
        self._provided_for: dict[str, str] = {}

    def of(self, key: str) -> Sequence[T]:
        return [child for child in self._cache.by_index(by_gang, key) if not child.metadata.terminating]

    def find_or_create(self, gang: Gang, name: str, content: Callable[[], Json]) -> tuple[T | None, bool]:
        """The object of this name, which may be someone else's, and whether it was made just now.

        None if there is none and the gang's owner is going, since the garbage collector would take it at once.
        """
        found = self._cache.get(gang.namespace, name)
        if found is None and gang.key in self._blocked:
            with suppress(NotFound):
                found = self._api.get(self._resource, gang.namespace, name)
        had_one = self._provided_for.get(gang.key) == gang.owner.uid
        self._provided_for[gang.key] = gang.owner.uid
        if found is not None or not gang.is_owner_alive:
            return found, False
        if had_one:
            self._confirm(gang.key, gang)  # it may be the garbage collector that took it
        metadata = child_metadata(gang.owner, name, {}) | {"annotations": {keys.MADE_FOR: f"{gang.name}/{name}"}}
        try:
            created = self._api.create(self._resource, {"metadata": metadata} | content(), as_sent=True)
        except AlreadyExists as error:
            if self._caches_foreign:
                raise Conflict(str(error)) from None  # the cache will show whose it is
            self._blocked.add(gang.key)  # so that the next look is a read, not another failed write
            return self._api.get(self._resource, gang.namespace, name), False
        self._blocked.discard(gang.key)
        return self._cache.wrote(created), True

    def patch(self, child: T, changes: Json) -> T:
        try:
            return self._cache.wrote(self._api.patch(self._resource, child, changes, if_unchanged=True))
        except NotFound as error:
            self._cache.deleted(child)
            raise Conflict(str(error)) from None

    def delete(self, key: str, gang: Gang | None, unwanted: Sequence[T]) -> None:
        """Deletes children, once the server confirms the state of the gang that makes them unwanted."""
        if unwanted:
            self._confirm(key, gang)
        for child in unwanted:
            with suppress(NotFound, Conflict):
                self._api.delete(self._resource, child)
            self._cache.deleted(child)

    def forget(self, key: str) -> None:
        self._blocked.discard(key)
        self._provided_for.pop(key, None)
