"""What `lwsctl diagnose` concludes from a snapshot."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

from lwsctl.errors import ExitCode, InputError
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.inputs.targets import Kind
from lwsctl.kube.client import Client
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.types.meta import meta_of
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.reports.fit import room_wants
from lwsctl.reports.gang_room import waits_for_nodes
from lwsctl.reports.selection import Selection
from lwsctl.reports.service_verdicts import with_service
from lwsctl.reports.snapshot import LiveSource, Snapshot
from lwsctl.reports.survey import Survey, survey
from lwsctl.rollouts.service.model import ROLLING_SERVICES

T = TypeVar("T")


def examine(snapshot: Snapshot, selection: Selection, now: datetime, accelerators: Accelerators) -> Survey:
    found = survey(snapshot, selection, now, accelerators)
    service = _named(snapshot.services, selection) if selection.kind is Kind.SERVICE else None
    return with_service(found, service, snapshot, now) if service else found


def require_target(snapshot: Snapshot, selection: Selection, found: Survey) -> None:
    """Raises InputError if a target was named and nothing shows that it exists."""
    if selection.target is None:
        return
    missing = InputError(f"{selection.target} was not found{selection.where}")
    if selection.kind is Kind.SERVICE:
        if _named(snapshot.services, selection):
            return
        if snapshot.lists(ROLLING_SERVICES):
            raise missing
    if not found.is_empty or selection.matchers:
        return
    if selection.kind is not Kind.POD and _named(snapshot.all(STATEFUL_SETS), selection) is not None:
        return
    if (selection.namespace, str(selection.target)) in snapshot.workloads and selection.kind is Kind.DISAGGREGATED_SET:
        raise InputError(f"{selection.target} has no pods: check the LeaderWorkerSet controller")
    if selection.kind is Kind.LWS and _named(snapshot.all(LEADER_WORKER_SETS), selection) is not None:
        raise InputError(f"{selection.target} has no StatefulSet and no pods: check the LeaderWorkerSet controller")
    raise missing


def exit_code(found: Survey, *, partly_unread: bool) -> ExitCode:
    """A file with a part that could not be read gets no clean bill of health."""
    if found.failing:
        return ExitCode.FOUND_PROBLEMS
    return ExitCode.COULD_NOT if partly_unread else ExitCode.FINE


def _named(objects: Iterable[T], selection: Selection) -> T | None:
    return next((obj for obj in objects if selection.names(meta_of(obj))), None)


def read_for_diagnosis(client: Client, source: LiveSource) -> Snapshot:
    """Reads the nodes, and every namespace's pods, only if a pod waits for a node."""
    snapshot = source.read()
    if waits_for_nodes(snapshot):
        wants = [want for want in room_wants() if not (want.field and snapshot.all_pods is not None)]
        LiveSource(client, wants).read_into(snapshot)
    return snapshot
