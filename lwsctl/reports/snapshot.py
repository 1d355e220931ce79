"""Reads what a survey needs from the cluster, with a fixed number of requests."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from lwsctl.gangs.admission.decision import is_gated
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.kube.client import Client, Scope, named
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.resources import EVENTS, PODS, STATEFUL_SETS, Resource
from lwsctl.reports.dumps import Snapshot
from lwsctl.reports.survey import Selection
from lwsctl.runtime.store import Lister

T = TypeVar("T")

_WITHOUT = {
    "events": "mount, sandbox and probe failures may go unexplained",
    "statefulsets": "members that were never created may go unreported",
}


class SnapshotSource:
    """Pods must be readable. Events and StatefulSets that are forbidden are left out, with a note."""

    def __init__(self, client: Client, selection: Selection) -> None:
        self._client = client
        self._everything = Scope(selection.namespace)
        self._pods = named(selection.namespace, selection.name) if selection.kind == "pod" else self._everything
        self._forbidden: set[Resource[Any]] = set()
        self._last = Snapshot()

    def read(self) -> Snapshot:
        notes: list[str] = []

        def if_allowed(resource: Resource[T]) -> list[T]:
            try:
                return self._list(resource, self._everything)
            except Forbidden:
                self._forbidden.add(resource)
                notes.append(f"listing {resource.plural} is forbidden, so {_WITHOUT[resource.plural]}")
                return []

        pods, events, statefulsets = self._list(PODS, self._pods), if_allowed(EVENTS), if_allowed(STATEFUL_SETS)
        self._last = Snapshot(
            pods, events, statefulsets, notes, lists_statefulsets=STATEFUL_SETS not in self._forbidden
        )
        self._last.lacks_pod_group_crd = any(map(is_gated, pods)) and not self._client.serves(POD_GROUPS)
        return self._last

    def follow(self, watch: Callable[[Resource[Any], Scope], Lister[Any]]) -> Callable[[], Snapshot]:
        """Watches what `read` found readable, and returns a function that gives the present state."""

        def cached(resource: Resource[T], scope: Scope) -> Callable[[], Sequence[T]]:
            return tuple if resource in self._forbidden else watch(resource, scope).list

        pods, events = cached(PODS, self._pods), cached(EVENTS, self._everything)
        statefulsets = cached(STATEFUL_SETS, self._everything)
        return lambda: replace(self._last, pods=list(pods()), events=list(events()), statefulsets=list(statefulsets()))

    def _list(self, resource: Resource[T], scope: Scope) -> list[T]:
        return self._client.snapshot(resource, scope, page_size=0)[0].items
