"""Whether a guarded revision has failed: by its pods, as a RollingService's does, or by its incidents."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import msgspec

from lwsctl.incidents.blame import NODE_GRACE_SECONDS, Blame, Circumstances, blame_for, is_its_own_doing
from lwsctl.incidents.history import times_of
from lwsctl.incidents.logs.signatures import Signature
from lwsctl.incidents.model import Incident, Report
from lwsctl.inputs.times import later
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts.guard.observe import Observed
from lwsctl.rollouts.guard.state import GuardState
from lwsctl.rollouts.progress import RevisionHealth, find_failure
from lwsctl.rollouts.state import GuardFailure, Progress
from lwsctl.rollouts.symptoms import Gravity, RevisionSymptom

FATAL_INCIDENTS = 2
FATAL_GPU_FAULTS = 5
"""While nothing says whose they are. A version that cannot be shown to work must not hold a group for ever."""
ALIKE_SECONDS = 300
"""Failures of one kind that are so near in time are taken to have one cause."""
STABLE_GRACE_SECONDS = 15
"""What takes the stable groups down too may reach the canary first."""


class Crash(NamedTuple):
    """One failure of a group of the new revision. Until `decided_at`, more may yet be learnt of whose it is."""

    at: datetime
    incident: Incident
    blame: Blame
    decided_at: datetime | None = None

    @property
    def report(self) -> Report:
        return self.incident.report


def excused_failures(seen: Observed, state: GuardState) -> dict[str, datetime]:
    """The state's `excused`, with what this look at the cluster adds."""
    excused = dict(state.excused)
    for incident in _of_this_rollout(seen, state):
        gang, last_seen = incident.report.gang, incident.report.last_seen
        if gang in seen.lost_gangs:
            excused[gang] = max(last_seen, excused.get(gang, last_seen))
    return excused


def health_of(seen: Observed, state: GuardState, now: datetime) -> RevisionHealth:
    """While the stable groups fail alike, the new ones' restarts say nothing, and their deadline does not run."""
    new = seen.new
    recent = (incident.report for incident in _of_this_rollout(seen, state))
    is_shared = any(_stable_fails_alike(report, now, seen, state) for report in recent)
    symptoms = [symptom for group in new for symptom in group.symptoms]
    if is_shared:
        symptoms = [replace(symptom, level=Gravity.SLOW) for symptom in symptoms]
    return RevisionHealth(
        seen.revision or "",
        available=sum(group.ready for group in new),
        disrupted=is_shared or any(group.disrupted for group in new),
        symptoms=tuple(sorted(symptoms, key=RevisionSymptom.order)),
    )


def crashes_of(seen: Observed, state: GuardState, now: datetime) -> list[Crash]:
    """Those since the rollout began that the stable groups did not share, oldest first."""
    incidents = list(_of_this_rollout(seen, state))
    faulty_nodes = _nodes_with_gpu_faults(incidents)
    faulty_for_stable = _nodes_with_gpu_faults(
        [incident for incident in seen.incidents if incident.report.revision == state.stable_revision]
    )
    runs_well = state.canary_passed and any(group.ready for group in seen.new)
    crashes = []
    for incident in incidents:
        report, culprit = incident.report, incident.report.culprit
        was_seen_dying = culprit is not None and culprit.exit_code is not None
        may_hide_a_dead_node = not was_seen_dying or report.incarnation in seen.silent
        excused_until = state.excused.get(report.gang)
        for moment in times_of([incident]):
            if moment < (state.started or now) or _stable_fails_alike(report, moment, seen, state):
                continue
            around = Circumstances(
                report.cause,
                report.signature,
                peer_was_taken=excused_until is not None and moment <= excused_until,
                peer_is_silent=may_hide_a_dead_node and now < later(moment, NODE_GRACE_SECONDS),
                nodes_with_this_failure=len(faulty_nodes),
                runs_well_elsewhere=runs_well,
                node_fails_the_stable_version=culprit is not None and culprit.node in faulty_for_stable,
            )
            crash = Crash(moment, incident, blame_for(around))
            crashes.append(crash._replace(decided_at=_decided_at(crash, seen, state, now)))
    return sorted(crashes, key=lambda crash: crash.at)


def _decided_at(crash: Crash, seen: Observed, state: GuardState, now: datetime) -> datetime | None:
    if crash.blame is Blame.UNKNOWN and crash.report.signature != Signature.GPU_FAULT:
        return later(crash.at, NODE_GRACE_SECONDS)
    has_stable_groups = any(group.revision == state.stable_revision for group in seen.groups)
    grace_ends = later(crash.at, STABLE_GRACE_SECONDS)
    may_be_shared = crash.blame is Blame.VERSION and is_its_own_doing(crash.report) and has_stable_groups
    return grace_ends if may_be_shared and now < grace_ends else None


def _stable_fails_alike(report: Report, moment: datetime, seen: Observed, state: GuardState) -> bool:
    """A stall lasts, so any during the rollout counts. GPU faults are told apart by their nodes instead."""
    kind = (report.cause, report.signature, report.exception)
    alike = [
        incident
        for incident in seen.incidents
        if incident.report.revision == state.stable_revision
        and (incident.report.cause, incident.report.signature, incident.report.exception) == kind
    ]
    if report.cause == Cause.STALLED:
        return any(incident.report.last_seen >= (state.started or moment) for incident in alike)
    is_near = any(abs((other - moment).total_seconds()) <= ALIKE_SECONDS for other in times_of(alike))
    return is_near and report.signature != Signature.GPU_FAULT


def failure_by_crashes(crashes: list[Crash]) -> GuardFailure | None:
    own = [crash for crash in crashes if crash.blame is Blame.VERSION]
    has_stalled = any(crash.report.cause == Cause.STALLED for crash in own)
    is_conclusive = any(is_its_own_doing(crash.report) and not crash.decided_at for crash in own)
    if len(own) >= FATAL_INCIDENTS or has_stalled or is_conclusive:
        return _failure_from(own[-1])
    unexplained = [crash for crash in crashes if crash.blame is Blame.UNKNOWN and not crash.decided_at]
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
