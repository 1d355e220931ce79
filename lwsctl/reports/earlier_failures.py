"""The last hour's failures of pods that are gone, or have recovered.

An Incident is the record of a crash. Events stand in where there is none, as for a pod that never started.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

import msgspec

from lwsctl.gangs import keys
from lwsctl.incidents.history import count_since, crashes_among
from lwsctl.incidents.model import Incident
from lwsctl.kube.types.meta import LONG_AGO, MANAGER
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.rules.startup import SETUP_EVENTS
from lwsctl.pods.verdict import TAKEN_AWAY, Cause, Verdict
from lwsctl.reports.snapshot import Snapshot

_HOUR = timedelta(hours=1)
_ENDS_A_RUN = {
    *TAKEN_AWAY,
    Cause.OOM_KILLED,
    Cause.EXITED_WITH_ERROR,
    Cause.KILLED,
    Cause.CRASH_LOOP_BACK_OFF,
    Cause.START_ERROR,
}
# What a kubelet's own Events say of a pod that is gone. Each row is a pattern for "<reason>: <message>".
_KUBELET_EVENTS = (
    *((f"{reason}:", cause) for reason, cause in SETUP_EVENTS.items()),
    (r"Failed: Failed to pull", Cause.IMAGE_PULL_ERROR),
    (r"Killing: Container \S+ failed", Cause.LIVENESS_PROBE_FAILED),
    (r"BackOff: Back-off restarting", Cause.CRASH_LOOP_BACK_OFF),
    (r"Evicted:", Cause.EVICTED),
    (r"UnexpectedAdmissionError:|OutOf", Cause.ADMISSION_REJECTED),
)


class EarlierFailures(msgspec.Struct, frozen=True):
    """How often pods that are gone, or have since recovered, failed on one node."""

    node: str | None
    count: int
    causes: dict[str, int]
    pods: list[str]


def earlier_failures(
    snapshot: Snapshot, verdicts: Sequence[Verdict], wanted: Callable[[str, str], bool], now: datetime
) -> list[EarlierFailures]:
    """By node, the worst first. `wanted(namespace, pod name)` chooses, and `verdicts` are what is shown already."""
    causes: dict[str | None, Counter[str]] = {}
    names: dict[str | None, set[str]] = {}
    incidents = [incident for of_gang in snapshot.incidents_by_gang.values() for incident in of_gang]
    recorded = [incident for incident in crashes_among(incidents) if incident.report.last_seen >= now - _HOUR]
    events = _without_recorded(snapshot.events, recorded)
    failures = (*_from_incidents(recorded, verdicts, now), *_from_events(events, snapshot.pods, verdicts))
    for namespace, pod, node, cause, times in failures:
        if times > 0 and wanted(namespace, pod):
            causes.setdefault(node, Counter())[cause] += times
            names.setdefault(node, set()).add(pod)
    found = [
        EarlierFailures(node, seen.total(), dict(seen.most_common()), sorted(names[node]))
        for node, seen in causes.items()
    ]
    return sorted(found, key=lambda failures: (-failures.count, failures.node or ""))


def _from_incidents(
    incidents: Iterable[Incident], verdicts: Sequence[Verdict], now: datetime
) -> Iterator[tuple[str, str, str | None, str, int]]:
    shown = {verdict.uid for verdict in verdicts if verdict.failing}
    for incident in incidents:
        if culprit := incident.report.culprit:
            times = count_since([incident], now - _HOUR) - (1 if culprit.uid in shown else 0)
            yield incident.metadata.namespace, culprit.pod, culprit.node, incident.report.cause, times


def _without_recorded(events: Iterable[Event], incidents: Iterable[Incident]) -> list[Event]:
    """Without those of crashes that Incidents record, which would also count each victim against its own node."""
    workloads = {incident.workload_uid for incident in incidents if incident.report.culprit and incident.workload_uid}
    return [event for event in events if not (event.about.uid in workloads and event.reason in _ENDS_A_RUN)]


def _from_events(
    events: Iterable[Event], pods: Sequence[Pod], verdicts: Sequence[Verdict]
) -> Iterator[tuple[str, str, str | None, str, int]]:
    born = {pod.metadata.uid: pod.metadata.creation_timestamp or LONG_AGO for pod in pods}
    current = {
        (verdict.namespace, verdict.pod, verdict.node, str(verdict.cause)): born.get(verdict.uid, LONG_AGO)
        for verdict in verdicts
    }
    recorded: set[tuple[str, str, str | None]] = set()
    from_kubelets: dict[str, tuple[str, str, str | None, str]] = {}
    for event in sorted(events, key=lambda event: event.last_seen, reverse=True):
        about = event.about
        if event.origin.component == MANAGER and (place := _recorded_place(event)):
            failure = (about.namespace, *place, event.reason)
            recorded.add(failure[:3])
            is_shown = failure in current and event.last_seen >= current.pop(failure)
            times = 1 if event.combined else event.times
            yield *failure, times - 1 if is_shown else times
        elif about.kind == "Pod" and about.uid and about.uid not in born:
            text = f"{event.reason}: {event.text}"
            if cause := next((cause for pattern, cause in _KUBELET_EVENTS if re.match(pattern, text)), None):
                from_kubelets.setdefault(
                    about.uid, (about.namespace, about.name, event.origin.host or None, cause.value)
                )
    yield from ((*failure, 1) for failure in from_kubelets.values() if failure[:3] not in recorded)


def _recorded_place(event: Event) -> tuple[str, str | None] | None:
    """The pod and the node, if this Event of lwsctl's is the record of a failure."""
    facts = event.metadata.annotations
    return (facts[keys.FAILED_POD], facts.get(keys.FAILED_NODE) or None) if keys.FAILED_POD in facts else None
