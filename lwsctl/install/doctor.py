"""Whether a cluster is ready for lwsctl. It only reads, and asks the API server what is allowed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from lwsctl import __version__
from lwsctl.capacity.usage import UNFINISHED
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.incidents.allowance import DROPPED
from lwsctl.incidents.model import INCIDENTS
from lwsctl.incidents.stalls.gauges import UNREACHABLE, UNREADABLE
from lwsctl.inputs.targets import Kind
from lwsctl.inputs.times import later
from lwsctl.install.check import INSTALL, Check
from lwsctl.install.coverage import coverage
from lwsctl.install.installed import USUAL_NAMESPACE, installed_controllers
from lwsctl.install.rights import controller_rights, user_rights
from lwsctl.kube.client import EVERYTHING, Client, Scope
from lwsctl.kube.errors import Forbidden
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import CONFIG_MAPS, DEPLOYMENTS, EVENTS, PODS, Resource
from lwsctl.kube.types.meta import MANAGER, ObjectMeta, join_key, meta_of
from lwsctl.kube.types.objects import Event
from lwsctl.reports.holds import holds
from lwsctl.reports.status import dropped_notes
from lwsctl.rollouts.lookup import GUARD_RECORDS, ROLLING_SERVICES, guard_views
from lwsctl.rollouts.state import CANNOT_GUARD
from lwsctl.runtime.config_warnings import foremost
from lwsctl.runtime.election import (
    DISABLED,
    FEATURES_OFF,
    LEASES,
    RUNNING_VERSION,
    WATCHING,
    Lease,
    is_held,
    leader_for,
    listed_on,
    runs_feature,
)
from lwsctl.wording import counted, some_of, span
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import watches_for_stalls
from lwsctl.workloads.misplaced import ineffective_keys
from lwsctl.workloads.model import Workload
from lwsctl.workloads.objects import Objects, ServerObjects
from lwsctl.workloads.owner import ObjectOwner
from lwsctl.workloads.registry import owner_named

_OLDEST_KUBERNETES = (1, 27)
_ENGINE_NEWS_SECONDS = 3600
_FIRST_START_SECONDS = 120


def check_cluster(client: Client, namespace: str, now: datetime) -> list[Check]:
    """`namespace` is the one in which the user's own permissions are checked."""
    leases = try_listing(lambda: client.list_all(LEASES))
    if leases.gap:
        leases = try_listing(lambda: client.list_all(LEASES, Scope(USUAL_NAMESPACE)))
    ours = [
        lease
        for lease in leases.items
        if lease.metadata.name == MANAGER or RUNNING_VERSION in lease.metadata.annotations
    ]
    leaders = [lease for lease in ours if is_held(lease, now)]
    checks = [_kubernetes(client), _lws(client), _crds(client)]
    if leases.gap:
        checks.append(Check("controller", "note", "you may not list Leases, so it is not known whether one runs"))
    elif not leaders:
        checks.append(_without_a_leader(client, ours, now))
    for lease in leaders:
        checks += [_leader(lease), _features(lease), controller_rights(client, lease)]
    checks.append(user_rights(client, namespace))
    objects = _everywhere(client, namespace)
    workloads = GangFinder(objects).workloads()
    checks += _guard(objects)
    checks += coverage(objects, leaders, now)
    checks += (Check("recording", "note", note) for note in dropped_notes(_events(objects, DROPPED)))
    checks += _keys(workloads)
    checks += _unknown(objects, workloads)
    checks += _engines(objects, workloads, leaders, now)
    return checks if leases.gap else [*checks, _held(objects, leaders, now)]


def _everywhere(client: Client, namespace: str) -> ServerObjects:
    """Or in that namespace, for a user who may see no more."""

    def list_all(resource: Resource[Any], scope: Scope) -> list[Any]:
        try:
            return client.list_all(resource, scope)
        except Forbidden:
            return client.list_all(resource, replace(scope, namespace=namespace))

    narrowed = {CONFIG_MAPS.kind: Scope(labels=GUARD_RECORDS), PODS.kind: Scope(fields=UNFINISHED)}
    return ServerObjects(list_all, EVERYTHING, narrowed)


