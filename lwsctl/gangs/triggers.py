"""Which gangs a change in the cluster concerns. Anything else must wake no worker."""

from collections.abc import Iterable, Iterator

import msgspec

from lwsctl.gangs import keys
from lwsctl.gangs.admission.gate import belongs_to_no_gang, is_gated
from lwsctl.gangs.children import by_gang
from lwsctl.gangs.membership import GangFinder, lws_opts_in, makes_leaders
from lwsctl.gangs.sync import GangCaches
from lwsctl.hardware.nics import nic_entries
from lwsctl.kube.types.meta import Object, join_key
from lwsctl.kube.types.objects import StatefulSet, UpdateStrategy
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.labels import leaders_by_lws
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.pods.identity import by_node
from lwsctl.pods.labels import pod_opts_in
from lwsctl.runtime.handlers import Change


def stray_keys(change: Change[Pod]) -> Iterable[str]:
    pod = change.new
    return (pod.metadata.key,) if pod and is_gated(pod) and belongs_to_no_gang(pod) else ()


class GangTriggers:
    """Each method maps a change of one resource to gang keys."""

    def __init__(self, caches: GangCaches, nic_prefixes: tuple[str, ...]) -> None:
        self._caches = caches
        self._finder = GangFinder(caches.statefulsets, caches.pods, caches.leader_worker_sets)
        self._nic_prefixes = nic_prefixes

    def pod(self, change: Change[Pod]) -> Iterable[str]:
        pod = change.sides[-1]
        names = self._finder.names_for(pod)
        if change.old and change.new and _place(change.old) != _place(change.new):
            names |= self._finder.names_for(change.old)
        return self._ours(pod.metadata.namespace, names, regardless=pod_opts_in(pod) or _is_owed_something(pod))

    def statefulset(self, change: Change[StatefulSet]) -> Iterable[str]:
        if change.old and change.new and _essence(change.old) == _essence(change.new):
            return ()
        statefulset = change.sides[-1]
        pods = self._finder.pods_of(statefulset)
        names = [pod.metadata.name for pod in pods] if makes_leaders(statefulset) else [statefulset.metadata.name]
        regardless = change.new is None or any(map(_is_owed_something, pods))
        return self._ours(statefulset.metadata.namespace, names, regardless=regardless)

    def leader_worker_set(self, change: Change[LeaderWorkerSet]) -> Iterable[str]:
        old, new = change.old, change.new
        if old and new and _lws_essence(old) == _lws_essence(new):
            return ()
        meta = change.sides[0].metadata
        leaders = self._caches.pods.by_index(leaders_by_lws, meta.key)
        return self._ours(meta.namespace, (leader.metadata.name for leader in leaders))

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


def _essence(statefulset: StatefulSet) -> object:
    """All that a gang depends on. Most updates of a StatefulSet change only its status."""
    meta = statefulset.metadata
    return (
        msgspec.structs.replace(statefulset.spec, update_strategy=UpdateStrategy()),
        meta.labels,
        meta.owner_references,
        meta.deletion_timestamp,
    )


def _lws_essence(lws: LeaderWorkerSet) -> object:
    """Without the partition and the guard's notes, which change at each step of a rollout."""
    spec = lws.spec
    return spec.startup_policy, spec.leader_worker_template, lws.exclusive_topology, lws_opts_in(lws)
