"""Whether the guard keeps a gang at the gate. It is pure."""

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.inputs.targets import Kind
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.lws.disaggregated import DISAGGREGATED_SETS
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.rollouts.guard.settings import is_guarded
from lwsctl.rollouts.guard.state import state_of, why_unguardable
from lwsctl.rollouts.guard.subject import Applied, AtTheGate, subject_of
from lwsctl.rollouts.state import Phase
from lwsctl.runtime.store import Lister
from lwsctl.workloads.model import Gang
from lwsctl.workloads.objects import Objects


def applied_named(objects: Objects, namespace: str, kind: str, name: str) -> Applied | None:
    if kind == Kind.DISAGGREGATED_SET:
        return objects.get(DISAGGREGATED_SETS, namespace, name)
    return objects.get(LEADER_WORKER_SETS, namespace, name) if kind == Kind.LWS else None


def has_started(gang: Gang) -> bool:
    """Once its leader is through, holding the workers would only waste the leader's node."""
    return gang.leader is None or not is_gated(gang.leader)


def held_back(gang: Gang, objects: Objects, config_maps: Lister[ConfigMap]) -> str | None:
    """The reason, in words that follow "it waits at the gate". A group of the stable revision is never held."""
    applied = applied_named(objects, gang.namespace, *gang.workload) if gang.rolls_by_the_gate else None
    subject = subject_of(applied, config_maps) if applied else None
    if not isinstance(subject, AtTheGate) or not is_guarded(subject) or why_unguardable(subject) or has_started(gang):
        return None
    state, revision = state_of(subject), gang.revision
    if state is None or state.stable_revision in (None, revision):
        return None
    if state.failure and state.failure.revision == revision:
        return f"for good, since revision {revision} has failed"
    if revision != state.update_revision:
        return f"while revision {revision} is not the one that the guard rolls out"
    if gang.name in state.admitted:
        return None
    if state.phase is Phase.PAUSED:
        return "while the rollout is paused"
    return None if state.canary_passed else f"until the canary of revision {revision} has passed"
