"""Decides when a gang's gated pods may go, narrows them to their nodes, and takes back a placement that is stuck."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from lwsctl.capacity.fit import Placement
from lwsctl.capacity.shortfall import Shortfall
from lwsctl.gangs import keys
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.confirmation import Confirm
from lwsctl.gangs.placement.demands import KUEUE, demand_of, has_node, member_needs, other_placer
from lwsctl.gangs.placement.order import PlacementRequest
from lwsctl.gangs.placement.plan import (
    MOST_MEMBERS,
    PLAN_VERSION,
    GangPlan,
    narrowing,
    pinned_node,
    plan_patch,
    stored_plan,
)
from lwsctl.gangs.placement.planner import Planner
from lwsctl.gangs.placement.recovery import RecoveryAdvice, avoid_wishes
from lwsctl.gangs.pod_writer import PodWriter
from lwsctl.gangs.settings import PlacementSettings, schedule_timeout
from lwsctl.inputs.times import later
from lwsctl.kube.client import Api
from lwsctl.kube.errors import Conflict, NotFound
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import LONG_AGO, Json
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.runtime.events import Note, Recorder
from lwsctl.wording import some_of, span
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang, Start

AUTOSCALER_NOTE = "autoscalers do not see gated pods, and add no node for them"
DEFAULT_TIMEOUT_SECONDS = 120

_PENDING_SECONDS = 0.25
_FIRST_BACKOFF_SECONDS = 5
_LONGEST_BACKOFF_SECONDS = 300
_FORGET_SETBACK_SECONDS = 3600


@dataclass
class Course:
    """While `held`, every gated pod stays so.

    Otherwise `narrow` gives the patch of its spec that goes with its release.
    """

    held: bool = False
    narrow: Callable[[Pod], Json] = lambda _: {}
    look_again_in: float | None = None


class _Setback(NamedTuple):
    """A gang that had to give its nodes back. It outlives the incarnation."""

    tries: int
    not_before: float
    refused_nodes: frozenset[str]


class Steering:
    """Calls for one gang must not overlap. `advise` tells what a gang's incidents ask of its next pods."""

    def __init__(
        self,
        api: Api,
        pods: PodWriter,
        planner: Planner,
        advise: Callable[[Gang], RecoveryAdvice],
        confirm: Confirm,
        recorder: Recorder,
        clock: Clock,
    ) -> None:
        self._api = api
        self._pods = pods
        self._planner = planner
        self._advise = advise
        self._confirm = confirm
        self._recorder = recorder
        self._clock = clock
        self._stuck_since: dict[str, tuple[str, float]] = {}
        self._setbacks: dict[str, _Setback] = {}

    def forget(self, key: str) -> None:
        self._planner.withdraw(key)
        self._stuck_since.pop(key, None)

    def steer(
        self, gang: Gang, due: Sequence[Pod], settings: PlacementSettings, warnings: list[ConfigWarning]
    ) -> Course:
        """`due` are the gated pods that admission would let through now."""
        stored = stored_plan(gang)
        if stored and all(has_node(gang, rank) or rank >= gang.size for rank in stored[1].nodes):
            self._pods.annotate(stored[0], plan_patch(None))
            self._setbacks.pop(gang.key, None)
            self.forget(gang.key)
            stored = None
        if not (due or stored) or gang.terminating:
            self.forget(gang.key)
            return Course()

        now, other = self._clock.now(), other_placer(gang)
        advice = self._advise(gang) if settings.recover and due else RecoveryAdvice()
        if advice.pending or advice.not_before:
            self._planner.withdraw(gang.key)
            return Course(
                held=True,
                look_again_in=(advice.not_before - now).total_seconds() if advice.not_before else _PENDING_SECONDS,
            )
        wish = avoid_wishes(gang.applied.metadata if gang.applied else None, now).get(gang.name)
        avoid = advice.avoid.union(wish.nodes if wish else ())
        if settings.place and other:
            message = f"{other} places its pods, so {keys.PLACE} and {keys.TOPOLOGY} are ignored"
            warnings.append(ConfigWarning("PlacedByAnother", message))
        is_parallel = gang.start is not Start.ONE_BY_ONE
        if not (settings.place and is_parallel) or other:
            return Course(narrow=lambda pod: narrowing(pod, avoid=() if other == KUEUE else avoid))

        timeout = schedule_timeout(gang, warnings) or DEFAULT_TIMEOUT_SECONDS
        course = self._place(gang, due, stored, settings, avoid, timeout, warnings) if due else Course()
        if stored and (course.held or not due):
            course.look_again_in = self._mind_timeout(gang, *stored, timeout) or course.look_again_in
        elif not course.held:
            course.look_again_in = timeout
        return course

    def _place(
        self,
        gang: Gang,
        due: Sequence[Pod],
        stored: tuple[Pod, GangPlan] | None,
        settings: PlacementSettings,
        avoid: frozenset[str],
        timeout: int,
        warnings: list[ConfigWarning],
    ) -> Course:
        if gang.size > MOST_MEMBERS:
            warnings.append(
                ConfigWarning("TooLargeToPlace", f"lwsctl places gangs of up to {MOST_MEMBERS}, so it stays gated")
            )
            return Course(held=True)
        if any(len(pod.spec.scheduling_gates) > 1 for pod in due):
            return Course(held=True)  # room that it could not take would be kept from the others
        setback = self._setbacks.get(gang.key, _Setback(0, 0.0, frozenset()))
        if (wait := setback.not_before - self._clock.monotonic()) > 0:
            return Course(held=True, look_again_in=wait)

        rank_of = {pod.metadata.uid: rank for rank, pod in gang.pods.items()}
        plan = stored[1] if stored else None
        if plan is None or not self._still_fits(gang, plan, [rank_of[pod.metadata.uid] for pod in due]):
            demand = replace(demand_of(gang, _to_plan(gang), settings), avoid=avoid | setback.refused_nodes)
            created = min(pod.metadata.creation_timestamp or LONG_AGO for pod in due)
            priority = max(pod.spec.priority for pod in due)
            answer = self._planner.ask(
                PlacementRequest(gang.key, gang.owner.uid, demand, priority, created, later(created, timeout))
            )
            if isinstance(answer, Shortfall):
                warnings.append(
                    ConfigWarning("DoesNotFit", f"it waits at the gate: {answer.sentence}; {AUTOSCALER_NOTE}")
                )
            if not isinstance(answer, Placement):
                return Course(held=True)
            pins = {rank: pin for rank, pod in gang.pods.items() if pod.active and (pin := pinned_node(pod))}
            plan = GangPlan(
                PLAN_VERSION,
                (plan.nodes if plan else pins) | dict(answer.nodes),
                dict(answer.domain),
                not answer.unknowns,
            )
            if not self._still_fits(gang, plan, list(answer.nodes)):
                self._planner.withdraw(gang.key)  # promised a while ago, and since taken or lost
                return Course(held=True, look_again_in=_PENDING_SECONDS)
            self._pods.annotate(stored[0] if stored else due[0], plan_patch(plan))
        settled = plan

        def narrow(pod: Pod) -> Json:
            node = settled.nodes[rank_of[pod.metadata.uid]] if settled.pinned else None
            return narrowing(pod, node=node, domain=settled.domain, avoid=avoid)

        return Course(narrow=narrow)

    def _still_fits(self, gang: Gang, plan: GangPlan, ranks: Sequence[int]) -> bool:
        """A pin cannot be undone, so no pod is sent to a node that has died or filled up since."""
        if not all(rank in plan.nodes for rank in ranks):
            return False
        room = self._planner.room_on({plan.nodes[rank] for rank in ranks})
        for rank in ranks if plan.pinned else ():
            needs = member_needs(gang, rank)
            if not room.slots(needs).get(plan.nodes[rank]):
                return False
            room.take(plan.nodes[rank], needs.footprint)
        return True

    def _mind_timeout(self, gang: Gang, carrier: Pod, plan: GangPlan, timeout: int) -> float | None:
        """Returns the seconds until a gang that is partly placed gives its nodes back."""
        leader_is_starting = (
            gang.start is Start.ONCE_LEADER_IS_READY
            and has_node(gang, 0)
            and gang.maker is None
            and not gang.pods[0].ready
        )
        if leader_is_starting:
            self._stuck_since.pop(gang.key, None)
            return None
        now = self._clock.monotonic()
        uid, since = self._stuck_since.get(gang.key, ("", now))
        self._stuck_since[gang.key] = (carrier.metadata.uid, since := since if uid == carrier.metadata.uid else now)
        if (left := since + timeout - now) > 0:
            return left
        self._give_back(gang, carrier, plan, timeout)
        return None

    def _give_back(self, gang: Gang, carrier: Pod, plan: GangPlan, timeout: int) -> None:
        """Deletes the pods of this plan, and no member that was running before it."""
        self._confirm(gang.key, gang)
        unplaced = [rank for rank in plan.nodes if not has_node(gang, rank)]
        if gang.leader and 0 in plan.nodes:
            doomed = [gang.leader]
        else:
            ours = (
                pod
                for rank, pod in gang.pods.items()
                if rank in plan.nodes and pod.active and (not is_gated(pod) or pod is carrier)
            )
            doomed = sorted(ours, key=lambda pod: pod is carrier)  # the plan goes last, so that a successor can finish
        now = self._clock.monotonic()
        before = self._setbacks.get(gang.key, _Setback(0, 0.0, frozenset()))
        wait = min(_LONGEST_BACKOFF_SECONDS, _FIRST_BACKOFF_SECONDS << min(before.tries, 16))
        for key in [
            key for key, each in self._setbacks.copy().items() if each.not_before < now - _FORGET_SETBACK_SECONDS
        ]:
            self._setbacks.pop(key, None)
        self._setbacks[gang.key] = _Setback(
            before.tries + 1, now + wait, frozenset(plan.nodes[rank] for rank in unplaced)
        )
        for pod in doomed:
            with suppress(NotFound, Conflict):
                self._api.delete(PODS, pod, propagation="Foreground" if pod is gang.leader else "Background")
        self.forget(gang.key)
        names = some_of([gang.pod_name(rank) for rank in unplaced])
        message = f"{names} got no node in {span(timeout)}, so gang {gang.name} gives its nodes back"
        self._recorder.record(Note(gang.workload_reference, "Warning", "PlacementTimedOut", message))


def _to_plan(gang: Gang) -> Iterator[int]:
    """The ranks that are gated, or will be once they exist."""
    for rank in range(gang.size):
        pod, template = gang.pods.get(rank), gang.template_for(rank)
        if is_gated(pod) if pod and pod.active else template is not None and template.spec.has_gate(GANG):
            yield rank
