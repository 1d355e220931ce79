"""What depends on lwsctl in a cluster, for someone who is about to remove it."""

from dataclasses import dataclass

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.incidents.model import INCIDENTS
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.kube.types.meta import MANAGED_SELECTOR
from lwsctl.reports.selection import owner_wants
from lwsctl.reports.snapshot import LiveSource, Want
from lwsctl.rollouts.gate.observe import target_of
from lwsctl.rollouts.lws_commands.changes import guarded_or_held
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from lwsctl.wording import counted
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang, Workload


@dataclass(frozen=True)
class Holdings:
    """`releasable` are the gated gangs, by namespace, that are not of a version which was given up."""

    held: list[str]
    releasable: list[tuple[str, TargetName]]
    to_do: list[str]
    staying: list[str]


def holdings(client: Client, namespace: str | None) -> Holdings:
    scope = Scope(namespace)
    wants = [
        Want(PODS, scope, required=True),
        *owner_wants(scope),
        Want(ROLLING_SERVICES, scope),
        Want(INCIDENTS, scope),
    ]
    snapshot = LiveSource(client, [*wants, Want(CONFIG_MAPS, Scope(namespace, MANAGED_SELECTOR))]).read()
    gated = [gang for gang in snapshot.gangs if any(map(is_gated, gang.pods.values()))]
    held = [f"the rollouts of {target_of(it)} in {it.metadata.namespace}" for it in guarded_or_held(client, namespace)]
    held += [f"gang {gang.key} at the gate" for gang in gated]
    to_do = [
        f"lwsctl disable {it.target} -n {it.metadata.namespace}, which restarts it: its new pods would wait at the gate"
        for it in snapshot.workloads.values()
        if any(each.spec.has_gate(GANG) for shape in it.shapes.values() for each in (shape.first, shape.rest))
    ]
    if snapshot.services:
        to_do.append("kubectl delete rsvc --all --cascade=orphan, or their pods go when the CRD does")
    counts = {"ConfigMap": len(snapshot.all(CONFIG_MAPS)), "Incident": len(snapshot.incidents)}
    fates = {"ConfigMap": "until their workloads go; peer lists go stale", "Incident": "until the CRD is deleted"}
    staying = [f"{counted(count, kind)}, {fates[kind]}" for kind, count in counts.items() if count]
    staying.append("PodGroups and the guard's revisions, until their workloads go; cordons; labels and annotations")
    wanted = (
        gang for gang in gated if _has_the_images_of(gang, snapshot.workloads.get((gang.namespace, str(gang.workload))))
    )
    return Holdings(held, [(gang.namespace, TargetName(Kind.GANG, gang.name)) for gang in wanted], to_do, staying)


def _has_the_images_of(gang: Gang, workload: Workload | None) -> bool:
    """One that has not is of a version that its controller is about to remove."""
    shape, first = workload.shapes.get(gang.role) if workload else None, gang.pods.get(0)
    if shape is None or first is None:
        return True
    return {each.image for each in shape.first.spec.containers} <= {each.image for each in first.spec.containers}
