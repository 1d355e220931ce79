"""The arithmetic of the guard's steps, within what the LeaderWorkerSet's own strategy allows."""

from collections.abc import Callable, Mapping

from lwsctl.rollouts.guard.observe import Group, ObservedSet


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
