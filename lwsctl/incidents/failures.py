"""Tells a failure that starts an incident from what follows one, and from what someone asked for. It is pure."""

from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import LONG_AGO
from lwsctl.kube.types.pod import ContainerStatus, Pod, Terminated
from lwsctl.pods.rules.input import RuleInput
from lwsctl.pods.rules.removal import disrupted, ended_by_node, node_lost
from lwsctl.pods.verdict import TAKEN_AWAY, Cause
from lwsctl.workloads.model import Gang, GangPhase

# Gloo waits 30 minutes for a peer, and NCCL 10. A rank that dies later than that has a reason of its own.
_AFTERMATH_SECONDS = 35 * 60
# What a starting controller finds in old statuses is history, whose logs are long gone.
_FRESH_SECONDS = 600


@dataclass(frozen=True)
class MemberFailure:
    """One run of a container that ended, or a pod that the cluster took. `run` counts a container's runs from 0."""

    pod_uid: str
    cause: Cause
    at: datetime
    started: datetime
    container: str | None = None
    run: int = 0
    exit_code: int | None = None
    message: str = ""
    restarted: bool = field(default=False, compare=False)
    hint: str = ""

    @property
    def identity(self) -> str:
        return f"{self.pod_uid}/{self.container or ''}/{self.run}"


class LastIncident(NamedTuple):
    incarnation: str
    first_failure: str
    at: datetime
    is_over: bool = False
    """Whether the gang has been ready since."""


def failures_of(pod: Pod, now: datetime) -> list[MemberFailure]:
    """All that its status shows, the earliest first."""
    found = [
        failure
        for statuses, is_init in ((pod.status.init_container_statuses, True), (pod.status.container_statuses, False))
        for status in statuses
        for failure in _deaths(pod, status, now, is_init=is_init)
    ]
    if pod.spec.node_name and not pod.ready and (taken := _taken_away(pod, now)):
        # Its containers end because it was taken, whatever their clocks say.
        return [replace(taken, at=min([taken.at, *(failure.at for failure in found if not failure.restarted)])), *found]
    return sorted(found, key=lambda failure: failure.at)


def _deaths(pod: Pod, status: ContainerStatus, now: datetime, *, is_init: bool) -> Iterator[MemberFailure]:
    last, current, count = status.last_state.terminated, status.state.terminated, status.restart_count
    # The kubelet raises the count when it starts the next run, and not while that is waiting.
    for end, run in ((last, count if status.state.waiting else count - 1), (current, count)):
        if end is None or end.is_for_a_sibling or not (end.exit_code or end.reason == "OOMKilled" or not is_init):
            continue
        if is_init and end is current and _has_done_its_work(pod):
            continue  # a sidecar is stopped once the others have ended
        if end.exit_code or pod.spec.restart_policy == "Always":
            at = end.finished_at or now
            times = (at, end.started_at or at)
            yield MemberFailure(
                pod.metadata.uid, _cause_of(end), *times, status.name, run, end.exit_code, end.message, end is last
            )


def _has_done_its_work(pod: Pod) -> bool:
    statuses = pod.status.container_statuses
    return bool(statuses) and all(status.state.terminated for status in statuses)


def _cause_of(end: Terminated) -> Cause:
    if end.reason == "OOMKilled":
        return Cause.OOM_KILLED
    if end.reason in ("StartError", "ContainerCannotRun"):
        return Cause.START_ERROR
    if end.reason in ("ContainerStatusUnknown", "Unknown"):
        return Cause.NODE_LOST
    return {0: Cause.CRASH_LOOP_BACK_OFF, 137: Cause.KILLED, 143: Cause.KILLED}.get(
        end.exit_code, Cause.EXITED_WITH_ERROR
    )


def _taken_away(pod: Pod, now: datetime) -> MemberFailure | None:
    given = RuleInput(pod, [], now, KNOWN_ACCELERATORS)
    found = ended_by_node(given) or disrupted(given) or node_lost(given)
    if found is None or found.cause not in TAKEN_AWAY or found.drained:
        return None
    if pod.condition("TerminationTarget"):
        return None  # a queue has taken back what it lent
    notice = pod.condition("DisruptionTarget")
    moments = (notice.last_transition_time if notice else found.since, pod.metadata.deletion_began)
    at = min(filter(None, moments), default=now)
    started = pod.metadata.creation_timestamp or at
    # The run tells a second loss of its node from the first, since a reboot restarts its containers.
    return MemberFailure(
        pod.metadata.uid, found.cause, at, started, run=pod.restart_count, message=found.summary, hint=found.hint
    )


