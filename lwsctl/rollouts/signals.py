"""How much a new pod's state says about its revision."""

from dataclasses import dataclass
from enum import IntEnum, auto

from lwsctl.kube.types.pod import Pod
from lwsctl.pods.rules.containers import image_does_not_exist
from lwsctl.pods.verdict import PRECEDENCE, TAKEN_AWAY, Cause, Severity, Verdict

FATAL_RESTARTS = 3
SUSPECT_SECONDS = 30

_MAY_PASS = frozenset(
    {
        Cause.IMAGE_PULL_ERROR,
        Cause.CONFIG_ERROR,
        Cause.CREATE_CONTAINER_ERROR,
        Cause.START_ERROR,
        Cause.VOLUME_MOUNT_ERROR,
    }
)


class SignalLevel(IntEnum):
    FATAL = auto()
    """The revision is bad."""
    SUSPECT = auto()
    """It is bad if this lasts for SUSPECT_SECONDS."""
    SLOW = auto()
    """Only the deadline can tell."""


@dataclass(frozen=True)
class RolloutSignal:
    level: SignalLevel
    cause: Cause
    message: str
    pod: str | None = None
    hint: str = ""

    def order(self) -> tuple[int, int, str]:
        return self.level, PRECEDENCE[self.cause], self.pod or ""


def signal_of(pod: Pod, verdict: Verdict) -> RolloutSignal | None:
    """For a pod that is not ready. What the cluster did to it is not held against it."""
    if not pod.active or verdict.cause in TAKEN_AWAY or verdict.severity == Severity.OK:
        return None
    cause, summary = verdict.cause, verdict.summary
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    restarts = max((each.restart_count for each in statuses if not each.ready), default=0)
    if restarts >= FATAL_RESTARTS:
        level = SignalLevel.FATAL
        if not verdict.failing:
            cause, summary = Cause.CRASH_LOOP_BACK_OFF, "keeps restarting"
    elif cause is Cause.INVALID_IMAGE_NAME or (
        cause is Cause.IMAGE_PULL_ERROR and image_does_not_exist(verdict.evidence)
    ):
        level = SignalLevel.FATAL
    else:
        # Without a container at fault, a mount error is the node's or the volume's.
        level = SignalLevel.SUSPECT if cause in _MAY_PASS and verdict.container else SignalLevel.SLOW
    return RolloutSignal(level, cause, f"pod {pod.metadata.name}: {summary}", pod.metadata.name, verdict.hint)
