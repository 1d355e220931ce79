"""Why a pod has no node."""

import re

from lwsctl.kube.types.pod import Pod
from lwsctl.kube.types.requests import effective_request, requested_names
from lwsctl.pods.rules.autoscaling import is_karpenters, with_autoscaler
from lwsctl.pods.rules.input import RuleInput
from lwsctl.pods.rules.scheduler_messages import ANY_ACCELERATOR, Filter, SchedulerMessage, read_scheduler_message
from lwsctl.pods.verdict import SHORT_OF_ROOM, Cause, Evidence, Finding
from lwsctl.wording import brief, span
from lwsctl.workloads.labels import GANG

_SCHEDULER_PATIENCE_SECONDS = 60
_TOO_FEW_CARDS = "enough gpu cards"
_ACCELERATOR_CLAIM = re.compile(r"gpu|mig|tpu|npu|nvidia|neuron|gaudi|accel|[ahb][12]00", re.IGNORECASE)
_BIND_FAILED = re.compile(r"^running Bind plugin|^[Bb]inding rejected")
_HINTS = {
    Cause.GANG_INCOMPLETE: "This pod may fit; look at the members that are missing or cannot be placed.",
    Cause.VOLUME_UNBOUND: "Check with kubectl get pvc that the claim exists and is bound, in a zone that has room.",
    Cause.NODE_AFFINITY_MISMATCH: "Compare its nodeSelector and affinity with kubectl get nodes --show-labels.",
    Cause.POD_AFFINITY_CONFLICT: "Relax the pod's affinity or spread rules, or free a topology domain that meets them.",
    Cause.NODES_CORDONED: "See who cordoned the nodes and why with lwsctl node list, then uncordon one.",
    Cause.PORT_CONFLICT: "Another pod holds the host port: drop hostPort or hostNetwork, or use another port.",
    Cause.QUOTA_EXCEEDED: "Raise the quota, or free some of what counts against it.",
    Cause.UNSCHEDULABLE: "The scheduler's own message is all there is; its log may say more.",
}


def refusal_cause(message: str) -> Cause:
    """Why the API server refused to create a pod."""
    return Cause.QUOTA_EXCEEDED if re.search(r"(exceeded|failed) quota", message) else Cause.ADMISSION_REJECTED


def unscheduled(given: RuleInput) -> Finding | None:
    pod = given.pod
    condition = pod.condition("PodScheduled")
    if pod.spec.node_name or pod.status.phase != "Pending" or pod.status.container_statuses:
        return None
    if condition and condition.status == "True":
        return None
    evidence = Evidence(condition.reason, condition.message) if condition else Evidence()
    since = condition.last_transition_time if condition else None
    if pod.spec.scheduling_gates:
        gates = [gate.name for gate in pod.spec.scheduling_gates]
        return Finding(
            Cause.SCHEDULING_GATED, f"held by scheduling gate {', '.join(gates)}", _gate_hint(gates), evidence
        )
    if refused := _bind_refused(given):
        return refused
    # The scheduler overwrites a gate's condition only when it first tries the pod.
    just_released = evidence.reason == "SchedulingGated"
    if condition is None or just_released:
        event = given.latest({"FailedScheduling"})
        if event is None:
            return _unanswered(given, evidence, passing=just_released)
        evidence = Evidence(event.reason, event.text)
    refusal = read_scheduler_message(evidence.message, given.accelerators)
    if refusal.cause is Cause.GANG_INCOMPLETE and (own := _own_refusal(given)):
        evidence, refusal = own
    cause, resources = _sharpen(given, refusal, evidence)
    nominated = pod.status.nominated_node_name
    refused = Finding(
        cause,
        brief("; ".join(map(str, refusal.reasons)) or f"the scheduler says {evidence.reason or 'nothing'}", 600),
        f"Other pods are being preempted to make room on {nominated}."
        if nominated
        else _hint(pod, cause, resources, refusal),
        evidence,
        since,
        resources=resources,
        passing=bool(nominated),
    )
    return refused if nominated else with_autoscaler(given, refused)


