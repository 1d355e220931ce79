"""The arithmetic of the guard's steps, within what the LeaderWorkerSet's own strategy allows."""

from collections.abc import Callable, Mapping
from datetime import datetime

from lwsctl.inputs.times import later
from lwsctl.rollouts.guard.observe import Group, ObservedSet

_SURGE_PATIENCE_SECONDS = 30


def chosen_canaries(seen: ObservedSet, chosen: tuple[int, ...] | None, wanted: int) -> tuple[int, ...]:
    """The indexes of the groups that try the new revision.

    Those that do so already stay, wherever scaling has left them. A partition reaches the rest only from the top.
    """
    updated = seen.updated
    staying = updated if chosen is None else updated.intersection(chosen)
    others = [index for index in range(seen.leaders.count) if index not in staying]
    others.sort(key=lambda index: (index not in updated, -index))
    return tuple(sorted([*staying, *others[: max(0, wanted - len(staying))]]))


def surge_in_the_way(seen: ObservedSet, now: datetime) -> tuple[list[int], datetime | None]:
    """Surge groups that share the last nodes with the group that they stand in for, so that neither can start.

    Returns those that have done so for long enough to be deleted, and when the next one will have.
    """
    if not any(group.unplaced for index, group in seen.groups.items() if index < seen.replicas):
        return [], None
    due = {}
    for index, group in seen.groups.items():
        pods = list(group.gang.pods.values()) if group.gang else []
        holds_a_node = any(pod.spec.node_name for pod in pods)
        if index >= seen.replicas and group.unplaced and holds_a_node and not group.terminating:
            due[index] = later(pods[0].metadata.creation_timestamp or now, _SURGE_PATIENCE_SECONDS)
    overdue = [index for index, moment in due.items() if moment <= now]
    return overdue, min((moment for moment in due.values() if moment > now), default=None)


def lowered_partition(seen: ObservedSet, partition: int, floor: int, is_current: Callable[[Group], bool]) -> int:
    """How far down to `floor` the partition may go now. A group counts as updated if it `is_current`."""
    count = seen.leaders.count
    partition = min(partition, count)
    present = {index: group for index, group in seen.groups.items() if index < count}
    done = {index for index, group in present.items() if group.ready and is_current(group)}
    under_way = count - partition - sum(index >= partition for index in done)
    staying_ready = sum(group.ready and (index < partition or index in done) for index, group in present.items())
    width = max(1, seen.max_unavailable + count - seen.replicas)
    while partition > floor:
        group = present.get(partition - 1)
        if partition - 1 not in done:
            costs_a_ready_one = group is not None and group.ready
            if under_way >= width or (costs_a_ready_one and staying_ready <= _least_ready(seen)):
                break
            under_way += 1
            staying_ready -= 1 if costs_a_ready_one else 0
        partition -= 1
    # Up to v0.8 the surge groups go as the last ones are due, and a partition that still holds those is never passed.
    if (
        seen.old_release
        and not seen.max_unavailable
        and floor == 0
        and partition <= seen.max_surge
        and partition < count
    ):
        return 0
    return partition


def leaders_to_delete(seen: ObservedSet, unwanted: Mapping[int, Group]) -> list[int]:
    """Every broken one at once, and ready ones, the highest first, as far as they can be spared."""
    standing = {index: group for index, group in unwanted.items() if not group.terminating}
    ready = sorted((index for index, group in standing.items() if group.ready), reverse=True)
    least = _least_ready(seen)
    if seen.old_release and seen.leaders.count == seen.replicas:
        least = min(least, seen.replicas - 1)  # v0.8 has taken the surge group away, and takes one down itself then
    return [index for index in standing if index not in ready] + ready[: max(0, seen.ready - least)]


def _least_ready(seen: ObservedSet) -> int:
    return seen.replicas - (seen.max_unavailable if seen.max_unavailable or seen.max_surge else 1)
