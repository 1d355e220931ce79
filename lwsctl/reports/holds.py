"""Why a gang's pods are still behind lwsctl's gate. It is pure, and asks what the controller asks."""

from datetime import datetime

from lwsctl.gangs.admission.decision import decide
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.admission.podgroup import MISSING_CRD, MISSING_CRD_HINT, POD_GROUPS
from lwsctl.gangs.placement.planner import is_placed_here
from lwsctl.gangs.placement.record import record_of
from lwsctl.gangs.settings import placement_of
from lwsctl.incidents.recovery import advice_from
from lwsctl.kube.listing import Gap
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.pods.verdict import Cause, Finding
from lwsctl.reports.snapshot import Snapshot
from lwsctl.rollouts.gate.hold import held_back
from lwsctl.runtime.store import Store
from lwsctl.wording import counted, span
from lwsctl.workloads.model import Gang

_BY_HAND = "lwsctl gang release lets it through by hand."


def hold_of(gang: Gang, snapshot: Snapshot, now: datetime) -> Finding | None:
    """None if no pod is gated, or nothing is known to hold them."""
    if not any(map(is_gated, gang.pods.values())):
        return None
    if gang.applied and (why := held_back(gang, snapshot.finder.objects, Store.of(snapshot.all(CONFIG_MAPS)))):
        return _waiting(why, f"lwsctl rollout status {gang.workload} follows the rollout.")
    admission, settings = decide(gang, [], default_scheduler_ok=False), placement_of(gang, [])
    if admission.needs_crd and snapshot.gaps.get(POD_GROUPS.kind) is Gap.NOT_INSTALLED:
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
    record = record_of(gang, Store.of(snapshot.all(CONFIG_MAPS)))
    if record.not_before and now < record.not_before:
        after = f"after {counted(record.attempts, 'placement')} that the scheduler did not carry out"
        return _waiting(f"for {_left(record.not_before, now)} more, {after}", _BY_HAND)
    return _waiting("until there is room for all of it", f"lwsctl gang fit {gang.workload} shows what is free.")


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
