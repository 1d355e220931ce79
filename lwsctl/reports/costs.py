"""What failures have cost, for `lwsctl report`. It is pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime

import msgspec

from lwsctl.incidents.history import KEPT_AT_MOST, KEPT_BESIDES_LATEST, KEPT_UNASKED
from lwsctl.incidents.model import KEPT_TIMES, Incident, Outage, Report
from lwsctl.wording import counted, some_of

KEYS: dict[str, Callable[[Incident], str]] = {
    "workload": lambda incident: f"{incident.metadata.namespace}/{incident.report.workload}",
    "namespace": lambda incident: incident.metadata.namespace,
    "cause": lambda incident: incident.report.signature or incident.report.cause,
    "node": lambda incident: (incident.report.culprit and incident.report.culprit.node) or "(none named)",
}


class Cost(msgspec.Struct, frozen=True, rename="camel"):
    key: str
    incidents: int
    down_seconds: int
    accelerator_hours: float


def costs(incidents: Iterable[Incident], by: str, since: datetime, until: datetime, now: datetime) -> list[Cost]:
    """Worst first. A failure counts where it happened, and an outage for the part that lies in the window.

    So the reports of windows that adjoin add up to the report of them all.
    """
    rows: defaultdict[str, list[Cost]] = defaultdict(list)
    for incident in incidents:
        report, key = incident.report, KEYS[by](incident)
        count = sum(times for moment, times in _failures(report) if since <= moment < until)
        seconds = sum(_seconds_within(outage, since, until) for outage in _outages(report, now))
        if count or seconds:
            rows[key].append(Cost(key, count, seconds, seconds * report.accelerators / 3600))
    found = (sum_of(own, key) for key, own in rows.items())
    return sorted(found, key=lambda cost: (-cost.accelerator_hours, -cost.down_seconds, -cost.incidents, cost.key))


def sum_of(rows: Sequence[Cost], key: str = "total") -> Cost:
    hours = round(sum(row.accelerator_hours for row in rows), 4)
    return Cost(key, sum(row.incidents for row in rows), sum(row.down_seconds for row in rows), hours)


def _failures(report: Report) -> list[tuple[datetime, int]]:
    """With how many there were at each time. Those whose times are no longer kept count at the first."""
    times = report.recent or (report.last_seen,)
    return [(report.first_seen, max(0, report.count - len(times))), *((moment, 1) for moment in times)]


def _outages(report: Report, now: datetime) -> Iterator[Outage]:
    """Downtime whose times are not kept is shared among the failures from before the first that is."""
    yield from report.outages
    if report.down_since:
        yield Outage(report.down_since, report.seconds_down(now) - report.down_seconds)
    untimed = report.down_seconds - sum(outage.seconds for outage in report.outages)
    timed_from = report.outages[0].start if report.outages else report.down_since or now
    starts = [moment for moment in report.recent if moment < timed_from] or [report.first_seen]
    share, rest = divmod(max(0, untimed), len(starts))
    yield from (Outage(start, share + (place < rest)) for place, start in enumerate(starts))


def _seconds_within(outage: Outage, since: datetime, until: datetime) -> int:
    def elapsed_at(moment: datetime) -> int:
        return min(outage.seconds, max(0, int((moment - outage.start).total_seconds())))

    return elapsed_at(until) - elapsed_at(since)


def undercounts(incidents: Sequence[Incident], since: datetime) -> list[str]:
    """Why the true figures may be higher."""
    by_workload: defaultdict[str, list[Incident]] = defaultdict(list)
    for incident in incidents:
        by_workload[KEYS["workload"](incident)].append(incident)
    full = [
        name
        for name, own in by_workload.items()
        if len(own) >= min(KEPT_AT_MOST, KEPT_BESIDES_LATEST + len({incident.report.gang for incident in own}))
        or any(incident.report.count > KEPT_TIMES and incident.report.first_seen < since for incident in own)
    ]
    notes = [f"this is an undercount for {some_of(sorted(full))}, at the limit of kept incidents"] if full else []
    unasked = Counter(incident.metadata.namespace for incident in incidents if incident.report.unasked)
    if crowded := sorted(namespace for namespace, count in unasked.items() if count >= KEPT_UNASKED):
        notes.append(f"this is an undercount in {some_of(crowded)}, at the limit of {KEPT_UNASKED} kept incidents")
    recent = (incident.report for incident in incidents if incident.report.last_seen >= since)
    if untimed := sum(not (report.down_seconds or report.down_since or report.accelerators) for report in recent):
        notes.append(f"{counted(untimed, 'incident')} had no downtime recorded")
    return notes
