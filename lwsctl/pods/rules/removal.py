"""Why a pod was refused by its node, taken away, or is on its way out."""

import re
from dataclasses import replace

from lwsctl.pods.rules.input import RuleInput
from lwsctl.pods.verdict import Cause, Evidence, Finding
from lwsctl.wording import brief, span

OVERDUE_SECONDS = 40
"""How long past its grace period a terminating pod may stay before that is worth a word."""

# Each row is a pattern for "<reason>: <message>". The first that matches wins.
_STATUS_REASONS = (
    (r"Evicted:", Cause.EVICTED),
    (r"Preempt", Cause.PREEMPTED),
    (r"DeadlineExceeded:", Cause.DEADLINE_EXCEEDED),
    (r"\w*: Pod was rejected", Cause.ADMISSION_REJECTED),
    (r"(Terminated|Shutdown|NodeShutdown|NodeLost):", Cause.NODE_LOST),
)
_DISRUPTIONS = (
    (r"\w*Preempt|TerminationByKubelet: .*[Pp]reempt", Cause.PREEMPTED),
    (r"DeletionByPodGC|\w*NodeFailure|TerminationByKubelet: .*shut", Cause.NODE_LOST),
)
_WORDS = {
    Cause.EVICTED: (
        "was evicted",
        "If the node ran short, raise the pod's requests or limits; else see who drained it.",
    ),
    Cause.PREEMPTED: ("was preempted", "Give it a higher priority class, or add capacity."),
    Cause.DEADLINE_EXCEEDED: ("ran past its deadline", "Raise activeDeadlineSeconds, or find what made it slow."),
    Cause.NODE_LOST: ("lost its node", "Check node {node}. If it is dead, power it off and taint it out-of-service."),
    Cause.ADMISSION_REJECTED: (
        "was refused by its node",
        "Check the device plugin and the free resources of node {node}, then delete the pod to have it placed again.",
    ),
}


def ended_by_node(given: RuleInput) -> Finding | None:
    status = given.pod.status
    if not status.reason:
        return None
    evidence = Evidence(status.reason, status.message)
    cause = _look_up(_STATUS_REASONS, evidence)
    if cause is None and status.phase == "Failed":
        ran = any(each.state.terminated and each.state.terminated.started_at for each in status.container_statuses)
        cause = Cause.EVICTED if ran else Cause.ADMISSION_REJECTED
    if (
        cause is Cause.ADMISSION_REJECTED
        and "Allocate failed" in status.message
        and (name := _init_with_devices(given))
    ):
        hint = f"Init container {name} asks for an accelerator. Remove that, or a new pod may be refused too."
        return replace(_match(given, cause, evidence), hint=hint)
    return _match(given, cause, evidence) if cause else None


def _init_with_devices(given: RuleInput) -> str | None:
    asking = (
        each for each in given.pod.spec.init_containers if any(map(given.accelerators.includes, each.resources.limits))
    )
    return next((each.name for each in asking), None)


def disrupted(given: RuleInput) -> Finding | None:
    pod = given.pod
    condition = next(
        (
            c
            for c in pod.status.conditions
            if c.type in ("DisruptionTarget", "TerminationTarget") and c.status == "True"
        ),
        None,
    )
    # An eviction that was begun and given up leaves its condition on a pod that runs on.
    if condition is None or (pod.active and _looks_ready(given)):
        return None
    evidence = Evidence(condition.reason, condition.message)
    silent = condition.reason == "DeletionByTaintManager" and (_node_is_silent(given) or given.latest({"NodeNotReady"}))
    cause = Cause.NODE_LOST if silent else _look_up(_DISRUPTIONS, evidence) or Cause.EVICTED
    drained = cause is Cause.EVICTED and condition.reason != "TerminationByKubelet"
    return replace(_match(given, cause, evidence), drained=drained)


def node_lost(given: RuleInput) -> Finding | None:
    if not _node_is_silent(given):
        return None
    event = given.latest({"NodeNotReady"})
    return _match(
        given, Cause.NODE_LOST, Evidence("NodeNotReady", event.text if event else "the node stopped reporting")
    )


def terminating(given: RuleInput) -> Finding | None:
    meta = given.pod.metadata
    if meta.deletion_timestamp is None:
        return None
    # The timestamp is the end of the grace period, not its start.
    overdue = given.seconds_since(meta.deletion_timestamp)
    if overdue < OVERDUE_SECONDS:
        return Finding(Cause.TERMINATING, "is being deleted")
    if meta.finalizers:
        hint = f"It is held by finalizer {', '.join(meta.finalizers)}; check the controller that owns it."
    else:
        hint = f"The kubelet on {given.pod.spec.node_name} has not confirmed that it stopped; check that node."
    event = given.latest({"FailedKillPod"})
    evidence = Evidence(event.reason, event.text) if event else Evidence()
    summary = f"is still there {span(overdue)} after its grace period"
    return Finding(Cause.TERMINATING, summary, hint, evidence, meta.deletion_timestamp)


def _looks_ready(given: RuleInput) -> bool:
    ready = given.pod.condition("Ready")
    return ready is not None and ready.status == "True"


def _node_is_silent(given: RuleInput) -> bool:
    """The node controller clears Ready and touches nothing else, whereas a kubelet always gives a reason."""
    pod, ready = given.pod, given.pod.condition("Ready")
    if pod.status.phase == "Unknown":
        return True
    if pod.finished or _looks_ready(given):
        return False
    containers = pod.status.container_statuses
    if ready and ready.reason in ("", "NodeNotReady") and containers and all(each.ready for each in containers):
        return True
    return bool(given.events) and given.events[0].reason == "NodeNotReady" and not (ready and ready.reason)


def _look_up(table: tuple[tuple[str, Cause], ...], evidence: Evidence) -> Cause | None:
    text = f"{evidence.reason}: {evidence.message}"
    return next((cause for pattern, cause in table if re.match(pattern, text)), None)


def _match(given: RuleInput, cause: Cause, evidence: Evidence) -> Finding:
    what, hint = _WORDS[cause]
    ready = given.pod.condition("Ready")
    since = ready.last_transition_time if ready and ready.status != "True" else None
    said = f"{evidence.reason}: {evidence.message}" if evidence.message else evidence.reason
    return Finding(cause, f"{what} ({brief(said)})", hint.format(node=given.pod.spec.node_name), evidence, since)
