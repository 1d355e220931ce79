"""The patches behind the `lwsctl rollout` commands for a guarded workload."""

import uuid
from collections.abc import Mapping, Sequence

from lwsctl.errors import InputError
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.patches import difference
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.guard.history import KeptRevision
from lwsctl.rollouts.guard.holds.choice import hold_on
from lwsctl.rollouts.guard.obstacles import obstacle_of, why_unguardable
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.guard.workload import GuardedWorkload
from lwsctl.rollouts.state import Phase
from lwsctl.rollouts.templates import container_names, with_images
from lwsctl.workloads.labels import ABORTED_REVISION, APPROVED_REVISION, RETRY_TOKEN
from lwsctl.workloads.settings import GUARD, PAUSED


def pause(guarded: GuardedWorkload) -> Json:
    required_state(guarded)
    return _annotating(guarded, {PAUSED.key: "true"})


def resume(guarded: GuardedWorkload) -> Json:
    """Also approves a canary that waits for it, and closes a failure whose template was written back."""
    state, settings = required_state(guarded), guarded.settings
    annotations: dict[str, str | None] = {PAUSED.key: None}
    if state.phase is Phase.PAUSED and (settings.soak is None or state.awaits_approval) and not settings.paused:
        annotations[APPROVED_REVISION] = state.update_revision
    if state.reverted and state.update_revision == state.stable_revision:
        annotations[RETRY_TOKEN] = uuid.uuid4().hex
    return _annotating(guarded, annotations)


def abort(guarded: GuardedWorkload) -> Json:
    state = required_state(guarded)
    if state.observed_generation < guarded.metadata.generation:
        raise InputError("the guard has not seen the latest change yet; try again once it has")
    if state.update_revision == state.stable_revision:
        raise InputError("no rollout is under way; lwsctl rollout undo returns to an earlier revision")
    return _annotating(guarded, {ABORTED_REVISION: state.update_revision})


def retry(guarded: GuardedWorkload, spec: Json, kept: Sequence[KeptRevision]) -> Json:
    """Where the stable template was written back, this puts the failed one into the spec again."""
    state = required_state(guarded)
    is_aborted = guarded.settings.aborted == state.update_revision
    if not (state.failure or why_unguardable(guarded) or is_aborted):
        raise InputError("there is no failed revision to try again")
    patch = _annotating(guarded, {RETRY_TOKEN: uuid.uuid4().hex, ABORTED_REVISION: None, APPROVED_REVISION: None})
    failed = next((revision for revision in kept if revision.hash == state.reverted), None)
    if failed and failed.hash != state.update_revision:
        patch["spec"] = guarded.owner.patch_for_version(spec, failed.spec)
    return patch


def upgrade(guarded: GuardedWorkload, spec: Json, images: Sequence[str]) -> Json:
    """An image that names its container goes to whichever templates have it, and one that does not to all."""
    changed = without_nulls(spec)
    templates = guarded.owner.templates_in(changed)
    anywhere = {container for template in templates for container in container_names(template)}
    for template in templates:
        elsewhere = anywhere - set(container_names(template))
        template.update(with_images(template, [image for image in images if image.rpartition("=")[0] not in elsewhere]))
    return with_version(guarded, difference(without_nulls(spec), changed))


def with_version(guarded: GuardedWorkload, spec_patch: Json) -> Json:
    if not spec_patch:
        return {}
    return {"spec": spec_patch} | _annotating(guarded, {ABORTED_REVISION: None, APPROVED_REVISION: None})


def opt_out(guarded: GuardedWorkload) -> Json:
    """Lets go as well. Without the opt-out, a controller that came back would take hold again."""
    patch = hold_on(guarded).release_patch()
    if GUARD.key in guarded.annotations:
        # The pod templates of one that has an owner are not ours to change, so its record overrules them.
        annotations = patch.setdefault("metadata", {}).setdefault("annotations", {})
        annotations[GUARD.key] = "false" if guarded.is_owned else None
    return patch


def required_state(guarded: GuardedWorkload) -> GuardState:
    target = guarded.workload.target
    if not guarded.is_guarded:
        raise InputError(f"{target} is not guarded; lwsctl enable {target} --guard opts it in")
    state, obstacle = guarded.state, obstacle_of(guarded)
    if state is None or (obstacle and not state.stable_revision and not state.unsupported):
        why = obstacle.message if obstacle else "lwsctl doctor says why"
        raise InputError(f"the guard has not taken up {target}: {why}")
    return state


def _annotating(guarded: GuardedWorkload, annotations: Mapping[str, str | None]) -> Json:
    changed = {key: value for key, value in annotations.items() if guarded.annotations.get(key) != value}
    return {"metadata": {"annotations": changed}} if changed else {}
