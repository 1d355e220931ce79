"""Assembles gangs, of whatever owner, from several caches, any of which may be behind the others."""

from lwsctl.inputs.text import natural_order
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Object, join_key
from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.model import Gang, Workload
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Owner
from lwsctl.workloads.registry import OWNERS, gang_name_of, owner_resources, split_workload, workload_in


class GangFinder:
    """It sees only the kinds that have the `ability`."""

    def __init__(self, objects: Objects, ability: type[Owner] = Owner) -> None:
        self.objects = objects
        self._owners = [owner for owner in OWNERS if isinstance(owner, ability)]
        self._ability = ability

    def all(self) -> list[Gang]:
        """Every gang of a replicated workload, and every other that opts in."""
        owners = [obj for resource in owner_resources(self._ability) for obj in self.objects.all(resource)]
        places = {(obj.metadata.namespace, name) for obj in owners for name in self.names_under(obj)}
        for pod in self.objects.all(PODS):
            if name := self.name_for(pod):
                places.add((pod.metadata.namespace, name))
        found = (self.find(*place) for place in sorted(places))
        return [gang for gang in found if gang and (gang.opted_in or gang.is_replica)]

    def workloads(self) -> list[Workload]:
        found = (workload_in(obj) for owner in self._owners for obj in self.objects.all(owner.resource))
        return list(filter(None, found))

    def find(self, namespace: str, name: str, *, with_pods: bool = True) -> Gang | None:
        for owner in self._owners:
            if gang := owner.read_gang(self.objects, namespace, name, with_pods=with_pods):
                return gang
        return None

    def outline(self, namespace: str, name: str) -> Gang | None:
        """The gang without its `pods`, at a cost that does not grow with its size."""
        return self.find(namespace, name, with_pods=False)

    def outline_around(self, pod: Pod) -> Gang | None:
        name = self.name_for(pod)
        return self.outline(pod.metadata.namespace, name) if name else None

    def workload_object(self, namespace: str, workload: str) -> Object | None:
        """The object that is written as `KIND/NAME`."""
        owner, name = split_workload(workload)
        return self.objects.get(owner.resource, namespace, name) if owner else None

    def gangs_of(self, namespace: str, workload: str) -> list[Gang]:
        """Of a workload that is written as `KIND/NAME`."""
        obj = self.workload_object(namespace, workload)
        return self.gangs_under(obj) if obj else []

    def gangs_under(self, obj: Object) -> list[Gang]:
        found = (self.find(obj.metadata.namespace, name) for name in sorted(self.names_under(obj), key=natural_order))
        return list(filter(None, found))

    def is_wanted(self, namespace: str, workload: str, gang_name: str) -> bool:
        """Whether a gang that has no pod now should have some, as it need not after a scale-down."""
        owner, _ = split_workload(workload)
        obj = self.workload_object(namespace, workload)
        if owner is None or obj is None or obj.metadata.terminating:
            return False
        wanting = owner.read_workload(obj)
        return wanting is not None and owner.wants_gang(wanting, gang_name)

    def manages(self, pod: Pod) -> bool:
        """Whether the pod is in a gang that opts in."""
        gang = self.outline_around(pod)
        return gang is not None and gang.opted_in

    def name_for(self, pod: Pod) -> str | None:
        return gang_name_of(pod, self._ability)

    def keys_for(self, pod: Pod) -> list[str]:
        """That of the gang which the pod says it is in, if any."""
        name = self.name_for(pod)
        return [join_key(pod.metadata.namespace, name)] if name else []

    def names_under(self, obj: Object) -> set[str]:
        return {name for owner in self._owners for name in owner.gangs_of(obj, self.objects)}
