"""The Incident, as it is stored."""

import hashlib
from collections.abc import Iterable
from datetime import datetime

from lwsctl.incidents.logs.signatures import OF_VICTIMS, Signature
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import LONG_AGO, Object, Slim, Time, join_key
from lwsctl.pods.verdict import Cause
from lwsctl.workloads.model import workload_key

NOT_KEPT = "log text is not kept"

MAX_BYTES = 240 * 1024
"""Of a report. That leaves room for the metadata under 256 KiB."""
KEPT_TIMES = 200
KEPT_NODES = 128

_OF_EITHER = (Signature.RENDEZVOUS_FAILED, Signature.FABRIC_ERROR)


class Culprit(Slim, frozen=True):
    rank: int = 0
    pod: str = ""
    uid: str = ""
    node: str | None = None
    container: str | None = None
    exit_code: int | None = None
    line: str | None = None
    signal: str | None = None


class EvidenceBlock(Slim, frozen=True):
    rank: int
    lines: tuple[str, ...] = ()


class MemberReport(Slim, frozen=True, omit_defaults=True):
    """`log_missing` says why there is no log."""

    rank: int
    pod: str
    node: str | None = None
    exit_code: int | None = None
    log: str | None = None
    log_missing: str | None = None


class Outage(Slim, frozen=True):
    start: Time
    seconds: int


class Report(Slim, frozen=True):
    """`recent` has the times of the latest repeats. `incarnation` and `first_failure` identify the last of them.

    `nodes` are those of its members at that time, up to KEPT_NODES. A gang whose name does not last has its slot as
    `lineage`, and was `born` at that time. `down_seconds` has the outages that have ended, and `down_since` is set
    during one. `exception` is the type of the culprit's, such as KeyError. `restarts` are the times at which lwsctl
    restarted it, and it `awaits_service` from such a restart until the gang is seen to serve.

    The gang had `size` members, and is `unasked` if it did not opt in. `outages` are the latest of those that
    `down_seconds` adds up. With `no_crash`, the gang was found down, and nothing in it had died.
    """

    workload: str = ""
    gang: str = ""
    revision: str = ""
    count: int = 1
    first_seen: Time = LONG_AGO
    last_seen: Time = LONG_AGO
    cause: str = ""
    signature: str | None = None
    culprit: Culprit | None = None
    hint: str = ""
    recent: tuple[Time, ...] = ()
    incarnation: str = ""
    first_failure: str = ""
    nodes: tuple[str, ...] = ()
    lineage: str = ""
    born: Time | None = None
    id: str = ""
    workload_uid: str = ""
    accelerators: int = 0
    down_seconds: int = 0
    down_since: Time | None = None
    restarts: tuple[Time, ...] = ()
    text_dropped: bool = False
    exception: str | None = None
    awaits_service: bool = False
    size: int = 0
    unasked: bool = False
    outages: tuple[Outage, ...] = ()
    no_crash: bool = False

    @property
    def slot(self) -> str:
        return self.lineage or self.gang

    @property
    def is_minor(self) -> bool:
        """Whether it counts only towards suspects and reports, and nobody is told of it."""
        return self.unasked and self.size == 1

    @property
    def shows_only_victims(self) -> bool:
        """As when a member's node has died, and Kubernetes has yet to notice."""
        has_no_dead_culprit = self.culprit is None or self.culprit.exit_code is None
        is_a_crash = self.cause in (Cause.EXITED_WITH_ERROR, Cause.KILLED, Cause.CRASH_LOOP_BACK_OFF)
        is_of_victims = self.signature in OF_VICTIMS or (has_no_dead_culprit and self.signature in (None, *_OF_EITHER))
        return is_a_crash and is_of_victims and self.size > 1

    def seconds_down(self, now: datetime) -> int:
        """With the time so far, if it is still down."""
        return self.down_seconds + (max(0, int((now - self.down_since).total_seconds())) if self.down_since else 0)

    @property
    def name(self) -> str:
        """What every output calls this failure."""
        return self.signature or self.cause

    @property
    def headline(self) -> str:
        """Who and what, with no log text. Only this may be repeated outside the Incident."""
        what = ", ".join(filter(None, (self.cause, self.signature or self.exception)))
        if self.cause == Cause.STALLED:
            who = f", held up by rank {self.culprit.rank} on {self.culprit.node}" if self.culprit else ""
            return f"it made no progress{who} (Stalled)"
        if self.no_crash:
            who = f", held up by rank {self.culprit.rank} ({self.culprit.pod})" if self.culprit else ""
            return f"it is down with no crash{who} ({what})"
        if (culprit := self.culprit) is None:
            return f"no rank could be named ({what})"
        return f"rank {culprit.rank} ({culprit.pod} on {culprit.node}) failed first ({what})"

    @property
    def story(self) -> str:
        """For commands: the headline with the culprit's line, unless that is merely where a kill cut it off."""
        was_cut_off = self.cause == Cause.OOM_KILLED and not self.signature
        return (
            f"{self.headline}: {self.culprit.line}"
            if self.culprit and self.culprit.line and not was_cut_off
            else self.headline
        )


class WholeReport(Report, frozen=True):
    """`members_left_out` counts those for which a very large gang had no room."""

    members: tuple[MemberReport, ...] = ()
    members_left_out: int = 0
    evidence: tuple[EvidenceBlock, ...] = ()
    stacks: tuple[str, ...] = ()


class Incident(Object, frozen=True):
    """Without the logs, which no cache needs."""

    report: Report = Report()

    @property
    def id(self) -> str:
        return id_for(self.metadata.key)

    @property
    def workload_uid(self) -> str:
        """Release 0.1 made the workload its owner instead."""
        owner = self.metadata.controller
        return self.report.workload_uid or (owner.uid if owner else "")

    def is_of(self, workload_uid: str) -> bool:
        """As opposed to a predecessor of the same name."""
        return self.workload_uid in ("", workload_uid)


class WholeIncident(Incident, frozen=True):
    report: WholeReport = WholeReport()


INCIDENTS = Resource("lwsctl.io/v1alpha1", "incidents", "Incident", Incident)
WHOLE_INCIDENTS = INCIDENTS.decoded_as(WholeIncident)


def id_for(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:8]


def by_gang_key(incident: Incident) -> Iterable[str]:
    return (join_key(incident.metadata.namespace, incident.report.gang),)


def unasked_by_namespace(incident: Incident) -> Iterable[str]:
    return (incident.metadata.namespace,) if incident.report.unasked else ()


def by_slot(incident: Incident) -> Iterable[str]:
    return (join_key(incident.metadata.namespace, incident.report.slot),)


def by_workload(incident: Incident) -> Iterable[str]:
    return (workload_key(incident.metadata.namespace, incident.report.workload),)


def latest_of(incidents: Iterable[Incident]) -> Incident | None:
    return max(incidents, key=lambda incident: incident.report.last_seen, default=None)


def line_of(incident_id: str | None, incidents: Iterable[Incident]) -> str | None:
    """The culprit's line in the one of this ID, while it is kept."""
    culprits = (incident.report.culprit for incident in incidents if incident.id == incident_id)
    return next((culprit.line for culprit in culprits if culprit), None)
