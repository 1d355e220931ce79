"""What a gang's incidents add up to, and how long they are kept. It is pure."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from lwsctl.incidents.model import Incident, by_slot, latest_of
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import join_key
from lwsctl.pods.verdict import Cause
from lwsctl.runtime.store import Lister
from lwsctl.workloads.model import Gang

LOOP_INCIDENTS = 3
LOOP_SECONDS = 3600
HEALED_SECONDS = 600

KEPT_SECONDS = 30 * 86400
TEXT_SECONDS = 7 * 86400
KEPT_BESIDES_LATEST = 20
KEPT_AT_MOST = 256
KEPT_UNASKED = 500


def crashes_among(incidents: Iterable[Incident]) -> list[Incident]:
    """With stalls and lost nodes. Being found down restarts nothing, and says nothing of a node."""
    return [incident for incident in incidents if not incident.report.no_crash]


def times_of(incidents: Iterable[Incident]) -> list[datetime]:
    """When each failure happened, oldest first, as far back as is kept."""
    return sorted(moment for incident in incidents for moment in incident.report.recent or (incident.report.last_seen,))


def past_of(gang: Gang, incidents: Lister[Incident]) -> list[Incident]:
    """Its own incidents and, where names do not last, those of the gangs that it may have replaced.

    A predecessor failed before its successor was made. So siblings that fail together count as one failure, not a loop.
    """
    past, born = [], gang.born
    of_the_slot = incidents.by_index(by_slot, join_key(gang.namespace, gang.slot))
    for incident in sorted(of_the_slot, key=lambda incident: incident.report.last_seen, reverse=True):
        if incident.report.gang == gang.name:
            past.append(incident)
        elif born and incident.report.last_seen <= born:
            past.append(incident)
            born = incident.report.born
    return [incident for incident in past if gang.workload is None or incident.is_of(gang.workload.metadata.uid)]


def count_since(incidents: Iterable[Incident], since: datetime) -> int:
    return sum(
        incident.report.count
        if incident.report.first_seen >= since
        else sum(moment >= since for moment in times_of([incident]))
        for incident in incidents
    )


def restarts_since(incidents: Iterable[Incident], since: datetime) -> int:
    return sum(_restarts_of(incident, since) for incident in crashes_among(incidents))


def _restarts_of(incident: Incident, since: datetime) -> int:
    """Each crash restarts something. A stall does so only on request, and a lost node once that is over."""
    report = incident.report
    if report.cause == Cause.STALLED:
        return sum(moment >= since for moment in report.restarts)
    is_still_lost = report.cause == Cause.NODE_LOST and report.down_since is not None
    return max(0, count_since([incident], since) - is_still_lost)


def of_present_revision(incidents: Sequence[Incident], gang: Gang | None) -> list[Incident]:
    """A gang's crashes, without those of versions that it no longer runs. Between incarnations, the latest counts."""
    incidents = crashes_among(incidents)
    latest = latest_of(incidents)
    revision = (gang.revision if gang else "") or (latest.report.revision if latest else "")
    return [incident for incident in incidents if incident.report.revision in (revision, "")]


def has_healed(gang: Gang | None, last_failure: datetime, now: datetime) -> bool:
    since = gang.ready_since if gang else None
    return since is not None and now >= later(max(since, last_failure), HEALED_SECONDS)


def is_in_restart_loop(times: Sequence[datetime], gang: Gang | None, now: datetime) -> bool:
    """It has failed three times in an hour, the last of them in the past hour, and has not stayed ready since."""
    if len(times) < LOOP_INCIDENTS or has_healed(gang, times[-1], now):
        return False
    return times[-1] <= later(times[-LOOP_INCIDENTS], LOOP_SECONDS) and now <= later(times[-1], LOOP_SECONDS)


def surplus(incidents: Iterable[Incident], now: datetime, kept_seconds: float = KEPT_SECONDS) -> list[Incident]:
    """Those of one workload's that are to go.

    Each gang's latest outranks the rest, so a mass failure keeps them all.
    """
    latest: dict[str, Incident] = {}
    earlier, expired = [], []
    for incident in sorted(incidents, key=lambda incident: incident.report.last_seen, reverse=True):
        if now >= later(incident.report.last_seen, kept_seconds):
            expired.append(incident)
        elif latest.setdefault(incident.report.gang, incident) is not incident:
            earlier.append(incident)
    kept = [*latest.values(), *earlier[:KEPT_BESIDES_LATEST]]
    return [*expired, *earlier[KEPT_BESIDES_LATEST:], *kept[KEPT_AT_MOST:]]


def surplus_of_namespace(unasked: Sequence[Incident]) -> list[Incident]:
    """Of those whose workloads did not opt in. Gangs are kept before lone pods, and then the newest."""
    if len(unasked) <= KEPT_UNASKED:
        return []
    by_worth = sorted(unasked, key=lambda incident: (not incident.report.is_minor, incident.report.last_seen))
    return by_worth[:-KEPT_UNASKED]
