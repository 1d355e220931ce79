"""Which workloads are recorded, and which will not outlast a crash, for `lwsctl doctor`."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from lwsctl.incidents.scope import EVERY_ACCELERATOR, RECORD_ALL, RecordScope
from lwsctl.install.check import Check
from lwsctl.runtime.election import Lease, leader_for, runs_feature
from lwsctl.wording import counted, some_of
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects


class _Everything:
    def __contains__(self, key: object) -> bool:
        return True


def coverage(objects: Objects, leaders: Sequence[Lease], now: datetime) -> Iterator[Check]:
    def matters(gang: Gang) -> bool:
        return not gang.phase.is_at_rest and (gang.opted_in or EVERY_ACCELERATOR.has_an_accelerator(gang, objects))

    def is_recorded(gang: Gang) -> bool:
        leader = leader_for(leaders, gang.namespace, now)
        if leaders and not (leader and runs_feature(leader, "incidents")):
            return False
        only_opted_in = leader is not None and not runs_feature(leader, RECORD_ALL)
        return RecordScope(only_opted_in=only_opted_in).covers(gang, objects)

    gangs = GangFinder(objects).all(matters, lone=_Everything())
    recorded = {gang.workload_key for gang in gangs if is_recorded(gang)}
    left_out = sorted({gang.workload_key for gang in gangs} - recorded)
    said = f"{counted(len(recorded), 'workload')} {'' if leaders else 'would be '}recorded, {len(left_out)} left out"
    yield Check("recording", "note", f"{said}: {some_of(left_out)}") if left_out else Check("recording", "ok", said)

    workloads = {gang.workload_key: gang.workload for gang in gangs if gang.workload}
    for key, workload in workloads.items():
        if workload.fragility:
            fix = "Give a JobSet failurePolicy.maxRestarts, and a Job a backoffLimit of several times its size."
            yield Check("recording", "note", f"one crash can fail {key} for good: {workload.fragility}", fix)
