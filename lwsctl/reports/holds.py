"""What lwsctl holds, and why a gang's pods are still behind its gate. It is pure, and asks what the controller asks."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from lwsctl.gangs.admission.decision import decide
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.admission.podgroup import MISSING_CRD, MISSING_CRD_HINT, POD_GROUPS
from lwsctl.gangs.placement.planner import is_placed_here
from lwsctl.gangs.placement.record import record_of
from lwsctl.gangs.settings import placement_of
from lwsctl.incidents.recovery import advice_from
from lwsctl.kube.listing import Gap
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import Cause, Finding
from lwsctl.reports.snapshot import Snapshot
from lwsctl.rollouts.lookup import guard_views, why_gated
from lwsctl.rollouts.view import RolloutView
from lwsctl.runtime.election import Lease, leader_for, runs_feature
from lwsctl.wording import counted, span
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects

_BY_HAND = "lwsctl gang release lets it through by hand."


class Holds(NamedTuple):
    """The rollouts that `lwsctl rollout release` would change, and the pods at the gate."""

    rollouts: list[RolloutView]
    pods: list[Pod]


def holds(objects: Objects) -> Holds:
    return Holds(held_rollouts(objects), [pod for pod in objects.all(PODS) if is_gated(pod)])


def held_rollouts(objects: Objects) -> list[RolloutView]:
    return [rollout for rollout in guard_views(objects) if rollout.can_be_released or rollout.is_held]


def hold_of(gang: Gang, snapshot: Snapshot, now: datetime) -> Finding | None:
    """None if no pod is gated, or nothing is known to hold them."""
    if not any(map(is_gated, gang.pods.values())):
        return None
    if why := why_gated(gang, snapshot.objects):
        return _waiting(why, f"lwsctl rollout status {gang.workload_name} follows the rollout.")
    admission, settings = decide(gang, [], default_scheduler_ok=False), placement_of(gang, [])
    if admission.needs_crd and snapshot.objects.gap(POD_GROUPS) is Gap.NOT_INSTALLED:
        return Finding(Cause.SCHEDULING_GATED, f"stays gated: {MISSING_CRD}", MISSING_CRD_HINT)
    advice = advice_from(snapshot.incidents_by_gang.get(gang.key, ()), gang, now)
    if settings.recover and advice.not_before:
        after = f"after {advice.failures} failures in a row"
        return _waiting(
            f"for {_left(advice.not_before, now)} more, {after}", f"lwsctl gang history says why. {_BY_HAND}"
        )
    if admission.waiting_for and not admission.due:
        return _waiting(f"for {admission.waiting_for}", "Its owner's Events say why a pod was not made.")
    if not is_placed_here(gang, settings):
        return None
    record = record_of(gang, snapshot.objects.lister(CONFIG_MAPS))
    if record.not_before and now < record.not_before:
        after = f"after {counted(record.attempts, 'placement')} that the scheduler did not carry out"
        return _waiting(f"for {_left(record.not_before, now)} more, {after}", _BY_HAND)
    return _waiting("until there is room for all of it", f"lwsctl gang fit {gang.workload_name} shows what is free.")


def gated_share_of_quota(snapshot: Snapshot, namespace: str) -> str:
    """A hint for a pod that quota refuses. Empty if no pod there is gated."""
    gated = [pod for pod in snapshot.pods if pod.metadata.namespace == namespace and pod.spec.scheduling_gates]
    if not gated:
        return ""
    return (
        f"Quota also charges the {counted(len(gated), 'gated pod')} here, so incomplete groups can use it all up: "
        "lower the replicas to what lwsctl gang fit says."
    )


def _waiting(what_for: str, hint: str) -> Finding:
    return Finding(Cause.SCHEDULING_GATED, f"waits at the gate {what_for}", hint, passing=True)


def _left(until: datetime, now: datetime) -> str:
    return span((until - now).total_seconds())


def why_unattended(leases: Iterable[Lease], namespace: str, now: datetime) -> str | None:
    """Why the guard does not answer although a controller runs. None if none is known to."""
    if (leader := leader_for(leases, namespace, now)) is None:
        return None
    if runs_feature(leader, "guard"):
        return f"the controller in {leader.metadata.namespace} runs and has not answered yet; its log may say why"
    return f"the controller in {leader.metadata.namespace} runs with the guard off; lwsctl doctor says why"
