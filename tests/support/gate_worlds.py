"""GuardWorld, for the workloads that are held at the gate."""

import itertools
import math
from collections import Counter
from dataclasses import replace

from lwsctl.rollouts.guard.holds.gate_steps import GateSteps, GateStrategy, why_waiting
from tests.support.guard_world import GuardWorld, Leader


class OwnedWorld(GuardWorld):
    """A LeaderWorkerSet that has an owner. LWS rolls it as ever, and lwsctl may not change it."""

    uses_the_gate = is_owned = True
    has_a_deployment = False

    def new_leader(self, index, revision):
        return Leader(revision, self.now, gated=True)

    def kubelets(self):
        """With the gang controller, which lifts the gates."""
        for index, leader in self.leaders.items():
            if leader.gated and leader.deleted is None and not why_waiting(self.state, f"x-{index}", leader.revision):
                leader.gated, leader.born = False, self.now
                self.reached[leader.revision].add(index)
        super().kubelets()

    def lasting(self):
        return {f"x-{index}": "" for index in range(self.replicas)}

    def steps(self, seen):
        names = self.lasting()
        strategy = GateStrategy(
            {"": self.replicas}, {"": self.unavailable}, names, names, self.is_owned, self.has_a_deployment
        )
        return GateSteps(seen, strategy)

    def hold(self, plan):
        """Nothing but the state holds it."""


class HashWorld(OwnedWorld):
    """A Deployment makes the leaders, with a ReplicaSet for each revision. Each leader has a new number."""

    is_owned = False
    has_a_deployment = True

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.paused, self.scaled_to, self.numbers = False, self.replicas, itertools.count(100)
        self.replica_sets, self.room = Counter(good0=self.replicas), math.inf

    def lasting(self):
        return {}

    def observe(self):
        seen = super().observe()
        return replace(seen, groups=[replace(group, index=None) for group in seen.groups])

    def hold(self, plan):
        self.paused = self.paused if plan.pause is None else plan.pause

    def lws(self):
        self.seen = self.template
        if self.scaled_to != self.replicas:
            self._scale_in_proportion()
        elif not self.paused:
            self._roll()

    def _scale_in_proportion(self):
        sets, self.scaled_to = +self.replica_sets, self.replicas
        wanted = self.replicas + (self.surge if len(sets) > 1 and self.replicas else 0)
        scaled = Counter({revision: count * wanted // sets.total() for revision, count in sets.items()})
        scaled[max(sets, key=sets.get, default=self.seen)] += wanted - scaled.total()
        self.replica_sets = scaled

    def _roll(self):
        sets, new = self.replica_sets, self.seen
        sets[new] = min(self.replicas, sets[new] + max(0, self.replicas + self.surge - sets.total()))
        ready = Counter(leader.revision for index, leader in self.leaders.items() if self.is_ready(index))
        spare = sets.total() - (self.replicas - self.unavailable) - max(0, sets[new] - ready[new])
        for revision in sorted(sets.keys() - {new}, key=lambda old: sets[old] <= ready[old]):
            taken = max(0, min(spare, sets[revision]))
            taken = min(taken, sets[revision] - ready[revision]) if sets[revision] > ready[revision] else taken
            sets[revision] -= taken
            spare -= taken

    def statefulset(self):
        """The ReplicaSets, which remove unready leaders first."""
        for revision in sorted({*self.replica_sets, *self.revisions}):
            own = [
                index
                for index, leader in self.leaders.items()
                if leader.revision == revision and leader.deleted is None
            ]
            own.sort(key=lambda index: (not self.is_ready(index), self.leaders[index].gated, index))
            for index in own[self.replica_sets[revision] :]:
                self.delete(index)
            for _ in range(self.replica_sets[revision] - len(own)):
                self.leaders[next(self.numbers)] = self.new_leader(None, revision)


class OwnedHashWorld(HashWorld):
    is_owned = True
