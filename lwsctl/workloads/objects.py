"""The one way to read a cluster: from informers' caches, from the server as each kind is needed, or from a dump."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Self, TypeVar

from lwsctl.kube.client import EVERYTHING, Scope, named
from lwsctl.kube.errors import NotFound
from lwsctl.kube.listing import Gap, Listing, try_listing
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, ObjectMeta, join_key
from lwsctl.runtime.follower import Follower
from lwsctl.runtime.store import IndexFunction, Lister, Store, by_owner_uid

T = TypeVar("T")

ListAll = Callable[[Resource[Any], Scope], list[Any]]

_NOTHING: Lister[Any] = Store()


@cache
def _by_label(key: str) -> IndexFunction[Any]:
    def index(obj: Object) -> Iterable[str]:
        meta = obj.metadata
        return (join_key(meta.namespace, meta.labels[key]),) if key in meta.labels else ()

    return index


class Objects:
    """Listers, by the kind of their objects. A kind that has none counts as empty."""

    def __init__(self, listers: Mapping[str, Lister[Any]]) -> None:
        self._listers = dict(listers)

    def lister(self, resource: Resource[T]) -> Lister[T]:
        return self._listers.get(resource.kind, _NOTHING)

    def all(self, resource: Resource[T]) -> Sequence[T]:
        return self.lister(resource).list()

    def get(self, resource: Resource[T], namespace: str, name: str) -> T | None:
        return self.lister(resource).get(namespace, name)

    def owned_by(self, resource: Resource[T], owner: ObjectMeta, labels: Mapping[str, str]) -> Sequence[T]:
        """`labels` are some that they all have, since the server cannot be asked by owner."""
        return self.lister(resource).by_index(by_owner_uid, owner.uid)

    def labelled(self, resource: Resource[T], namespace: str, key: str, value: str) -> Sequence[T]:
        return self.lister(resource).by_index(_by_label(key), join_key(namespace, value))

    def gap(self, resource: Resource[Any]) -> Gap | None:
        """Why a kind cannot be read, if that is known."""
        return None

    def has_all(self, resource: Resource[Any]) -> bool:
        """Whether an object of this kind that is not here can be taken not to exist."""
        return resource.kind in self._listers and self.gap(resource) is None

    def with_lister(self, resource: Resource[T], lister: Lister[T]) -> Self:
        changed = copy.copy(self)
        changed._listers = self._listers | {resource.kind: lister}
        return changed


class SavedObjects(Objects):
    """What someone saved. It may lack anything, and may hold several objects that have had one name."""

    def __init__(self, objects: Iterable[Object]) -> None:
        super().__init__({})
        self._by_type: defaultdict[type, list[Any]] = defaultdict(list)
        for obj in objects:
            self._by_type[type(obj)].append(obj)

    def lister(self, resource: Resource[T]) -> Lister[T]:
        if resource.kind not in self._listers:
            self._listers[resource.kind] = Store.of(self.all(resource))
        return super().lister(resource)

    def all(self, resource: Resource[T]) -> Sequence[T]:
        return [obj for kind, objects in self._by_type.items() if issubclass(kind, resource.view) for obj in objects]

    def has_all(self, resource: Resource[Any]) -> bool:
        return False


class ServerObjects(Objects):
    """Lists each kind when it is first needed, once, within `scope` or the one that `scopes` gives for that kind.

    A list that is forbidden, or of a kind that is not installed, counts as empty, and `gap` says so.
    With `by_name`, until a kind has been listed, `get` and `owned_by` ask the server only for what they need, and a
    refusal raises. They too send lists, since the controller's role has no `get` on most kinds.
    """

    def __init__(
        self,
        list_all: ListAll,
        scope: Scope = EVERYTHING,
        scopes: Mapping[str, Scope] | None = None,
        *,
        by_name: bool = False,
    ) -> None:
        super().__init__({})
        self._list_all = list_all
        self._scope = scope
        self._scopes = scopes or {}
        self._by_name = by_name
        self._listings: dict[tuple[Resource[Any], Scope], Listing[Any]] = {}
        self._stores: dict[str, Lister[Any]] = {}
        self._follower: Follower | None = None
        self._followed: dict[str, Lister[Any]] = {}

    def following(self, follower: Follower) -> "ServerObjects":
        """The same objects, which are also watched from their first use on."""
        watched = ServerObjects(self._list_all, self._scope, self._scopes)
        watched._follower = follower
        return watched

    def lister(self, resource: Resource[T]) -> Lister[T]:
        kind = resource.kind
        if kind in self._listers:
            return self._listers[kind]
        if kind not in self._stores:
            listing = self.listing(resource)
            self._stores[kind] = Store.of(listing.items)
            if self._follower and listing.gap is None:
                self._followed[kind] = self._follower.follow(resource, self._scope_of(resource))
        has_synced = kind in self._followed and self._followed[kind].resource_version
        return self._followed[kind] if has_synced else self._stores[kind]

    def listing(self, resource: Resource[T], scope: Scope | None = None) -> Listing[T]:
        within = scope or self._scope_of(resource)
        if (resource, within) not in self._listings:
            self._listings[resource, within] = try_listing(lambda: self._list_all(resource, within))
        return self._listings[resource, within]

    def require(self, *resources: Resource[Any]) -> Self:
        """Lists these now, in this order. Raises the server's error for one that cannot be listed."""
        for resource in resources:
            scope = self._scope_of(resource)
            if (resource, scope) not in self._listings or self.gap(resource):
                self._listings[resource, scope] = Listing(self._list_all(resource, scope))
            self.lister(resource)
        return self

    def get(self, resource: Resource[T], namespace: str, name: str) -> T | None:
        if self._is_read_whole(resource):
            return super().get(resource, namespace, name)
        return next(iter(self._some(resource, named(namespace or None, name))), None)

    def owned_by(self, resource: Resource[T], owner: ObjectMeta, labels: Mapping[str, str]) -> Sequence[T]:
        if self._is_read_whole(resource):
            return super().owned_by(resource, owner, labels)
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        candidates = self._some(resource, Scope(owner.namespace, selector or None))
        return [obj for obj in candidates if owner.uid in by_owner_uid(obj)]

    def labelled(self, resource: Resource[T], namespace: str, key: str, value: str) -> Sequence[T]:
        if self._is_read_whole(resource):
            return super().labelled(resource, namespace, key, value)
        return self._some(resource, Scope(namespace, f"{key}={value}"))

    def gap(self, resource: Resource[Any]) -> Gap | None:
        return None if resource.kind in self._listers else self.listing(resource).gap

    def has_all(self, resource: Resource[Any]) -> bool:
        return self.gap(resource) is None

    def refused(self) -> list[Resource[Any]]:
        """The kinds that were needed so far, and may not be listed."""
        return [resource for (resource, _), listing in self._listings.items() if listing.gap is Gap.FORBIDDEN]

    def _is_read_whole(self, resource: Resource[Any]) -> bool:
        return not self._by_name or resource.kind in self._listers or resource.kind in self._stores

    def _scope_of(self, resource: Resource[Any]) -> Scope:
        return self._scopes.get(resource.kind, self._scope if resource.namespaced else EVERYTHING)

    def _some(self, resource: Resource[T], scope: Scope) -> list[T]:
        if (resource, scope) not in self._listings:
            found: list[T] = []
            with suppress(NotFound):  # without the CRD
                found = self._list_all(resource, scope)
            self._listings[resource, scope] = Listing(found)
        return self._listings[resource, scope].items
