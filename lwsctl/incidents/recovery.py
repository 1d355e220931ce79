"""What a gang's incidents ask of its next incarnation: where not to go, and how long to wait. It is pure."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from lwsctl.gangs.placement.recovery import RecoveryAdvice
from lwsctl.incidents.history import HEALED_SECONDS, crashes_among, times_of
from lwsctl.incidents.model import Incident
from lwsctl.inputs.times import later
from lwsctl.pods.verdict import TAKEN_AWAY
from lwsctl.workloads.model import Gang

_FIRST_WAIT_SECONDS = 10
_LONGEST_WAIT_SECONDS = 300
_CULPRITS_AVOIDED = 3


def wait_after(failures: int) -> int:
    """The seconds after so many failures in a row. The first retry is not delayed."""
    return 0 if failures < 2 else min(_LONGEST_WAIT_SECONDS, _FIRST_WAIT_SECONDS << min(failures - 2, 16))


def advice_from(incidents: Iterable[Incident], gang: Gang, now: datetime) -> RecoveryAdvice:
    """Where the gang's owner delays its restarts, lwsctl adds no second wait."""
    advice = advise(incidents, gang.revision, now)
    return replace(advice, not_before=None) if gang.owner_backs_off else advice


def advise(incidents: Iterable[Incident], revision: str, now: datetime) -> RecoveryAdvice:
    """Only this revision's own crashes count, and only since it last had a spell of health."""
    crashes = [
        incident
        for incident in crashes_among(incidents)
        if incident.report.revision == revision and incident.report.cause not in TAKEN_AWAY
    ]
    streak: list[datetime] = []
    for moment in [*times_of(crashes), now]:
        if streak and moment > later(streak[-1], wait_after(len(streak)) + HEALED_SECONDS):
            streak = []
        streak.append(moment)
    if not (streak := streak[:-1]):
        return RecoveryAdvice()
    newest_first = sorted(
        (incident.report for incident in crashes if incident.report.last_seen >= streak[0]),
        key=lambda report: report.last_seen,
        reverse=True,
    )
    nodes = list(
        dict.fromkeys(report.culprit.node for report in newest_first if report.culprit and report.culprit.node)
    )
    until = later(streak[-1], wait_after(len(streak)))
    return RecoveryAdvice(
        frozenset(nodes[:_CULPRITS_AVOIDED]), until if len(streak) > 1 and until > now else None, len(streak)
    )
