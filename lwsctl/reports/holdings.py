"""What depends on lwsctl in a cluster, for someone who is about to remove it."""

from dataclasses import dataclass
from typing import Any

from lwsctl.incidents.model import INCIDENTS
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.resources import CONFIG_MAPS, Resource
from lwsctl.kube.types.meta import MANAGED_SELECTOR
from lwsctl.reports.holds import holds
from lwsctl.reports.snapshot import read_cluster
from lwsctl.rollouts.lookup import service_views
from lwsctl.rollouts.view import RolloutView
from lwsctl.wording import counted
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang, Workload


@dataclass(frozen=True)
class Holdings:
    """`releasable` are the gated gangs, by namespace, that are not of a version which was given up."""

    held: list[str]
    rollouts: list[RolloutView]
    releasable: list[tuple[str, TargetName]]
    to_do: list[str]
    staying: list[str]


def holdings(client: Client, namespace: str | None) -> Holdings:
    snapshot = read_cluster(client, namespace, {CONFIG_MAPS.kind: Scope(namespace, MANAGED_SELECTOR)}, may_lag=False)
    objects = snapshot.objects
    found = holds(objects)
    gated_keys = {key for pod in found.pods for key in snapshot.finder.keys_for(pod)}
    gated = [gang for gang in snapshot.gangs if gang.key in gated_keys]
    held = [f"the rollouts of {rollout.target} in {rollout.metadata.namespace}" for rollout in found.rollouts]
    held += [f"gang {gang.key} at the gate" for gang in gated]

    to_do = []
    for workload in snapshot.workloads.values():
        if any(template.spec.has_gate(GANG) for template in workload.templates):
            command = f"lwsctl disable {workload.target} -n {workload.metadata.namespace}"
            to_do.append(f"{command}, which restarts it: its new pods would wait at the gate")
    if service_views(objects):
        to_do.append("kubectl delete rsvc --all --cascade=orphan, or their pods go when the CRD does")

    fates: dict[Resource[Any], str] = {
        CONFIG_MAPS: "until their workloads go; peer lists go stale",
        INCIDENTS: "until the CRD is deleted",
    }
    counts = {resource: len(objects.all(resource)) for resource in fates}
    staying = [f"{counted(count, resource.kind)}, {fates[resource]}" for resource, count in counts.items() if count]
    staying.append("PodGroups and the guard's revisions, until their workloads go; cordons; labels and annotations")
    wanted = (gang for gang in gated if _has_the_images_of(gang, snapshot.workloads.get(gang.workload_key)))
    return Holdings(
        held, found.rollouts, [(gang.namespace, TargetName(Kind.GANG, gang.name)) for gang in wanted], to_do, staying
    )


def _has_the_images_of(gang: Gang, workload: Workload | None) -> bool:
    """One that has not is of a version that its controller is about to remove."""
    shape, first = workload.shapes.get(gang.role) if workload else None, gang.pods.get(0)
    if shape is None or first is None:
        return True
    return {container.image for container in shape.first.spec.containers} <= {
        container.image for container in first.spec.containers
    }
