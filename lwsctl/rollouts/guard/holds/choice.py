"""Which hold a workload gets."""

from dataclasses import replace

from lwsctl.rollouts.guard.holds.gate import GateHold
from lwsctl.rollouts.guard.holds.hold import Hold
from lwsctl.rollouts.guard.holds.partition import PartitionHold, allows_partition
from lwsctl.rollouts.guard.workload import GuardedWorkload


def hold_on(guarded: GuardedWorkload) -> Hold:
    return PartitionHold(guarded) if allows_partition(guarded) else GateHold(guarded)


def outgrown_hold(guarded: GuardedWorkload) -> Hold | None:
    """The partition that is still held on a workload which has since been given an owner."""
    if not (guarded.is_owned and allows_partition(bare := replace(guarded, is_owned=False, record=None))):
        return None
    hold = PartitionHold(bare)
    return hold if hold.holds_partition else None
