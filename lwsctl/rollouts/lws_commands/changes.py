"""What the `lwsctl rollout` commands change in a LeaderWorkerSet, with the caller's credentials."""

import uuid
from collections.abc import Callable, Mapping, Sequence

from lwsctl.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Api, Client, Scope, named
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.errors import NotFound
from lwsctl.kube.patches import difference
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.lws.labels import LWS_REVISION
from lwsctl.lws.revisions import seen_revision
from lwsctl.lws.types import LEADER_WORKER_SETS, RAW_LEADER_WORKER_SETS, LeaderWorkerSet, as_lws
from lwsctl.rollouts.guard.history import KeptRevision, kept_revision, kept_revisions, recorded_state, template_patch
from lwsctl.rollouts.guard.obstacles import Reason, obstacle_of
from lwsctl.rollouts.guard.settings import (
    ABORTED_REVISION,
    APPROVED_REVISION,
    PAUSED,
    RETRY_TOKEN,
    guard_settings,
    is_guarded,
)
from lwsctl.rollouts.guard.state import GuardState, release_patch, state_of, why_unguardable
from lwsctl.rollouts.guard.write_back import changes_template, write_template
from lwsctl.rollouts.state import Phase
from lwsctl.rollouts.templates import container_names, with_images
from lwsctl.workloads.labels import GUARD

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
        if changes_template(patch) and not dry_run:
            return write_template(client, before, patch), True
        return writer.patch(RAW_LEADER_WORKER_SETS, before, patch, if_unchanged=True), True

    return retry_on_conflict(attempt)


def _annotating(lws: LeaderWorkerSet, annotations: Mapping[str, str | None]) -> Json:
    changed = {key: value for key, value in annotations.items() if lws.metadata.annotations.get(key) != value}
    return {"metadata": {"annotations": changed}} if changed else {}


def _state(lws: LeaderWorkerSet) -> GuardState:
    target = TargetName(Kind.LWS, lws.metadata.name)
    if not is_guarded(lws):
        raise InputError(f"{target} is not guarded; lwsctl enable {target} --guard opts it in")
    state, obstacle = state_of(lws), obstacle_of(lws)
    if state is None or (obstacle and not state.stable_revision and not state.unsupported):
        why = obstacle.message if obstacle else "lwsctl doctor says why"
        raise InputError(f"the guard has not taken up {target}: {why}")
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


def current_revision(api: Api, lws: LeaderWorkerSet) -> str | None:
    """The revision of the template in the spec, by the word of the guard or else of LWS. None until one has seen it."""
    state, obstacle = state_of(lws), obstacle_of(lws)
    if state and state.update_revision and state.observed_generation >= lws.metadata.generation:
        return state.update_revision
    leaders = next(iter(api.list_all(STATEFUL_SETS, named(lws.metadata.namespace, lws.metadata.name))), None)
    if leaders and lws.is_old_release and not (obstacle and obstacle.reason == Reason.NOT_SEEN_BY_LWS):
        return leaders.metadata.labels.get(LWS_REVISION)  # it takes a write to ask such a release whether it lags
    return seen_revision(lws, leaders)


def retry_lws(api: Api, lws: LeaderWorkerSet, spec: Json) -> Json:
    """Where the stable template was written back, this puts the failed one into the spec again."""
    state = _state(lws)
    is_aborted = state.update_revision and lws.metadata.annotations.get(ABORTED_REVISION) == state.update_revision
    if not (state.failure or why_unguardable(lws) or is_aborted):
        raise InputError("there is no failed revision to try again")
    patch = _annotating(lws, {RETRY_TOKEN: uuid.uuid4().hex, ABORTED_REVISION: None, APPROVED_REVISION: None})
    if state.reverted not in (None, state.update_revision) and (failed := kept_revision(api, lws, state.reverted)):
        patch["spec"] = template_patch(spec, failed)
    return patch


def undo_lws(api: Api, lws: LeaderWorkerSet, spec: Json, to: str | None) -> Json:
    """`to` is a revision's number, hash or name. By default, the last healthy one that is not the spec's."""
    state, history, current = _state(lws), kept_revisions(api, lws), current_revision(api, lws)

    def is_in_the_spec(kept: KeptRevision) -> bool:
        return kept.hash == current or not template_patch(spec, kept)

    if to is not None:
        chosen = next((each for each in history if to in (str(each.number), each.hash, each.copy.metadata.name)), None)
        problem = f"there is no revision {to} (it has {', '.join(str(each.number) for each in history) or 'none'})"
    else:
        healthy = [each for each in history if each.was_healthy and not is_in_the_spec(each)]
        chosen = max(healthy, key=lambda each: (each.hash == state.stable_revision, each.number), default=None)
        problem = "no earlier revision was ever healthy; choose one with --to-revision"
    if chosen is None:
        raise InputError(problem)
    return _with_template(lws, {} if is_in_the_spec(chosen) else template_patch(spec, chosen))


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


def rejected_revision(api: Api, lws: LeaderWorkerSet) -> tuple[str, KeptRevision | None] | None:
    """The revision in the spec if it has failed or was aborted, with the stable one if that is still kept."""
    if (state := state_of(lws) or recorded_state(api, lws)) is None:
        return None
    # Until LWS has seen the latest edit, that may have left the template as it was.
    current = current_revision(api, lws) or state.update_revision
    rejected = (state.failure.revision if state.failure else None, lws.metadata.annotations.get(ABORTED_REVISION))
    if current is None or current == state.stable_revision or current not in rejected:
        return None
    return current, kept_revision(api, lws, state.stable_revision)


def release_lws(lws: LeaderWorkerSet, spec: Json, stable: KeptRevision | None = None) -> Json:
    """Opts out as well, or a controller that came back would take the partition again.

    With `stable`, that template is written back in the same patch.
    """
    patch = release_patch(lws)
    if GUARD in lws.metadata.annotations:
        patch["metadata"] = {"annotations": patch.get("metadata", {}).get("annotations", {}) | {GUARD: None}}
    if stable:
        patch["spec"] = patch.get("spec", {}) | template_patch(spec, stable)
    return patch


def guarded_or_held(client: Client, namespace: str | None) -> list[LeaderWorkerSet]:
    sets = client.list_all(LEADER_WORKER_SETS, Scope(namespace)) if client.serves(LEADER_WORKER_SETS) else []
    return [lws for lws in sets if release_lws(lws, {})]