def _events(objects: ServerObjects, *reasons: str) -> list[Event]:
    return [event for reason in reasons for event in objects.listing(EVENTS, Scope(fields=f"reason={reason}")).items]


def _kubernetes(client: Client) -> Check:
    version = client.version()
    if tuple(map(int, re.findall(r"[0-9]{1,4}", version)[:2])) < _OLDEST_KUBERNETES:
        return Check("Kubernetes", "problem", f"{version} has no scheduling gates", "Upgrade to 1.27 or later.")
    return Check("Kubernetes", "ok", version)


def _lws(client: Client) -> Check:
    owner = owner_named(Kind.LWS)
    if not isinstance(owner, ObjectOwner) or not client.serves(owner.resource):
        return Check("LWS", "note", "is not installed")
    managers = try_listing(
        lambda: client.list_all(DEPLOYMENTS.decoded_as(dict), Scope(labels="app.kubernetes.io/name=lws"))
    ).items
    images = [
        container["image"] for manager in managers for container in manager["spec"]["template"]["spec"]["containers"]
    ]
    version = images[0].partition("@")[0].rpartition(":")[2] if images else "is installed; its version cannot be seen"
    if managers and not any(manager.get("status", {}).get("readyReplicas") for manager in managers):
        fix = f"kubectl get pods -n {managers[0]['metadata']['namespace']} says why."
        return Check("LWS", "problem", f"{version} has no ready controller", fix)
    if (numbers := re.match(r"v?0\.([0-9]{1,3})\.", version)) and int(numbers[1]) < 7:
        return Check("LWS", "note", f"{version} has no partition, so its rollouts cannot be guarded before v0.7")
    return Check("LWS", "ok", version)


def _crds(client: Client) -> Check:
    ours: tuple[Resource[Any], ...] = (ROLLING_SERVICES, INCIDENTS)
    if missing := [resource.kind for resource in ours if not client.serves(resource)]:
        return Check("CRDs", "problem", f"{' and '.join(missing)} missing", f"Install them: {INSTALL}")
    return Check("CRDs", "ok", "RollingService, Incident" + (", PodGroup" if client.serves(POD_GROUPS) else ""))


def _without_a_leader(client: Client, leases: Sequence[Lease], now: datetime) -> Check:
    installs = [meta_of(deployment) for deployment in installed_controllers(client)]
    homes = [meta.namespace for meta in (*installs, *(lease.metadata for lease in leases))]
    if not homes:
        return Check("controller", "problem", "no leader holds a Lease", f"Install it: {INSTALL}")
    born = installs[0].creation_timestamp if installs else None
    if born and now < later(born, _FIRST_START_SECONDS):
        return Check("controller", "note", f"is installed in {homes[0]}, and still starting; ask again in a minute")
    return Check("controller", "problem", "no leader holds a Lease", f"kubectl get pods -n {homes[0]} says why.")


def _leader(lease: Lease) -> Check:
    version = lease.metadata.annotations.get(RUNNING_VERSION, "of an earlier release")
    where = lease.metadata.annotations.get(WATCHING) or "every namespace"
    message = f"{version} leads from {lease.metadata.namespace}, for {where}"
    return (
        Check("controller", "ok", message)
        if version == __version__
        else Check("controller", "note", f"{message}; this is {__version__}")
    )


def _features(lease: Lease) -> Check:
    disabled, lacking = listed_on(lease, DISABLED), listed_on(lease, FEATURES_OFF)
    said = [f"switched off: {', '.join(disabled)}"] if disabled else []
    said += [f"off for want of a CRD or a permission: {', '.join(lacking)}"] if lacking else []
    return Check("features", "note" if said else "ok", "; ".join(said) or "all are on")


