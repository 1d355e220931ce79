"""What `lwsctl gang history` and `gang logs` show."""

from collections.abc import Sequence

from lwsctl.errors import InputError
from lwsctl.incidents.model import WHOLE_INCIDENTS, MemberReport, WholeIncident, WholeReport
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import NotFound

NO_CRD = "the Incident CRD is not installed, so no history is kept: lwsctl manifests | kubectl apply -f -"


def read_history(client: Client, namespace: str | None, target: TargetName | None) -> list[WholeIncident]:
    """Newest first."""
    try:
        incidents = client.list_all(WHOLE_INCIDENTS, Scope(namespace))
    except NotFound:
        raise InputError(NO_CRD) from None
    chosen = (
        each
        for each in incidents
        if target is None or str(target) in (each.report.workload, f"{Kind.GANG}/{each.report.gang}")
    )
    return sorted(chosen, key=lambda each: each.report.last_seen, reverse=True)


def kept_log(history: Sequence[WholeIncident], gang: TargetName, rank: int | None) -> tuple[WholeReport, MemberReport]:
    """Of the latest incident. By default the culprit's, or without one that of the first rank to fail."""
    if not history:
        raise InputError(f"{gang} has no incident; the controller records those of gangs that opted in")
    report = history[0].report
    member = next((each for each in report.members if rank in (None, each.rank)), None)
    if member is None:
        raise InputError(f"the latest incident of {gang} has no rank {rank}")
    if member.log is None:
        raise InputError(f"the log of rank {member.rank} ({member.pod}) is missing: {member.log_missing}")
    return report, member
