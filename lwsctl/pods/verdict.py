"""What a diagnosis says."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

import msgspec


class Severity(StrEnum):
    OK = "ok"
    WAITING = "waiting"
    FAILING = "failing"


class Cause(StrEnum):
    """In the order in which a report lists them: what breaks a pod comes before what follows from another's trouble."""

    RESTART_LOOP = "RestartLoop"  # only ever of a gang
    STALLED = "Stalled"  # only ever of a gang
    OOM_KILLED = "OOMKilled"
    INVALID_IMAGE_NAME = "InvalidImageName"
    IMAGE_PULL_ERROR = "ImagePullError"
    CONFIG_ERROR = "ConfigError"
    CREATE_CONTAINER_ERROR = "CreateContainerError"
    START_ERROR = "StartError"
    VOLUME_MOUNT_ERROR = "VolumeMountError"
    DEVICE_PREPARE_ERROR = "DevicePrepareError"
    SANDBOX_ERROR = "SandboxError"
    ADMISSION_REJECTED = "AdmissionRejected"
    NODE_LOST = "NodeLost"
    EVICTED = "Evicted"
    PREEMPTED = "Preempted"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    QUOTA_EXCEEDED = "QuotaExceeded"
    INSUFFICIENT_GPU = "InsufficientGPU"
    INSUFFICIENT_EPHEMERAL_STORAGE = "InsufficientEphemeralStorage"
    INSUFFICIENT_MEMORY = "InsufficientMemory"
    INSUFFICIENT_CPU = "InsufficientCPU"
    INSUFFICIENT_RESOURCE = "InsufficientResource"
    VOLUME_UNBOUND = "VolumeUnbound"
    UNTOLERATED_TAINT = "UntoleratedTaint"
    NODE_AFFINITY_MISMATCH = "NodeAffinityMismatch"
    POD_AFFINITY_CONFLICT = "PodAffinityConflict"
    NODES_CORDONED = "NodesCordoned"
    PORT_CONFLICT = "PortConflict"
    NO_SCHEDULER = "NoScheduler"
    UNSCHEDULABLE = "Unschedulable"
    # A pod whose peers are missing times out, exits or stays unready, so these come after the reasons for that.
    LIVENESS_PROBE_FAILED = "LivenessProbeFailed"
    EXITED_WITH_ERROR = "ExitedWithError"
    KILLED = "Killed"
    CRASH_LOOP_BACK_OFF = "CrashLoopBackOff"
    NOT_READY = "NotReady"
    SCHEDULING_GATED = "SchedulingGated"
    GANG_INCOMPLETE = "GangIncomplete"
    STARTING = "Starting"
    TERMINATING = "Terminating"
    COMPLETED = "Completed"
    HEALTHY = "Healthy"


PRECEDENCE = {cause: position for position, cause in enumerate(Cause)}
SEVERITY_ORDER = {Severity.FAILING: 0, Severity.WAITING: 1, Severity.OK: 2}
TAKEN_AWAY = frozenset({Cause.EVICTED, Cause.PREEMPTED, Cause.NODE_LOST})
SHORT_OF_ROOM = frozenset(cause for cause in Cause if cause.startswith("Insufficient"))

_USUAL_SEVERITY: dict[Cause, Severity] = {
    Cause.HEALTHY: Severity.OK,
    Cause.COMPLETED: Severity.OK,
    Cause.STARTING: Severity.WAITING,
    Cause.TERMINATING: Severity.WAITING,
    Cause.SCHEDULING_GATED: Severity.WAITING,
    Cause.GANG_INCOMPLETE: Severity.WAITING,
}


class Evidence(msgspec.Struct, frozen=True):
    """Kubernetes' own words."""

    reason: str = ""
    message: str = ""


@dataclass(frozen=True)
class Finding:
    """What one rule finds of a pod, or what the nodes show of a gang.

    `passing` marks a failure that is expected to clear by itself, and `overdue` a wait that is not.
    """

    cause: Cause
    summary: str
    hint: str = ""
    evidence: Evidence = field(default_factory=Evidence)
    since: datetime | None = None
    container: str | None = None
    resources: tuple[str, ...] = ()
    passing: bool = False
    overdue: bool = False
    drained: bool = False

    @property
    def severity(self) -> Severity:
        if self.overdue:
            return Severity.FAILING
        return Severity.WAITING if self.passing else _USUAL_SEVERITY.get(self.cause, Severity.FAILING)


class Verdict(msgspec.Struct, frozen=True):
    """Why one pod is as it is. `container` is set if one is at fault; `resources` are those that decided the cause.

    `drained` tells an eviction that someone asked for, by a drain or a taint, from one by the kubelet.
    `signature`, `line` and the block of `lines` around it are from the container's log, where that was read.
    """

    namespace: str
    pod: str
    uid: str
    node: str | None
    gang: str | None
    rank: int | None
    cause: Cause
    severity: Severity
    since: datetime | None
    container: str | None
    resources: tuple[str, ...]
    summary: str
    evidence: Evidence
    hint: str
    drained: bool = False
    signature: str | None = None
    line: str | None = None
    lines: tuple[str, ...] = ()

    @property
    def failing(self) -> bool:
        return self.severity == Severity.FAILING


def root_cause_first(verdict: Verdict) -> tuple[bool, int, str, str]:
    """A sort key."""
    return not verdict.failing, PRECEDENCE[verdict.cause], verdict.namespace, verdict.pod


GENERAL_HINTS = {
    Cause.OOM_KILLED: "Raise the container's memory limit, or make it use less.",
    Cause.INVALID_IMAGE_NAME: "Correct the image reference.",
    Cause.IMAGE_PULL_ERROR: "Check the image's name and tag, the pod's imagePullSecrets, and the registry.",
    Cause.CONFIG_ERROR: "Create the Secret or ConfigMap that it names, or correct the reference.",
    Cause.CREATE_CONTAINER_ERROR: "Check the container's command and mounts, and the runtime on its node.",
    Cause.START_ERROR: "Check the container's command and mounts, and the runtime and drivers on its node.",
    Cause.VOLUME_MOUNT_ERROR: "Check the volume, and its storage driver.",
    Cause.EVICTED: "The eviction's message says whether its node ran short, or it passed a limit of its own.",
    Cause.PREEMPTED: "Give it a higher priority class, or add capacity.",
    Cause.NODE_LOST: "Check its node. Once that machine is known to be off, lwsctl node fence frees its pods.",
    Cause.LIVENESS_PROBE_FAILED: "Correct the probe, or allow a slow start with a longer startupProbe.",
    Cause.EXITED_WITH_ERROR: "Its log says why; if the controller recorded it, lwsctl gang logs has kept that.",
    Cause.KILLED: "Nothing in the pod says who killed it; its node's kernel log may.",
    Cause.CRASH_LOOP_BACK_OFF: "Give it a command that keeps running, and check its probes.",
}
"""For when the pod is gone, and only its cause is known."""


def general_hint(cause: str) -> str:
    return next((hint for other, hint in GENERAL_HINTS.items() if other == cause), "")
