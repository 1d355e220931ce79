"""How far the stand-in lets a rolling update go. It is pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class GroupState(NamedTuple):
    ready: bool
    updated: bool


@dataclass(frozen=True)
class Limits:
    replicas: int
    surge: int
    unavailable: int


def group_count(limits: Limits, groups: Sequence[GroupState]) -> int:
    """Surge groups stand while there is work left, and go as the last regular ones are replaced."""
    left = limits.replicas - sum(group_state.ready and group_state.updated for group_state in groups[: limits.replicas])
    return limits.replicas + (limits.surge if left > limits.surge else max(0, left - limits.unavailable))


def lowest_to_update(limits: Limits, groups: Sequence[GroupState]) -> int:
    """The update walks down from the top. Unready groups further down use up what may be unavailable."""
    frontier = len(groups)
    while frontier and all(groups[frontier - 1]):
        frontier -= 1
    reach = max(0, frontier - limits.unavailable - (len(groups) - limits.replicas))
    lowest = reach + sum(not group_state.ready for group_state in groups[:reach])
    # Replacing a group that is down already, or is updated, costs nothing.
    for index in range(min(lowest, len(groups) - 1), reach - 1, -1):
        if groups[index].ready and not groups[index].updated:
            break
        lowest = index
    return lowest
