"""Makes sense of a name that may be a gang's, a workload's, or a slip of the finger."""

from collections.abc import Iterable
from difflib import get_close_matches

from lwsctl.errors import InputError
from lwsctl.incidents.model import Incident
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.source import Source
from lwsctl.wording import some_of
from lwsctl.workloads.registry import split_workload

_Known = dict[TargetName, set[str]]
"""Each gang and each workload, with the names of the gangs that it stands for."""


class UnknownName(InputError):
    """No gang and no workload has that name."""


def known_target(source: Source, target: TargetName, past: Iterable[Incident] = ()) -> TargetName:
    """A bare name is a gang's if there is one, and else a workload's. Those in `past` count though they are gone."""
    recorded = _of_incidents(past)
    if target in recorded:
        return target
    return _resolve(target, _known_in(source.gangs(target, required=False)) | recorded, source.namespace)


def one_gang(client: Client, namespace: str | None, target: TargetName) -> TargetName:
    """A workload stands for its gang, if it has only one. Raises UnknownName, or Forbidden."""
    known = _known_in(Source(client, namespace).gangs(target))
    gangs = sorted(known[found := _resolve(target, known, namespace)])
    if len(gangs) != 1:
        raise InputError(f"{found} has several gangs; name one: {some_of(gangs)}" if gangs else f"{found} has no gang")
    return TargetName(Kind.GANG, gangs[0])


def _resolve(target: TargetName, known: _Known, namespace: str | None) -> TargetName:
    if target in known:
        return target
    namesakes = sorted(
        target_name for target_name in known if target_name.name == target.name and target_name.kind is not Kind.GANG
    )
    if target.kind is Kind.GANG and len(namesakes) == 1:
        return namesakes[0]
    if target.kind is Kind.GANG and namesakes:
        raise InputError(f"{target.name} could be {' or '.join(map(str, namesakes))}; say which")
    nearest = get_close_matches(target.name, {target_name.name for target_name in known}, n=1)
    offered = [
        target_name.name if target_name.kind is Kind.GANG else str(target_name)
        for target_name in known
        if [target_name.name] == nearest
    ]
    way = f"did you mean {min(offered)}?" if offered else "lwsctl gang list shows those there are"
    raise UnknownName(f"{target} was not found{Selection(namespace).where}; {way}")


def _known_in(snapshot: Snapshot) -> _Known:
    known: _Known = {workload.target: set() for workload in snapshot.workloads.values()}
    for gang in snapshot.gangs:
        for name in (gang.workload_name, TargetName(Kind.GANG, gang.name)):
            known.setdefault(name, set()).add(gang.name)
    return known


def _of_incidents(incidents: Iterable[Incident]) -> _Known:
    known: _Known = {}
    for report in (incident.report for incident in incidents):
        known[TargetName(Kind.GANG, report.gang)] = {report.gang}
        owner, name = split_workload(report.workload)
        if owner:
            known.setdefault(TargetName(owner.kind, name), set()).add(report.gang)
    return known
