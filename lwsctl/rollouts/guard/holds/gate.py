"""Holds a workload at the scheduling gate. The state says who may start, and the gang controller lifts the gates."""

from lwsctl.gangs.pod_writer import without_gate
from lwsctl.kube.client import Api
from lwsctl.kube.resources import DEPLOYMENTS, PODS
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.objects import Deployment
from lwsctl.kube.types.pod import Pod
from lwsctl.rollouts.guard.history import kept_revision, kept_revisions
from lwsctl.rollouts.guard.holds.gate_steps import GateSteps, GateStrategy, why_waiting
from lwsctl.rollouts.guard.holds.hold import Hold
from lwsctl.rollouts.guard.observe import Observed, has_started
from lwsctl.rollouts.guard.plan import GuardPlan, Steps
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects, ServerObjects

PAUSED_BY_GUARD = "lwsctl.io/paused-by-guard"


class GateHold(Hold):
    uses_the_gate = True

    def why_unusable(self) -> str | None:
        workload = self.guarded.workload
        if workload.unknown_setting:
            return f"lwsctl does not know {workload.unknown_setting}"
        if not all(template.spec.has_gate(GANG) for template in workload.templates):
            return f"it allows no partition, and its pod templates lack the scheduling gate {GANG}"
        return None

    def is_engaged(self, objects: Objects) -> bool:
        deployment = self._deployment(objects)
        return deployment is not None and _is_paused_by_us(deployment)

    def revision_in_spec(self, api: Api, live: ServerObjects, spec: Json) -> str | None:
        guarded = self.guarded
        known = {kept.hash: kept.spec for kept in kept_revisions(api, guarded)}
        last = guarded.state.update_revision if guarded.state else None
        return guarded.owner.revision_in_spec(live, guarded.obj, spec, known, last)

    def steps(self, seen: Observed, objects: Objects) -> Steps:
        guarded, owner = self.guarded, self.guarded.owner
        stable = guarded.state.stable_revision if guarded.state else None
        strategy = GateStrategy(
            replicas={role: shape.gangs for role, shape in guarded.workload.shapes.items()},
            max_unavailable=owner.may_be_down(guarded.obj),
            lasting=owner.lasting_gangs(objects, guarded.obj, seen.revision),
            lasting_stable=owner.lasting_gangs(objects, guarded.obj, stable),
            is_owned=guarded.is_owned,
            is_pausable=self._deployment(objects) is not None,
        )
        return GateSteps(seen, strategy)

    def why_gated(self, gang: Gang) -> str | None:
        state = self.guarded.state
        if state is None or not self.guarded.is_guarded or self.why_unusable() or has_started(gang):
            return None
        return why_waiting(state, gang.name, gang.revision)

    def has_other_writes(self, plan: GuardPlan, seen: Observed, objects: Objects) -> bool:
        deployment = self._deployment(objects)
        if deployment is None or plan.pause is None:
            return False
        changes_pause = not deployment.spec.paused if plan.pause else _is_paused_by_us(deployment)
        return changes_pause or _may_lack_its_version(plan.state, seen) or bool(self._stranded(plan, objects))

    def before_storing(self, api: Api, plan: GuardPlan, live: Objects) -> None:
        guarded, state = self.guarded, plan.state
        deployment = self._deployment(live)
        if deployment is None or plan.pause is None:
            return
        is_rolling = state.update_revision != state.stable_revision
        if is_rolling and (stable := kept_revision(api, guarded, state.stable_revision)):
            guarded.owner.restore_version(api, guarded.obj, stable.hash, stable.spec)
        if plan.pause and not deployment.spec.paused:  # someone else's pause is neither taken over nor ended
            api.patch(DEPLOYMENTS, deployment, _pause_patch(True))
        for leader in self._stranded(plan, live):
            api.patch(PODS, leader, {"spec": without_gate(leader, guarded.owner.replacement_gate)}, if_unchanged=True)

    def _stranded(self, plan: GuardPlan, objects: Objects) -> list[Pod]:
        """Old leaders that their controller will not start, since it counts on a rollout that the guard has paused."""
        if not plan.pause:
            return []
        gangs = self.guarded.gangs(objects)
        if any(gang.terminating for gang in gangs):
            return []  # the gate's own purpose is to wait for those
        leaders = (gang.pods[0] for gang in gangs if gang.revision != plan.state.update_revision)
        return [leader for leader in leaders if leader.spec.has_gate(self.guarded.owner.replacement_gate)]

    def let_go(self, api: Api, objects: Objects) -> None:
        deployment = self._deployment(objects)
        if deployment and _is_paused_by_us(deployment):
            api.patch(DEPLOYMENTS, deployment, _pause_patch(False))

    def _deployment(self, objects: Objects) -> Deployment | None:
        return self.guarded.owner.deployment_of(objects, self.guarded.obj)


def _is_paused_by_us(deployment: Deployment) -> bool:
    return PAUSED_BY_GUARD in deployment.metadata.annotations


def _pause_patch(pause: bool) -> Json:
    return {
        "metadata": {"annotations": {PAUSED_BY_GUARD: "true" if pause else None}},
        "spec": {"paused": pause or None},
    }


def _may_lack_its_version(state: GuardState, seen: Observed) -> bool:
    """Whether a stable leader has its address and no workers, during a rollout."""
    if seen.revision == state.stable_revision:
        return False
    for group in seen.groups:
        gang = group.gang
        if gang and group.revision == state.stable_revision and not group.terminating:
            lacks_workers = gang.size > 1 and gang.blueprint.pod_set is None
            if lacks_workers and gang.pods[0].status.pod_ip:
                return True
    return False
