"""A cluster, or a dump of one, as a read-only command sees it at about one moment."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from lwsctl.capacity.devices import Devices, devices_in
from lwsctl.capacity.usage import UNFINISHED
from lwsctl.incidents.history import past_of
from lwsctl.incidents.model import INCIDENTS, Incident, by_workload
from lwsctl.incidents.scope import EVERY_ACCELERATOR
from lwsctl.inputs.targets import TargetName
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
from lwsctl.workloads.lone import is_lone
from lwsctl.workloads.model import Gang, Workload, workload_key
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.registry import essential_resources, may_be_lone, member_selectors

_PARALLEL_LISTS = 4
_MOST_NAMESPACES = 20
_PODS_ON_A_PAGE = 2000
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
    start_logs: dict[str, str] = field(default_factory=dict)
    """How the logs of some starting pods begin, by UID."""
    unreadable: list[str] = field(default_factory=list)
    """What a dump holds that could not be decoded."""
    asked_for: TargetName | None = None
    """A workload whose gangs count though they are lone pods, or are not recorded."""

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
    def events_by_uid(self) -> Mapping[str, Sequence[Event]]:
        """That of the object which they are about."""
        found: dict[str, list[Event]] = {}
        for event in self.events:
            found.setdefault(event.about.uid, []).append(event)
        return found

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
        """Those that are replicas, or recorded. Lone pods count only where their workload has had an incident."""
        known = {key for incident in self.incidents for key in by_workload(incident)}
        if self.asked_for:
            known.update(workload_key(pod.metadata.namespace, self.asked_for) for pod in self.pods)

        def is_shown(gang: Gang) -> bool:
            return gang.opted_in or gang.is_replica or gang.workload_key in known or self.is_recorded(gang)

        return self.finder.all(is_shown, lone=known)

    def is_recorded(self, gang: Gang) -> bool:
        """By a controller that runs with its defaults."""
        return EVERY_ACCELERATOR.covers(gang, self.objects)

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
        return lambda: Snapshot(objects, counts_room=False, asked_for=self.asked_for)


def for_owners(consequence: str) -> dict[str, str]:
    """Nothing is said of a custom resource that cannot be listed."""
    return {resource.kind: consequence for resource in essential_resources()}


def read_cluster(
    client: Client,
    namespace: str | None,
    scopes: Mapping[str, Scope] | None = None,
    *,
    members_only: bool = False,
    asked_for: TargetName | None = None,
    required: Sequence[Resource[Any]] = (PODS,),
    may_lag: bool = True,
) -> Snapshot:
    """Raises the server's error if one of the `required` kinds cannot be listed.

    With `members_only`, it leaves out lone pods, which in most clusters are most. It reads them all the same where
    one has had an incident, or is `asked_for`.
    With `may_lag`, the pods of all namespaces come from the API server's cache, which can be a moment behind. An older
    server would otherwise read every one from etcd, however few are selected. No write may rest on such a list.
    """
    own = Scope(namespace)
    members_only = members_only and (asked_for is None or not may_be_lone(asked_for))

    def list_all(resource: Resource[Any], scope: Scope) -> list[Any]:
        may_be_cached = resource is PODS and scope.namespace is None and may_lag
        is_narrowed = members_only and resource is PODS and scope == own
        parts = _scopes_of_members(scope, objects.all(INCIDENTS)) if is_narrowed else [scope]

        def read(part: Scope) -> list[Any]:
            if may_be_cached and not part.labels and client.pages_from_its_cache():
                return client.snapshot(resource, part, page_size=_PODS_ON_A_PAGE)[0].items
            return client.snapshot(resource, part, resource_version="0" if may_be_cached else "", page_size=0)[0].items

        try:
            with ThreadPoolExecutor(_PARALLEL_LISTS) as pool:
                return [obj for items in pool.map(read, parts) for obj in items]
        except Forbidden:
            # The server checks the right first, so it refuses even what it does not have.
            if resource.is_custom and not client.serves(resource):
                raise NotFound(f"{resource} is not installed") from None
            raise

    usual = {CONFIG_MAPS.kind: Scope(namespace, RECORD), LEASES.kind: named(None, MANAGER)}
    objects = ServerObjects(list_all, own, usual | dict(scopes or {}))
    objects.require(*required)

    def all_pods() -> Sequence[Pod] | None:
        has_them = namespace is None and not members_only and PODS.kind not in (scopes or {})
        listing = objects.listing(PODS, own if has_them else Scope(fields=UNFINISHED))
        return None if listing.gap else listing.items

    return Snapshot(objects, all_pods, asked_for=asked_for)


def _scopes_of_members(scope: Scope, incidents: Sequence[Incident]) -> list[Scope]:
    *of_members, of_the_rest = member_selectors()
    with_lone_pods = sorted({incident.metadata.namespace for incident in incidents if is_lone(incident.report.gang)})
    scopes = [replace(scope, labels=labels) for labels in of_members]
    if len(with_lone_pods) > _MOST_NAMESPACES:
        return [scope]
    return scopes + [Scope(namespace, of_the_rest) for namespace in with_lone_pods]
