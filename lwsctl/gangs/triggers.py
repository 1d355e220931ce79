"""Which gangs a change in the cluster concerns. Anything else must wake no worker."""

from collections.abc import Iterable, Iterator

from lwsctl.gangs import keys
from lwsctl.gangs.admission.gate import belongs_to_no_gang, is_gated
from lwsctl.gangs.children import by_gang
from lwsctl.gangs.sync import GangCaches
from lwsctl.hardware.nics import nic_entries
from lwsctl.kube.types.meta import Object, join_key
from lwsctl.kube.types.pod import Pod, by_node
from lwsctl.runtime.handlers import Change
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import pod_opts_in
from lwsctl.workloads.registry import essence_of


def stray_keys(change: Change[Pod]) -> Iterable[str]:
    pod = change.new
    return (pod.metadata.key,) if pod and is_gated(pod) and belongs_to_no_gang(pod) else ()


class GangTriggers:
    """Each method maps a change of one resource to gang keys."""

    def __init__(self, caches: GangCaches, nic_prefixes: tuple[str, ...]) -> None:
        self._caches = caches
        self._finder = GangFinder(caches.objects)
        self._nic_prefixes = nic_prefixes

    def pod(self, change: Change[Pod]) -> Iterable[str]:
        pod = change.sides[-1]
        names = self._finder.names_for(pod)
        if change.old and change.new and _place(change.old) != _place(change.new):
            names |= self._finder.names_for(change.old)
        return self._ours(pod.metadata.namespace, names, regardless=pod_opts_in(pod) or _is_owed_something(pod))

    def owner(self, change: Change[Object]) -> Iterator[str]:
        """For a workload, or anything that its controller makes on the way to the pods."""
        if change.old and change.new and essence_of(change.old) == essence_of(change.new):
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
        pods = self._caches.pods.by_index(by_node, change.sides[0].metadata.name)
        for namespace, name in {(pod.metadata.namespace, name) for pod in pods for name in self._finder.names_for(pod)}:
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
                or self._caches.config_maps.by_index(by_gang, key)
                or self._caches.pod_groups.by_index(by_gang, key)
            ):
                yield key


def _place(pod: Pod) -> object:
    return pod.metadata.owner_references, pod.metadata.labels


def _is_owed_something(pod: Pod) -> bool:
    """Whether it needs lwsctl even if its workload has opted out since."""
    return is_gated(pod) or not pod.metadata.annotations.keys().isdisjoint((keys.DELIVERED_PEERS, keys.PLAN))
