"""Refuses a change of placement under which a gang that runs now would wait at the gate."""

from difflib import get_close_matches

from lwsctl.errors import InputError
from lwsctl.gangs.placement.demands import has_node, workload_demand
from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.kube.client import Client
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.reports.fit import room_of, workload_fit
from lwsctl.reports.snapshot import read_cluster
from lwsctl.wording import counted
from lwsctl.workloads.model import Workload
from lwsctl.workloads.registry import essential_resources


def require_room(client: Client, changed: Workload) -> None:
    """Raises InputError if fewer of its gangs would fit than have nodes now, or if that cannot be known."""
    snapshot = read_cluster(client, changed.metadata.namespace, required=(PODS, *essential_resources()))
    own = (gang for gang in snapshot.gangs if gang.workload_key == changed.key)
    running = sum(all(has_node(gang, rank) for rank in range(gang.size)) for gang in own)
    demand = workload_demand(changed)
    if not running or (snapshot.objects.gap(WHOLE_NODES) and not demand.topology):
        return
    if snapshot.objects.gap(WHOLE_NODES):
        raise InputError("you may not list nodes, so the topology cannot be checked; enable -f edits a manifest")
    found = workload_fit(snapshot, room_of(snapshot), changed, KNOWN_ACCELERATORS)
    if found.fits >= min(running, found.desired):
        return
    labels = {label for node in snapshot.nodes for label in node.metadata.labels}
    nearest = (_nearest(label, labels) for label in demand.topology if label not in labels)
    offer = "".join(f"; did you mean {label}?" for label in nearest if label)
    raise InputError(
        f"nothing was changed, since {found.fits} of its {counted(running, 'running gang')} would fit: "
        f"each {found.summary}{offer}"
    )


def _nearest(wanted: str, labels: set[str]) -> str | None:
    """People leave a label's prefix out."""
    by_name = {label.rpartition("/")[2]: label for label in sorted(labels)} | {label: label for label in labels}
    return next((by_name[name] for name in get_close_matches(wanted, by_name, n=1)), None)
