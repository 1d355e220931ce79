"""Notices when one write has both removed the guard and changed the version, as `kubectl replace` may."""

from dataclasses import replace
from datetime import datetime

from lwsctl.inputs.times import later
from lwsctl.kube.client import Api
from lwsctl.rollouts.guard.history import kept_revisions, recorded_state
from lwsctl.rollouts.guard.rollout import view_of_guarded
from lwsctl.rollouts.guard.workload import GuardedWorkload
from lwsctl.rollouts.view import RolloutView
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.events import Note, Recorder
from lwsctl.workloads.labels import ROLLOUT
from lwsctl.workloads.objects import Objects
from lwsctl.workloads.settings import GUARD

_TOLD_FOR_SECONDS = 3600


class GuardRemovals:
    """They are kept in memory, since the workload is no longer lwsctl's to write to."""

    def __init__(self, api: Api, recorder: Recorder, clock: Clock) -> None:
        self._api = api
        self._recorder = recorder
        self._clock = clock
        self._found: dict[str, tuple[datetime, RolloutView]] = {}

    def recent(self) -> list[RolloutView]:
        now = self._clock.now()
        return [view for since, view in self._found.copy().values() if now < later(since, _TOLD_FOR_SECONDS)]

    def check(self, guarded: GuardedWorkload) -> None:
        """For one that has just opted out. Whoever took the annotation away by itself has left the state."""
        meta = guarded.metadata
        if not guarded.annotations.keys().isdisjoint((GUARD.key, ROLLOUT)) or not self._has_unjudged_version(guarded):
            return
        message = (
            f"the annotation {GUARD.key} was removed together with a change of template, so that version goes to "
            "every group unguarded; put the annotation into the manifest"
        )
        view = replace(view_of_guarded(guarded, Objects({})), message=message)
        self._found[meta.uid] = (self._clock.now(), view)
        self._recorder.record(Note(guarded.workload.reference, "Warning", "GuardRemoved", message, essential=True))

    def _has_unjudged_version(self, guarded: GuardedWorkload) -> bool:
        if (state := recorded_state(self._api, guarded)) is None:
            return False
        spec = self._api.get(guarded.raw_resource, guarded.metadata.namespace, guarded.metadata.name)["spec"]
        in_use = (state.stable_revision, state.update_revision)
        versions = [kept.spec for kept in kept_revisions(self._api, guarded) if kept.hash in in_use]
        return all(guarded.owner.patch_for_version(spec, version) for version in versions)
