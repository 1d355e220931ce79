"""What `lwsctl gang history` and `gang logs` show."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

from lwsctl.errors import InputError
from lwsctl.incidents.model import (
    INCIDENTS,
    WHOLE_INCIDENTS,
    Incident,
    MemberReport,
    Report,
    WholeIncident,
    WholeReport,
)
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.types.meta import Json
from lwsctl.reports.names import known_target
from lwsctl.reports.source import AnIncident, Source
from lwsctl.wording import quoted


def read_history(
    source: Source,
    target: TargetName | None,
    *,
    since: datetime | None = None,
    node: str | None = None,
) -> list[WholeIncident]:
    """Newest first. Raises InputError for a target that neither exists nor has existed."""
    incidents = source.incidents(WHOLE_INCIDENTS)
    target = target and known_target(source, target, incidents)

    def is_chosen(report: Report) -> bool:
        is_named = target is None or str(target) in (report.workload, f"{Kind.GANG}/{report.gang}")
        is_there = (
            node is None
            or node == (report.culprit and report.culprit.node)
            or (not report.culprit and node in report.nodes)
        )
        return is_named and is_there and (since is None or report.last_seen >= since)

    return sorted(
        (incident for incident in incidents if is_chosen(incident.report)),
        key=lambda incident: incident.report.last_seen,
        reverse=True,
    )


def find_incident(source: Source, wanted: str) -> WholeIncident:
    """In the source's namespace, or else in any that the caller may see."""
    incidents = source.incidents(INCIDENTS)
    if not any(incident.id.startswith(wanted.lower()) for incident in incidents):
        with suppress(Forbidden):
            incidents = Source(source.origin, None).incidents(INCIDENTS)
    home = with_id(incidents, wanted).metadata.namespace
    return with_id(Source(source.origin, home).incidents(WHOLE_INCIDENTS), wanted)


def with_id(history: Sequence[AnIncident], wanted: str) -> AnIncident:
    """The start of an ID will do, if only one has it."""
    found = [incident for incident in history if wanted and incident.id.startswith(wanted.lower())]
    if len(found) != 1:
        why = "several incidents start with" if found else "no incident here has"
        raise InputError(f"{why} the ID {quoted(wanted)}; lwsctl gang history -A lists them")
    return found[0]


def as_json(incident: Incident, now: datetime) -> Json:
    own = {"id": incident.id, "downSeconds": incident.report.seconds_down(now)}
    return {"namespace": incident.metadata.namespace} | dict(msgspec.to_builtins(incident.report)) | own


def kept_log(history: Sequence[WholeIncident], gang: TargetName, rank: int | None) -> tuple[WholeReport, MemberReport]:
    """Of the first incident. By default the culprit's, or without one that of the first rank to fail."""
    if not history:
        raise InputError(
            f"{gang} has no incident; the controller records those of gangs that have an accelerator or opted in"
        )
    report = history[0].report
    member = next((member_report for member_report in report.members if rank in (None, member_report.rank)), None)
    if member is None:
        raise InputError(f"that incident of {gang} has no rank {rank}")
    if member.log is None:
        raise InputError(f"the log of rank {member.rank} ({member.pod}) is missing: {member.log_missing}")
    return report, member
