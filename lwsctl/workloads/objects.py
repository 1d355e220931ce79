"""Where the objects that make up gangs are looked up: in caches, in lists that were read once, or on the server."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from lwsctl.kube.client import Api, Scope, named
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, ObjectMeta
from lwsctl.runtime.store import Lister, Store, by_owner_uid

T = TypeVar("T", bound=Object)

_NOTHING: Lister[Any] = Store()


class Objects:
    """Listers by the kind of their objects. A kind that has none counts as empty."""

    def __init__(self, listers: Mapping[str, Lister[Any]]) -> None:
        self.listers = listers

    def lister(self, resource: Resource[T]) -> Lister[T]:
        return self.listers.get(resource.kind, _NOTHING)

    def with_lister(self, resource: Resource[T], lister: Lister[T]) -> "Objects":
        return Objects({**self.listers, resource.kind: lister})

    def get(self, resource: Resource[T], namespace: str, name: str) -> T | None:
        return self.lister(resource).get(namespace, name)

    def owned_by(self, resource: Resource[T], owner: ObjectMeta, labels: Mapping[str, str]) -> Sequence[T]:
        """`labels` are some that they all have, since the server cannot be asked by owner."""
        return self.lister(resource).by_index(by_owner_uid, owner.uid)


class LiveObjects(Objects):
    """Asks the server, once for each object, for every kind but those of `listers`.

    It lists by name, since the controller's role has no `get` on these kinds.
    """

    def __init__(self, api: Api, listers: Mapping[str, Lister[Any]]) -> None:
        super().__init__(listers)
        self._api = api
        self._read: dict[tuple[str, str, str], Any] = {}

    def get(self, resource: Resource[T], namespace: str, name: str) -> T | None:
        if resource.kind in self.listers:
            return super().get(resource, namespace, name)
        place = (resource.kind, namespace, name)
        if place not in self._read:
            self._read[place] = next(iter(self._list(resource, named(namespace, name))), None)
        found: T | None = self._read[place]
        return found

    def owned_by(self, resource: Resource[T], owner: ObjectMeta, labels: Mapping[str, str]) -> Sequence[T]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        listed = self._list(resource, Scope(owner.namespace, selector or None))
        return [obj for obj in listed if owner.uid in by_owner_uid(obj)]

    def _list(self, resource: Resource[T], scope: Scope) -> Iterable[T]:
        with suppress(NotFound):  # without the CRD
            return self._api.list_all(resource, scope)
        return ()
