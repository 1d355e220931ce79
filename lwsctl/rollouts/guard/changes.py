"""What the `lwsctl rollout` commands change in a LeaderWorkerSet, with the caller's credentials."""

import uuid
from collections.abc import Callable, Mapping, Sequence

from lwsctl.inputs.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.errors import NotFound
from lwsctl.kube.patches import difference
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.lws.revisions import ControllerRevision, holds_spec
from lwsctl.lws.types import LEADER_WORKER_SETS, RAW_LEADER_WORKER_SETS, LeaderWorkerSet, as_lws
from lwsctl.pods.labels import GUARD
from lwsctl.rollouts.guard.history import revision_hash, template_patch, was_healthy
from lwsctl.rollouts.guard.settings import (
    ABORTED_REVISION,
    APPROVED_REVISION,
    PAUSED,
    RETRY_TOKEN,
    guard_settings,
    is_guarded,
)
from lwsctl.rollouts.guard.state import GuardState, release_patch, state_of, why_unguardable
from lwsctl.rollouts.state import Phase
from lwsctl.rollouts.templates import container_names, with_images

LwsEdit = Callable[[LeaderWorkerSet, Json], Json]
"""From a LeaderWorkerSet and its whole spec to a patch, which is empty if there is nothing to do."""

_TEMPLATES = ("leaderTemplate", "workerTemplate")


def get_lws(client: Client, namespace: str, name: str) -> Json:
    try:
        return client.get(RAW_LEADER_WORKER_SETS, namespace, name)
    except NotFound as error:
        raise InputError("the LeaderWorkerSet CRD is not installed") if error.whole_resource else error from None


def change_lws(client: Client, namespace: str, name: str, edit: LwsEdit, dry_run: str | None) -> tuple[Json, bool]:
    """Returns the LeaderWorkerSet, and whether the edit changed it."""
    writer = client.dry_run() if dry_run == "server" else client

    def attempt() -> tuple[Json, bool]:
        before = get_lws(client, namespace, name)
        patch = edit(as_lws(before), before["spec"])
        if not patch or dry_run == "client":
            return before, bool(patch)
        return writer.patch(RAW_LEADER_WORKER_SETS, before, patch, if_unchanged=True), True

    return retry_on_conflict(attempt)


def _annotating(lws: LeaderWorkerSet, annotations: Mapping[str, str | None]) -> Json:
    changed = {key: value for key, value in annotations.items() if lws.metadata.annotations.get(key) != value}
    return {"metadata": {"annotations": changed}} if changed else {}


def _state(lws: LeaderWorkerSet) -> GuardState:
    target = TargetName(Kind.LWS, lws.metadata.name)
    if not is_guarded(lws):
        raise InputError(f"{target} is not guarded; lwsctl enable {target} --guard opts it in")
    if (state := state_of(lws)) is None:
        raise InputError(
            f"the guard has not taken up {target}: {why_unguardable(lws) or 'check that the controller runs'}"
        )
    return state


def _with_template(lws: LeaderWorkerSet, spec_patch: Json) -> Json:
    return (
        {"spec": spec_patch} | _annotating(lws, {ABORTED_REVISION: None, APPROVED_REVISION: None}) if spec_patch else {}
    )


def pause_lws(lws: LeaderWorkerSet, _spec: Json) -> Json:
    _state(lws)
    return _annotating(lws, {PAUSED: "true"})


def resume_lws(lws: LeaderWorkerSet, _spec: Json) -> Json:
    """Also approves a canary that waits for it, and closes a failure whose template was written back."""
    state, settings = _state(lws), guard_settings(lws.metadata.annotations)
    annotations: dict[str, str | None] = {PAUSED: None}
    if state.phase is Phase.PAUSED and settings.soak is None and not settings.paused:
        annotations[APPROVED_REVISION] = state.update_revision
    if state.reverted and state.update_revision == state.stable_revision:
        annotations[RETRY_TOKEN] = uuid.uuid4().hex
    return _annotating(lws, annotations)


def abort_lws(lws: LeaderWorkerSet, _spec: Json) -> Json:
    state = _state(lws)
    if state.observed_generation < lws.metadata.generation:
        raise InputError("the guard has not seen the latest change yet; try again once it has")
    if state.update_revision == state.stable_revision:
        raise InputError("no rollout is under way; lwsctl rollout undo returns to an earlier revision")
    return _annotating(lws, {ABORTED_REVISION: state.update_revision})


def retry_lws(lws: LeaderWorkerSet, spec: Json, history: Sequence[ControllerRevision]) -> Json:
    """Where the stable template was written back, this puts the failed one into the spec again."""
    state = _state(lws)
    if not (
        state.failure or why_unguardable(lws) or lws.metadata.annotations.get(ABORTED_REVISION) == state.update_revision
    ):
        raise InputError("there is no failed revision to try again")
    patch = _annotating(lws, {RETRY_TOKEN: uuid.uuid4().hex, ABORTED_REVISION: None, APPROVED_REVISION: None})
    failed = next((each for each in history if revision_hash(each) == state.reverted != state.update_revision), None)
    return patch | ({"spec": template_patch(spec, failed)} if failed else {})


def undo_lws(lws: LeaderWorkerSet, spec: Json, history: Sequence[ControllerRevision], to: str | None) -> Json:
    """`to` is a revision's number, hash or name. By default, the last healthy one that is not the spec's."""
    state = _state(lws)
    if to is not None:
        chosen = next(
            (each for each in history if to in (str(each.revision), revision_hash(each), each.metadata.name)), None
        )
        problem = f"there is no revision {to} (it has {', '.join(str(each.revision) for each in history) or 'none'})"
    else:
        healthy = [each for each in history if was_healthy(each) and not holds_spec(each, spec)]
        chosen = max(
            healthy, key=lambda each: (revision_hash(each) == state.stable_revision, each.revision), default=None
        )
        problem = "no earlier revision was ever healthy; choose one with --to-revision"
    if chosen is None:
        raise InputError(problem)
    return _with_template(lws, {} if holds_spec(chosen, spec) else template_patch(spec, chosen))


def upgrade_lws(lws: LeaderWorkerSet, spec: Json, images: Sequence[str]) -> Json:
    """An image that names its container goes to whichever templates have it, and one that does not to both."""
    group = spec.get("leaderWorkerTemplate", {})
    templates = {name: group[name] for name in _TEMPLATES if group.get(name)}
    has = {name: container_names(template) for name, template in templates.items()}
    patch = {}
    for name, template in templates.items():
        elsewhere = {each for names in has.values() for each in names} - set(has[name])
        own = [image for image in images if image.rpartition("=")[0] not in elsewhere]
        if changes := difference(without_nulls(template), with_images(template, own)):
            patch[name] = changes
    return _with_template(lws, {"leaderWorkerTemplate": patch} if patch else {})


def release_lws(lws: LeaderWorkerSet, _spec: Json) -> Json:
    """Opts out as well, or a controller that came back would take the partition again."""
    patch = release_patch(lws)
    if GUARD in lws.metadata.annotations:
        patch["metadata"] = {"annotations": patch.get("metadata", {}).get("annotations", {}) | {GUARD: None}}
    return patch


def guarded_or_held(client: Client, namespace: str | None) -> list[LeaderWorkerSet]:
    sets = client.list_all(LEADER_WORKER_SETS, Scope(namespace)) if client.serves(LEADER_WORKER_SETS) else []
    return [lws for lws in sets if release_lws(lws, {})]
