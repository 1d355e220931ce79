"""Decides when a gang's gated pods may go, to which nodes, and when a placement is taken back. It is pure."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple, TypeVar

import msgspec

from lwsctl.capacity.demand import Placement
from lwsctl.capacity.room import Room
from lwsctl.capacity.shortfall import Shortfall
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.placement.demands import GANG_SCHEDULING, KUEUE, demand_of, has_node, member_needs, other_placer
from lwsctl.gangs.placement.order import PlacementRequest
from lwsctl.gangs.placement.plan import MOST_MEMBERS, PLAN_VERSION, GangPlan, pinned_node, stored_plan
from lwsctl.gangs.placement.record import PlacementRecord
from lwsctl.gangs.placement.recovery import RecoveryAdvice, avoid_requests
from lwsctl.gangs.settings import PlacementSettings, gang_wide_annotations
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.wording import some_of, span
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang, Start
from lwsctl.workloads.settings import PLACE, SCHEDULE_TIMEOUT, TOPOLOGY

T = TypeVar("T")

AUTOSCALER_NOTE = "autoscalers do not see gated pods, and add no node for them"
DEFAULT_TIMEOUT_SECONDS = 120

_PENDING_SECONDS = 0.25
_FIRST_BACKOFF_SECONDS = 5
_LONGEST_BACKOFF_SECONDS = 300
_MOST_REFUSED = 256


class Offer(NamedTuple):
    request: PlacementRequest
    answer: Placement | Shortfall


@dataclass(frozen=True)
class Situation:
    """`due` are the gated pods that admission would let through now. `room_on` gives what is free on some nodes."""

    gang: Gang
    due: Sequence[Pod]
    settings: PlacementSettings
    advice: RecoveryAdvice
    record: PlacementRecord
    offer: Offer | None
    room_on: Callable[[Iterable[str]], Room]
    now: datetime


@dataclass
class PlacementSteps:
    """What to do, in the order of these fields. Without a `request`, any earlier one is withdrawn.

    A plan comes off the pod `finished`, and `plan` goes on `plan_holder`. Unless the gang is `held`, its due pods
    are let through: to where `settled` says, and away from the nodes to `avoid`.
    """

    record: PlacementRecord | None = None
    finished: Pod | None = None
    plan_holder: Pod | None = None
    plan: GangPlan | None = None
    release: list[Pod] = field(default_factory=list)
    why_released: str = ""
    request: PlacementRequest | None = None
    is_running: bool = False
    held: bool = False
    settled: GangPlan | None = None
    avoid: frozenset[str] = frozenset()
    wake_at: list[datetime | None] = field(default_factory=list)


def is_placed_here(gang: Gang, settings: PlacementSettings) -> bool:
    can_be_held = gang.blueprint.start is not Start.ONE_BY_ONE and not gang.blueprint.unknown_setting
    return settings.place and can_be_held and other_placer(gang) is None


def plan_placement(situation: Situation, warnings: list[ConfigWarning]) -> PlacementSteps:
    return _Planner(situation, warnings).decide()


class _Planner:
    def __init__(self, situation: Situation, warnings: list[ConfigWarning]) -> None:
        self.given, self.warnings = situation, warnings
        self.gang, self.now, self.record = situation.gang, situation.now, situation.record
        stored = stored_plan(self.gang)
        self.plan_holder: Pod | None = stored[0] if stored else None
        self.plan: GangPlan | None = stored[1] if stored else None
        self.steps = PlacementSteps()

    def decide(self) -> PlacementSteps:
        gang, given, steps = self.gang, self.given, self.steps
        if gang.terminating:
            return steps
        if self.plan and not self._unbound(self.plan):
            steps.finished, self.plan = self.plan_holder, None
        is_ours = is_placed_here(gang, given.settings)
        if is_ours and gang.size and all(has_node(gang, rank) for rank in range(gang.size)):
            self._note_running()
        if not (given.due or self.plan):
            return steps

        advice, other = given.advice, other_placer(gang)
        if advice.pending or advice.not_before:
            steps.held = True
            steps.wake_at.append(advice.not_before or later(self.now, _PENDING_SECONDS))
            return steps
        asked = avoid_requests(gang.workload.metadata if gang.workload else None, self.now).get(gang.slot)
        steps.avoid = (
            frozenset() if other in (KUEUE, GANG_SCHEDULING) else advice.avoid.union(asked.nodes if asked else ())
        )
        if given.settings.place and other:
            message = f"{other} places its pods, so {PLACE.key} and {TOPOLOGY.key} are ignored"
            self.warnings.append(ConfigWarning("PlacedByAnother", message))
        if not is_ours or self.record.unplanned == gang.attempt:
            return steps
        if self._needs_new_nodes():
            steps.record = msgspec.structs.replace(self.record, unplanned=gang.attempt)
            return steps

        timeout = SCHEDULE_TIMEOUT.read(gang_wide_annotations(gang), self.warnings) or DEFAULT_TIMEOUT_SECONDS
        if given.due:
            steps.settled = self._settle(timeout)
            steps.held = steps.settled is None
        if self.plan and self.plan_holder:
            self._mind_deadline(self.plan_holder, self.plan, timeout)
        return steps

    def _needs_new_nodes(self) -> bool:
        """No autoscaler sees a gated pod, so then the whole of this attempt is left to the scheduler."""
        offer = self.given.offer
        if self.plan or offer is None or offer.request.owner != self.gang.owner.uid:
            return False
        return isinstance(offer.answer, Shortfall) and offer.answer.needs_new_nodes

    def _unbound(self, plan: GangPlan) -> list[int]:
        return [rank for rank in plan.placed or () if rank < self.gang.size and not has_node(self.gang, rank)]

    def _note_running(self) -> None:
        """The refused domains stay, since a volume that is in one zone will be there next time too."""
        self.steps.is_running = True
        record = self.record
        settled = PlacementRecord(True, revision=record.revision, refused_domains=record.refused_domains)
        if settled != record:
            self.steps.record = settled

    def _settle(self, timeout: int) -> GangPlan | None:
        """The plan by which the due pods may go now, if there is one."""
        gang, due, record = self.gang, self.given.due, self.record
        if gang.size > MOST_MEMBERS:
            message = f"lwsctl places gangs of up to {MOST_MEMBERS}, so it stays gated"
            self.warnings.append(ConfigWarning("TooLargeToPlace", message))
            return None
        if any(len(pod.spec.scheduling_gates) > 1 for pod in due):
            return None  # room that it could not take would be kept from the others
        if record.not_before and self.now < record.not_before:
            self.steps.wake_at.append(record.not_before)
            return None
        due_uids = {pod.metadata.uid for pod in due}
        if self.plan and self._still_fits(
            self.plan, [rank for rank, pod in gang.pods.items() if pod.metadata.uid in due_uids]
        ):
            return self.plan

        request, offer = self._request(timeout), self.given.offer
        answer = offer.answer if offer and _answers(offer, request) else None
        if isinstance(answer, Shortfall):
            message = f"it waits at the gate: {answer.sentence}; {AUTOSCALER_NOTE}"
            self.warnings.append(ConfigWarning("DoesNotFit", message))
        if isinstance(answer, Placement):
            plan = self._plan_from(answer)
            if self._still_fits(plan, list(answer.nodes)):
                self._store(self.plan_holder if self.plan and self.plan_holder else due[0], plan)
                return plan
        self.steps.request = request  # also where what was offered a while ago has since been taken, or lost
        return None

    def _request(self, timeout: int) -> PlacementRequest:
        gang, due, record = self.gang, self.given.due, self.record
        demand = replace(demand_of(gang, _to_plan(gang), self.given.settings), avoid=self.steps.avoid)
        if record.revision == gang.revision:
            refused_nodes, refused_domains = frozenset(record.refused_nodes), frozenset(record.refused_domains)
            demand = replace(demand, refused_nodes=refused_nodes, refused_domains=refused_domains)
        created = min(pod.metadata.creation_timestamp or LONG_AGO for pod in due)
        priority = max(pod.spec.priority for pod in due)
        return PlacementRequest(
            key=gang.key,
            owner=gang.owner.uid,
            demand=demand,
            priority=priority,
            created=created,
            timeout=timeout,
            returning=record.has_run,
            may_preempt=all(pod.spec.preemption_policy != "Never" for pod in due),
        )

    def _plan_from(self, answer: Placement) -> GangPlan:
        """It takes over from an earlier plan, and adopts pods that were pinned by one which went with its holder."""
        before = self.plan
        unbound = ((rank, pod) for rank, pod in self.gang.pods.items() if pod.active and not pod.spec.node_name)
        nodes = {rank: pin for rank, pod in unbound if not is_gated(pod) and (pin := pinned_node(pod))}
        if before:
            nodes |= {rank: node for rank, node in before.nodes.items() if rank in (before.placed or ())}
        nodes |= answer.nodes
        deadline = before.deadline if before else None
        return GangPlan(PLAN_VERSION, nodes, dict(answer.domain), answer.exact, tuple(sorted(nodes)), deadline)

    def _store(self, plan_holder: Pod, plan: GangPlan) -> None:
        self.plan_holder = self.steps.plan_holder = plan_holder
        self.plan = self.steps.plan = plan

    def _still_fits(self, plan: GangPlan, ranks: Sequence[int]) -> bool:
        """A pin cannot be undone, so no pod is sent to a node that has died or filled up since."""
        if not all(rank in plan.nodes and rank in (plan.placed or ()) for rank in ranks):
            return False
        if not plan.pinned:
            return True
        room = self.given.room_on({plan.nodes[rank] for rank in ranks})
        for rank in ranks:
            needs = room.counted(member_needs(self.gang, rank))
            if not room.slots(needs).get(plan.nodes[rank]):
                return False
            room.take(plan.nodes[rank], needs.footprint)
        return True

    def _mind_deadline(self, plan_holder: Pod, plan: GangPlan, timeout: int) -> None:
        gang = self.gang
        leader_is_starting = gang.blueprint.leader_goes_first and has_node(gang, 0) and gang.blueprint.pod_set is None
        is_untimed = leader_is_starting and not gang.pods[0].ready
        deadline = None if is_untimed else plan.deadline or later(self.now, timeout)
        if deadline != plan.deadline:
            self._store(plan_holder, msgspec.structs.replace(plan, deadline=deadline))
        # Pods that are let through just now get their chance first.
        if deadline and self.now >= deadline and self.steps.settled is None:
            self._release(plan_holder, plan, timeout)
        self.steps.wake_at.append(deadline and max(deadline, later(self.now, 1)))

    def _release(self, plan_holder: Pod, plan: GangPlan, timeout: int) -> None:
        """Deletes the pods that this plan placed, and no member that was running before it."""
        gang, steps, unbound = self.gang, self.steps, self._unbound(plan)
        placed = plan.placed or ()
        if gang.leader and 0 in placed:
            steps.release = [gang.leader]
        else:
            ours = (pod for rank, pod in gang.pods.items() if rank in placed and pod.active)
            released = [pod for pod in ours if not is_gated(pod) and pod is not plan_holder]
            steps.release = [*released, plan_holder]  # the plan goes last, so that a successor can finish
        steps.held, steps.request = True, None
        names = some_of([gang.pod_name(rank) for rank in unbound])
        steps.why_released = f"{names} got no node in {span(timeout)}, so gang {gang.name} gives its nodes back"
        if self.record.given_back != plan_holder.metadata.uid:
            steps.record = self._after_timeout(plan_holder, plan, unbound)

    def _after_timeout(self, plan_holder: Pod, plan: GangPlan, unbound: Sequence[int]) -> PlacementRecord:
        """Without pins, it is only known that the domain would not do."""
        record, revision = self.record, self.gang.revision
        nodes, domains = (record.refused_nodes, record.refused_domains) if record.revision == revision else ((), ())
        if plan.pinned:
            nodes = _with_refused(nodes, [plan.nodes[rank] for rank in unbound])
        elif plan.domain:
            domains = _with_refused(domains, [tuple(plan.domain.values())])
        wait = min(_LONGEST_BACKOFF_SECONDS, _FIRST_BACKOFF_SECONDS << min(record.attempts, 16))
        return PlacementRecord(
            record.has_run,
            record.attempts + 1,
            plan_holder.metadata.uid,
            later(self.now, wait),
            revision,
            nodes,
            domains,
        )


def _with_refused(before: tuple[T, ...], added: Sequence[T]) -> tuple[T, ...]:
    """One that was refused before is tried only when all have been, and the round then starts again."""
    kept = before if set(before).isdisjoint(added) else ()
    return tuple(dict.fromkeys((*kept, *added)))[-_MOST_REFUSED:]


def _answers(offer: Offer, request: PlacementRequest) -> bool:
    """Room that was offered stands as long as the members are the same."""
    if isinstance(offer.answer, Shortfall):
        return offer.request == request
    return (offer.request.owner, offer.request.demand.members) == (request.owner, request.demand.members)


def _to_plan(gang: Gang) -> Iterator[int]:
    """The ranks that are gated, or will be once they exist."""
    for rank in range(gang.size):
        pod, template = gang.pods.get(rank), gang.blueprint.template_for(rank)
        if is_gated(pod) if pod and pod.active else template is not None and template.spec.has_gate(GANG):
            yield rank
