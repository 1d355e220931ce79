"""What failures have cost, for `lwsctl report`. It is pure."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

import msgspec

from lwsctl.incidents.history import KEPT_AT_MOST, KEPT_BESIDES_LATEST, count_since
from lwsctl.incidents.model import KEPT_TIMES, Incident
from lwsctl.wording import counted, some_of

KEYS: dict[str, Callable[[Incident], str]] = {
    "workload": lambda incident: f"{incident.metadata.namespace}/{incident.report.workload}",
    "cause": lambda incident: incident.report.signature or incident.report.cause,
    "node": lambda incident: (incident.report.culprit and incident.report.culprit.node) or "(none named)",
}


class Cost(msgspec.Struct, frozen=True, rename="camel"):
    key: str
    incidents: int
    down_seconds: int
    accelerator_hours: float


def costs(incidents: Iterable[Incident], by: str, since: datetime, now: datetime) -> list[Cost]:
    """Worst first. Of an incident that began before `since`, the later repeats bear their share of its time."""
    rows: defaultdict[str, list[tuple[int, float, int]]] = defaultdict(list)
    for incident in incidents:
        report = incident.report
        if count := count_since([incident], since):
            seconds = report.seconds_down(now) * count / max(1, report.count)
            rows[KEYS[by](incident)].append((count, seconds, report.accelerators))
    found = (
        Cost(
            key,
            sum(count for count, _, _ in own),
            round(sum(seconds for _, seconds, _ in own)),
            round(sum(seconds * held for _, seconds, held in own) / 3600, 4),
        )
        for key, own in rows.items()
    )
    return sorted(found, key=lambda cost: (-cost.accelerator_hours, -cost.down_seconds, -cost.incidents, cost.key))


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
    recent = (incident.report for incident in incidents if incident.report.last_seen >= since)
    if untimed := sum(not (report.down_seconds or report.down_since or report.accelerators) for report in recent):
        notes.append(f"{counted(untimed, 'incident')} had no downtime recorded")
    return notes
