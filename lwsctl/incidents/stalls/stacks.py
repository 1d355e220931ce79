"""Which rank holds a stalled gang up. It is pure. Stacks locate a hang, but cannot show that there is one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lwsctl.incidents.logs.ranks import odd_one_out
from lwsctl.incidents.stalls.dumps import Collected, Frame, Process
from lwsctl.wording import brief, some_of

_SHOWN_FRAMES = 4
_MOST_GROUPS = 12
# A collective's own name is this near the top, under its wrappers.
_FRAMES_OF_A_CALL = 3

_COLLECTIVE = re.compile(
    r"(?:^|[._])(?:all_?reduce|all_?gather\w*|reduce_scatter\w*|all_to_all\w*|broadcast\w*|(?:monitored_)?barrier)$"
)
_BETWEEN_TWO_RANKS = ("send", "recv", "isend", "irecv", "batch_isend_irecv")
_OF_AN_ENGINE_WORKER = re.compile(r"(?:^|\.)(?:worker_busy_loop|worker_main|run_scheduler_process|event_loop_\w+)$")
# An idle worker of vLLM spins if its engine is in the same pod, and polls if not.
_AWAITS_WORK = "dequeue"
_FRAMES_OF_A_WAIT = 7

Stack = tuple[Frame, ...]


@dataclass(frozen=True)
class StackVerdict:
    """`groups` has a line for each place, with the ranks that stand there."""

    rank: int | None
    why: str
    groups: tuple[str, ...]


def judge_stacks(members: Mapping[int, Collected], hosts: Mapping[str, int] = {}, size: int = 0) -> StackVerdict:
    """`hosts` has the rank of each address and name. Unless all `size` ranks were read, none is called odd."""
    groups = tuple(_grouped(members))
    stopped = [rank for rank, member in members.items() if _is_stopped(member)]
    if len(stopped) == 1:
        return StackVerdict(stopped[0], "one of its processes is stopped", groups)
    if len(accused := _accused_by_nccl(members, hosts)) == 1:
        return StackVerdict(min(accused), "NCCL calls it missing, or behind the others", groups)
    if stopped:
        return StackVerdict(None, f"{len(stopped)} ranks have a process that is stopped", groups)
    read = {rank: member for rank, member in members.items() if member.has_stacks}
    if len(read) < (expected := max(size, len(members))):
        return StackVerdict(None, f"the stacks of {expected - len(read)} of {expected} ranks could not be read", groups)
    at_first, at_last = (_standing_apart(_working_stacks(read, look)) for look in (0, -1))
    if at_last and at_last == at_first:
        return StackVerdict(at_last[0], f"it alone stays in {brief(some_of(at_last[1]))}", groups)
    return StackVerdict(None, "no rank stands apart from all the others", groups)


def _is_stopped(member: Collected) -> bool:
    return bool(member.looks) and all(any(process.state == "T" for process in look) for look in member.looks)


def _working_stacks(members: Mapping[int, Collected], look: int) -> dict[int, list[Stack]]:
    """Without the processes that only some ranks have: API servers, launchers and helpers."""
    stacks = {rank: [process.main_stack for process in member.looks[look]] for rank, member in members.items()}
    everyone_s = [stack for own in stacks.values() for stack in own]
    if any(map(_is_an_engine_worker, everyone_s)):
        return {rank: list(filter(_is_an_engine_worker, own)) for rank, own in stacks.items()}
    callers = {_function(frame) for stack in everyone_s if _is_in_a_collective(stack) for frame in stack}

    def is_like_those_that_wait(stack: Stack) -> bool:
        return bool(stack) and (not callers or not callers.isdisjoint(map(_function, stack)))

    return {rank: list(filter(is_like_those_that_wait, own)) for rank, own in stacks.items()}


def _standing_apart(stacks: Mapping[int, Sequence[Stack]]) -> tuple[int, list[str]] | None:
    """The rank, and the functions in which it alone stands."""
    working = {rank: own for rank, own in stacks.items() if own}
    places = {rank: frozenset(map(_place, own)) for rank, own in working.items()}
    rank = _only_one_outside_collectives(working)
    rank = odd_one_out(places) if rank is None else rank
    if rank is None:
        return None
    shared = frozenset().union(*(place for other, place in places.items() if other != rank))
    return rank, sorted(places[rank] - shared or places[rank])


def _only_one_outside_collectives(stacks: Mapping[int, Sequence[Stack]]) -> int | None:
    """The one rank that has fewer processes waiting than each of the others, which all have as many."""
    waiting = {rank: sum(map(_is_in_a_collective, own)) for rank, own in stacks.items()}
    ranks_by_count = Counter(waiting.values())
    if len(ranks_by_count) != 2 or ranks_by_count[fewest := min(ranks_by_count)] != 1:
        return None
    rank = next(rank for rank, count in waiting.items() if count == fewest)
    return rank if len(stacks[rank]) > fewest else None


def _is_in_a_collective(stack: Stack) -> bool:
    top = stack[:_FRAMES_OF_A_CALL]
    is_of_torch = any((frame.short_filename or "").endswith("distributed_c10d.py") for frame in top)
    is_named_so = any(_COLLECTIVE.search(frame.name) for frame in top)
    return is_of_torch or is_named_so or (bool(top) and top[0].name in _BETWEEN_TWO_RANKS)


def _is_an_engine_worker(stack: Stack) -> bool:
    return any(_OF_AN_ENGINE_WORKER.search(frame.name) for frame in stack)


def _function(frame: Frame) -> tuple[str, str | None]:
    return frame.name, frame.short_filename


def _place(stack: Stack) -> str:
    """By function, since the line of a rank that spins moves."""
    waits = (frame.name for frame in stack[:_FRAMES_OF_A_WAIT] if frame.name.endswith(_AWAITS_WORK))
    return next(waits, stack[0].name)


def _grouped(members: Mapping[int, Collected]) -> Iterator[str]:
    ranks: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for rank, member in sorted(members.items()):
        processes = member.looks[-1] if member.looks else ()
        relevant = [
            process for process in processes if _is_an_engine_worker(process.main_stack) or process.state == "T"
        ]
        for process in relevant or processes or (Process(),):
            stack = " < ".join(frame.name for frame in process.main_stack[:_SHOWN_FRAMES]) or "no Python stack"
            ranks[brief(stack, 300) + (" (stopped)" if process.state == "T" else "")][str(rank)] = None
    for stack, own in sorted(ranks.items(), key=lambda item: len(item[1]))[:_MOST_GROUPS]:
        yield f"rank{'s' * (len(own) > 1)} {some_of(list(own), 8)}: {stack}"


def _accused_by_nccl(members: Mapping[int, Collected], hosts: Mapping[str, int]) -> set[int]:
    """Ranks that run differ for a moment, so a host counts only if every look of a member accuses it."""
    owners = Counter(address for member in members.values() for address in member.addresses)
    own = {address: rank for rank, member in members.items() for address in member.addresses if owners[address] == 1}
    ranks = own | dict(hosts)
    views = (member.lagging for member in members.values() if len(member.lagging) > 1)
    accused = {host for looks in views for host in set.intersection(*map(set, looks))}
    return {ranks[host] for host in accused} if accused <= ranks.keys() else set()
