"""Why a pod was refused by its node, taken away, or is on its way out."""

import re
from dataclasses import replace
from typing import TypeVar

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.rules.input import RuleInput
from lwsctl.pods.verdict import Cause, Evidence, Finding
from lwsctl.wording import brief, span

T = TypeVar("T")

OVERDUE_SECONDS = 40
"""How long past its grace period a terminating pod may stay before that is worth a word."""

FENCE_HINT = "Check node {node}. Once the machine is known to be off, run: lwsctl node fence {node}"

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
_STORAGE_LIMIT = re.compile(r"exceeds the total limit of containers|exceeded its local ephemeral storage limit")
# Where the cause's usual hint would not fit. Each row is a pattern for "<reason>: <message>".
_HINTS = (
    (
        r"TopologyAffinityError",
        "The topology policy of the kubelet on {node} wants all that it asks for on one NUMA node, and a new pod "
        "may fit no better: ask for less, or relax topologyManagerPolicy there.",
    ),
    (r"SMTAlignmentError", "Node {node} gives out only whole cores: ask for a multiple of its threads per core."),
    (
        r"SysctlForbidden",
        "The kubelet on {node} does not allow that sysctl: drop it, or add it to allowedUnsafeSysctls.",
    ),
    (r"AppArmor", "Node {node} lacks that AppArmor profile: load it there, or name another."),
    (r"NodeAffinity", "The labels of node {node} changed after the pod was placed. Delete it to have it placed again."),
    (
        r"PodOSNotSupported|PodOSSelector",
        "Node {node} runs another operating system: select nodes by kubernetes.io/os.",
    ),
    (
        r".*exceeds the total limit of containers",
        "It wrote more to its node's disk than its containers' ephemeral-storage limits add up to, and a sidecar's "
        "limit alone binds the whole pod: set a limit that covers it, or write to a volume.",
    ),
    (
        r".*exceeded its local ephemeral storage limit",
        "Raise that container's ephemeral-storage limit, or write to a volume.",
    ),
    (r".*Usage of EmptyDir volume", "Raise that emptyDir's sizeLimit, or write less to it."),
    (r".*node had condition", "Node {node} was under pressure when the pod arrived: see what fills it."),
    (r".*low on resource: (inodes|pids)", "Node {node} ran out of those: see what on it makes so many."),
    (r".*low on resource", "Node {node} ran short: raise the pod's request for that, or see what else runs there."),
    (r"EvictionByEvictionAPI", "A drain or an autoscaler asked for it: lwsctl node describe {node} may say who."),
    (r"DeletionByDeviceTaintManager", "One of its devices on {node} was tainted: see that driver's ResourceSlices."),
    (
        r".*(node shutdown|is shutting down)",
        "Node {node} was shut down in good order, as a spot machine is when it is reclaimed.",
    ),
    (r"DeletionByPodGC: .*no longer exists", "Node {node} was removed from the cluster while the pod was on it."),
)
_WORDS = {
    Cause.EVICTED: ("was evicted", "See the taints and conditions of its node with lwsctl node describe {node}."),
    Cause.PREEMPTED: ("was preempted", "Give it a higher priority class, or add capacity."),
    Cause.DEADLINE_EXCEEDED: ("ran past its deadline", "Raise activeDeadlineSeconds, or find what made it slow."),
    Cause.NODE_LOST: ("lost its node", FENCE_HINT),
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
        ran = any(
            container_status.state.terminated and container_status.state.terminated.started_at
            for container_status in status.container_statuses
        )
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
        container
        for container in given.pod.spec.init_containers
        if any(map(given.accelerators.includes, container.resources.limits))
    )
    return next((container.name for container in asking), None)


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
    if tuple(meta.finalizers) == ("foregroundDeletion",):
        hint = "It waits until the pods that it owns are gone: look at those, and at their nodes."
    elif meta.finalizers:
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


def is_on_a_silent_node(pod: Pod) -> bool:
    """As far as the pod alone shows."""
    return _node_is_silent(RuleInput(pod, [], LONG_AGO, KNOWN_ACCELERATORS))


def _node_is_silent(given: RuleInput) -> bool:
    """The node controller clears Ready and touches nothing else, whereas a kubelet always gives a reason."""
    pod, ready = given.pod, given.pod.condition("Ready")
    if pod.status.phase == "Unknown":
        return True
    if pod.finished or _looks_ready(given):
        return False
    containers = pod.status.container_statuses
    if ready and ready.reason in ("", "NodeNotReady") and containers and all(status.ready for status in containers):
        return True
    return bool(given.events) and given.events[0].reason == "NodeNotReady" and not (ready and ready.reason)


def _look_up(table: tuple[tuple[str, T], ...], evidence: Evidence) -> T | None:
    text = f"{evidence.reason}: {evidence.message}"
    return next((found for pattern, found in table if re.match(pattern, text)), None)


def _match(given: RuleInput, cause: Cause, evidence: Evidence) -> Finding:
    what, hint = _WORDS[cause]
    ready = given.pod.condition("Ready")
    since = ready.last_transition_time if ready and ready.status != "True" else None
    said = f"{evidence.reason}: {evidence.message}" if evidence.message else evidence.reason
    hint = (_look_up(_HINTS, evidence) or hint).format(node=given.pod.spec.node_name)
    is_of_storage = cause is Cause.EVICTED and _STORAGE_LIMIT.search(evidence.message)
    resources = ("ephemeral-storage",) if is_of_storage else ()
    return Finding(cause, f"{what} ({brief(said)})", hint, evidence, since, resources=resources)
