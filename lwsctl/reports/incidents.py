"""What `lwsctl gang history` and `gang logs` show."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypeVar

import msgspec

from lwsctl.errors import InputError
from lwsctl.incidents.model import WHOLE_INCIDENTS, Incident, MemberReport, Report, WholeIncident, WholeReport
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Json
from lwsctl.reports.names import known_target
from lwsctl.wording import quoted

T = TypeVar("T")

NO_CRD = "the Incident CRD is not installed, so no history is kept: lwsctl manifests | kubectl apply -f -"


def read_history(
    client: Client,
    namespace: str | None,
    target: TargetName | None,
    *,
    since: datetime | None = None,
    node: str | None = None,
) -> list[WholeIncident]:
    """Newest first. Raises InputError for a target that neither exists nor has existed."""
    incidents = read_incidents(client, WHOLE_INCIDENTS, namespace)
    target = target and known_target(client, namespace, target, incidents)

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


def read_incidents(client: Client, resource: Resource[T], namespace: str | None) -> list[T]:
    try:
        return client.list_all(resource, Scope(namespace))
    except NotFound:
        raise InputError(NO_CRD) from None


def with_id(history: Sequence[WholeIncident], wanted: str) -> WholeIncident:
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
        raise InputError(f"{gang} has no incident; the controller records those of gangs that opted in")
    report = history[0].report
    member = next((member_report for member_report in report.members if rank in (None, member_report.rank)), None)
    if member is None:
        raise InputError(f"that incident of {gang} has no rank {rank}")
    if member.log is None:
        raise InputError(f"the log of rank {member.rank} ({member.pod}) is missing: {member.log_missing}")
    return report, member
