"""Decides, for someone who is waiting on a LeaderWorkerSet's own rollout, how it stands.

LWS has neither a deadline nor a verdict, and its status lags behind its pods, so this judges the pods itself.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import msgspec

from lwsctl.incidents.failures import first_new_failure
from lwsctl.incidents.history import is_in_restart_loop, times_of
from lwsctl.incidents.model import Culprit, Incident, Report, latest_of
from lwsctl.incidents.recording import report_from_status
from lwsctl.inputs.times import later
from lwsctl.pods.diagnosis import diagnose
from lwsctl.pods.verdict import TAKEN_AWAY, Cause, root_cause_first
from lwsctl.rollouts.progress import RevisionHealth
from lwsctl.rollouts.state import Failure
from lwsctl.rollouts.symptoms import FATAL_RESTARTS, Gravity, RevisionSymptom, symptoms_of_gang
from lwsctl.rollouts.templates import Template
from lwsctl.rollouts.waiting import WaitingJudge, WaitResult, WaitState
from lwsctl.workloads.model import Gang, Workload
from lwsctl.workloads.settings import PROGRESS_DEADLINE

# A group that was seen to crash must outlive its last run twice over, or it would pass at each start.
_LEAST_PROBATION_SECONDS = 10
_MOST_PROBATION_SECONDS = 600


class UnguardedJudge:
    """With `soak`, every group must have been ready for that long, and one crash of a new group fails the wait."""

    def __init__(self, *, soak: float = 0.0, deadline: float | None = None) -> None:
        self._soak = soak
        self._deadline = deadline
        self._judge = WaitingJudge()
        # What the controller would record, by the UID of the pod that failed. Few unguarded workloads opt in to that.
        self._reports: dict[str, Report] = {}
        self._probation: dict[tuple[str, str], float] = {}

    def look(
        self,
        workload: Workload,
        *,
        revision: str | None,
        partition: int,
        gangs: Sequence[Gang],
        incidents: Sequence[Incident],
        now: datetime,
    ) -> WaitResult:
        """`revision` is the hash of the template in the spec, or None until LWS has seen that."""
        if revision is None:
            return WaitResult(WaitState.UNANSWERED, "waiting for the LeaderWorkerSet controller")
        replicas = workload.shape.gangs
        regular = [gang for gang in gangs if not is_surge(gang, replicas)]
        new = [gang for gang in gangs if gang.revision == revision]
        old = [gang for gang in gangs if gang.revision != revision]
        updated = sum(gang.revision == revision for gang in regular)
        message = f"{updated} of {replicas} groups updated, {sum(gang.ready for gang in regular)} ready"
        stalled = next(filter(None, (self._stall(gang, now) for gang in old)), None)

        if failure := self._failure(workload, revision, new, old, incidents, now):
            result = WaitResult.failed(failure)
            return replace(result, message=f"{result.message}; {stalled}") if stalled and not failure.pod else result
        if partition >= replicas and updated < len(regular):
            hint = "Lower or remove spec.rolloutStrategy.rollingUpdateConfiguration.partition."
            return WaitResult(WaitState.FAILED, f"the rollout is held by partition {partition}: {message}", hint=hint)
        reached = all(gang.revision == revision for gang in regular if (gang.index or 0) >= partition)
        if reached and len(regular) == replicas and all(gang.ready for gang in regular):
            if all(self._has_soaked(gang, now) for gang in regular):
                return WaitResult(WaitState.SUCCEEDED, message)
            return WaitResult(WaitState.WAITING, f"{message}; soaking")
        return WaitResult(WaitState.WAITING, f"{message}; {stalled}" if stalled else message)

    def _has_soaked(self, gang: Gang, now: datetime) -> bool:
        return has_soaked(gang, max(self._soak, self._probation.get((gang.revision, gang.name), 0)), now)

    def _failure(
        self,
        workload: Workload,
        revision: str,
        new: Sequence[Gang],
        old: Sequence[Gang],
        incidents: Sequence[Incident],
        now: datetime,
    ) -> Failure | None:
        for gang in new:
            self._note_crash(gang, now)
            own = [
                incident
                for incident in incidents
                if (incident.report.gang, incident.report.revision) == (gang.name, revision)
            ]
            if (latest := latest_of(own)) and is_in_restart_loop(times_of(own), gang, now):
                return Failure(latest.report.cause, f"group {gang.name} is in a restart loop: {latest.report.story}")
        allowed = 1 if self._soak else FATAL_RESTARTS
        crashed = (self._reports_of(revision, name) for name in {report.gang for report in self._reports.values()})
        looping = [
            min(map(_as_symptom, reports), key=RevisionSymptom.order) for reports in crashed if len(reports) >= allowed
        ]
        templates = (msgspec.convert(msgspec.to_builtins(template), Template) for template in workload.templates)
        default = max(PROGRESS_DEADLINE.default, *(template.default_deadline() for template in templates))
        deadline = math.ceil(self._deadline or default)
        is_soaking = not old and all(gang.ready for gang in new) and len(new) >= workload.shape.gangs
        held = is_soaking or any(gang.terminating and not self._reports_of(gang.revision, gang.name) for gang in old)
        symptoms = looping
        for gang in new:
            verdicts = {rank: diagnose(pod, (), now) for rank, pod in gang.pods.items() if not pod.ready}
            symptoms += symptoms_of_gang(gang, verdicts, now)
        ready_pods = sum(pod.ready for gang in new for pod in gang.pods.values())
        health = RevisionHealth(revision, ready_pods, symptoms=tuple(sorted(symptoms, key=RevisionSymptom.order)))
        return self._judge.failure(health, now, deadline=None if held else deadline)

    def _note_crash(self, gang: Gang, now: datetime) -> None:
        """LWS replaces a group at its first restart, so a crash loop shows as one pod after another of one name."""
        found = None if gang.ready else first_new_failure(gang, now)
        if found is None or found[1].cause in TAKEN_AWAY:
            return
        rank, failure = found
        self._reports.setdefault(
            failure.pod_uid, report_from_status(gang.as_seen_by(failure.pod_uid, failure.at), rank, failure)
        )
        lived = (failure.at - failure.started).total_seconds()
        self._probation[gang.revision, gang.name] = min(
            _MOST_PROBATION_SECONDS, max(_LEAST_PROBATION_SECONDS, 2 * lived)
        )

    def _reports_of(self, revision: str, gang_name: str) -> list[Report]:
        return [report for report in self._reports.values() if (report.revision, report.gang) == (revision, gang_name)]

    def _stall(self, gang: Gang, now: datetime) -> str | None:
        """An old group that is down uses up what may be unavailable."""
        self._note_crash(gang, now)
        if reports := self._reports_of(gang.revision, gang.name):
            last = _as_symptom(reports[-1])
            return f"old group {gang.name} crashes, which holds the rollout up ({last.cause}: {last.message})"
        verdicts = (diagnose(pod, (), now) for pod in gang.pods.values() if pod.active and not pod.ready)
        worst = min((verdict for verdict in verdicts if verdict.failing), key=root_cause_first, default=None)
        return (
            f"old group {gang.name} holds the rollout up ({worst.cause}: pod {worst.pod}: {worst.summary})"
            if worst
            else None
        )


def _as_symptom(report: Report) -> RevisionSymptom:
    culprit = report.culprit or Culprit()
    message = f"pod {culprit.pod}: container {culprit.container} ended with exit code {culprit.exit_code}"
    return RevisionSymptom(Gravity.FATAL, Cause(report.cause), message, culprit.pod)


def is_surge(gang: Gang, replicas: int) -> bool:
    return not gang.role and gang.index is not None and gang.index >= replicas


def has_soaked(gang: Gang, seconds: float, now: datetime) -> bool:
    return gang.ready_since is not None and (not seconds or now >= later(gang.ready_since, seconds))
