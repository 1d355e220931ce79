"""Which rank holds a stalled gang up. It is pure. Stacks locate a hang, but cannot show that there is one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from lwsctl.errors import InputError
from lwsctl.incidents.logs.culprit import odd_one_out
from lwsctl.kube.decoding import UNDECODABLE
from lwsctl.wording import brief, some_of

_SHOWN_FRAMES = 4
_MOST_GROUPS = 12


class Frame(msgspec.Struct, frozen=True):
    name: str = ""
    short_filename: str | None = None
    line: int = 0


class Thread(msgspec.Struct, frozen=True):
    """As `py-spy dump --json` gives it, the innermost frame first. Local variables are never read."""

    pid: int = 0
    thread_name: str | None = None
    os_thread_id: int | None = None
    frames: tuple[Frame, ...] = ()


class Process(msgspec.Struct, frozen=True):
    """`state` is the letter in /proc."""

    pid: int = 0
    state: str = ""
    threads: tuple[Thread, ...] = ()

    @property
    def main_stack(self) -> tuple[Frame, ...]:
        mains = (each for each in self.threads if each.thread_name == "MainThread" or each.os_thread_id == each.pid)
        return next((each.frames for each in mains), ())


class Collected(msgspec.Struct, frozen=True):
    """What the collector prints for one member: two `looks` a moment apart, and NCCL's status at each."""

    looks: tuple[tuple[Process, ...], ...] = ()
    nccl: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class StackVerdict:
    """`groups` has a line for each place, with the ranks that stand there."""

    rank: int | None
    why: str
    groups: tuple[str, ...]


def read_dump(text: str) -> Collected:
    """Of the collector, or of `py-spy dump --json`."""
    try:
        found: Collected | tuple[Thread, ...] = msgspec.json.decode(text, type=Collected | tuple[Thread, ...])
    except UNDECODABLE:
        raise InputError("not the output of py-spy dump --json, or of lwsctl's collector") from None
    if isinstance(found, Collected):
        return found
    pids = dict.fromkeys(thread.pid for thread in found)
    return Collected((tuple(Process(pid, "", tuple(it for it in found if it.pid == pid)) for pid in pids),))


def judge_stacks(members: Mapping[int, Collected], hosts: Mapping[str, int] = {}, size: int = 0) -> StackVerdict:
    """`hosts` has the rank of each address and name. Unless all `size` ranks were read, none is called odd."""
    places = {rank: _place(each.looks[-1]) for rank, each in members.items() if each.looks}
    groups = tuple(_grouped(members))
    stopped = [rank for rank, each in members.items() if _is_stopped(each)]
    if len(stopped) == 1:
        return StackVerdict(stopped[0], "one of its processes is stopped", groups)
    if len(accused := _accused_by_nccl(members, hosts)) == 1:
        return StackVerdict(min(accused), "NCCL calls it missing, or behind the others", groups)
    odd = odd_one_out(places) if not stopped and len(places) >= size and all(places.values()) else None
    if odd is not None and len({_place(look) for look in members[odd].looks}) == 1:
        return StackVerdict(odd, f"it alone stays in {brief(some_of(_alone_in(odd, places)))}", groups)
    return StackVerdict(None, "no rank stands apart from all the others", groups)


def _is_stopped(member: Collected) -> bool:
    return bool(member.looks) and all(any(process.state == "T" for process in look) for look in member.looks)


def _place(look: tuple[Process, ...]) -> frozenset[str]:
    """By function, since the line of a rank that spins moves."""
    return frozenset(process.main_stack[0].name for process in look if process.main_stack)


def _alone_in(rank: int, places: Mapping[int, frozenset[str]]) -> list[str]:
    shared = next(place for other, place in places.items() if other != rank)
    return sorted(places[rank] - shared or places[rank])


def _grouped(members: Mapping[int, Collected]) -> Iterator[str]:
    ranks: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for rank, member in sorted(members.items()):
        processes = member.looks[-1] if member.looks else ()
        for process in processes or (Process(),):
            stack = " < ".join(frame.name for frame in process.main_stack[:_SHOWN_FRAMES]) or "no Python stack"
            ranks[brief(stack, 300) + (" (stopped)" if process.state == "T" else "")][str(rank)] = None
    for stack, own in sorted(ranks.items(), key=lambda item: len(item[1]))[:_MOST_GROUPS]:
        yield f"rank{'s' * (len(own) > 1)} {some_of(list(own), 8)}: {stack}"


def _accused_by_nccl(members: Mapping[int, Collected], hosts: Mapping[str, int]) -> set[int]:
    """Ranks that run differ for a moment, so a host counts only if every look accuses it."""
    for member in members.values():
        try:
            accused = [set(_lagging_hosts(status)) for status in member.nccl]
        except (TypeError, KeyError, AttributeError, ValueError):
            continue
        if len(accused) > 1 and (lasting := set.intersection(*accused)):
            return {hosts[host] for host in lasting if host in hosts}
    return set()


def _lagging_hosts(status: Mapping[str, Any]) -> Iterator[str]:
    for communicator in status.get("communicators", ()):
        yield from (rank["host"] for rank in communicator.get("missing_ranks", ()))
        done = [
            (sum(rank.get("collective_counts", {}).values()), rank["host"]) for rank in communicator.get("ranks", ())
        ]
        usual = Counter(count for count, _ in done).most_common(1)
        yield from (host for count, host in done if count < usual[0][0])
