"""Which gangs a change in the cluster concerns. Anything else must wake no worker."""

from collections.abc import Iterable, Iterator

from lwsctl.gangs.membership import GangFinder, makes_leaders
from lwsctl.gangs.nics import nic_entries
from lwsctl.gangs.publisher import by_gang
from lwsctl.kube.meta import Object, join_key
from lwsctl.kube.objects import ConfigMap, StatefulSet
from lwsctl.kube.pod import Pod
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.store import Lister


def by_node(pod: Pod) -> Iterable[str]:
    return (pod.spec.node_name,) if pod.spec.node_name else ()


class GangTriggers:
    """Each method maps a change of one resource to gang keys."""

    def __init__(
        self, finder: GangFinder, pods: Lister[Pod], config_maps: Lister[ConfigMap], nic_prefixes: tuple[str, ...]
    ) -> None:
        self._finder = finder
        self._pods = pods
        self._config_maps = config_maps
        self._nic_prefixes = nic_prefixes

    def pod(self, change: Change[Pod]) -> Iterable[str]:
        names = {name for pod in change.sides for name in self._finder.names_for(pod)}
        return self._ours(change.sides[0].metadata.namespace, names)

    def statefulset(self, change: Change[StatefulSet]) -> Iterable[str]:
        if change.old and change.new and _essence(change.old) == _essence(change.new):
            return ()
        statefulset = change.sides[-1]
        names = self._finder.names_under(statefulset) if makes_leaders(statefulset) else [statefulset.metadata.name]
        return self._ours(statefulset.metadata.namespace, names, also_gone=change.new is None)

    def node(self, change: Change[Object]) -> Iterator[str]:
        entries = [nic_entries(node.metadata, self._nic_prefixes) for node in change.sides]
        if len(entries) == 2 and entries[0] == entries[1]:
            return
        for pod in self._pods.by_index(by_node, change.sides[0].metadata.name):
            yield from self._ours(pod.metadata.namespace, self._finder.names_for(pod))

    def config_map(self, change: Change[ConfigMap]) -> Iterable[str]:
        return {key for config_map in change.sides for key in by_gang(config_map)}

    def _ours(self, namespace: str, names: Iterable[str], *, also_gone: bool = False) -> Iterator[str]:
        """The gangs that opt in, or that did and still have something to be cleaned up."""
        for name in names:
            key = join_key(namespace, name)
            gang = self._finder.outline(namespace, name)
            if (gang.opted_in if gang else also_gone) or self._config_maps.by_index(by_gang, key):
                yield key


def _essence(statefulset: StatefulSet) -> object:
    """All that a gang depends on. Most updates of a StatefulSet change only its status."""
    meta = statefulset.metadata
    return statefulset.spec, meta.labels, meta.owner_references, meta.deletion_timestamp
