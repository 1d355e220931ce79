"""Whether a guarded revision has failed: as a RollingService's does, at its second crash, or at its first stall."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec

from lwsctl.incidents.blame import NODE_GRACE_SECONDS, Blame, Circumstances, blame_for
from lwsctl.incidents.history import times_of
from lwsctl.incidents.logs.signatures import Signature
from lwsctl.incidents.model import Incident, Report
from lwsctl.inputs.times import later
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts.guard.observe import Observed
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.progress import RevisionHealth, find_failure
from lwsctl.rollouts.state import GuardFailure, Progress

FATAL_INCIDENTS = 2
FATAL_GPU_FAULTS = 5
"""While nothing says whose they are. A version that cannot be shown to work must not hold a group for ever."""


class Crash(NamedTuple):
    """One failure of a group of the new revision."""

    at: datetime
    incident: Incident
    blame: Blame

    @property
    def report(self) -> Report:
        return self.incident.report

    @property
    def awaits_a_node(self) -> bool:
        """Whether time will tell whose it is."""
        return self.blame is Blame.UNKNOWN and self.report.signature != Signature.GPU_FAULT


def excused_failures(seen: Observed, state: GuardState) -> dict[str, datetime]:
    """The state's `excused`, with what this look at the cluster adds."""
    excused = dict(state.excused)
    for incident in _of_this_rollout(seen, state):
        gang, last_seen = incident.report.gang, incident.report.last_seen
        if gang in seen.lost_gangs:
            excused[gang] = max(last_seen, excused.get(gang, last_seen))
    return excused


def crashes_of(seen: Observed, state: GuardState, now: datetime) -> list[Crash]:
    """Those since the rollout began, oldest first."""
    incidents = list(_of_this_rollout(seen, state))
    faulty_nodes = _nodes_with_gpu_faults(incidents)
    faulty_for_stable = _nodes_with_gpu_faults(
        [incident for incident in seen.incidents if incident.report.revision == state.stable_revision]
    )
    runs_well = state.canary_passed and any(group.ready for group in seen.new)
    stable_stalls_too = any(
        (incident.report.cause, incident.report.revision) == (Cause.STALLED, state.stable_revision)
        and incident.report.last_seen >= (state.started or now)
        for incident in seen.incidents
    )
    crashes = []
    for incident in incidents:
        report, culprit = incident.report, incident.report.culprit
        was_seen_dying = culprit is not None and culprit.exit_code is not None
        may_hide_a_dead_node = not was_seen_dying or report.incarnation in seen.silent
        excused_until = state.excused.get(report.gang)
        for moment in times_of([incident]):
            around = Circumstances(
                report.cause,
                report.signature,
                peer_was_taken=excused_until is not None and moment <= excused_until,
                peer_is_silent=may_hide_a_dead_node and now < later(moment, NODE_GRACE_SECONDS),
                nodes_with_this_failure=len(faulty_nodes),
                runs_well_elsewhere=runs_well,
                node_fails_the_stable_version=culprit is not None and culprit.node in faulty_for_stable,
            )
            if report.cause == Cause.STALLED and stable_stalls_too:
                continue
            if moment >= (state.started or now):
                crashes.append(Crash(moment, incident, blame_for(around)))
    return sorted(crashes, key=lambda crash: crash.at)


def failure_by_crashes(crashes: list[Crash]) -> GuardFailure | None:
    own = [crash for crash in crashes if crash.blame is Blame.VERSION]
    if len(own) >= FATAL_INCIDENTS or any(crash.report.cause == Cause.STALLED for crash in own):
        return _failure_from(own[-1])
    unexplained = [crash for crash in crashes if crash.blame is Blame.UNKNOWN and not crash.awaits_a_node]
    if len(unexplained) < FATAL_GPU_FAULTS:
        return None
    hint = (
        f"It had {len(unexplained)} GPU faults and never ran well, so either the version or the node is bad. "
        "If lwsctl node suspects names the node, cordon it and use lwsctl rollout retry."
    )
    return msgspec.structs.replace(_failure_from(unexplained[-1]), hint=hint)


def failure_by_pods(
    progress: Progress, target: RevisionHealth, seen: Observed, deadline: int, now: datetime
) -> GuardFailure | None:
    if (found := find_failure(progress, target, deadline, now)) is None:
        return None
    members = (member for group in seen.groups if group.gang for member in group.gang.pods.items())
    rank = next((rank for rank, pod in members if pod.metadata.name == found.pod), None)
    hint = next((symptom.hint for symptom in target.symptoms if symptom.pod == found.pod), "")
    message = found.message if rank is None else f"rank {rank}, {found.message}"
    return GuardFailure(found.cause, message, found.pod, found.revision, rank, hint=hint)


def _of_this_rollout(seen: Observed, state: GuardState) -> Iterator[Incident]:
    for incident in seen.incidents:
        if incident.report.revision == seen.revision and state.started and incident.report.last_seen >= state.started:
            yield incident


def _nodes_with_gpu_faults(incidents: list[Incident]) -> set[str]:
    culprits = (incident.report.culprit for incident in incidents if incident.report.signature == Signature.GPU_FAULT)
    return {culprit.node for culprit in culprits if culprit and culprit.node}


def _failure_from(crash: Crash) -> GuardFailure:
    incident, report, culprit = crash.incident, crash.report, crash.report.culprit
    return GuardFailure(
        cause=report.cause,
        message=f"group {report.gang}, incident {incident.id}: {report.headline}",
        pod=culprit.pod if culprit else None,
        revision=report.revision,
        rank=culprit.rank if culprit else None,
        signature=report.signature,
        hint=f"{report.hint} lwsctl gang logs -n {incident.metadata.namespace} {report.gang} shows the log.".strip(),
        incident=incident.id,
    )
