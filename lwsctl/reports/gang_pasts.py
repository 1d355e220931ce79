"""What has gone wrong with each gang before now."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from lwsctl.incidents.history import (
    LOOP_INCIDENTS,
    count_since,
    of_present_revision,
    times_of,
)
from lwsctl.kube.types.meta import join_key, split_key
from lwsctl.pods.verdict import Cause
from lwsctl.reports.snapshot import Snapshot
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang
from lwsctl.workloads.registry import OWNERS

HOUR = timedelta(hours=1)


@dataclass
class Past:
    """A gang's failures: from its Incidents, or failing those from LWS's Events."""

    workload: str
    times: list[datetime]
    last_hour: int
    summary: str
    hint: str
    cause: Cause
    signature: str | None = None
    has_ended: bool = False


def pasts_of(snapshot: Snapshot, gangs: Mapping[str, Gang], now: datetime) -> dict[str, Past]:
    """By the gang's key."""
    return _from_events(snapshot, now) | _from_incidents(snapshot, gangs, now)


def _from_incidents(snapshot: Snapshot, gangs: Mapping[str, Gang], now: datetime) -> dict[str, Past]:
    pasts = {}
    for key, recorded in snapshot.incidents_by_gang.items():
        if not (incidents := of_present_revision(recorded, gangs.get(key))):
            continue
        report = max((incident.report for incident in incidents), key=lambda report: report.last_seen)
        cause = Cause(report.cause) if report.cause in set(Cause) else Cause.EXITED_WITH_ERROR
        hint = f"{report.hint} lwsctl gang logs -n {split_key(key)[0]} {report.gang} shows the log.".strip()
        pasts[key] = Past(
            workload=report.workload,
            times=times_of(incidents),
            last_hour=count_since(incidents, now - HOUR),
            summary=report.story,
            hint=hint,
            cause=cause,
            signature=report.signature,
            has_ended=report.down_since is None,
        )
    return pasts


def _from_events(snapshot: Snapshot, now: datetime) -> dict[str, Past]:
    """For gangs with no Incident. LWS says the same when a worker is deleted by hand, so only a loop counts."""
    hint = (
        "To keep the logs and learn which rank starts it, run the controller. "
        f"An LWS that asks for no accelerator also needs the label {GANG}=true."
    )
    recent = [event for event in snapshot.events if event.last_seen >= now - HOUR]
    recreations = [recreation for owner in OWNERS for recreation in owner.recreations(snapshot.objects, recent)]
    pasts: dict[str, Past] = {}
    for event, workload, gang, pod in sorted(recreations, key=lambda recreation: recreation.event.last_seen):
        key = join_key(event.about.namespace, gang)
        if key not in snapshot.incidents_by_gang:
            past = pasts.setdefault(key, Past(str(workload), [], 0, "", hint, Cause.RESTART_LOOP))
            past.times += [event.last_seen] * min(event.times, LOOP_INCIDENTS)
            past.last_hour += event.times
            past.summary = f"LWS keeps recreating it, most recently for pod {pod}"
    return pasts
