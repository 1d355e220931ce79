"""Lets a drain take one workload's groups a few at a time, each after the last one's replacement is wholly ready."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime

from lwsctl.inputs.times import later
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import EVENTS, PODS
from lwsctl.kube.types.meta import join_key
from lwsctl.nodes.drain_plan import move_now
from lwsctl.nodes.moves import Prospect, in_wave_order, ranks_on
from lwsctl.nodes.turns import NoLease, Turns
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.verdict import root_cause_first
from lwsctl.wording import some_of
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import ServerObjects
from lwsctl.workloads.owner import Placeable
from lwsctl.workloads.registry import essential_resources

# Long enough for the room of the pods that were evicted to come free, and for a pull to be tried again.
_PATIENCE_SECONDS = 15.0
_MOST_INCARNATIONS = 3
# A group without a readiness probe is ready from its start, even if it is about to crash.
_STEADY_SECONDS = 5.0


class Wave:
    """For gangs that stand in for each other. `waiting` are the names of those that have pods to evict, in order.

    Those that are `unplaceable` are known to have nowhere to go, and the caller has accepted that.
    """

    def __init__(
        self,
        gangs: Sequence[Gang],
        at_once: int,
        unplaceable: Collection[str],
        turns: Turns,
        tell: Callable[[str], None],
    ) -> None:
        first = gangs[0]
        self.namespace, self.workload = first.namespace, first.workload_name
        self.waiting = [gang.name for gang in in_wave_order(gangs)]
        self.why_waiting = "waiting for its turn"
        self.stopped: str | None = None
        self.expected_back: set[str] = set()
        self._first = first
        self._wanted = first.workload.shape.gangs if first.workload else 0
        self._at_once, self._unplaceable = at_once, unplaceable
        self._turns, self._tell = turns, tell
        self._leaving: set[str] = set()
        self._incarnations: defaultdict[str, set[str]] = defaultdict(set)
        self._ready_since: dict[str, float] = {}
        self._failing_since: float | None = None
        self._crowded_since: float | None = None

    @property
    def is_over(self) -> bool:
        return bool(self.stopped) or not (self.waiting or self.expected_back)

    def advance(self, client: Client, drained: Collection[str], now: datetime, moment: float) -> None:
        """Reads the workload's groups, and takes those whose turn has come out of `waiting`."""
        self._turns.refresh()
        members = Scope(self.namespace, self._first.selector)
        finder = GangFinder(ServerObjects(client.list_all, members).require(*essential_resources(), PODS), Placeable)
        gangs = {gang.name: gang for gang in finder.all() if gang.pool == self._first.pool}
        steady, expected = self._steady(gangs.values(), drained, now, moment), self._wanted or len(gangs)
        for name in sorted(self._leaving):
            is_replaced = name not in gangs and len(steady | self._leaving) > expected
            if is_replaced or (name in steady and not ranks_on(gangs[name], drained)):
                self._end(name)
        for name in [name for name in self.waiting if name not in gangs or not gangs[name].ready]:
            self._begin(name)

        moved_by_others = {turn.gang for turn in self._turns.of_others}
        serving = sum(gangs[name].key not in moved_by_others for name in steady - self._leaving)
        due = self.waiting[: max(0, self._at_once - max(0, expected - serving))]
        if not self.is_over:
            self._mind(client, [gang for gang in gangs.values() if gang.name not in steady], drained, now, moment)
        if self.stopped:
            return
        for name in due:
            if not self._take_turn(client, gangs[name], drained, moment):
                break

    def _take_turn(self, client: Client, gang: Gang, drained: Collection[str], moment: float) -> bool:
        promised = self._turns.promised
        move = move_now(client, gang, drained, promised)
        if move.prospect is Prospect.NOWHERE and gang.key not in self._unplaceable:
            self.why_waiting = f"waiting for room: gang {gang.name} {move.where}"
            # What is promised may be counted twice, once its pods have their nodes.
            self._crowded_since = None if promised else self._crowded_since or moment
            if self._crowded_since and moment - self._crowded_since >= _PATIENCE_SECONDS:
                self.stopped = f"left running, since gang {gang.name} now has nowhere to go: it {move.where}"
            return False
        try:
            if not self._turns.claim(gang.key, move.spots):
                return False
        except NoLease as error:
            self.stopped = f"left running, since {error}"
            return False
        self._crowded_since = None
        self._begin(gang.name)
        if move.prospect is not Prospect.NOWHERE:
            self.expected_back.add(gang.name)
        return True

    def _end(self, name: str) -> None:
        self._leaving.remove(name)
        self.expected_back.discard(name)
        self._turns.end(join_key(self.namespace, name))
        self._tell(f"gang {self.namespace}/{name} is ready again; {len(self.waiting)} of {self.workload} to go")

    def _steady(self, gangs: Iterable[Gang], drained: Collection[str], now: datetime, moment: float) -> set[str]:
        """The groups that are ready and, unless they are yet to move, have been for a while."""
        ready = [gang for gang in gangs if gang.ready]
        self._ready_since = {gang.owner.uid: self._ready_since.get(gang.owner.uid, moment) for gang in ready}
        return {
            gang.name
            for gang in ready
            if ranks_on(gang, drained)
            or moment - self._ready_since[gang.owner.uid] >= _STEADY_SECONDS
            or (gang.name not in self._leaving and now >= later(gang.ready_since or now, _STEADY_SECONDS))
        }

    def _begin(self, name: str) -> None:
        self.waiting.remove(name)
        self._leaving.add(name)
        self._tell(f"gang {self.namespace}/{name} is moving")

    def _mind(
        self, client: Client, down: Sequence[Gang], drained: Collection[str], now: datetime, moment: float
    ) -> None:
        """Stops the wave once a group that it waits for shows that it will not come up."""
        for gang in down:
            if gang.leader and not ranks_on(gang, drained):
                self._incarnations[gang.name].add(gang.leader.metadata.uid)
        pods = [pod for gang in down for pod in gang.pods.values()]
        unready = [pod for pod in pods if pod.active and not pod.ready]
        about_pods = Scope(self.namespace, fields="involvedObject.kind=Pod")
        events = try_listing(lambda: client.list_all(EVENTS, about_pods)).items if unready else []
        worst = min((diagnose(pod, events, now) for pod in unready), key=root_cause_first, default=None)
        said = f" ({worst.cause}: pod {worst.pod}: {worst.summary})" if worst else ""
        self.why_waiting = f"waiting for {some_of([gang.name for gang in down]) or 'another gang'} to be ready{said}"

        is_failing = worst is not None and worst.failing and not any(pod.metadata.terminating for pod in pods)
        self._failing_since = (self._failing_since or moment) if is_failing else None
        looping = next((name for name, seen in self._incarnations.items() if len(seen) > _MOST_INCARNATIONS), None)
        if looping:
            self.stopped = (
                f"left running, since gang {looping} keeps restarting; lwsctl diagnose {self.workload} says why"
            )
        elif worst and self._failing_since and moment - self._failing_since >= _PATIENCE_SECONDS:
            self.stopped = f"left running, since gang {worst.gang} does not come up{said}"
