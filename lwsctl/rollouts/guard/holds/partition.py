"""Holds a LeaderWorkerSet by its partition: only the groups from that index up get a new template."""

from datetime import datetime

import msgspec

from lwsctl.inputs.amounts import share_of
from lwsctl.kube.client import Api
from lwsctl.kube.types.meta import Json, ObjectMeta
from lwsctl.owners.lws import LeaderWorkerSet
from lwsctl.owners.lws_labels import LWS_REVISION
from lwsctl.owners.statefulsets import STATEFUL_SET_REVISION, STATEFUL_SETS, StatefulSet
from lwsctl.rollouts.guard.holds.hold import Hold
from lwsctl.rollouts.guard.holds.partition_steps import Leaders, LwsStrategy, PartitionSteps
from lwsctl.rollouts.guard.observe import Observed
from lwsctl.rollouts.guard.plan import Steps
from lwsctl.rollouts.guard.state import HELD, MOST_RESETS, GuardState, recent_resets
from lwsctl.rollouts.guard.workload import GuardedWorkload
from lwsctl.runtime.store import by_owner_uid
from lwsctl.workloads.objects import Objects, ServerObjects


def allows_partition(guarded: GuardedWorkload) -> bool:
    """One that is part of a DisaggregatedSet counts, so that this hold says why it cannot be guarded."""
    lws = guarded.obj
    if not isinstance(lws, LeaderWorkerSet):
        return False
    return guarded.workload.part_of is not None or not (guarded.is_owned or lws.is_hash or lws.spec.unknown_setting)


def partition_of(guarded: GuardedWorkload) -> int:
    """Whoever set it."""
    return guarded.obj.rolling_update.partition if isinstance(guarded.obj, LeaderWorkerSet) else 0


def partition_patch(partition: int | None) -> Json:
    return {"rolloutStrategy": {"rollingUpdateConfiguration": {"partition": partition}}}


class PartitionHold(Hold):
    def __init__(self, guarded: GuardedWorkload) -> None:
        super().__init__(guarded)
        assert isinstance(guarded.obj, LeaderWorkerSet)
        self._lws = guarded.obj
        self._partition = self._lws.rolling_update.partition

    @property
    def holds_partition(self) -> bool:
        """Whether the partition is above 0 by the guard's doing."""
        state = self.guarded.stored_state
        return self._partition == HELD or (state is not None and 0 < self._partition == state.partition)

    def why_unusable(self) -> str | None:
        state, parent = self.guarded.state, self.guarded.workload.part_of
        if parent:
            return f"DisaggregatedSet {parent.name} rolls it, and allows no partition; guard {parent}"
        if self._partition and not self.holds_partition:
            return f"someone else set its partition to {self._partition}; remove that from the manifest"
        if state is None or self.guarded.settings.asks_for_a_retry(state):
            return None
        if state.unsupported:
            return "its CRD has no partition, which came with LWS v0.7; upgrade LWS, then use lwsctl rollout retry"
        if len(state.resets) >= MOST_RESETS:
            return "something keeps resetting its partition; take that out of Git, then use lwsctl rollout retry"
        return None

    def is_engaged(self, objects: Objects) -> bool:
        return self.holds_partition

    def is_at_rest(self) -> bool:
        has_surge_groups = self._lws.status.replicas > self._lws.spec.replicas
        return super().is_at_rest() and not has_surge_groups

    def held_revision(self, objects: Objects) -> str | None:
        leaders = self._leaders(objects) if self.holds_partition else None
        return leaders.metadata.labels.get(LWS_REVISION) if leaders else None

    def revision_in_spec(self, api: Api, live: ServerObjects, spec: Json) -> str | None:
        """An old release is asked through the partition, since a guess could let an unjudged template through."""
        lws = self._lws
        if not lws.is_old_release:
            return self.guarded.owner.revision_in_spec(live, lws, spec, {}, None)
        leaders = self._leaders(live)
        if leaders is None or lws.metadata.uid not in by_owner_uid(leaders):
            return None
        copied = leaders.spec.update_strategy.rolling_update.partition
        has_answered = self._partition == copied == HELD + lws.metadata.generation
        return leaders.metadata.labels.get(LWS_REVISION) if has_answered else None

    def _asking_partition(self) -> int:
        """The partition to give it while its controller has yet to say which revision its spec is.

        Releases up to v0.8 have no `observedGeneration`. But they copy the partition to the leader StatefulSet in the
        same write as the revision, so a partition that names the generation does that job.
        """
        if not self._lws.is_old_release:
            return HELD
        names_this_generation = HELD + self._lws.metadata.generation
        is_asked = self._partition == names_this_generation
        return names_this_generation if is_asked else names_this_generation + 1  # the write raises the generation

    def steps(self, seen: Observed, objects: Objects) -> Steps:
        lws, config = self._lws, self._lws.rolling_update
        statefulset = self._leaders(objects) or StatefulSet(ObjectMeta(generation=1))
        meta, spec, status = statefulset.metadata, statefulset.spec, statefulset.status
        labels = {group.name: group.gang.pods[0].metadata.labels for group in seen.groups if group.gang}
        leaders = Leaders(
            count=spec.replicas,
            partition=spec.update_strategy.rolling_update.partition,
            current=status.current_revision,
            update=status.update_revision,
            revisions={name: of_leader.get(STATEFUL_SET_REVISION, "") for name, of_leader in labels.items()},
            settled=status.observed_generation >= meta.generation and meta.labels.get(LWS_REVISION) == seen.revision,
        )
        strategy = LwsStrategy(
            max_unavailable=share_of(config.max_unavailable, seen.replicas, round_up=False),
            max_surge=min(seen.replicas, share_of(config.max_surge, seen.replicas, round_up=True)),
            size=lws.spec.leader_worker_template.size,
            layout=lws.layout,
            is_old_release=lws.is_old_release,
            asking_partition=self._asking_partition(),
        )
        return PartitionSteps(seen, leaders, strategy)

    def with_interference(self, state: GuardState, now: datetime) -> GuardState:
        generation = self._lws.metadata.generation
        was_reset = state.partition != 0 and self._partition == 0
        if not was_reset or state.reset_generation == generation:
            return state
        # Giving up would hand a failed version to LWS, which is worse than any fight.
        has_failed_template = state.failure is not None and state.failure.revision == state.update_revision
        resets = () if has_failed_template else (*recent_resets(state, now), now)
        return msgspec.structs.replace(state, resets=resets, reset_generation=generation)

    def spec_patch(self, state: GuardState) -> Json:
        return {} if state.partition == self._partition else partition_patch(state.partition)

    def release_patch(self) -> Json:
        return super().release_patch() | ({"spec": partition_patch(0)} if self.holds_partition else {})

    def _leaders(self, objects: Objects) -> StatefulSet | None:
        return objects.get(STATEFUL_SETS, self._lws.metadata.namespace, self._lws.metadata.name)
