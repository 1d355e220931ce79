"""Hands out room to waiting gangs.

One thread decides for all, and it makes no request, so no namespace can hold it up.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import cache
from itertools import chain
from typing import NamedTuple

from lwsctl.capacity.demand import Placement
from lwsctl.capacity.devices import NO_DEVICES, Devices
from lwsctl.capacity.needs import Needs, needs_of
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import Shortfall
from lwsctl.capacity.usage import Usage, holds_room, node_kept_for
from lwsctl.gangs import keys
from lwsctl.gangs.placement.demands import has_node, member_needs
from lwsctl.gangs.placement.order import PlacementRequest, Spot, serve_in_order
from lwsctl.gangs.placement.plan import stored_plan
from lwsctl.gangs.placement.planner import Offer
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.inputs.times import later
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import join_key, split_key
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.store import Lister
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang

ALL = "all"
_PACE_SECONDS = 0.25
# Longer than any wait that recovery imposes.
_VACATED_SECONDS = 600
# A leader that has not turned ready by then may never.
_PROMISE_SECONDS = 3600
_RECHECK_SECONDS = 5.0


class _Vacancy(NamedTuple):
    """Where a member of a running gang was."""

    pod: Pod
    since: datetime


def _by_having_a_plan(pod: Pod) -> Iterable[str]:
    return (ALL,) if keys.PLAN in pod.metadata.annotations else ()


class Allocator:
    """Room is promised by an offer, in memory, until the gang's worker has stored that as a plan and withdrawn.

    `finder` must show those writes at once. `start_counting` is called when the first gang asks, so that a cluster that
    places nothing keeps no sums. `wake_allocator` and `wake_gang` put a key on their controller's queue.
    """

    def __init__(
        self,
        finder: GangFinder,
        nodes: Lister[Node],
        start_counting: Callable[[], Usage],
        accelerators: Accelerators,
        *,
        wake_allocator: Callable[[str], None],
        wake_gang: Callable[[str], None],
        devices: Callable[[], Devices] = lambda: NO_DEVICES,
        sees_all_pods: bool = True,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self._finder = finder
        self._pods = finder.objects.lister(PODS)
        self._nodes = nodes
        self._usage = cache(start_counting)
        self._accelerators = accelerators
        self._wake_allocator = wake_allocator
        self._wake_gang = wake_gang
        self._devices = devices
        self._sees_all_pods = sees_all_pods
        self._clock = clock
        self._lock = threading.Lock()
        self._counting = threading.Lock()
        self._waiting: dict[str, PlacementRequest] = {}
        self._offers: dict[str, Offer] = {}
        self._nearest: dict[str, tuple[int, datetime]] = {}
        self._running: dict[str, str] = {}  # the workload of each placed gang that has had all its nodes
        self._vacancies: dict[str, dict[str, _Vacancy]] = {}  # by gang, and then by the pod's name
        self._next_pass = 0.0

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def offer_for(self, key: str) -> Offer | None:
        return self._offers.get(key)

    def ask(self, request: PlacementRequest) -> None:
        """In place of any earlier request and its offer. The gang is woken when there is an answer, or another one."""
        with self._lock:
            if self._waiting.get(request.key) == request:
                return
            self._offers.pop(request.key, None)
            self._waiting[request.key] = request
        self._wake_allocator(ALL)

    def withdraw(self, key: str) -> None:
        with self._lock:
            had_a_claim = key in self._waiting or key in self._offers
            self._waiting.pop(key, None)
            self._offers.pop(key, None)
            self._nearest.pop(key, None)
        if had_a_claim:
            self.room_may_be_free()

    def note_running(self, gang: Gang) -> None:
        """From now on, the room that a member leaves is kept for the gang's return."""
        with self._lock:
            self._running[gang.key] = str(gang.workload_name)
            self._vacancies.pop(gang.key, None)

    def note_gone(self, key: str) -> None:
        """It has no pods, or is no longer placed. It may still be between two incarnations."""
        self.withdraw(key)
        with self._lock:
            self._forget_vacancies_if_unwanted(key)
            if key not in self._vacancies:
                self._running.pop(key, None)

    def room_may_be_free(self) -> None:
        if self._waiting:
            self._wake_allocator(ALL)

    def room_on(self, node_names: Iterable[str] | None = None) -> Room:
        """Going by pods alone, whatever has been promised. By default, of every node."""
        with self._counting:
            held = self._usage().held()
        names = node_names or ()
        nodes = (
            self._nodes.list() if node_names is None else filter(None, (self._nodes.get("", name) for name in names))
        )
        return Room(nodes, held, self._devices(), sees_all_pods=self._sees_all_pods)

    def pod_keys(self, change: Change[Pod]) -> Iterable[str]:
        old, new = change.old, change.new
        if old is None:
            return ()
        if self._running and holds_room(old) and not (new and new.active):
            self._note_vacancy(old)
        plan_ended = keys.PLAN in old.metadata.annotations and not (
            new and new.active and keys.PLAN in new.metadata.annotations
        )
        freed = node_kept_for(old) and (
            new is None or node_kept_for(new) != node_kept_for(old) or _was_resized(old, new)
        )
        return (ALL,) if self._waiting and (plan_ended or freed) else ()

    def node_keys(self, change: Change[Node]) -> Iterable[str]:
        """A heartbeat changes nothing that matters here."""
        essences = [(node.metadata.labels, node.spec, node.status.allocatable, node.readiness) for node in change.sides]
        return (ALL,) if self._waiting and (len(essences) == 1 or essences[0] != essences[1]) else ()

    def sync_placement(self, _key: str) -> RequeueAfter | None:
        if (early := self._next_pass - self._clock.monotonic()) > 0:
            return RequeueAfter(early)
        with self._lock:
            waiting, offers = dict(self._waiting), dict(self._offers)
            came_nearer = {key: moment for key, (_, moment) in self._nearest.items()}
        if not waiting:
            return None
        now = self._clock.now()
        # Promises are read before the sums. A pod that is bound in between counts twice, and never not at all.
        promised = self._promised(offers, waiting, now)

        def less_promises(room: Room) -> Room:
            for node, needs in chain.from_iterable(promised.values()):
                room.take(node, room.counted(needs).footprint)
            return room

        @cache
        def room_by_preemption(priority: int) -> Room | None:
            held = self._usage().held_against(priority)
            if held is None:
                return None
            return less_promises(Room(self._nodes.list(), held, self._devices(), sees_all_pods=self._sees_all_pods))

        room = less_promises(self.room_on())
        vacated = {key: spots for key, spots in self._vacated(room, now).items() if key not in promised}
        results = serve_in_order(
            room,
            waiting.values(),
            now,
            self._accelerators,
            vacated=vacated,
            came_nearer=came_nearer,
            room_by_preemption=room_by_preemption,
        )
        for key, result in results.items():
            self._answer(waiting[key], result, now)
        self._next_pass = self._clock.monotonic() + _PACE_SECONDS

        still_waiting = self._waiting.copy()
        moments = (
            moment for key, request in still_waiting.items() for moment in request.keeping_span(came_nearer.get(key))
        )
        delays = [(moment - now).total_seconds() for moment in moments if moment > now]
        if still_waiting and (vacated or promised):
            delays.append(_RECHECK_SECONDS)  # nothing else tells when those run out
        return RequeueAfter(min(delays)) if delays else None

    def _promised(
        self, offers: Mapping[str, Offer], waiting: Mapping[str, PlacementRequest], now: datetime
    ) -> dict[str, list[tuple[str, Needs]]]:
        """By gang, the room of members that have no node yet."""
        carriers = self._pods.by_index(_by_having_a_plan, ALL)
        planned = {
            join_key(pod.metadata.namespace, name)
            for pod in carriers
            for name in filter(None, [self._finder.name_for(pod)])
        }
        promised = {}
        for key in planned | offers.keys():
            if (gang := self._finder.find(*split_key(key))) is None:
                continue
            nodes: dict[int, str] = {}
            if stored := stored_plan(gang):
                plan_holder, plan = stored
                if plan.deadline or now < later(plan_holder.metadata.creation_timestamp or now, _PROMISE_SECONDS):
                    nodes = dict(plan.nodes)
            offer = offers.get(key)
            if offer and isinstance(offer.answer, Placement) and offer.request.owner == gang.owner.uid:
                nodes |= offer.answer.nodes
            for rank, _ in waiting[key].demand.members if key in waiting else ():
                nodes.pop(rank, None)  # it is being planned afresh
            unbound = [rank for rank in nodes if 0 <= rank < gang.size and not has_node(gang, rank)]
            if unbound:
                promised[key] = [(nodes[rank], member_needs(gang, rank)) for rank in unbound]
        return promised

    def _note_vacancy(self, pod: Pod) -> None:
        for name in filter(None, [self._finder.name_for(pod)]):
            key = join_key(pod.metadata.namespace, name)
            with self._lock:
                if key in self._running:
                    self._vacancies.setdefault(key, {}).setdefault(pod.metadata.name, _Vacancy(pod, self._clock.now()))

    def _vacated(self, room: Room, now: datetime) -> dict[str, list[Spot]]:
        """By gang, the room of members that have gone and are yet to come back."""
        with self._lock:
            for key in list(self._vacancies):
                self._forget_vacancies_if_unwanted(key)
            vacancies = {key: list(own.values()) for key, own in self._vacancies.items()}
        vacated: dict[str, list[Spot]] = {}
        for key, own in vacancies.items():
            for pod, since in own:
                namesake = self._pods.get(pod.metadata.namespace, pod.metadata.name)
                if now < later(since, _VACATED_SECONDS) and not (namesake and holds_room(namesake)):
                    footprint = room.counted(needs_of(pod.spec, pod.metadata)).footprint
                    vacated.setdefault(key, []).append((pod.spec.node_name, footprint))
        return vacated

    def _forget_vacancies_if_unwanted(self, key: str) -> None:
        namespace, name = split_key(key)
        gang = self._finder.outline(namespace, name)
        is_there = gang is not None and gang.size > 0 and not gang.terminating
        if not (is_there or self._finder.is_wanted(namespace, self._running.get(key, ""), name)):
            self._vacancies.pop(key, None)

    def _answer(self, request: PlacementRequest, result: Placement | Shortfall, now: datetime) -> None:
        key = request.key
        with self._lock:
            if self._waiting.get(key) != request:
                return
            before = self._offers.get(key)
            if isinstance(result, Placement):
                del self._waiting[key]
            else:
                if result.slots > self._nearest.setdefault(key, (result.slots, request.created))[0]:
                    self._nearest[key] = (result.slots, now)
                if before and isinstance(before.answer, Shortfall) and _kind(before.answer) == _kind(result):
                    return  # its numbers change with every pod in the cluster, and each would be an Event
            self._offers[key] = Offer(request, result)
        self._wake_gang(key)


def _kind(shortfall: Shortfall) -> object:
    return shortfall.shortage, shortfall.needs_new_nodes


def _was_resized(old: Pod, new: Pod) -> bool:
    def allocated(pod: Pod) -> list[object]:
        return [status.allocated_resources for status in pod.status.container_statuses]

    return old.spec.containers != new.spec.containers or (any(allocated(old)) and allocated(old) != allocated(new))
