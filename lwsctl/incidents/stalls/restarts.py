"""Whether a stalled gang may be restarted now. It is pure, and goes by stored Incidents alone."""

from collections.abc import Sequence
from datetime import datetime

from lwsctl.incidents.model import Incident
from lwsctl.inputs.times import later
from lwsctl.pods.verdict import Cause
from lwsctl.workloads.model import Gang

MOST_RESTARTS = 3
_WINDOW_SECONDS = 3600


def is_open_stall(incident: Incident) -> bool:
    return incident.report.cause == Cause.STALLED and incident.report.down_since is not None


def is_stalled_in(incident: Incident, gang: Gang) -> bool:
    """Whether the stall is that of these very pods, and still lasts."""
    first = gang.pods.get(0)
    return (
        is_open_stall(incident) and first is not None and incident.report.first_failure.startswith(first.metadata.uid)
    )


def was_restarted(incident: Incident) -> bool:
    """For its latest stall."""
    return any(moment >= incident.report.last_seen for moment in incident.report.restarts)


def awaits_service(incident: Incident) -> bool:
    """Whether its gang stalled, and has not been seen to serve since. A crash ends the outage, and not this."""
    return is_open_stall(incident) or incident.report.awaits_service


def _is_on_trial(incident: Incident) -> bool:
    return incident.report.awaits_service or (is_open_stall(incident) and was_restarted(incident))


def why_not_now(own: Sequence[Incident], of_workload: Sequence[Incident], now: datetime) -> str | None:
    """Where all groups stall at once the cause is likely shared, so one goes first and shows whether that helps."""
    own_names = {incident.metadata.name for incident in own}
    for other in of_workload:
        if other.metadata.name not in own_names and _is_on_trial(other):
            return f"gang {other.report.gang} was restarted, and does not serve yet"
    restarts = (moment for incident in of_workload for moment in incident.report.restarts)
    recent = sum(now < later(moment, _WINDOW_SECONDS) for moment in restarts)
    return f"{MOST_RESTARTS} restarts in an hour have not helped" if recent >= MOST_RESTARTS else None
