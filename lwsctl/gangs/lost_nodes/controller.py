"""Joins the replacing of pods on lost nodes to a Manager."""

from collections.abc import Iterable
from typing import Any

from lwsctl.caches import Caches
from lwsctl.gangs.lost_nodes.replacing import LOST_AT, Replacer
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod, by_node
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.manager import Manager
from lwsctl.workloads.labels import replaces_lost_pods


def add_replacing(manager: Manager, caches: Caches) -> None:
    def keys_on(nodes: Iterable[Node]) -> list[str]:
        silent = (node for node in nodes if node.silent_since)
        return [pod.metadata.key for node in silent for pod in caches.pods.lister.by_index(by_node, node.name)]

    def of_a_new_wish(change: Change[Any]) -> Iterable[str]:
        had, has = (side is not None and replaces_lost_pods(side.metadata) for side in (change.old, change.new))
        return keys_on(caches.nodes.lister.list()) if has and not had else ()

    def of_a_marked_pod(change: Change[Pod]) -> Iterable[str]:
        meta = change.sides[-1].metadata
        return (meta.key,) if LOST_AT in meta.annotations else ()

    replacer = Replacer(manager.client, caches.finder, manager.recorder, REAL_CLOCK)
    controller = manager.controller("lost-nodes", replacer.sync, workers=4)
    controller.watch(caches.nodes, lambda change: keys_on(change.sides))
    controller.watch(caches.pods, of_a_marked_pod)
    for owner in caches.owners:
        controller.watch(owner, of_a_new_wish, replay=False)
