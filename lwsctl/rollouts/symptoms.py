"""How much a new pod's state says about its revision."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum, auto

from lwsctl.incidents.blame import NODE_GRACE_SECONDS, Blame, Circumstances, blame_for
from lwsctl.incidents.failures import failures_of
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.rules.containers import image_does_not_exist, is_pull_denied
from lwsctl.pods.verdict import PRECEDENCE, TAKEN_AWAY, Cause, Severity, Verdict, general_hint
from lwsctl.workloads.model import Gang

FATAL_RESTARTS = 3
SUSPECT_SECONDS = 30

# A StatefulSet makes its pods at once. One that is younger than this has replaced another.
_MAKING_SECONDS = 5

_MAY_PASS = frozenset(
    {
        Cause.IMAGE_PULL_ERROR,
        Cause.CONFIG_ERROR,
        Cause.CREATE_CONTAINER_ERROR,
        Cause.START_ERROR,
        Cause.VOLUME_MOUNT_ERROR,
    }
)


class Gravity(IntEnum):
    FATAL = auto()
    """The revision is bad."""
    SUSPECT = auto()
    """It is bad if this lasts for SUSPECT_SECONDS."""
    SLOW = auto()
    """Only the deadline can tell."""


@dataclass(frozen=True)
class RevisionSymptom:
    """`hint` still holds once the pod is gone. A symptom that `awaits_blame` may turn FATAL with time alone."""

    level: Gravity
    cause: Cause
    message: str
    pod: str | None = None
    hint: str = ""
    awaits_blame: bool = False

    @property
    def is_a_crash_loop(self) -> bool:
        return self.level is Gravity.FATAL and self.cause not in (Cause.INVALID_IMAGE_NAME, Cause.IMAGE_PULL_ERROR)

    def order(self) -> tuple[int, int, str]:
        return self.level, PRECEDENCE[self.cause], self.pod or ""


def lasting_hint(verdict: Verdict) -> str:
    """A rollback deletes the pod, so advice that names it cannot be followed."""
    return general_hint(verdict.cause) if verdict.pod in verdict.hint else verdict.hint


def symptom_of(pod: Pod, verdict: Verdict, around: Circumstances | None = None) -> RevisionSymptom | None:
    """For a pod that is not ready. What the cluster did to it, or to its peers, is not held against it."""
    if not pod.active or verdict.severity == Severity.OK:
        return None
    blame = blame_for(around or Circumstances(verdict.cause))
    if blame is Blame.CLUSTER:
        return None
    cause, summary, hint = verdict.cause, verdict.summary, lasting_hint(verdict)
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    keeps_restarting = any(status.restart_count >= FATAL_RESTARTS for status in statuses if not status.ready)
    if keeps_restarting:
        level = Gravity.FATAL if blame is Blame.VERSION else Gravity.SLOW
        if not verdict.failing:
            cause, summary = Cause.CRASH_LOOP_BACK_OFF, "keeps restarting"
    elif cause is Cause.INVALID_IMAGE_NAME or (
        cause is Cause.IMAGE_PULL_ERROR and image_does_not_exist(verdict.evidence)
    ):
        level = Gravity.FATAL
    elif cause is Cause.IMAGE_PULL_ERROR and not is_pull_denied(verdict.evidence):
        level = Gravity.SLOW  # the registry, or the way to it, is in trouble
    else:
        # Without a container at fault, a mount error is the node's or the volume's.
        level = Gravity.SUSPECT if cause in _MAY_PASS and verdict.container else Gravity.SLOW
    name = pod.metadata.name
    awaits_blame = keeps_restarting and blame is Blame.UNKNOWN
    return RevisionSymptom(level, cause, f"pod {name}: {summary}", name, hint, awaits_blame)


def symptoms_of_gang(
    gang: Gang, verdicts: Mapping[int, Verdict], now: datetime, *, signature: str | None = None
) -> list[RevisionSymptom]:
    """`verdicts` are those of its unready members, by rank. `signature` is of this incarnation's latest incident."""
    if gang.terminating or not verdicts:
        return []
    peer_was_taken = _has_lost_a_member(gang) or any(verdict.cause in TAKEN_AWAY for verdict in verdicts.values())
    has_silent_member = is_any_member_silent(gang, now)
    symptoms = []
    for rank, verdict in verdicts.items():
        pod = gang.pods[rank]
        readiness = pod.condition("Ready")
        unready_since = (readiness.last_transition_time if readiness else None) or now
        is_recent = now < later(unready_since, NODE_GRACE_SECONDS)
        around = Circumstances(
            verdict.cause,
            signature if verdict.cause is Cause.EXITED_WITH_ERROR or not verdict.failing else None,
            peer_was_taken=peer_was_taken or _failed_for_want_of_a_peer(pod, gang, now),
            peer_is_silent=has_silent_member and is_recent,
        )
        symptoms.append(symptom_of(pod, verdict, around))
    return sorted(filter(None, symptoms), key=RevisionSymptom.order)


def is_any_member_silent(gang: Gang, now: datetime) -> bool:
    """Whether one has a node and has reported no failure, which is also how a member on a dead node looks."""
    return any(pod.spec.node_name and not failures_of(pod, now) for pod in gang.pods.values())


def awaits_a_replacement(gang: Gang) -> bool:
    """Whether it goes on without a member that it once had, whose successor has yet to start."""
    if gang.is_recreated_whole or gang.terminating:
        return False
    return _has_lost_a_member(gang) and not (gang.is_whole and all(map(_first_start, gang.pods.values())))


def _has_lost_a_member(gang: Gang) -> bool:
    """Where ranks restart in place, the others' restart counts then say nothing of the version for good."""
    if gang.blueprint.pod_set is None:
        return False
    first_made_by = later(gang.blueprint.pod_set.metadata.creation_timestamp or LONG_AGO, _MAKING_SECONDS)
    members = [pod for pod in gang.pods.values() if pod.active]
    is_replaced = any((pod.metadata.creation_timestamp or LONG_AGO) > first_made_by for pod in members)
    return len(members) < gang.size or is_replaced


def _failed_for_want_of_a_peer(pod: Pod, gang: Gang, now: datetime) -> bool:
    """Whether some other member had not started when this one last failed."""
    failed_at = max((failure.at for failure in failures_of(pod, now)), default=now)
    starts = (_first_start(peer) for peer in gang.pods.values() if peer is not pod)
    return any(start is None or start > failed_at for start in starts)


def _first_start(pod: Pod) -> datetime | None:
    """None until its containers have run. The status forgets the first start of one that has restarted."""
    statuses = pod.status.container_statuses
    if any(status.restart_count or status.state.terminated for status in statuses):
        return LONG_AGO
    starts = (status.state.running.started_at or LONG_AGO for status in statuses if status.state.running)
    return max(starts, default=None)
