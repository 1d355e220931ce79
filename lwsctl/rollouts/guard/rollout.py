"""A workload that can be guarded, for the `rollout` commands."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import msgspec

from lwsctl.errors import InputError
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.decoding import converted
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.kube.types.objects import Event
from lwsctl.rollouts.guard import edits
from lwsctl.rollouts.guard.history import KeptRevision, changes_between, kept_revisions
from lwsctl.rollouts.guard.holds.choice import hold_on
from lwsctl.rollouts.guard.obstacles import obstacle_of, why_unguardable
from lwsctl.rollouts.guard.waiting import GroupWaiter
from lwsctl.rollouts.guard.workload import GUARD_RECORDS, GuardedWorkload, as_guarded
from lwsctl.rollouts.protocol import Edit, Rollout, Verb, revision_to_undo_to
from lwsctl.rollouts.state import Phase
from lwsctl.rollouts.templates import images_of
from lwsctl.rollouts.view import HistoryEntry, RolloutView
from lwsctl.rollouts.waiting import Wait, Waiter
from lwsctl.runtime.follower import Follower
from lwsctl.runtime.store import Store
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.owner import Guardable


def view_of_guarded(guarded: GuardedWorkload, objects: Objects, events: Iterable[Event] = ()) -> RolloutView:
    state, workload, hold = guarded.state, guarded.workload, hold_on(guarded)
    available, updated = guarded.owner.count_groups(objects, guarded.obj, state.update_revision if state else None)
    view = RolloutView(
        target=workload.target,
        reference=workload.reference,
        metadata=guarded.metadata,
        desired=workload.shape.gangs,
        available=available,
        updated=updated,
        images=list(dict.fromkeys(image for template in workload.templates for image in template.images)),
        is_managed=guarded.is_guarded,
        standstill="paused" if guarded.settings.paused else None,
        obstacle=obstacle_of(guarded, events),
        why_unguardable=why_unguardable(guarded),
        uses_the_gate=hold.uses_the_gate,
        is_held=hold.is_engaged(objects),
        held_revision=hold.held_revision(objects),
        can_be_released=bool(edits.opt_out(guarded)) and (guarded.is_guarded or not guarded.is_owned),
    )
    if state is None:
        return view
    return replace(
        view,
        phase=state.phase,
        message=state.message,
        update_revision=state.update_revision,
        failure=state.failure,
        attempt=state.retry_token,
        awaits_approval=state.phase is Phase.PAUSED and state.awaits_approval,
        is_at_rest=state.is_at_rest,
    )


class GuardedRollout(Rollout):
    """`raw` is the whole object."""

    def __init__(self, client: Client, owner: Guardable, raw: Json) -> None:
        self.resource = owner.resource.decoded_as(dict)
        self.raw = raw
        self._client = client
        guarded = as_guarded(converted(raw, owner.resource), self._live())
        if guarded is None:
            raise InputError(f"{owner.kind}/{meta_of(raw).name} asks for no pods")
        self.guarded = guarded

    @classmethod
    def read(cls, client: Client, owner: Guardable, namespace: str, name: str) -> "GuardedRollout":
        try:
            return cls(client, owner, client.get(owner.resource.decoded_as(dict), namespace, name))
        except NotFound as error:
            if error.whole_resource:
                raise InputError(f"the {owner.resource.kind} CRD is not installed") from None
            raise

    def view(self) -> RolloutView:
        return view_of_guarded(self.guarded, Objects({}))

    def history(self) -> list[HistoryEntry]:
        guarded = self.guarded
        if not self._kept and not guarded.is_guarded:
            raise InputError(f"{guarded.workload.target} has no history: LWS keeps none, and it is not guarded")
        members = ServerObjects(self._client.list_all, guarded.members).require(*guarded.owner.parts, PODS)
        gangs = guarded.gangs(members.with_lister(guarded.owner.resource, Store.of([guarded.obj])))
        return self._revisions(Counter(gang.revision for gang in gangs if gang.pods[0].active))

    def patch_for(self, edit: Edit) -> Json:
        guarded = self.guarded
        patch = self._patch_for(edit)
        if guarded.is_owned and patch.get("spec"):
            target = guarded.workload.target
            raise InputError(f"another controller owns {target}, and would undo that: change the version there")
        return patch

    def _patch_for(self, edit: Edit) -> Json:
        guarded, spec = self.guarded, self.raw["spec"]
        match edit.verb:
            case Verb.UPGRADE:
                return edits.upgrade(guarded, spec, edit.images)
            case Verb.UNDO:
                return self._undo(edit.to_revision)
            case Verb.RETRY:
                return edits.retry(guarded, spec, self._kept)
            case Verb.PAUSE:
                return edits.pause(guarded)
            case Verb.RESUME:
                return edits.resume(guarded)
            case Verb.ABORT:
                return edits.abort(guarded)
        raise InputError(f"only a RollingService can be {edit.verb.done} with lwsctl")

    def _undo(self, wanted: str | None) -> Json:
        edits.required_state(self.guarded)
        patches = {kept.hash: self.patch_to(kept) for kept in self._kept}
        history = [
            msgspec.structs.replace(entry, current=entry.current or not patches[entry.revision])
            for entry in self._revisions(Counter())
        ]
        chosen = revision_to_undo_to(history, wanted)
        return edits.with_version(self.guarded, {} if chosen.current else patches[chosen.revision])

    def patch_to(self, kept: KeptRevision) -> Json:
        return self.guarded.owner.patch_for_version(self.raw["spec"], kept.spec)

    def write(self, patch: Json, *, dry_run: bool) -> Rollout:
        meta = self.guarded.metadata
        if dry_run:
            self.guarded.write(self._client.dry_run(), patch)
            return self
        self.guarded.write(self._client, patch, self.raw)
        return self.read(self._client, self.guarded.owner, meta.namespace, meta.name)

    def waiter(self, wait: Wait, follower: Follower) -> Waiter:
        return GroupWaiter(self._client, self.guarded, self.raw, wait, follower)

    def revision_in_spec(self) -> str | None:
        """By the word of the guard, or else of the workload's own controller. None until one has seen the spec."""
        guarded, state = self.guarded, self.guarded.state
        last = state.update_revision if state else None
        if state and last and state.observed_generation >= guarded.metadata.generation:
            return last
        known = {kept.hash: kept.spec for kept in self._kept}
        return guarded.owner.revision_in_spec(self._live(), guarded.obj, self.raw["spec"], known, last)

    @cached_property
    def _kept(self) -> list[KeptRevision]:
        return kept_revisions(self._client, self.guarded)

    def _revisions(self, groups: Counter[str]) -> list[HistoryEntry]:
        state, current = self.guarded.state, self.revision_in_spec()
        entries = []
        for before, kept in zip([None, *self._kept], self._kept, strict=False):
            templates = self.guarded.owner.templates_in(kept.spec)
            entry = HistoryEntry(
                name=kept.copy.metadata.name,
                number=kept.number,
                revision=kept.hash,
                replicas=groups[kept.hash],
                was_healthy=kept.was_healthy,
                stable=state is not None and kept.hash == state.stable_revision,
                current=kept.hash == current,
                images=list(dict.fromkeys(image for template in templates for image in images_of(template))),
                created=kept.copy.metadata.creation_timestamp,
                traffic=kept.traffic,
                changes=changes_between(before, kept) if before else [],
            )
            entries.append(entry)
        return entries

    def _live(self) -> ServerObjects:
        namespace = meta_of(self.raw).namespace
        return ServerObjects(self._client.list_all, Scope(namespace, GUARD_RECORDS), by_name=True)
