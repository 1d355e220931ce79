"""Tells the owner of a workload, in a Warning Event, of each key of lwsctl's on it that has no effect."""

from collections.abc import Iterable
from typing import Any

from lwsctl.caches import Caches
from lwsctl.runtime.config_warnings import WarningReporter
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.manager import Manager
from lwsctl.workloads.misplaced import ineffective_keys
from lwsctl.workloads.registry import workload_in


def add_key_check(manager: Manager, caches: Caches) -> None:
    reporter = WarningReporter(manager.recorder)

    def keys_of(change: Change[Any]) -> Iterable[str]:
        return {workload.key for workload in map(workload_in, change.sides) if workload and ineffective_keys(workload)}

    def check(key: str) -> None:
        namespace, _, name = key.partition("/")
        obj = caches.finder.workload_object(namespace, name)
        if obj and (workload := workload_in(obj)):
            reporter.report(key, workload.reference, ineffective_keys(workload))
        else:
            reporter.forget(key)

    controller = manager.controller("keys", check)
    controller.needs(caches.pods)
    for informer in caches.owners:
        controller.watch(informer, keys_of)
