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
from lwsctl.rollouts.lookup import REPLICATION_CONTROLLERS, service_views
from lwsctl.rollouts.view import RolloutView
from lwsctl.runtime.store import by_owner_uid
from lwsctl.wording import counted
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang, Workload
from lwsctl.workloads.settings import GUARD


@dataclass(frozen=True)
class Holdings:
    """`releasable` are the gated gangs, by namespace, that are not of a version which was given up."""

    held: list[str]
    rollouts: list[RolloutView]
    releasable: list[tuple[str, TargetName]]
    services: list[RolloutView]
    to_do: list[str]
    to_leave_git: list[str]
    staying: list[str]


def holdings(client: Client, namespace: str | None) -> Holdings:
    snapshot = read_cluster(client, namespace, {CONFIG_MAPS.kind: Scope(namespace, MANAGED_SELECTOR)}, may_lag=False)
    objects = snapshot.objects
    found = holds(objects)
    gated_keys = {key for pod in found.pods for key in snapshot.finder.keys_for(pod)}
    gated = [gang for gang in snapshot.gangs if gang.key in gated_keys]
    held = [f"the rollouts of {_named(rollout)}" for rollout in found.rollouts]
    held += [f"gang {gang.key} at the gate" for gang in gated]

    owning = {uid for controller in objects.all(REPLICATION_CONTROLLERS) for uid in by_owner_uid(controller)}
    services = [service for service in service_views(objects) if service.metadata.uid in owning]
    held += [f"the pods of {_named(service)}" for service in services]

    to_do = []
    to_leave_git = [f"the annotation {GUARD.key} of {_named(rollout)}" for rollout in found.rollouts]
    to_leave_git += [f"{_named(service)}, once its pods are orphaned" for service in services]
    for workload in snapshot.workloads.values():
        if any(template.spec.has_gate(GANG) for template in workload.templates):
            command = f"lwsctl disable {workload.target} -n {workload.metadata.namespace}"
            to_do.append(f"{command}, which restarts it: its new pods would wait at the gate")
            to_leave_git.append(f"the scheduling gate {GANG} of {_named(workload)}")

    fates: dict[Resource[Any], str] = {
        CONFIG_MAPS: "until their workloads go; peer lists go stale",
        INCIDENTS: "until the CRD is deleted",
    }
    counts = {resource: len(objects.all(resource)) for resource in fates}
    staying = [f"{counted(count, resource.kind)}, {fates[resource]}" for resource, count in counts.items() if count]
    staying.append("PodGroups and the guard's revisions, until their workloads go; cordons; labels and annotations")
    wanted = (gang for gang in gated if _has_the_images_of(gang, snapshot.workloads.get(gang.workload_key)))
    return Holdings(
        held=held,
        rollouts=found.rollouts,
        releasable=[(gang.namespace, TargetName(Kind.GANG, gang.name)) for gang in wanted],
        services=services,
        to_do=to_do,
        to_leave_git=to_leave_git,
        staying=staying,
    )


def _named(workload: Workload | RolloutView) -> str:
    return f"{workload.target} in {workload.metadata.namespace}"


def _has_the_images_of(gang: Gang, workload: Workload | None) -> bool:
    """One that has not is of a version that its controller is about to remove."""
    shape, first = workload.shapes.get(gang.role) if workload else None, gang.pods.get(0)
    if shape is None or first is None:
        return True
    return {container.image for container in shape.first.spec.containers} <= {
        container.image for container in first.spec.containers
    }
