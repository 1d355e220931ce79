"""Hands out room to waiting gangs.

One thread decides for all, and it makes no request, so no namespace can hold it up.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from lwsctl.capacity.fit import Placement
from lwsctl.capacity.needs import Footprint
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import Shortfall
from lwsctl.capacity.usage import Usage, holds_room
from lwsctl.gangs import keys
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.placement.demands import has_node, member_needs
from lwsctl.gangs.placement.order import PlacementRequest, serve_in_order
from lwsctl.gangs.placement.plan import pinned_node, stored_plan
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.kube.types.meta import join_key, split_key
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.store import Lister
from lwsctl.workloads.finder import GangFinder

ALL = "all"
_PACE_SECONDS = 0.25


def _by_having_a_plan(pod: Pod) -> Iterable[str]:
    return (ALL,) if keys.PLAN in pod.metadata.annotations else ()


class Planner:
    """Gang workers call `ask` and `withdraw`. A promise counts as used room from the moment it is made.

    `start_counting` is called once, when the first gang asks, so that a cluster that places nothing keeps no sums.
    `wake_planner` and `wake_gang` put a key on their controller's queue.
    """

    def __init__(
        self,
        finder: GangFinder,
        pods: Lister[Pod],
        nodes: Lister[Node],
        start_counting: Callable[[], Usage],
        accelerators: Accelerators,
        *,
        wake_planner: Callable[[str], None],
        wake_gang: Callable[[str], None],
        sees_all_pods: bool = True,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._wake_planner = wake_planner
        self._wake_gang = wake_gang
        self._finder = finder
        self._pods = pods
        self._nodes = nodes
        self._usage = cache(start_counting)
        self._accelerators = accelerators
        self._sees_all_pods = sees_all_pods
        self._clock = clock
        self._lock = threading.Lock()
        self._counting = threading.Lock()
        self._waiting: dict[str, PlacementRequest] = {}
        self._answers: dict[str, tuple[PlacementRequest, Placement | Shortfall]] = {}
        self._next_pass = 0.0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def ask(self, request: PlacementRequest) -> Placement | Shortfall | None:
        """None until it has been decided. The gang is woken when it has, and again when the answer changes."""
        with self._lock:
            asked, answer = self._answers.get(request.key, (None, None))
            if asked and (asked.owner, asked.demand.members) == (request.owner, request.demand.members):
                if isinstance(answer, Placement) or asked == request:
                    return answer
            elif asked:
                del self._answers[request.key]
            is_new = self._waiting.get(request.key) != request
            self._waiting[request.key] = request
        if is_new:
            self._wake_planner(ALL)
        return None

    def withdraw(self, key: str) -> None:
        """The gang wants nothing more, or will ask afresh."""
        with self._lock:
            had_a_claim = key in self._waiting or key in self._answers
            self._waiting.pop(key, None)
            self._answers.pop(key, None)
        if had_a_claim and self._waiting:
            self._wake_planner(ALL)

    def room_on(self, node_names: Iterable[str]) -> Room:
        """Going by pods alone, whatever has been promised."""
        with self._counting:
            held = self._usage().held()
        return Room(filter(None, (self._nodes.get("", name) for name in node_names)), held)

    def pod_keys(self, change: Change[Pod]) -> Iterable[str]:
        old, new = change.old, change.new
        if not (self._waiting and old):
            return ()
        plan_ended = keys.PLAN in old.metadata.annotations and not (
            new and new.active and keys.PLAN in new.metadata.annotations
        )
        freed = holds_room(old) and (new is None or not holds_room(new) or _was_resized(old, new))
        return (ALL,) if plan_ended or freed else ()

    def node_keys(self, change: Change[Node]) -> Iterable[str]:
        """A heartbeat changes nothing that matters here."""
        essences = [(node.metadata.labels, node.spec, node.status.allocatable, node.readiness) for node in change.sides]
        return (ALL,) if self._waiting and (len(essences) == 1 or essences[0] != essences[1]) else ()

    def sync_placement(self, _key: str) -> RequeueAfter | None:
        if (early := self._next_pass - self._clock.monotonic()) > 0:
            return RequeueAfter(early)
        with self._lock:
            waiting, answers = dict(self._waiting), dict(self._answers)
        if not waiting:
            return None
        now = self._clock.now()
        # Promises are read before the sums. A pod that is bound in between counts twice, and never not at all.
        promised = self._promised(answers, waiting)
        with self._counting:
            room = Room(self._nodes.list(), self._usage().held(), sees_all_pods=self._sees_all_pods)
        for node, footprint in promised:
            room.take(node, footprint)
        for key, result in serve_in_order(room, waiting.values(), now, self._accelerators).items():
            self._answer(waiting[key], result)
        self._next_pass = self._clock.monotonic() + _PACE_SECONDS
        impatient_at = min(
            (each.patient_until for each in self._waiting.copy().values() if each.patient_until > now), default=None
        )
        return RequeueAfter((impatient_at - now).total_seconds()) if impatient_at else None

    def _promised(
        self,
        answers: Mapping[str, tuple[PlacementRequest, Placement | Shortfall]],
        waiting: Mapping[str, PlacementRequest],
    ) -> list[tuple[str, Footprint]]:
        """The room of members that have no node yet: by this process's promises, by stored plans, and by pins."""
        carriers = self._pods.by_index(_by_having_a_plan, ALL)
        planned = {join_key(pod.metadata.namespace, name) for pod in carriers for name in self._finder.names_for(pod)}
        found = []
        for key in planned | answers.keys() | waiting.keys():
            if (gang := self._finder.find(*split_key(key))) is None:
                continue
            stored, (asked, answer) = stored_plan(gang), answers.get(key, (None, None))
            nodes = dict(stored[1].nodes) if stored else {}
            if isinstance(answer, Placement) and asked and asked.owner == gang.owner.uid:
                nodes |= answer.nodes
            for rank, _ in waiting[key].demand.members if key in waiting else ():
                nodes.pop(rank, None)  # it is being planned afresh
            nodes |= {
                rank: pin
                for rank, pod in gang.pods.items()
                if pod.active and not is_gated(pod) and (pin := pinned_node(pod))
            }
            found += [
                (node, member_needs(gang, rank).footprint)
                for rank, node in nodes.items()
                if 0 <= rank < gang.size and not has_node(gang, rank)
            ]
        return found

    def _answer(self, request: PlacementRequest, result: Placement | Shortfall) -> None:
        with self._lock:
            if self._waiting.get(request.key) != request:
                return
            asked, before = self._answers.get(request.key, (None, None))
            if isinstance(result, Placement):
                del self._waiting[request.key]
            elif asked == request and isinstance(before, Shortfall) and before.shortage is result.shortage:
                return  # its numbers change with every pod in the cluster, and each would be an Event
            self._answers[request.key] = (request, result)
        self._wake_gang(request.key)


def _was_resized(old: Pod, new: Pod) -> bool:
    def allocated(pod: Pod) -> list[object]:
        return [each.allocated_resources for each in pod.status.container_statuses]

    return old.spec.containers != new.spec.containers or (any(allocated(old)) and allocated(old) != allocated(new))
