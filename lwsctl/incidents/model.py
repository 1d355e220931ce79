"""The Incident, as it is stored."""

from collections.abc import Iterable

from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import LONG_AGO, Object, Slim, Time, join_key
from lwsctl.pods.verdict import Cause

KEEP_LOGS = "lwsctl.io/keep-logs"

MAX_BYTES = 240 * 1024
"""Of a report. That leaves room for the metadata under 256 KiB."""
KEPT_TIMES = 200
KEPT_NODES = 128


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


class Report(Slim, frozen=True):
    """`recent` has the times of the latest repeats. `incarnation` and `first_failure` identify the last of them.

    `nodes` are those of its members at that time, up to KEPT_NODES. A gang whose name does not last has a `lineage`,
    and was `born` at that time.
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

    @property
    def headline(self) -> str:
        """Who and what, with no log text."""
        what = f"{self.cause}, {self.signature}" if self.signature else self.cause
        if (culprit := self.culprit) is None:
            return f"no rank could be named ({what})"
        return f"rank {culprit.rank} ({culprit.pod} on {culprit.node}) failed first ({what})"

    @property
    def story(self) -> str:
        """The headline with the culprit's line, unless that is merely where a kill from outside cut it off."""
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


class Incident(Object, frozen=True):
    """Without the logs, which no cache needs."""

    report: Report = Report()


class WholeIncident(Incident, frozen=True):
    report: WholeReport = WholeReport()


INCIDENTS = Resource("lwsctl.io/v1alpha1", "incidents", "Incident", Incident)
WHOLE_INCIDENTS = INCIDENTS.decoded_as(WholeIncident)


def by_gang_key(incident: Incident) -> Iterable[str]:
    return (join_key(incident.metadata.namespace, incident.report.gang),)


def by_lineage(incident: Incident) -> Iterable[str]:
    return (join_key(incident.metadata.namespace, incident.report.lineage),) if incident.report.lineage else ()


def by_workload(incident: Incident) -> Iterable[str]:
    return (f"{incident.metadata.namespace}/{incident.report.workload}",)


def latest_of(incidents: Iterable[Incident]) -> Incident | None:
    return max(incidents, key=lambda each: each.report.last_seen, default=None)
