"""Assembles gangs, of whatever owner, from several caches, any of which may be behind the others."""

from collections.abc import Callable, Container

from lwsctl.inputs.text import natural_order
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Object, join_key
from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.lone import is_lone
from lwsctl.workloads.model import Gang, Workload, workload_key
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import ObjectOwner, Owner
from lwsctl.workloads.registry import OWNERS, split_workload, workload_in, workload_of


def _is_managed(gang: Gang) -> bool:
    return gang.opted_in or gang.is_replica


class GangFinder:
    """It sees only the kinds that have the `ability`."""

    def __init__(self, objects: Objects, ability: type[Owner] = Owner) -> None:
        self.objects = objects
        self._owners = [owner for owner in OWNERS if isinstance(owner, ability)]
        self._object_owners = [owner for owner in self._owners if isinstance(owner, ObjectOwner)]
        # An owner that it does not see may still have the first claim to a pod.
        self._claimants = OWNERS[: OWNERS.index(self._owners[-1]) + 1]
        self._ability = ability

    def all(self, is_wanted: Callable[[Gang], bool] = _is_managed, *, lone: Container[str] = ()) -> list[Gang]:
        """By default, every gang of a replicated workload, and every other that opts in.

        Lone pods are many, so only those of the workloads whose keys are in `lone` are looked at.
        """
        places: set[tuple[str, str]] = set()
        for owner in self._owners_of_gangs:
            for resource in (*owner.parts, owner.resource):
                for obj in self.objects.all(resource):
                    places.update((obj.metadata.namespace, name) for name in owner.gangs_of(obj, self.objects))
        for pod in self.objects.all(PODS):
            name, namespace = self.name_for(pod), pod.metadata.namespace
            if name and (not is_lone(name) or workload_key(namespace, workload_of(pod) or "") in lone):
                places.add((namespace, name))
        found = (self.find(*place) for place in sorted(places))
        return [gang for gang in found if gang and is_wanted(gang)]

    @property
    def _owners_of_gangs(self) -> list[ObjectOwner]:
        return [owner for owner in self._object_owners if owner.member_label]

    def workloads(self) -> list[Workload]:
        """Without the kinds that have only lone pods, or are known by their pods."""
        found = (workload_in(obj) for owner in self._owners_of_gangs for obj in self.objects.all(owner.resource))
        return list(filter(None, found))

    def find(self, namespace: str, name: str, *, with_pods: bool = True) -> Gang | None:
        for owner in self._owners:
            if gang := owner.read_gang(self.objects, namespace, name, with_pods=with_pods):
                return gang
        return None

    def outline(self, namespace: str, name: str) -> Gang | None:
        """The gang without its `pods`, which is quick however large it is."""
        return self.find(namespace, name, with_pods=False)

    def outline_around(self, pod: Pod) -> Gang | None:
        name = self.name_for(pod)
        return self.outline(pod.metadata.namespace, name) if name else None

    def workload_object(self, namespace: str, workload: str) -> Object | None:
        """The object that is written as `KIND/NAME`, if it is of a kind that is read."""
        owner, name = split_workload(workload)
        return self.objects.get(owner.resource, namespace, name) if isinstance(owner, ObjectOwner) else None

    def gangs_of(self, namespace: str, workload: str) -> list[Gang]:
        """Of a workload that is written as `KIND/NAME`."""
        owner, name = split_workload(workload)
        names = set(owner.gang_names(self.objects, namespace, name)) if owner else ()
        found = (self.find(namespace, gang_name) for gang_name in sorted(names, key=natural_order))
        return list(filter(None, found))

    def is_wanted(self, namespace: str, workload: str, gang_name: str) -> bool:
        """Whether a gang that has no pod now should have some, as it need not after a scale-down."""
        owner, _ = split_workload(workload)
        obj = self.workload_object(namespace, workload)
        if not isinstance(owner, ObjectOwner) or obj is None or obj.metadata.terminating:
            return False
        wanting = owner.read_workload(obj)
        return wanting is not None and owner.wants_gang(wanting, gang_name)

    def manages(self, pod: Pod) -> bool:
        """Whether the pod is in a gang that opts in."""
        gang = self.outline_around(pod)
        return gang is not None and gang.opted_in

    def name_for(self, pod: Pod) -> str | None:
        for owner in self._claimants:
            if owner.gang_of(pod):
                return owner.gang_among(self.objects, pod) if isinstance(owner, self._ability) else None
        return None

    def keys_for(self, pod: Pod) -> list[str]:
        """That of the gang which the pod says it is in, if any."""
        name = self.name_for(pod)
        return [join_key(pod.metadata.namespace, name)] if name else []

    def names_under(self, obj: Object) -> set[str]:
        return {name for owner in self._object_owners for name in owner.gangs_of(obj, self.objects)}
