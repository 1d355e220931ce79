"""Follows one LeaderWorkerSet's rollout in a cluster, whether it is guarded or not."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from lwsctl.incidents.model import INCIDENTS
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import EVENTS, STATEFUL_SETS, Resource
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.kube.types.objects import StatefulSet
from lwsctl.kube.types.pod import Pod, PodTemplate
from lwsctl.lws.labels import LWS_NAME, LWS_REVISION
from lwsctl.lws.revisions import CONTROLLER_REVISIONS, own_revisions_scope, resembles_spec
from lwsctl.lws.types import LeaderWorkerSet, as_lws
from lwsctl.rollouts.gate.revisions import revision_of_leaders
from lwsctl.rollouts.guard.obstacles import CANNOT_GUARD, obstacle_of
from lwsctl.rollouts.guard.settings import is_guarded
from lwsctl.rollouts.guard.state import state_of, why_unguardable
from lwsctl.rollouts.lws_commands.follow import GuardFollower
from lwsctl.rollouts.lws_commands.unguarded import LwsFollower
from lwsctl.rollouts.waiting import Goal, WaitResult, WaitState
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.follower import Follower
from lwsctl.runtime.store import Lister, Store
from lwsctl.workloads.lws import groups_of
from lwsctl.workloads.model import Gang
from lwsctl.workloads.statefulsets import makes_leaders

T = TypeVar("T")


class LwsWatch:
    """With `image`, nothing counts until the spec has it."""

    def __init__(
        self,
        client: Client,
        follower: Follower,
        start: Json,
        goal: Goal,
        *,
        image: str | None = None,
        pinned: bool = False,
        soak: float = 0.0,
        deadline: float | None = None,
    ) -> None:
        meta = meta_of(start)

        def if_allowed(resource: Resource[T], scope: Scope) -> Lister[T] | None:
            return (
                None if try_listing(lambda: client.list_all(resource, scope)).gap else follower.follow(resource, scope)
            )

        self._client, self._members = client, Scope(meta.namespace, f"{LWS_NAME}={meta.name}")
        self._confirmed: tuple[int | None, str] = (None, "")
        self._statefulsets = follower.follow(STATEFUL_SETS, self._members)
        self._revisions = if_allowed(CONTROLLER_REVISIONS, own_revisions_scope(meta.namespace, meta.name))
        self._incidents = if_allowed(INCIDENTS, Scope(meta.namespace))
        self._events = if_allowed(
            EVENTS, Scope(meta.namespace, fields=f"involvedObject.uid={meta.uid},reason={CANNOT_GUARD}")
        )
        self._image = image
        self._has_seen_image = False
        self._guarded = GuardFollower(goal, pinned=pinned, soak=soak)
        self._unguarded = LwsFollower(soak=soak, deadline=deadline)
        self.lws = as_lws(start)
        self.gangs: Mapping[int, Gang] = {}

    @property
    def follows_guard(self) -> bool:
        return is_guarded(self.lws) and not self.lws.is_hash and why_unguardable(self.lws) is None

    def look(self, raw: Json, pods: Sequence[Pod]) -> WaitResult:
        lws, now = as_lws(raw), REAL_CLOCK.now()
        self.lws, self.gangs = lws, groups_of(lws, self._statefulsets, Store.of(pods))
        group, state = lws.spec.leader_worker_template, state_of(lws)
        templates = filter(None, (group.leader_template, group.worker_template))
        if self._image and not any(self._image in _images(each) for each in templates):
            if not (state and state.reverted and self._has_seen_image):
                return WaitResult(WaitState.WAITING, f"waiting for image {self._image} to reach the spec")
        else:
            self._has_seen_image = True
        if self.follows_guard:
            return self._guarded.look(lws, self.gangs, self._events.list() if self._events is not None else (), now)
        incidents = (
            [
                each
                for each in self._incidents.list()
                if each.report.workload == f"lws/{lws.metadata.name}" and each.is_of(lws.metadata.uid)
            ]
            if self._incidents is not None
            else []
        )
        result = self._unguarded.look(lws, self._seen_revision(lws, raw["spec"]), self.gangs, incidents, now)
        obstacle = obstacle_of(lws)
        return replace(result, message=f"{result.message}; {obstacle.message}") if obstacle else result

    def _seen_revision(self, lws: LeaderWorkerSet, spec: Json) -> str | None:
        if lws.is_hash:
            if self._confirmed[0] != lws.metadata.generation and (seen := revision_of_leaders(self._client, lws)):
                self._confirmed = (lws.metadata.generation, seen)
            return self._confirmed[1] if self._confirmed[0] == lws.metadata.generation else None
        leaders = self._statefulsets.get(lws.metadata.namespace, lws.metadata.name)
        revisions = self._revisions.list() if self._revisions is not None else ()
        if leaders is None:
            return None
        revision = leaders.metadata.labels.get(LWS_REVISION, "")
        if revisions and lws.is_old_release:
            of_the_leaders = (each for each in revisions if each.metadata.labels.get(LWS_REVISION) == revision)
            return revision if any(resembles_spec(each, spec) for each in of_the_leaders) else None
        if (lws.status.observed_generation or lws.metadata.generation) < lws.metadata.generation:
            return None
        # The StatefulSets' cache may be behind the status, so they are read live, once for each generation.
        if self._confirmed[0] != lws.metadata.generation:
            live = self._client.list_all(STATEFUL_SETS, self._members)
            revision = next((each.metadata.labels.get(LWS_REVISION, "") for each in live if makes_leaders(each)), "")
            # Where an old release's revisions may not be read, the images are all that shows what it has seen.
            if not all(_matches(each, lws) for each in live if each.metadata.labels.get(LWS_REVISION, "") == revision):
                return None
            self._confirmed = (lws.metadata.generation, revision)
        # Without LWS's label, a group's revision is its leader StatefulSet's own.
        return self._confirmed[1] or leaders.status.update_revision or None


def _matches(statefulset: StatefulSet, lws: LeaderWorkerSet) -> bool:
    group = lws.spec.leader_worker_template
    template = group.leader_template if makes_leaders(statefulset) and group.leader_template else group.worker_template
    return _images(statefulset.spec.template) == _images(template)


def _images(template: PodTemplate) -> list[str]:
    return [container.image for container in template.spec.containers + template.spec.init_containers]