def removal_of(pod: Pod) -> datetime | None:
    """When its deletion began, as well as the pod itself can tell.

    The kubelet's last delete overwrites that time with its own. The containers had been told to stop by then.
    """
    began = pod.metadata.deletion_began
    if began is None or pod.metadata.deletion_grace_period_seconds:
        return began
    ends = (status.state.terminated for status in pod.status.container_statuses)
    return min([began, *(end.finished_at for end in ends if end and end.finished_at)])


def first_new_failure(
    gang: Gang,
    now: datetime,
    *,
    last: LastIncident | None = None,
    judged: Container[str] = (),
    removals: Collection[datetime] = (),
) -> tuple[int, MemberFailure] | None:
    """The rank and the failure that start a new incident, if the gang shows one.

    A failure is judged once, since what excused it passes: `judged` holds the identities of those that have been.
    `removals` are the times at which members of this incarnation, which may be gone by now, began to be deleted.
    """
    if gang.phase in (GangPhase.SUCCEEDED, GangPhase.SUSPENDED):
        return None
    workers_removal = gang.blueprint.pod_set.metadata.deletion_began if gang.blueprint.pod_set else None
    removal = min(filter(None, (workers_removal, *map(removal_of, gang.pods.values()))), default=None)
    candidates = [
        (rank, failure)
        for rank, pod in gang.ranked_pods
        for failure in failures_of(pod, now)
        if failure.identity not in judged
        and now < later(failure.at, _FRESH_SECONDS)
        and not (last and _belongs_to(last, failure, gang))
        and not (removal and _follows_removal(failure, removal))
        and not _is_of_its_own_removal(failure, pod)
        and not _lacks_removed_peer(failure, pod, gang, removals)
    ]
    return min(candidates, key=lambda pair: (pair[1].at, not pair[1].restarted), default=None)


def failures_beside_replacements(gang: Gang, now: datetime) -> set[str]:
    """The identities of the runs during which a peer's pod was made anew, which may therefore have died of that.

    It is all that tells of a removal that nobody watched. Where LWS recreates groups, no run outlives one.
    """
    if gang.is_recreated_whole:
        return set()
    youngest = max((pod.metadata.creation_timestamp or LONG_AGO for pod in gang.pods.values()), default=LONG_AGO)
    return {
        failure.identity
        for pod in gang.pods.values()
        for failure in failures_of(pod, now)
        if failure.container and failure.started < youngest and failure.at < later(youngest, _AFTERMATH_SECONDS)
    }


def _belongs_to(last: LastIncident, failure: MemberFailure, gang: Gang) -> bool:
    if failure.identity == last.first_failure or failure.at < last.at:
        return True
    # A crash may leave a peer to die much later, but it takes no pod away and fills no memory.
    if last.is_over and failure.at > last.at and failure.cause in TAKEN_AWAY | {Cause.OOM_KILLED}:
        return False
    if gang.attempt != last.incarnation:
        return False
    if gang.is_recreated_whole:
        return True
    # Ranks that restart in place begin a new incarnation with each run.
    is_next_run = failure.identity.rpartition("/")[0] == last.first_failure.rpartition("/")[0]
    return not is_next_run and failure.started <= last.at and failure.at < later(last.at, _AFTERMATH_SECONDS)


def _follows_removal(failure: MemberFailure, removal: datetime) -> bool:
    """Times are whole seconds.

    Within one, a restart or a notice came first: a pod that is being deleted gets neither.
    """
    came_first = failure.restarted or failure.container is None
    return failure.at > removal or (failure.at == removal and not came_first)


def _is_of_its_own_removal(failure: MemberFailure, pod: Pod) -> bool:
    """For a former member, whose removal is not its gang's."""
    removal = removal_of(pod)
    return removal is not None and _follows_removal(failure, removal)


def _lacks_removed_peer(failure: MemberFailure, pod: Pod, gang: Gang, removals: Collection[datetime]) -> bool:
    """Whether a survivor died of a member's removal: it was talking to it, or has been waiting for its replacement."""
    removed_at = max((moment for moment in removals if _follows_removal(failure, moment)), default=None)
    if failure.container is None or removed_at is None or (pod.metadata.creation_timestamp or LONG_AGO) >= removed_at:
        return False
    was_talking = failure.started <= removed_at and failure.at < later(removed_at, _AFTERMATH_SECONDS)
    return was_talking or sum(other.status.phase == "Running" for other in gang.pods.values()) < gang.size
