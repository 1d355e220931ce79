"""Lets a drain take one workload's groups a few at a time, each after the last one's replacement is wholly ready."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime

from lwsctl.inputs.times import later
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import EVENTS, PODS
from lwsctl.nodes.moves import in_wave_order, ranks_on
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.verdict import root_cause_first
from lwsctl.wording import some_of
from lwsctl.workloads.finder import GangFinder, list_owners
from lwsctl.workloads.model import Gang

# Long enough for the room of the pods that were evicted to come free, and for a pull to be tried again.
_PATIENCE_SECONDS = 15.0
_MOST_INCARNATIONS = 3
# A group without a readiness probe is ready from its start, even if it is about to crash.
_STEADY_SECONDS = 5.0


class Wave:
    """For one replicated workload. `waiting` are the names of its groups that have pods to evict, in order."""

    def __init__(self, gangs: Sequence[Gang], at_once: int, tell: Callable[[str], None]) -> None:
        first = gangs[0]
        self.namespace, self.workload = first.namespace, first.workload
        self.waiting = [gang.name for gang in in_wave_order(gangs)]
        self.why_waiting = "waiting for its turn"
        self.stopped: str | None = None
        self._members = Scope(first.namespace, first.workload_selector)
        self._wanted = first.applied.shape.gangs if first.applied else 0
        self._at_once = at_once
        self._tell = tell
        self._leaving: set[str] = set()
        self._incarnations: defaultdict[str, set[str]] = defaultdict(set)
        self._ready_since: dict[str, float] = {}
        self._failing_since: float | None = None

    def advance(self, client: Client, drained: Collection[str], now: datetime, moment: float) -> None:
        """Reads the workload's groups, and takes those whose turn has come out of `waiting`."""
        finder = GangFinder.over(list_owners(client, self._members), client.list_all(PODS, self._members))
        gangs = {gang.name: gang for gang in finder.all()}
        steady = self._steady(gangs.values(), drained, now, moment)
        for name in sorted(name for name in self._leaving & steady if not ranks_on(gangs[name], drained)):
            self._leaving.remove(name)
            self._tell(f"gang {self.namespace}/{name} is ready again; {len(self.waiting)} of {self.workload} to go")
        for name in [name for name in self.waiting if name not in gangs or not gangs[name].ready]:
            self._begin(name)

        expected = max(len(gangs), self._wanted)
        serving = len(steady - self._leaving)
        for name in self.waiting[: max(0, self._at_once - (expected - serving))]:
            self._begin(name)
        if self.waiting:
            self._mind(client, [gang for gang in gangs.values() if gang.name not in steady], drained, now, moment)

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
        self.why_waiting = f"waiting for {some_of([gang.name for gang in down]) or 'another group'} to be ready{said}"

        is_failing = worst is not None and worst.failing and not any(pod.metadata.terminating for pod in pods)
        self._failing_since = (self._failing_since or moment) if is_failing else None
        looping = next((name for name, seen in self._incarnations.items() if len(seen) > _MOST_INCARNATIONS), None)
        if looping:
            self.stopped = (
                f"left running, since group {looping} keeps restarting; lwsctl diagnose {self.workload} says why"
            )
        elif worst and self._failing_since and moment - self._failing_since >= _PATIENCE_SECONDS:
            self.stopped = f"left running, since group {worst.gang} does not come up{said}"
