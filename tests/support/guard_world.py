"""A model of LWS and its leader StatefulSet, through which the guard's judge plays whole rollouts.

A revision's name is its fate: `good*` gets ready, `missing*` never does, `crash*` dies some seconds after it is ready,
`late*` does so only once it is on every group, `mute*` dies with no rank to be named, and `kernel*` with a GPU fault.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import timedelta

from lwsctl.incidents.model import Culprit, Incident, Report
from lwsctl.inputs.times import later
from lwsctl.kube.stored import as_stored, read_stored
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts.guard.holds.partition_steps import Leaders, LwsStrategy, PartitionSteps
from lwsctl.rollouts.guard.judge import plan_guard
from lwsctl.rollouts.guard.observe import Group, Observed
from lwsctl.rollouts.guard.settings import GuardSettings
from lwsctl.rollouts.guard.state import GuardState, lasting_part
from lwsctl.rollouts.state import Phase
from lwsctl.rollouts.symptoms import Gravity, RevisionSymptom
from lwsctl.runtime.fakes import FakeClock
from lwsctl.sandbox.lws.pace import GroupState, Limits, group_count, lowest_to_update

STARTS_IN, CRASHES_AFTER, STOPS_IN, SOAK = 3, 5, 2, 12
MARKED_LOST_AFTER, COLLECTED_AFTER = 50, 60


@dataclass
class Leader:
    revision: str
    born: float
    deleted: float | None = None
    node_died: float | None = None
    evicted: bool = False
    gated: bool = False


class GuardWorld:
    uses_the_gate = False

    def __init__(self, replicas=4, *, surge=0, unavailable=1, old_release=False, room=99, seed=0, **settings):
        self.replicas, self.surge, self.unavailable, self.old_release, self.room = (
            replicas,
            surge,
            unavailable,
            old_release,
            room,
        )
        self.settings, self.chance, self.clock = (
            GuardSettings(soak=SOAK, deadline=120, **settings),
            random.Random(seed),
            FakeClock(),
        )
        self.template = self.seen = self.current = "good0"
        self.partition = self.applied = 0
        self.count, self.size, self.sizes = replicas, 2, {}
        self.leaders = {index: Leader("good0", -99) for index in range(replicas)}
        self.state = GuardState(version=1, uid="u", observed_generation=0, phase=Phase.PROGRESSING, partition=0)
        self.incidents, self.reached, self.deleted, self.reverts, self.late = [], defaultdict(set), [], 0, set()
        self.fewest_ready, self.loses_writes = replicas, False

    @property
    def now(self):
        return self.clock.monotonic()

    def is_ready(self, index, *, leader_only=False):
        leader = self.leaders.get(index)
        if (
            leader is None
            or leader.deleted is not None
            or leader.gated
            or index >= self.room
            or leader.revision.startswith("missing")
        ):
            return False
        return self.now >= leader.born + (1 if leader_only else STARTS_IN)

    @property
    def revisions(self):
        return [leader.revision for _, leader in sorted(self.leaders.items())]

    @property
    def serving(self):
        return sum(map(self.is_ready, self.leaders))

    def run(self, seconds=400):
        for _ in range(int(seconds * 2)):
            self.clock.advance(0.5)
            for actor in self.chance.sample([self.lws, self.statefulset, self.kubelets], 3):
                actor()
                self.guard()
            self.fewest_ready = min(self.fewest_ready, self.serving)
        return self

    def lws(self):
        is_new, self.seen = self.seen != self.template, self.template
        limits = Limits(self.replicas, min(self.surge, self.replicas), self.unavailable)
        groups = [
            GroupState(
                self.is_ready(index, leader_only=self.old_release),
                index in self.leaders and self.leaders[index].revision == self.seen,
            )
            for index in range(self.count)
        ]
        own = min(self.replicas, self.count) if is_new else self.applied
        if self.count < self.replicas or (own == 0 and self.count == self.replicas and not is_new):
            self.count = self.replicas
        else:
            own = own if is_new else min(own, lowest_to_update(limits, groups))
            self.count = group_count(replace(limits, unavailable=1) if self.old_release else limits, groups)
        self.applied = max(own, self.partition)

    def statefulset(self):
        for index in range(self.count):
            if index not in self.leaders:
                self.leaders[index] = self.new_leader(index, self.seen if index >= self.applied else self.current)
        for index in [index for index in self.leaders if index >= self.count]:
            self.delete(index)
        for index in range(self.count - 1, self.applied - 1, -1):
            if self.leaders[index].revision != self.seen:
                self.delete(index)
            if self.leaders[index].revision != self.seen or not self.is_ready(index, leader_only=True):
                break
        if all(
            leader.revision == self.seen and self.is_ready(index, leader_only=True)
            for index, leader in self.leaders.items()
        ):
            self.current = self.seen

    def new_leader(self, index, revision):
        self.reached[revision].add(index)
        return Leader(revision, self.now)

    def kubelets(self):
        if (
            self.seen.startswith("late")
            and set(self.revisions) == {self.seen}
            and all(map(self.is_ready, self.leaders))
        ):
            self.late.add(self.seen)
        for index, leader in list(self.leaders.items()):
            is_doomed = leader.revision.startswith(("crash", "mute", "kernel")) or leader.revision in self.late
            if leader.node_died is not None:
                if self.now >= leader.node_died + COLLECTED_AFTER:
                    del self.leaders[index]
            elif leader.deleted is not None and self.now >= leader.deleted + STOPS_IN:
                del self.leaders[index]
            elif is_doomed and self.is_ready(index) and self.now >= leader.born + STARTS_IN + CRASHES_AFTER:
                signature = "GPUFault" if leader.revision.startswith("kernel") else None
                self.fail(index, signature=signature, named=not leader.revision.startswith("mute"))

    def fail(self, index, cause="ExitedWithError", signature=None, *, named=True, node="gpu-0", exception=None):
        at = self.clock.now()
        culprit = Culprit(2, node=node, exit_code=1, line="boom") if named else None
        report = Report(
            "lws/x",
            f"x-{index}",
            self.leaders[index].revision,
            1,
            at,
            at,
            cause,
            signature,
            culprit,
            exception=exception,
        )
        self.incidents.append(Incident(ObjectMeta(), report))
        self.delete(index)

    def lose_node(self, index):
        """The survivors die of it, twice, long before anyone knows that the node has."""
        if index in self.leaders and self.leaders[index].node_died is None:
            self.leaders[index].node_died = self.now
            for _ in range(2):
                self.fail(index, signature="PeerLost", named=False)

    def drain(self, index):
        if index in self.leaders:
            self.leaders[index].evicted = True
            self.delete(index)

    def replace(self):
        """As kubectl replace does: the partition and the annotation go, and the guard finds its record."""
        self.state, self.partition = lasting_part(self.state), 0

    def is_lost(self, leader):
        return leader.evicted or (leader.node_died is not None and self.now >= leader.node_died + MARKED_LOST_AFTER)

    def delete(self, index):
        if self.leaders[index].deleted is None:
            self.leaders[index].deleted = self.now

    def observe(self):
        def group(index, leader):
            since = later(self.clock.now(), 0) - timedelta(seconds=self.now - leader.born - STARTS_IN)
            missing = leader.revision.startswith("missing") and leader.deleted is None and not leader.gated
            symptoms = (
                (RevisionSymptom(Gravity.FATAL, Cause.IMAGE_PULL_ERROR, "not found", f"x-{index}"),) if missing else ()
            )
            return Group(
                name=f"x-{index}",
                revision=leader.revision,
                index=index,
                ready_since=since if self.is_ready(index) else None,
                terminating=leader.deleted is not None,
                has_started=not leader.gated,
                gated=leader.gated,
                disrupted=self.is_lost(leader),
                unplaced=index >= self.room,
                symptoms=symptoms,
            )

        return Observed(
            revision=self.seen if self.seen == self.template else None,
            replicas=self.replicas,
            groups=[group(index, leader) for index, leader in sorted(self.leaders.items())],
            incidents=self.incidents,
            lost_gangs={f"x-{index}" for index, leader in self.leaders.items() if self.is_lost(leader)},
        )

    def steps(self, seen):
        revisions = {group.name: group.revision for group in seen.groups}
        strategy = LwsStrategy(
            max_unavailable=self.unavailable,
            max_surge=min(self.surge, self.replicas),
            size=self.sizes.get(self.template, 2),
            is_old_release=self.old_release,
        )
        return PartitionSteps(seen, Leaders(self.count, self.applied, self.current, self.seen, revisions), strategy)

    def hold(self, plan):
        self.partition = plan.state.partition

    def guard(self):
        """One sync, which knows only what the last one stored, and may be killed after any write."""
        plan = plan_guard(self.settings, self.state, self.steps(self.observe()), self.clock.now())
        if self.loses_writes and self.chance.random() < 0.2:
            return
        if plan.state != self.state:
            self.state = read_stored(as_stored(plan.state), GuardState)
        self.hold(plan)
        if plan.revert:
            self.template, self.reverts = self.state.stable_revision, self.reverts + 1
        for group in plan.delete:
            assert group.revision != self.state.stable_revision
            self.deleted.append(group.index)
            self.delete(group.index)
            spare = self.unavailable or (0 if self.surge and not self.old_release else 1)
            assert not group.ready or self.serving >= self.replicas - spare
            if self.loses_writes and self.chance.random() < 0.3:
                return

    def roll(self, revision, seconds=400):
        self.run(1)
        self.template = revision
        return self.run(seconds)
