"""Judges a gang whose ranks all write to their launcher's log. It is pure."""

from collections.abc import Mapping
from dataclasses import replace

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.logs.verdict import LogVerdict
from lwsctl.incidents.postmortem import SavedLogs, judge_logs
from lwsctl.kube.types.pod import Pod


def judge_relayed(relayed: SavedLogs, workers: Mapping[int, Pod], accelerators: Accelerators) -> LogVerdict:
    """As `lwsctl postmortem` would, with each process counted to the pod that it ran in."""
    verdict = judge_logs(relayed, {}, {}, None, stalled=False)
    ranks = _by_host(relayed, workers) if relayed.names else _by_task(relayed, workers, accelerators)
    if ranks is None:
        return replace(verdict, rank=None, certain=False)
    evidence = tuple(block._replace(rank=ranks[block.rank]) for block in verdict.evidence if block.rank in ranks)
    return replace(verdict, rank=ranks.get(verdict.rank) if verdict.rank is not None else None, evidence=evidence)


def _by_host(relayed: SavedLogs, workers: Mapping[int, Pod]) -> dict[int, int] | None:
    hosts = {
        host: rank
        for rank, pod in workers.items()
        for host in (pod.metadata.name, pod.spec.hostname, pod.status.pod_ip)
    }
    found = {source: hosts.get(name, hosts.get(name.partition(".")[0])) for source, name in relayed.names.items()}
    known = {source: rank for source, rank in found.items() if rank is not None}
    return known if len(known) == len(found) else None


def _by_task(relayed: SavedLogs, workers: Mapping[int, Pod], accelerators: Accelerators) -> dict[int, int] | None:
    """A pod runs one task, or one for each accelerator. None if the tasks that have spoken do not tell which."""
    devices = max([1, *(accelerators.held_by(pod.spec) for pod in workers.values())])
    tasks = set(relayed.scans)
    if tasks == set(workers):
        slots = 1
    elif devices == 1 or max(tasks, default=0) >= len(workers):
        slots = devices
    else:
        return None
    ranks = {task: task // slots for task in tasks}
    return ranks if set(ranks.values()) <= workers.keys() else None
