"""Makes sense of a name that may be a gang's, a workload's, or a slip of the finger."""

from collections.abc import Iterable
from difflib import get_close_matches

from lwsctl.errors import InputError
from lwsctl.incidents.model import Incident
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.resources import PODS
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import read_cluster
from lwsctl.wording import some_of
from lwsctl.workloads.registry import split_workload

_Known = dict[TargetName, set[str]]
"""Each gang and each workload, with the names of the gangs that it stands for."""


class UnknownName(InputError):
    """No gang and no workload has that name."""


def known_target(
    client: Client, namespace: str | None, target: TargetName, past: Iterable[Incident] = ()
) -> TargetName:
    """A bare name is a gang's if there is one, and else a workload's. Those in `past` count though they are gone."""
    recorded = _of_incidents(past)
    return target if target in recorded else _resolve(target, _of_cluster(client, namespace) | recorded, namespace)


def one_gang(client: Client, namespace: str | None, target: TargetName) -> TargetName:
    """A workload stands for its gang, if it has only one. Raises UnknownName, or Forbidden."""
    known = _of_cluster(client, namespace, required=True)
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


def _of_cluster(client: Client, namespace: str | None, *, required: bool = False) -> _Known:
    snapshot = read_cluster(client, namespace, members_only=True, required=(PODS,) if required else ())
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
