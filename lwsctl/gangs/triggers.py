"""Which gangs a change in the cluster concerns. Anything else must wake no worker."""

from collections.abc import Iterable, Iterator

from lwsctl.gangs import keys
from lwsctl.gangs.admission.gate import belongs_to_no_gang, is_gated
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.gangs.children import by_gang
from lwsctl.hardware.nics import nic_entries
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.kube.types.meta import Object, join_key, split_key
from lwsctl.kube.types.pod import Pod, by_node
from lwsctl.runtime.handlers import Change
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import pod_opts_in
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import relevant_fields_of


def stray_keys(change: Change[Pod]) -> Iterable[str]:
    pod = change.new
    return (pod.metadata.key,) if pod and is_gated(pod) and belongs_to_no_gang(pod) else ()


class GangTriggers:
    """Each method maps a change of one resource to gang keys."""

    def __init__(self, objects: Objects, nic_prefixes: tuple[str, ...]) -> None:
        self._objects = objects
        self._finder = GangFinder(objects, Placeable)
        self._nic_prefixes = nic_prefixes

    def pod(self, change: Change[Pod]) -> Iterable[str]:
        pod = change.sides[-1]
        names = {name for name in map(self._finder.name_for, change.sides) if name}
        return self._ours(pod.metadata.namespace, names, regardless=pod_opts_in(pod) or _is_owed_something(pod))

    def owner(self, change: Change[Object]) -> Iterator[str]:
        """For a workload, or anything that its controller makes on the way to the pods."""
        if change.old and change.new and relevant_fields_of(change.old) == relevant_fields_of(change.new):
            return
        owner = change.sides[-1]
        namespace = owner.metadata.namespace
        for name in self._finder.names_under(owner):
            key = join_key(namespace, name)
            if change.new is None or any(self._ours(namespace, [name])) or self._is_owed_something(namespace, name):
                yield key

    def _is_owed_something(self, namespace: str, name: str) -> bool:
        gang = self._finder.find(namespace, name)
        return gang is not None and any(map(_is_owed_something, gang.pods.values()))

    def node(self, change: Change[Object]) -> Iterator[str]:
        entries = [nic_entries(node.metadata, self._nic_prefixes) for node in change.sides]
        if len(entries) == 2 and entries[0] == entries[1]:
            return
        pods = self._objects.lister(PODS).by_index(by_node, change.sides[0].metadata.name)
        for namespace, name in {split_key(key) for pod in pods for key in self._finder.keys_for(pod)}:
            yield from self._ours(namespace, [name])

    def child(self, change: Change[Object]) -> Iterable[str]:
        return {key for child in change.sides for key in by_gang(child)}

    def _ours(self, namespace: str, names: Iterable[str], *, regardless: bool = False) -> Iterator[str]:
        """The gangs that opt in, or that did and still have something to be cleaned up."""
        for name in names:
            key = join_key(namespace, name)
            if (
                regardless
                or ((gang := self._finder.outline(namespace, name)) and gang.opted_in)
                or self._objects.lister(CONFIG_MAPS).by_index(by_gang, key)
                or self._objects.lister(POD_GROUPS).by_index(by_gang, key)
            ):
                yield key


def _is_owed_something(pod: Pod) -> bool:
    """Whether it needs lwsctl even if its workload has opted out since."""
    return is_gated(pod) or not pod.metadata.annotations.keys().isdisjoint((keys.DELIVERED_PEERS, keys.PLAN))
