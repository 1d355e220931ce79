"""What is stored about a rollout, whatever kind of workload it rolls."""

from enum import StrEnum

from lwsctl.kube.types.meta import Slim, Time

ABORTED = "Aborted"
DEADLINE_PASSED = "ProgressDeadlineExceeded"


class Phase(StrEnum):
    HEALTHY = "Healthy"
    PROGRESSING = "Progressing"
    PAUSED = "Paused"
    DEGRADED = "Degraded"
    STOPPED = "Stopped"


class Failure(Slim, frozen=True):
    cause: str = ""
    message: str = ""
    pod: str | None = None
    revision: str = ""


class Progress(Slim, frozen=True):
    """The fields are described in the CRD."""

    revision: str
    last_progress_time: Time
    high_water_mark: int = 0
    held_since: Time | None = None
    last_step_time: Time | None = None
    replicas_at_start: int = 0
    placed_at_start: int = 0
    crowded_at_start: bool = False
    suspect_pod: str | None = None
    suspect_since: Time | None = None
    disrupted: bool = False
    disruptions: int = 0


def failure_message(failure: Failure, outcome: str) -> str:
    return f"revision {failure.revision} failed ({failure.cause}: {failure.message}); {outcome}"


REVISION = "lwsctl.io/revision"
WAS_HEALTHY = "lwsctl.io/was-healthy"


class Reason(StrEnum):
    UNGUARDABLE = "Unguardable"
    INVALID_ANNOTATION = "InvalidAnnotation"
    REQUEST_FAILED = "RequestFailed"
    NOT_SEEN_BY_LWS = "NotSeenByLWS"
    TEMPLATE_LOST = "TemplateLost"


class Obstacle(Slim, frozen=True):
    """Why the guard cannot act, as of one `generation` of the workload."""

    reason: str
    message: str
    generation: int = 0


CANNOT_GUARD = "CannotGuard"
"""The reason of an Obstacle's Event, and the cause in `lwsctl status`."""


class GuardFailure(Failure, frozen=True, omit_defaults=True):
    """A Failure with what a gang's incident adds."""

    rank: int | None = None
    signature: str | None = None
    hint: str = ""
    incident: str | None = None
    """The ID of the Incident that has the log text."""

    @property
    def name(self) -> str:
        return self.signature or self.cause
