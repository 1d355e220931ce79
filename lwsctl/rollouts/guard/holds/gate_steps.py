"""The guard's steps at the gate, where the workload's controller makes the groups and the guard lets them start."""

from collections import Counter
from collections.abc import Mapping

from lwsctl.inputs.text import natural_order
from lwsctl.rollouts.guard.observe import Group, Observed
from lwsctl.rollouts.guard.plan import GuardPlan, Stage, Steps, going_back
from lwsctl.rollouts.guard.state import HELD, GuardState
from lwsctl.rollouts.state import Phase


def why_waiting(state: GuardState, name: str, revision: str) -> str | None:
    """Why a group that has not started may not. One of the stable revision always may."""
    if state.stable_revision in (None, revision):
        return None
    if state.failure and state.failure.revision == revision:
        return f"for good, since revision {revision} has failed"
    if revision != state.update_revision:
        return f"while revision {revision} is not the one that the guard rolls out"
    if name in state.admitted:
        return None
    if state.phase is Phase.PAUSED:
        return "while the rollout is paused"
    return None if state.canary_passed else f"until the canary of revision {revision} has passed"


class GateSteps(Steps):
    """`replicas` are by role. `lasting` has the role of each new group that comes back under its name."""

    def __init__(
        self, seen: Observed, *, replicas: Mapping[str, int], lasting: Mapping[str, str], is_owned: bool
    ) -> None:
        super().__init__(seen)
        self._replicas = replicas
        self._lasting = lasting
        self._is_owned = is_owned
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
            {role: min(count, plan.settings.canaries_among(count)) for role, count in self._replicas.items()}
        )

    def _admit_canaries(self, plan: GuardPlan) -> None:
        """A canary that restarts keeps its place if it keeps its name. Otherwise the place goes to the oldest."""
        standing = [group for group in self._new if not group.terminating]
        roles = {group.name: group.role for group in standing} | dict(self._lasting)
        admitted = [name for name in plan.state.admitted if name in roles]
        quotas, taken = self._quotas(plan), Counter(roles[name] for name in admitted)
        for group in standing:
            if group.name not in admitted and taken[group.role] < quotas[group.role]:
                admitted.append(group.name)
                taken[group.role] += 1
        # Here `canaries` only counts the places that have been filled so far.
        places = min(quotas.total(), max(len(admitted), len(plan.state.canaries or ())))
        plan.update(admitted=tuple(admitted), canaries=tuple(range(places)))

    def return_to_stable(self, plan: GuardPlan) -> str | None:
        seen, state = self.seen, plan.state
        strays = sum(group.revision != state.stable_revision for group in seen.groups)
        under_way = going_back(state, strays, seen.ready, seen.replicas)
        if seen.revision == state.stable_revision:
            return under_way if strays or seen.ready < seen.replicas else None
        if self._is_owned:
            return "no more of its groups start; go back in whatever owns the LeaderWorkerSet"
        if state.reverted == seen.revision:
            return "no more of its groups start"
        plan.write_back(seen.revision)
        return under_way

    def finish(self, plan: GuardPlan) -> None:
        """A Deployment goes on as soon as the canary is ready, so it is paused before the last of those starts."""
        state = plan.state
        has_its_canaries = bool(self._new) and len(state.canaries or ()) >= self._quotas(plan).total()
        is_held = state.failure or state.phase is Phase.PAUSED or (has_its_canaries and not state.canary_passed)
        plan.pause = bool(is_held) and self.seen.revision != state.stable_revision