def _guard(objects: ServerObjects) -> list[Check]:
    rollouts = guard_views(objects, _events(objects, CANNOT_GUARD))
    problems = []
    for rollout in rollouts:
        if rollout.obstacle:
            fix = f"Put that right, or run lwsctl rollout release {rollout.target} -n {rollout.metadata.namespace}"
            problems.append(Check("guard", "problem", f"{rollout.metadata.key}: {rollout.obstacle.message}", fix))
    guarded = sum(rollout.is_managed for rollout in rollouts)
    if problems or not guarded:
        return problems
    return [Check("guard", "ok", f"nothing stands in its way on {counted(guarded, 'workload')}")]


def _keys(workloads: Sequence[Workload]) -> Iterator[Check]:
    for workload in workloads:
        for warning in foremost(ineffective_keys(workload)):
            message = f"{workload.target} in {workload.metadata.namespace}: {warning.message}"
            yield Check("keys", "problem", message, "Correct it in the manifest. docs/labels.md lists every key.")


def _engines(
    objects: ServerObjects, workloads: Sequence[Workload], leaders: Sequence[Lease], now: datetime
) -> Iterator[Check]:
    """Only the controller can tell, since it dials from inside the cluster."""
    asking = {
        workload.metadata.uid
        for workload in workloads
        if watches_for_stalls(workload.metadata) or watches_for_stalls(workload.shape.first.metadata)
    }
    if not asking:
        return
    events = (event for event in _events(objects, UNREACHABLE, UNREADABLE) if event.about.uid in asking)
    troubles = [event for event in events if now < later(event.last_seen, _ENGINE_NEWS_SECONDS)]
    if troubles:
        latest = max(troubles, key=lambda event: event.last_seen)
        message = f"{span((now - latest.last_seen).total_seconds())} ago, in {latest.about.namespace}, {latest.text}"
        yield Check("engines", "problem", message, "Let the controller reach that port; docs/stalls.md has the policy.")
    elif any(runs_feature(leader, "engines") for leader in leaders):
        yield Check(
            "engines", "ok", f"the controller reports no trouble in reaching {counted(len(asking), 'workload')}"
        )
    else:
        yield Check("engines", "note", "no controller is known to watch them for stalls")


def _unknown(objects: ServerObjects, workloads: Sequence[Workload]) -> Iterator[Check]:
    for workload in workloads:
        if setting := workload.unknown_setting:
            message = f"{workload.metadata.key} has {setting}, which lwsctl does not know, so it holds none of its pods"
            yield Check("workloads", "note", message)
    if strays := _events(objects, "NotInAGang"):
        pods = some_of(sorted({join_key(event.about.namespace, event.about.name) for event in strays}))
        yield Check("workloads", "note", f"pod {pods} had the gate and an owner that lwsctl does not know")


def _held(objects: Objects, leaders: Sequence[Lease], now: datetime) -> Check:
    def is_minded(meta: ObjectMeta, feature: str) -> bool:
        leader = leader_for(leaders, meta.namespace, now)
        return leader is not None and runs_feature(leader, feature)

    found = holds(objects)
    pods = [pod.metadata.key for pod in found.pods if not is_minded(pod.metadata, "gangs")]
    held = (rollout.metadata for rollout in found.rollouts if rollout.is_held)
    rollouts = [meta.key for meta in held if not is_minded(meta, "guard")]
    said, ways = [], []
    if pods:
        said.append(f"pod {some_of(pods)} at the gate")
        ways.append("lwsctl gang release --all -A")
    if rollouts:
        said.append(f"the rollouts of {some_of(rollouts)}")
        ways.append("lwsctl rollout release --all -A")
    if not said:
        return Check("held workloads", "ok", "none waits for a controller that is not there")
    fix = f"{'Switch that feature on' if leaders else 'Start the controller'}, or run {' and '.join(ways)}"
    return Check("held workloads", "problem", f"nobody will let go {' or '.join(said)}", fix)
