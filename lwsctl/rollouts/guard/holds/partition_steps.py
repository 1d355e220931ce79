"""The guard's steps under a partition, within what the LeaderWorkerSet's own strategy allows. It is pure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lwsctl.inputs.times import later
from lwsctl.rollouts.guard.observe import Group, Observed
from lwsctl.rollouts.guard.plan import GuardPlan, Stage, Steps, going_back
from lwsctl.rollouts.guard.state import HELD, GuardState

_SURGE_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Leaders:
    """The leader StatefulSet. Below `partition` it makes leaders of `current`, and from there on of `update`.

    Those are its own names for versions, as are the `revisions` of its pods by name. `current` moves on to `update`
    once every leader is updated and ready, whatever the workers do.
    """

    count: int
    partition: int
    current: str
    update: str
    revisions: Mapping[str, str]
    settled: bool = True


@dataclass(frozen=True)
class LwsStrategy:
    """What the spec says about moving groups. `asking_partition` is for while its revision is not known."""

    max_unavailable: int = 1
    max_surge: int = 0
    size: int = 1
    layout: str = ""
    is_old_release: bool = False
    asking_partition: int = HELD


class PartitionSteps(Steps):
    def __init__(self, seen: Observed, leaders: Leaders, strategy: LwsStrategy) -> None:
        super().__init__(seen)
        self._leaders = leaders
        self._strategy = strategy
        self._groups = {group.index: group for group in seen.groups if group.index is not None}
        self._wanted = {index: group for index, group in self._groups.items() if index < leaders.count}
        self._ready = sum(group.ready for group in self._wanted.values())
        self._updated = {
            index for index, group in self._wanted.items() if group.revision == seen.revision and not group.terminating
        }

    @property
    def group_count(self) -> int:
        return self._leaders.count

    @property
    def has_settled(self) -> bool:
        return self._leaders.current == self._leaders.update

    def take_up(self, plan: GuardPlan) -> bool:
        seen, state = self.seen, plan.state
        is_first_start = state.stable_revision is None and self.has_settled and state.partition == 0
        # LWS takes any partition for a rollout, and would add surge groups to a first deployment.
        if is_first_start and self._strategy.max_surge > 0 and self._ready < seen.replicas:
            plan.is_too_early = True
            plan.update(message=f"waiting for its groups: {self._ready} of {seen.replicas} are ready")
            return False
        if seen.revision is None:
            plan.update(partition=self._strategy.asking_partition)  # whatever is coming has not been judged
            return False
        if state.stable_revision is None and not self._leaders.settled:
            plan.update(partition=max(HELD, state.partition))
            return False
        if state.stable_revision is None:
            self._adopt(plan, seen.revision)
        plan.update(partition=min(HELD, state.partition))
        return True

    def _adopt(self, plan: GuardPlan, revision: str) -> None:
        """What ran before counts as stable, also if a rollout is under way or it is broken."""
        leaders = self._leaders
        old = next((group for group in self.seen.groups if leaders.revisions.get(group.name) == leaders.current), None)
        if old is None:
            self.make_stable(plan, revision)
        else:
            size = old.gang.size if old.gang else self._strategy.size
            plan.update(stable_revision=old.revision, stable_leaders=leaders.current, stable_size=size)

    def make_stable(self, plan: GuardPlan, revision: str) -> None:
        plan.update(
            stable_revision=revision,
            stable_leaders=self._leaders.update,
            stable_size=self._strategy.size,
            stable_layout=self._strategy.layout,
        )

    def rest(self, plan: GuardPlan) -> str | None:
        under_way = self.return_to_stable(plan)
        if not under_way:
            self._remove_surge_in_the_way(plan)
        return under_way

    def _remove_surge_in_the_way(self, plan: GuardPlan) -> None:
        """A surge group may share the last nodes with the group that it stands in for, so that neither can start."""
        replicas = self.seen.replicas
        if not any(group.unplaced for index, group in self._groups.items() if index < replicas):
            return
        for index, group in self._groups.items():
            holds_a_node = group.gang is not None and any(pod.spec.node_name for pod in group.gang.pods.values())
            if index >= replicas and group.unplaced and holds_a_node and not group.terminating:
                due = later(group.born, _SURGE_PATIENCE_SECONDS)
                plan.wake_at.append(due)
                if due <= plan.now:
                    plan.delete.append(group)

    def advance(self, plan: GuardPlan) -> Stage:
        leaders = self._leaders
        can_step = leaders.settled and leaders.count >= self.seen.replicas
        if can_step and plan.state.canary_passed:
            self._lower_partition(plan, 0, self._is_new)
        elif can_step:
            self._start_canaries(plan)
        state = plan.state
        wanted = range(leaders.count) if state.canary_passed else state.canaries or ()
        due = [index for index in wanted if index >= state.partition or index in self._updated]
        return Stage(
            due=len(due),
            trying=[self._groups[index] for index in due if index in self._groups],
            is_done=can_step and all(map(self._is_done, wanted)),
        )

    def _start_canaries(self, plan: GuardPlan) -> None:
        """The partition is down only while a canary's leader is due, since a group that is added would follow it."""
        state, count = plan.state, self._leaders.count
        wanted = plan.settings.canaries_among(self.seen.replicas)
        if state.awaits_approval:
            wanted = sum(index < count for index in state.canaries or ())  # scaling neither adds nor replaces one
        canaries = self._chosen_canaries(state.canaries, wanted)
        plan.update(canaries=canaries)
        lowest_due = min((index for index in canaries if index not in self._updated), default=count)
        self._lower_partition(plan, lowest_due, self._is_new)
        if all(map(self._is_done, range(count))):
            plan.update(partition=0)  # it holds nothing any more, and LWS prunes its revisions only at 0
        elif self._updated.issuperset(range(plan.state.partition, count)):
            plan.update(partition=HELD)

    def _chosen_canaries(self, chosen: tuple[int, ...] | None, wanted: int) -> tuple[int, ...]:
        """Those that try the revision already stay, wherever scaling has left them. The rest come from the top."""
        staying = self._updated if chosen is None else self._updated.intersection(chosen)
        others = [index for index in range(self._leaders.count) if index not in staying]
        others.sort(key=lambda index: (index not in self._updated, -index))
        return tuple(sorted([*staying, *others[: max(0, wanted - len(staying))]]))

    def _lower_partition(self, plan: GuardPlan, floor: int, is_current: Callable[[Group], bool]) -> None:
        """As far down to `floor` as the strategy allows now. A group counts as updated if it `is_current`."""
        strategy, count = self._strategy, self._leaders.count
        partition = min(max(floor, plan.state.partition), count)
        done = {index for index, group in self._wanted.items() if group.ready and is_current(group)}
        under_way = count - partition - sum(index >= partition for index in done)
        staying_ready = sum(
            group.ready and (index < partition or index in done) for index, group in self._wanted.items()
        )
        width = max(1, strategy.max_unavailable + count - self.seen.replicas)
        while partition > floor:
            group = self._wanted.get(partition - 1)
            if partition - 1 not in done:
                costs_a_ready_one = group is not None and group.ready
                if under_way >= width or (costs_a_ready_one and staying_ready <= self._least_ready):
                    break
                under_way += 1
                staying_ready -= 1 if costs_a_ready_one else 0
            partition -= 1
        # Up to v0.8 the surge groups go as the last ones are due, and a partition that holds those is never passed.
        would_stick = strategy.is_old_release and not strategy.max_unavailable and partition <= strategy.max_surge
        if partition >= count:
            partition = HELD
        elif would_stick and floor == 0:
            partition = 0
        plan.update(partition=partition)

    def clear_strays(self, plan: GuardPlan) -> None:
        """There are two kinds.

        A broken group of an earlier attempt would use up what may be unavailable, for ever. And one that was added in
        the moment that the partition was down has a version that the canary has yet to prove.
        """
        state, leaders = plan.state, self._leaders
        if not (self._partition_leads_back(state) and leaders.settled):
            return

        def is_unwanted(index: int, group: Group) -> bool:
            if not self._is_new(group):
                return not group.ready
            return not state.canary_passed and state.canaries is not None and index not in state.canaries

        reach = min(state.partition, leaders.partition, leaders.count)
        strays = self._strays(state).items()
        self._delete(plan, {index: group for index, group in strays if index < reach and is_unwanted(index, group)})

    def return_to_stable(self, plan: GuardPlan) -> str | None:
        seen, leaders, stable = self.seen, self._leaders, plan.state.stable_revision
        template_is_stable = seen.revision == stable
        if stable and template_is_stable and leaders.settled:
            self.make_stable(plan, stable)
        state = plan.state
        strays = self._strays(state)
        under_way = going_back(state, len(strays), self._ready, seen.replicas)

        # LWS keeps its surge groups for as long as the spec has a template that the other groups lack.
        keeps_surge = leaders.count > seen.replicas and not template_is_stable and state.reverted != seen.revision
        if self._partition_leads_back(state) and not keeps_surge:
            plan.update(partition=HELD)
            # Until the StatefulSet itself holds them, the leaders would come back as they were.
            if leaders.settled and leaders.partition >= HELD:
                self._delete(plan, strays)
            return under_way if strays or (state.failure and self._ready < seen.replicas) else None
        if template_is_stable:
            if leaders.settled:
                self._lower_partition(plan, 0, lambda group: leaders.revisions.get(group.name) == leaders.update)
            return under_way
        plan.update(partition=HELD)
        if state.reverted == seen.revision:
            return "the partition cannot take its groups back" if strays else None
        plan.write_back(seen.revision)
        return under_way

    def _delete(self, plan: GuardPlan, unwanted: Mapping[int, Group]) -> None:
        """Every broken one at once, and ready ones, the highest first, as far as they can be spared."""
        standing = [unwanted[index] for index in sorted(unwanted, reverse=True) if not unwanted[index].terminating]
        least, replicas = self._least_ready, self.seen.replicas
        if self._strategy.is_old_release and self._leaders.count == replicas:
            least = min(least, replicas - 1)  # v0.8 has taken the surge group away, and takes one down itself then
        ready = [group for group in standing if group.ready]
        plan.delete = [group for group in standing if not group.ready] + ready[: max(0, self._ready - least)]

    @property
    def _least_ready(self) -> int:
        strategy = self._strategy
        return self.seen.replicas - (strategy.max_unavailable if strategy.max_unavailable or strategy.max_surge else 1)

    def _partition_leads_back(self, state: GuardState) -> bool:
        """Whether a leader that is deleted below the partition returns on the stable revision, with its workers.

        Up to v0.10, LWS takes their number and layout from the newest spec, and no field tells which release runs.
        """
        is_reshaped = self._strategy.size != state.stable_size or state.stable_layout not in ("", self._strategy.layout)
        return self._leaders.current == state.stable_leaders and not is_reshaped

    def _strays(self, state: GuardState) -> dict[int, Group]:
        """The groups that are not as the stable template makes them."""
        can_reshape = self.seen.revision == state.stable_revision
        return {
            index: group
            for index, group in self._groups.items()
            if group.revision != state.stable_revision or (can_reshape and group.misshapen)
        }

    def _is_new(self, group: Group) -> bool:
        return group.revision == self.seen.revision

    def _is_done(self, index: int) -> bool:
        return index in self._groups and self._groups[index].serves(self.seen.revision)
