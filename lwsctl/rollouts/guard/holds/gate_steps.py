"""The guard's steps at the gate, where the workload's controller makes the groups and the guard lets them start."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from lwsctl.inputs.text import natural_order
from lwsctl.rollouts.guard.observe import Group, Observed
from lwsctl.rollouts.guard.plan import GuardPlan, Stage, Steps, going_back
from lwsctl.rollouts.guard.state import HELD, GuardState
from lwsctl.rollouts.state import Phase


def why_waiting(state: GuardState, name: str, revision: str) -> str | None:
    """Why a group that has not started may not. One of the stable revision always may."""
    if state.stable_revision in (None, revision) or revision in state.superseded:
        return None
    if revision == state.update_revision and name in state.admitted:
        return None
    if state.failure and state.failure.revision == revision:
        return f"for good, since revision {revision} has failed"
    if revision != state.update_revision:
        return f"while revision {revision} is not the one that the guard rolls out"
    if state.phase is Phase.PAUSED:
        return "while the rollout is paused"
    return None if state.canary_passed else f"until the canary of revision {revision} has passed"


@dataclass(frozen=True)
class GateStrategy:
    """What the workload says about its groups. `replicas` and `max_unavailable` are by role.

    `lasting` has the role of each new group that comes back under its name, and `lasting_stable` of each stable one.
    One that `is_pausable` has a Deployment, which gives up no more groups while the guard has paused it.
    """

    replicas: Mapping[str, int]
    max_unavailable: Mapping[str, int]
    lasting: Mapping[str, str]
    lasting_stable: Mapping[str, str]
    is_owned: bool = False
    is_pausable: bool = False


class GateSteps(Steps):
    def __init__(self, seen: Observed, strategy: GateStrategy) -> None:
        super().__init__(seen)
        self._strategy = strategy
        self._new = sorted(seen.new, key=lambda group: (not group.has_started, group.born, natural_order(group.name)))

    @property
    def group_count(self) -> int:
        return max(self.seen.replicas, len(self.seen.groups))

    def take_up(self, plan: GuardPlan) -> bool:
        plan.update(partition=HELD)
        if self.seen.revision and plan.state.stable_revision is None:
            # Adding the gate is itself a new revision, so the spec is taken on trust.
            self.make_stable(plan, self.seen.revision)
        return self.seen.revision is not None

    def rest(self, plan: GuardPlan) -> str | None:
        others = sum(group.revision != self.seen.revision or group.misshapen for group in self.seen.groups)
        return f"going to stable revision {self.seen.revision}: {others} left" if others else None

    def advance(self, plan: GuardPlan) -> Stage:
        if not plan.state.canary_passed:
            self._admit_canaries(plan)
        state, seen = plan.state, self.seen
        trying: list[Group] = []
        held: list[Group] = []
        for group in self._new:
            may_start = state.canary_passed or group.has_started or group.name in state.admitted
            (trying if may_start else held).append(group)
        if state.canary_passed:
            due = seen.replicas
            has_all = len(trying) == len(seen.groups) >= due
        else:
            due = len(state.canaries or ())
            # A DisaggregatedSet takes its next step only once every new group is ready, so a held one ends its canary.
            has_all = len(trying) >= due and (len(trying) >= self._quotas(plan).total() or bool(held))
        return Stage(due, trying, bool(trying) and has_all and all(group.ready for group in trying), held)

    def _quotas(self, plan: GuardPlan) -> Counter[str]:
        """How many canaries each role has."""
        return Counter(
            {role: min(count, plan.settings.canaries_among(count)) for role, count in self._strategy.replicas.items()}
        )

    def _admit_canaries(self, plan: GuardPlan) -> None:
        quotas = self._quotas(plan)
        self._admit(plan, quotas | self._needed(plan))
        # Here `canaries` only counts the places that have been filled so far.
        filled = max(len(plan.state.admitted), len(plan.state.canaries or ()))
        plan.update(canaries=tuple(range(min(quotas.total(), filled))))

    def _needed(self, plan: GuardPlan) -> Counter[str]:
        """How many new groups each role must have, lest more of it be down than its own strategy allows."""
        state, strategy = plan.state, self._strategy
        needed = Counter(strategy.replicas)
        for role, may_be_down in strategy.max_unavailable.items():
            if strategy.is_pausable and state.canary_passed:
                continue  # the pause alone holds it
            has_filled_one = strategy.is_pausable and bool(state.canaries)
            needed[role] -= max(0, may_be_down - 1) if has_filled_one else may_be_down
        for group in self.seen.groups:
            may_run = group.has_started or not why_waiting(state, group.name, group.revision)
            if group.revision != self.seen.revision and may_run:
                needed[group.role] -= 1
        present = {group.name for group in self.seen.groups}.union(state.admitted)
        for name, role in {**strategy.lasting_stable, **strategy.lasting}.items():
            if name not in present:  # it is between two attempts
                needed[role] -= 1
        return +needed

    def _admit(self, plan: GuardPlan, places: Counter[str]) -> None:
        """A group that has started keeps its place if it keeps its name. A free place goes to the oldest."""
        standing = [group for group in self._new if not group.terminating]
        roles = {group.name: group.role for group in standing} | dict(self._strategy.lasting)
        admitted = [name for name in self._admitted_or_started(plan.state) if name in roles]
        taken = Counter(roles[name] for name in admitted)
        for group in standing:
            if group.name not in admitted and taken[group.role] < places[group.role]:
                admitted.append(group.name)
                taken[group.role] += 1
        plan.update(admitted=tuple(admitted))

    def _admitted_or_started(self, state: GuardState) -> list[str]:
        started = (group.name for group in self._new if group.has_started)
        return list(dict.fromkeys([*state.admitted, *started]))

    def stop(self, plan: GuardPlan) -> None:
        state = plan.state
        was_free = state.canary_passed and state.phase is not Phase.PAUSED
        names = [group.name for group in self._new] if was_free else self._admitted_or_started(state)
        plan.update(admitted=tuple(names))

    def _pass_places_on(self, plan: GuardPlan) -> None:
        """A failed revision gets no more places. But where a restart renames a group, its successor inherits one."""
        admitted, present = list(plan.state.admitted), {group.name for group in self._new}
        vacant = [name for name in admitted if name not in present]
        waiting = (group for group in reversed(self._new) if not (group.terminating or group.name in admitted))
        heirs = [group.name for group in waiting if group.index is None]
        for name, heir in zip(vacant, heirs, strict=False):
            admitted[admitted.index(name)] = heir
        plan.update(admitted=tuple(admitted))

    def return_to_stable(self, plan: GuardPlan) -> str | None:
        seen, state = self.seen, plan.state
        strays = sum(group.revision != state.stable_revision for group in seen.groups)
        under_way = going_back(state, strays, seen.ready, seen.replicas)
        if seen.revision == state.stable_revision:
            return under_way if strays or seen.ready < seen.replicas else None
        if self._strategy.is_owned:
            return "no more of its groups start; go back in whatever owns the LeaderWorkerSet"
        if state.reverted == seen.revision:
            return "no more of its groups start"
        plan.write_back(seen.revision)
        return under_way

    def finish(self, plan: GuardPlan) -> None:
        state, is_rolling = plan.state, self.seen.revision != plan.state.stable_revision
        if state.failure and state.reverted:
            plan.update(admitted=())  # the stable revision is on its way back
        elif state.failure:
            self._pass_places_on(plan)
        elif state.phase is Phase.PAUSED and is_rolling:
            self._admit(plan, self._needed(plan))
        # A Deployment goes on as soon as the canary is ready, so it is paused before the last of those starts.
        has_its_canaries = bool(self._new) and len(state.canaries or ()) >= self._quotas(plan).total()
        is_held = state.failure or state.phase is Phase.PAUSED or (has_its_canaries and not state.canary_passed)
        has_work_to_do = not state.failure and any(self._is_abandoned(group, state) for group in self.seen.groups)
        plan.pause = bool(is_held) and is_rolling and not has_work_to_do

    def _is_abandoned(self, group: Group, state: GuardState) -> bool:
        """Of an earlier attempt. It will never start, so its place is lost until the Deployment has replaced it."""
        is_waiting = not (group.has_started or group.terminating) and why_waiting(state, group.name, group.revision)
        return bool(is_waiting) and group.revision != self.seen.revision
