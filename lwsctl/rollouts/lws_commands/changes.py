"""What the `lwsctl rollout` commands change in a guarded workload, with the caller's credentials."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence

from lwsctl.errors import InputError
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.admission.release import Released, Releaser
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Api, Client, Scope, named
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.patches import difference
from lwsctl.kube.resources import PODS, STATEFUL_SETS
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.lws.deployments import DEPLOYMENTS
from lwsctl.lws.labels import LWS_REVISION
from lwsctl.lws.revisions import seen_revision
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.rollouts.gate.observe import members_selector, target_of
from lwsctl.rollouts.gate.revisions import revision_of_leaders
from lwsctl.rollouts.gate.writes import set_paused, write_notes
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
from lwsctl.rollouts.guard.subject import AtTheGate, Subject, raw_resource_of
from lwsctl.rollouts.guard.write_back import changes_template, write_template
from lwsctl.rollouts.lws_commands.reading import get_whole, list_whole, live_subject
from lwsctl.rollouts.state import Phase
from lwsctl.rollouts.templates import container_names, with_images
from lwsctl.workloads.labels import GUARD
from lwsctl.workloads.registry import gang_name_of

LwsEdit = Callable[[Subject, Json], Json]
"""From a workload and its whole spec to a patch, which is empty if there is nothing to do."""

_TEMPLATES = ("leaderTemplate", "workerTemplate")


def change_lws(
    client: Client, namespace: str, target: TargetName, edit: LwsEdit, dry_run: str | None
) -> tuple[Json, bool]:
    """Returns the workload, and whether the edit changed it."""
    writer = client.dry_run() if dry_run == "server" else client

    def attempt() -> tuple[Json, bool]:
        before = get_whole(client, namespace, target)
        subject = live_subject(client, before)
        patch = edit(subject, before["spec"])
        owned = subject if isinstance(subject, AtTheGate) and subject.is_owned else None
        if owned and patch.get("spec"):
            raise InputError(f"another controller owns {target}, and would undo that: change the version there")
        if not patch or dry_run == "client":
            return before, bool(patch)
        if owned:
            write_notes(writer, owned, patch["metadata"]["annotations"])
            return before, True
        if changes_template(patch) and not dry_run:
            return write_template(client, before, patch), True
        return writer.patch(raw_resource_of(before), before, patch, if_unchanged=True), True

    return retry_on_conflict(attempt)


def _annotating(lws: Subject, annotations: Mapping[str, str | None]) -> Json:
    changed = {key: value for key, value in annotations.items() if lws.metadata.annotations.get(key) != value}
    return {"metadata": {"annotations": changed}} if changed else {}


def _state(lws: Subject) -> GuardState:
    target = target_of(lws)
    if not is_guarded(lws):
        raise InputError(f"{target} is not guarded; lwsctl enable {target} --guard opts it in")
    state, obstacle = state_of(lws), obstacle_of(lws)
    if state is None or (obstacle and not state.stable_revision and not state.unsupported):
        why = obstacle.message if obstacle else "lwsctl doctor says why"
        raise InputError(f"the guard has not taken up {target}: {why}")
    return state


def _with_template(lws: Subject, spec_patch: Json) -> Json:
    return (
        {"spec": spec_patch} | _annotating(lws, {ABORTED_REVISION: None, APPROVED_REVISION: None}) if spec_patch else {}
    )


def pause_lws(lws: Subject, _spec: Json) -> Json:
    _state(lws)
    return _annotating(lws, {PAUSED: "true"})


def resume_lws(lws: Subject, _spec: Json) -> Json:
    """Also approves a canary that waits for it, and closes a failure whose template was written back."""
    state, settings = _state(lws), guard_settings(lws.metadata.annotations)
    annotations: dict[str, str | None] = {PAUSED: None}
    if state.phase is Phase.PAUSED and (settings.soak is None or state.awaits_approval) and not settings.paused:
        annotations[APPROVED_REVISION] = state.update_revision
    if state.reverted and state.update_revision == state.stable_revision:
        annotations[RETRY_TOKEN] = uuid.uuid4().hex
    return _annotating(lws, annotations)


def abort_lws(lws: Subject, _spec: Json) -> Json:
    state = _state(lws)
    if state.observed_generation < lws.metadata.generation:
        raise InputError("the guard has not seen the latest change yet; try again once it has")
    if state.update_revision == state.stable_revision:
        raise InputError("no rollout is under way; lwsctl rollout undo returns to an earlier revision")
    return _annotating(lws, {ABORTED_REVISION: state.update_revision})


def current_revision(api: Api, lws: Subject) -> str | None:
    """The revision of the template in the spec, by the word of the guard or else of LWS. None until one has seen it."""
    state, obstacle = state_of(lws), obstacle_of(lws)
    if state and state.update_revision and state.observed_generation >= lws.metadata.generation:
        return state.update_revision
    if isinstance(lws, AtTheGate):
        return revision_of_leaders(api, lws.applied) if isinstance(lws.applied, LeaderWorkerSet) else None
    leaders = next(iter(api.list_all(STATEFUL_SETS, named(lws.metadata.namespace, lws.metadata.name))), None)
    if leaders and lws.is_old_release and not (obstacle and obstacle.reason == Reason.NOT_SEEN_BY_LWS):
        return leaders.metadata.labels.get(LWS_REVISION)  # it takes a write to ask such a release whether it lags
    return seen_revision(lws, leaders)


def retry_lws(api: Api, lws: Subject, spec: Json) -> Json:
    """Where the stable template was written back, this puts the failed one into the spec again."""
    state = _state(lws)
    is_aborted = state.update_revision and lws.metadata.annotations.get(ABORTED_REVISION) == state.update_revision
    if not (state.failure or why_unguardable(lws) or is_aborted):
        raise InputError("there is no failed revision to try again")
    patch = _annotating(lws, {RETRY_TOKEN: uuid.uuid4().hex, ABORTED_REVISION: None, APPROVED_REVISION: None})
    if state.reverted not in (None, state.update_revision) and (failed := kept_revision(api, lws, state.reverted)):
        patch["spec"] = template_patch(spec, failed)
    return patch


def undo_lws(api: Api, lws: Subject, spec: Json, to: str | None) -> Json:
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


def upgrade_lws(lws: Subject, spec: Json, images: Sequence[str]) -> Json:
    """An image that names its container goes to whichever templates have it, and one that does not to all."""
    before, after = without_nulls(spec), without_nulls(spec)
    groups = [
        each.get("leaderWorkerTemplate", {}) for each in [role["spec"] for role in after.get("roles", ())] or [after]
    ]
    places = [(group, name) for group in groups for name in _TEMPLATES if group.get(name)]
    anywhere = {container for group, name in places for container in container_names(group[name])}
    for group, name in places:
        elsewhere = anywhere - set(container_names(group[name]))
        group[name] = with_images(group[name], [image for image in images if image.rpartition("=")[0] not in elsewhere])
    return _with_template(lws, difference(before, after))


def rejected_revision(api: Api, lws: Subject) -> tuple[str, KeptRevision | None] | None:
    """The revision in the spec if it has failed or was aborted, with the stable one if that is still kept."""
    if (state := state_of(lws) or recorded_state(api, lws)) is None:
        return None
    # Until LWS has seen the latest edit, that may have left the template as it was.
    current = current_revision(api, lws) or state.update_revision
    rejected = (state.failure.revision if state.failure else None, lws.metadata.annotations.get(ABORTED_REVISION))
    if current is None or current == state.stable_revision or current not in rejected:
        return None
    return current, kept_revision(api, lws, state.stable_revision)


def release_lws(lws: Subject, spec: Json, stable: KeptRevision | None = None) -> Json:
    """Opts out as well, or a controller that came back would take the partition again.

    With `stable`, that template is written back in the same patch.
    """
    patch = release_patch(lws)
    if GUARD in lws.metadata.annotations:
        # The pod templates of one that has an owner are not ours to change, so its notes overrule them.
        opt_out = "false" if isinstance(lws, AtTheGate) and lws.is_owned else None
        patch["metadata"] = {"annotations": patch.get("metadata", {}).get("annotations", {}) | {GUARD: opt_out}}
    if stable:
        patch["spec"] = patch.get("spec", {}) | template_patch(spec, stable)
    return patch


def guarded_or_held(client: Client, namespace: str | None) -> list[Subject]:
    subjects = (live_subject(client, whole) for whole in list_whole(client, namespace))
    return [each for each in subjects if release_lws(each, {}) and (is_guarded(each) or not _is_owned(each))]


def _is_owned(subject: Subject) -> bool:
    return isinstance(subject, AtTheGate) and subject.is_owned


def let_go_at_the_gate(client: Client, subject: AtTheGate, *, lift_gates: bool) -> Iterator[Released]:
    """Ends the pause of its Deployment, and lets through the groups that wait."""
    meta = subject.metadata
    for deployment in client.list_all(DEPLOYMENTS, named(meta.namespace, meta.name)) if subject.has_deployment else ():
        set_paused(client, deployment, False)
    pods = client.list_all(PODS, Scope(meta.namespace, members_selector(subject))) if lift_gates else ()
    if names := {name for pod in pods if is_gated(pod) and (name := gang_name_of(pod))}:
        releaser = Releaser(client, meta.namespace, ungrouped=False, writing=True)
        for name in sorted(names):
            yield from releaser.release(TargetName(Kind.GANG, name))
