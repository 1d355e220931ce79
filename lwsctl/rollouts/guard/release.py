"""Ends the guard of a workload, and every hold of it, with the caller's credentials and no controller."""

from dataclasses import dataclass, field

from lwsctl.errors import InputError
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.admission.release import Releaser
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.resources import PODS
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.guard import edits
from lwsctl.rollouts.guard.history import kept_revision, recorded_state
from lwsctl.rollouts.guard.holds.choice import hold_on
from lwsctl.rollouts.guard.rollout import GuardedRollout
from lwsctl.rollouts.guard.workload import GuardedWorkload
from lwsctl.workloads.objects import ServerObjects
from lwsctl.workloads.owner import Guardable
from lwsctl.workloads.registry import able_owner, gang_name_of


@dataclass
class ReleasedRollout:
    """`written_back` is the stable revision and the failed one that it was put over, if that was done."""

    changed: bool = False
    written_back: tuple[str, str] | None = None
    warnings: list[str] = field(default_factory=list)
    keeps_the_gate: bool = False


def release_rollout(
    client: Client, namespace: str, target: TargetName, *, ships_rejected: bool, dry_run: str | None
) -> ReleasedRollout:
    """A revision that has failed or was aborted is first replaced by the stable one, unless it `ships_rejected`."""
    owner = able_owner(target, Guardable, "guard")

    def attempt() -> tuple[GuardedWorkload, ReleasedRollout]:
        rollout = GuardedRollout.read(client, owner, namespace, target.name)
        patch, released = _release_patch(client, rollout, ships_rejected=ships_rejected)
        released.changed = bool(patch)
        if patch and dry_run != "client":
            rollout.write(patch, dry_run=bool(dry_run))
        return rollout.guarded, released

    guarded, released = retry_on_conflict(attempt)
    hold = hold_on(guarded)
    if hold.uses_the_gate and not dry_run:
        hold.let_go(client, ServerObjects(client.list_all, by_name=True))
        released.keeps_the_gate = True
        # The groups that wait after a write-back are the failed revision's, and their controller removes them.
        if not released.written_back:
            released.warnings += _lift_gates(client, guarded)
    return released


def _release_patch(client: Client, rollout: GuardedRollout, *, ships_rejected: bool) -> tuple[Json, ReleasedRollout]:
    guarded = rollout.guarded
    patch = edits.opt_out(guarded)
    state = guarded.state or recorded_state(client, guarded)
    if state is None:
        return patch, ReleasedRollout()
    # Until its controller has seen the latest edit, that may have left the template as it was.
    current = rollout.revision_in_spec() or state.update_revision
    rejected = (state.failure.revision if state.failure else None, guarded.settings.aborted)
    if current is None or current == state.stable_revision or current not in rejected:
        return patch, ReleasedRollout()
    if ships_rejected:
        return patch, ReleasedRollout(warnings=[f"LWS now rolls out revision {current}, which had failed"])
    stable = kept_revision(client, guarded, state.stable_revision)
    if stable is None or guarded.is_owned:
        why = "another controller owns its template" if guarded.is_owned else "the stable template is not kept"
        raise InputError(
            f"it stays held, since revision {current} has failed and {why}; apply a good one, or give --force"
        )
    patch["spec"] = patch.get("spec", {}) | rollout.patch_to(stable)
    return patch, ReleasedRollout(written_back=(stable.hash, current))


def _lift_gates(client: Client, guarded: GuardedWorkload) -> list[str]:
    """Returns why some stay."""
    gated = {gang_name_of(pod) for pod in client.list_all(PODS, guarded.members) if is_gated(pod)}
    if not gated:
        return []
    releaser = Releaser(client, guarded.metadata.namespace, ungrouped=False, writing=True)
    errors = []
    for name in sorted(filter(None, gated)):
        for result in releaser.release(TargetName(Kind.GANG, name)):
            if result.error:
                errors.append(f"{result.target} stays gated: {result.error}")
    return errors
