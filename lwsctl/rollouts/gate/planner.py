"""The guard's planner, with the steps that hold at the gate in place of the partition's. It is pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from lwsctl.inputs.text import natural_order
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.rollouts.gate.hold import has_started
from lwsctl.rollouts.guard.observe import ObservedSet
from lwsctl.rollouts.guard.planner import GuardPlan, Planner
from lwsctl.rollouts.guard.settings import GuardSettings
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.state import Phase
from lwsctl.workloads.model import Gang


@dataclass(frozen=True)
class GateFacts:
    """`replicas` are by role. `returning` has the role of each group that comes back under its name after a restart."""

    replicas: Mapping[str, int]
    returning: Mapping[str, str]
    is_owned: bool = False


def plan_gate(
    settings: GuardSettings, state: GuardState, seen: ObservedSet, facts: GateFacts, now: datetime
) -> GuardPlan:
    return _GatePlanner(settings, state, seen, facts, now).decide()


class _GatePlanner(Planner):
    def __init__(
        self, settings: GuardSettings, state: GuardState, seen: ObservedSet, facts: GateFacts, now: datetime
    ) -> None:
        super().__init__(settings, state, seen, now)
        self.facts, self.everything = facts, seen
        gangs = (group.gang for group in seen.groups.values() if group.gang and group.revision == seen.revision)
        self.new = sorted(
            gangs, key=lambda gang: (not has_started(gang), gang.born or LONG_AGO, natural_order(gang.name))
        )

    def decide(self) -> GuardPlan:
        plan, state = super().decide(), self.state
        if self.seen.revision is not None:
            # A Deployment goes on as soon as the canary is ready, so it is paused before the last of those starts.
            has_its_canaries = bool(self.new) and len(state.canaries or ()) >= sum(self._quotas().values())
            is_held = state.failure or state.phase is Phase.PAUSED or (has_its_canaries and not state.canary_passed)
            plan.pause = bool(is_held) and self.seen.revision != state.stable_revision
        return plan

    def _is_too_early_to_hold(self) -> bool:
        return False

    def _adopt(self, revision: str) -> None:
        """Adding the gate is itself a new revision, so the spec is taken on trust."""
        self._make_stable(revision)

    def _rest(self) -> None:
        others, revision = len(self._strays()), self.seen.revision
        if others:
            self.set(phase=Phase.PROGRESSING, message=f"going to stable revision {revision}: {others} left")
        else:
            self.set(phase=Phase.HEALTHY, message=f"revision {revision} is stable")

    def _quotas(self) -> dict[str, int]:
        return {role: min(count, self.settings.canaries_among(count)) for role, count in self.facts.replicas.items()}

    def _roll(self, revision: str) -> None:
        if self.state.started is None:
            self._begin()
        if not self.state.canary_passed:
            self._admit_canaries()
        state = self.state
        held = {
            gang.name
            for gang in self.new
            if not (state.canary_passed or gang.name in state.admitted or has_started(gang))
        }
        # What the guard itself holds is no part of the revision's record.
        groups = self.everything.groups.items()
        seen = self.seen = replace(
            self.everything,
            groups={index: each for index, each in groups if not (each.gang and each.gang.name in held)},
        )
        due = range(seen.replicas) if state.canary_passed else state.canaries or ()
        if failure := self._judge(revision, due):
            self._fail(failure)
        elif self._is_stage_done(revision, held):
            self._finish_stage(revision)
        else:
            trying = [index for index, group in seen.groups.items() if group.revision == revision]
            self.set(
                phase=Phase.PROGRESSING, soak_since=None, message=self._counts() + self._obstacle(revision, trying)
            )

    def _admit_canaries(self) -> None:
        """A canary that restarts keeps its place if it keeps its name. Otherwise the place goes to the oldest."""
        standing: dict[str, Gang] = {gang.name: gang for gang in self.new if not gang.terminating}
        roles = {name: gang.role for name, gang in standing.items()} | dict(self.facts.returning)
        admitted = [name for name in self.state.admitted if name in roles]
        quotas = self._quotas()
        for name, gang in standing.items():
            if name not in admitted and sum(roles[each] == gang.role for each in admitted) < quotas.get(gang.role, 0):
                admitted.append(name)
        most = min(sum(quotas.values()), max(len(admitted), len(self.state.canaries or ())))
        self.set(admitted=tuple(admitted), canaries=tuple(range(most)))

    def _is_stage_done(self, revision: str, held: Collection[str]) -> bool:
        """A DisaggregatedSet takes its next step only once every new group is ready, so a held one ends its canary."""
        seen, state = self.seen, self.state
        new = [group for group in seen.groups.values() if group.revision == revision]
        if not new or not all(group.ready for group in new):
            return False
        if state.canary_passed:
            return len(new) == len(seen.groups) >= seen.replicas
        has_all = len(new) >= sum(self._quotas().values())
        return len(new) >= len(state.canaries or ()) and (has_all or bool(held))

    def _return_to_stable(self) -> str | None:
        seen, state = self.everything, self.state
        strays = sum(group.revision != state.stable_revision for group in seen.groups.values())
        ready = sum(group.ready for group in seen.groups.values())
        going_back = f"rolling back to {state.stable_revision}: {strays} left, {ready} of {seen.replicas} groups ready"
        if seen.revision == state.stable_revision:
            return going_back if strays or ready < seen.replicas else None
        if self.facts.is_owned:
            return "no more of its groups start; go back in whatever owns the LeaderWorkerSet"
        if state.reverted == seen.revision:
            return "no more of its groups start"
        self.plan.revert = True
        self.set(reverted=seen.revision, awaits_revert=True)
        return going_back
