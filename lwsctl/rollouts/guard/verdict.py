"""Whether a guarded revision has failed: as a RollingService's does, or at its second incident."""

from collections.abc import Iterable
from datetime import datetime

from lwsctl.incidents.history import count_since
from lwsctl.incidents.model import Incident, latest_of
from lwsctl.rollouts.guard.observe import Group, is_excused
from lwsctl.rollouts.guard.state import GuardFailure
from lwsctl.rollouts.progress import find_failure
from lwsctl.rollouts.revisions import Revision
from lwsctl.rollouts.state import Progress

FATAL_INCIDENTS = 2


def failure_by_incidents(incidents: Iterable[Incident], revision: str, since: datetime) -> GuardFailure | None:
    own = [each for each in incidents if each.report.revision == revision and not is_excused(each.report)]
    latest = latest_of(own)
    if latest is None or count_since(own, since) < FATAL_INCIDENTS:
        return None
    report, culprit = latest.report, latest.report.culprit
    return GuardFailure(
        report.cause,
        f"group {report.gang}: {report.story}",
        culprit.pod if culprit else None,
        revision,
        culprit.rank if culprit else None,
        report.signature,
        culprit.line if culprit else None,
        report.hint,
    )


def failure_by_pods(
    progress: Progress, target: Revision, groups: Iterable[Group], deadline: int, now: datetime
) -> GuardFailure | None:
    if (found := find_failure(progress, target, deadline, now)) is None:
        return None
    members = (member for group in groups if group.gang for member in group.gang.pods.items())
    rank = next((rank for rank, pod in members if pod.metadata.name == found.pod), None)
    hint = next((each.hint for each in target.signals if each.pod == found.pod), "")
    message = found.message if rank is None else f"rank {rank}, {found.message}"
    return GuardFailure(found.cause, message, found.pod, found.revision, rank, hint=hint)