def _bind_refused(given: RuleInput) -> Finding | None:
    """A scheduler chose a node, and the API server would not have it."""
    for condition in given.pod.status.conditions:
        if condition.status == "False" and (condition.type == "PodBound" or _BIND_FAILED.search(condition.message)):
            is_denied = "denied" in condition.message or "forbidden" in condition.message
            return Finding(
                Cause.ADMISSION_REJECTED if is_denied else Cause.UNSCHEDULABLE,
                f"has a node chosen, but cannot be bound to it: {brief(condition.message, 400)}",
                "Change the pod, or the webhook or policy that denies the bind."
                if is_denied
                else "See the scheduler's log.",
                Evidence(condition.reason, condition.message),
                condition.last_transition_time,
            )
    return None


def _own_refusal(given: RuleInput) -> tuple[Evidence, SchedulerMessage] | None:
    """A gang scheduler's last word is often that it rejected the group, after one member found no node."""
    for event in given.events:
        if event.reason == "FailedScheduling" and not is_karpenters(event):
            message = read_scheduler_message(event.text, given.accelerators)
            if message.cause not in (Cause.GANG_INCOMPLETE, Cause.UNSCHEDULABLE):
                return Evidence(event.reason, event.text), message
    return None


def _unanswered(given: RuleInput, evidence: Evidence, *, passing: bool) -> Finding:
    waited, scheduler = given.seconds_since(None), given.pod.spec.scheduler_name
    if waited < _SCHEDULER_PATIENCE_SECONDS:
        return Finding(Cause.STARTING, f"waiting for scheduler {scheduler}", evidence=evidence)
    summary = f"scheduler {scheduler} has not looked at it in {span(waited)}"
    hint = f"Check that a scheduler named {scheduler} is running, or correct the pod's schedulerName."
    return Finding(Cause.NO_SCHEDULER, summary, hint, evidence, passing=passing)


def _sharpen(given: RuleInput, refusal: SchedulerMessage, evidence: Evidence) -> tuple[Cause, tuple[str, ...]]:
    """Fills in from the pod's spec what the message leaves unnamed."""
    spec = given.pod.spec
    if refusal.cause is Cause.UNSCHEDULABLE and evidence.reason in ("Schedulable", "Undetermined"):
        return Cause.GANG_INCOMPLETE, ()  # Volcano, of a member that would fit
    if ANY_ACCELERATOR in refusal.resources:
        names = sorted(filter(given.accelerators.includes, requested_names(spec)))
        cards = [name for name in names if given.accelerators.counts_devices(name)]
        return refusal.cause, tuple(cards if cards and _TOO_FEW_CARDS in evidence.message else names)
    if refusal.reasons and refusal.reasons[0].filter is Filter.CLAIMS:
        claims = " ".join(
            f"{c.name} {c.resource_claim_name} {c.resource_claim_template_name}" for c in spec.resource_claims
        )
        return Cause.INSUFFICIENT_GPU if _ACCELERATOR_CLAIM.search(claims) else refusal.cause, ()
    return refusal.cause, refusal.resources


def _gate_hint(gates: list[str]) -> str:
    if any(gate.startswith("kueue.") for gate in gates):
        return "Kueue has not admitted it; kubectl describe workloads says why."
    if GANG in gates:
        return "lwsctl diagnose says what its gang waits for. If the controller is down, use lwsctl gang release."
    return "The controller that owns the gate has to remove it."


def _hint(pod: Pod, cause: Cause, resources: tuple[str, ...], refusal: SchedulerMessage) -> str:
    if cause is Cause.UNTOLERATED_TAINT:
        key = refusal.reasons[0].taint_key
        return f"Add a toleration for {key or 'the taint (lwsctl node taints --all lists them)'}, or remove the taint."
    if cause not in SHORT_OF_ROOM:
        return _HINTS[cause]
    if resources == ("pods",):
        return "The nodes are at their limit of pods: remove some, raise maxPods, or add a node."
    if not resources:
        return "No node can supply what it asks for: check its requests and resource claims, or add a node."
    if _TOO_FEW_CARDS in refusal.reasons[0].text:
        return "Each vGPU of one container needs a physical card of its own: ask for fewer, or use a node with more."
    asks = ", ".join(_request(pod, resource) for resource in resources)
    look = (
        " lwsctl node list shows what is free; a node shows no GPUs until its device plugin runs."
        if cause is Cause.INSUFFICIENT_GPU
        else ""
    )
    return f"It needs {asks} on one node: free some, add a node, or ask for less.{look}"


def _request(pod: Pod, resource: str) -> str:
    amount = float(effective_request(pod.spec, resource))
    if not amount:
        return resource
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return f"{amount / 2**30:.4g}Gi of {resource}" if in_bytes else f"{amount:g} {resource}"
