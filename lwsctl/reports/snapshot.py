"""A cluster, or a dump of one, as a read-only command sees it at about one moment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lwsctl.capacity.devices import Devices, devices_in
from lwsctl.capacity.usage import UNFINISHED
from lwsctl.incidents.history import past_of
from lwsctl.incidents.model import INCIDENTS, Incident
from lwsctl.kube.client import Client, Scope, named
from lwsctl.kube.errors import Forbidden, NotFound
from lwsctl.kube.resources import CONFIG_MAPS, EVENTS, PODS, WHOLE_NODES, Resource
from lwsctl.kube.types.meta import MANAGER, join_key
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import Pod
from lwsctl.rollouts.lookup import ROLLING_SERVICES
from lwsctl.runtime.election import LEASES
from lwsctl.runtime.follower import Follower
from lwsctl.runtime.store import Store
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import RECORD
from lwsctl.workloads.model import Gang, Workload, workload_key
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.registry import essential_resources, member_selectors

_WITHOUT = {
    EVENTS.kind: "mount, sandbox and probe failures may go unexplained",
    INCIDENTS.kind: "earlier failures of a gang are not known",
    ROLLING_SERVICES.kind: "RollingServices are left out",
}


@dataclass
class Snapshot:
    """`objects`, with what several reports work out from them. Nothing is read until it is needed."""

    objects: Objects
    read_all_pods: Callable[[], Sequence[Pod] | None] = lambda: None
    counts_room: bool = True
    logs: dict[tuple[str, str, str], str] = field(default_factory=dict)
    """The ends of some containers' logs, by namespace, pod and container."""
    unreadable: list[str] = field(default_factory=list)
    """What a dump holds that could not be decoded."""

    @cached_property
    def pods(self) -> Sequence[Pod]:
        return self.objects.all(PODS)

    @cached_property
    def all_pods(self) -> Sequence[Pod] | None:
        """Those of every namespace, where they are known, for counting what is free."""
        return self.read_all_pods()

    @cached_property
    def events(self) -> Sequence[Event]:
        return self.objects.all(EVENTS)

    @cached_property
    def nodes(self) -> Sequence[Node]:
        return self.objects.all(WHOLE_NODES)

    @cached_property
    def incidents(self) -> Sequence[Incident]:
        return self.objects.all(INCIDENTS)

    @cached_property
    def devices(self) -> Devices:
        return devices_in(self.objects)

    @cached_property
    def finder(self) -> GangFinder:
        return GangFinder(self.objects)

    @cached_property
    def gangs(self) -> list[Gang]:
        return self.finder.all()

    @cached_property
    def workloads(self) -> dict[str, Workload]:
        """By `namespace/KIND/NAME`."""
        return {workload.key: workload for workload in self.finder.workloads()}

    @cached_property
    def incidents_by_gang(self) -> dict[str, list[Incident]]:
        """By `namespace/name`, without those of a predecessor of the same name."""
        found: dict[str, list[Incident]] = {}
        for incident in self.incidents:
            namespace, report = incident.metadata.namespace, incident.report
            workload = self.workloads.get(workload_key(namespace, report.workload))
            if workload is None or incident.is_of(workload.metadata.uid):
                found.setdefault(join_key(namespace, report.gang), []).append(incident)
        current = Store.of([incident for own in found.values() for incident in own])
        for gang in self.gangs if found else ():
            if not gang.keeps_its_name and (past := past_of(gang, current)):
                found[gang.key] = past
        return found

    def warnings(self, without: Mapping[str, str] | None = None) -> list[str]:
        """What could not be read so far. `without` says what follows if a kind is forbidden; others go unmentioned."""
        if without is None:
            without = _WITHOUT | for_owners("members that were never created may go unreported")
        refused = self.objects.refused() if isinstance(self.objects, ServerObjects) else ()
        said = (
            f"listing {resource.plural} is forbidden, so {without[resource.kind]}"
            for resource in refused
            if resource.kind in without
        )
        return [*self.unreadable, *dict.fromkeys(said)]

    def following(self, follower: Follower) -> Callable[[], "Snapshot"]:
        """Returns a function that gives the present state of a live snapshot."""
        assert isinstance(self.objects, ServerObjects)
        objects = self.objects.following(follower)
        # Counting room would take a watch on every pod and node, and a stale count is worse than none.
        return lambda: Snapshot(objects, counts_room=False)


def for_owners(consequence: str) -> dict[str, str]:
    """Nothing is said of a custom resource that cannot be listed."""
    return {resource.kind: consequence for resource in essential_resources()}


def read_cluster(
    client: Client,
    namespace: str | None,
    scopes: Mapping[str, Scope] | None = None,
    *,
    members_only: bool = False,
    required: Sequence[Resource[Any]] = (PODS,),
    may_lag: bool = True,
) -> Snapshot:
    """Raises the server's error if one of the `required` kinds cannot be listed.

    With `members_only`, it leaves out the pods that no kind of workload has made, which in most clusters are most.
    With `may_lag`, the pods of all namespaces come from the API server's cache, which can be a moment behind. An older
    server would otherwise read every one from etcd, however few are selected. No write may rest on such a list.
    """
    own = Scope(namespace)

    def list_all(resource: Resource[Any], scope: Scope) -> list[Any]:
        version = "0" if resource is PODS and scope.namespace is None and may_lag else ""
        is_narrowed = members_only and resource is PODS and scope == own
        parts = [replace(scope, labels=labels) for labels in member_selectors()] if is_narrowed else [scope]
        try:
            pages = [client.snapshot(resource, part, resource_version=version, page_size=0)[0] for part in parts]
        except Forbidden:
            # The server checks the right first, so it refuses even what it does not have.
            if resource.is_custom and not client.serves(resource):
                raise NotFound(f"{resource} is not installed") from None
            raise
        return [obj for page in pages for obj in page.items]

    usual = {CONFIG_MAPS.kind: Scope(namespace, RECORD), LEASES.kind: named(None, MANAGER)}
    objects = ServerObjects(list_all, own, usual | dict(scopes or {})).require(*required)

    def all_pods() -> Sequence[Pod] | None:
        has_them = namespace is None and not members_only and PODS.kind not in (scopes or {})
        listing = objects.listing(PODS, own if has_them else Scope(fields=UNFINISHED))
        return None if listing.gap else listing.items

    return Snapshot(objects, all_pods)
