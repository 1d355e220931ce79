"""Whether a cluster is ready for lwsctl. It only reads, and asks the API server what is allowed."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, Literal, TypeVar

import msgspec

from lwsctl import __version__
from lwsctl.gangs.admission.gate import is_gated
from lwsctl.gangs.admission.podgroup import POD_GROUPS
from lwsctl.incidents.model import INCIDENTS
from lwsctl.incidents.stalls.gauges import UNREACHABLE, UNREADABLE
from lwsctl.inputs.times import later
from lwsctl.install.features import is_needed
from lwsctl.install.installed import USUAL_NAMESPACE, installed_controllers
from lwsctl.install.manifests import manifests
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.errors import Forbidden, NotFound
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import CONFIG_MAPS, EVENTS, PODS, Resource
from lwsctl.kube.types.meta import MANAGER, Json, Object, join_key, meta_of
from lwsctl.lws.deployments import DEPLOYMENTS
from lwsctl.lws.disaggregated import DISAGGREGATED_SETS
from lwsctl.lws.labels import LWS_NAME
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.rollouts.gate.observe import target_of
from lwsctl.rollouts.gate.writes import pause_patch
from lwsctl.rollouts.guard.obstacles import CANNOT_GUARD, obstacle_of
from lwsctl.rollouts.guard.state import holds_partition
from lwsctl.rollouts.guard.subject import AtTheGate, Subject, subjects_of
from lwsctl.rollouts.service.model import ROLLING_SERVICES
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
from lwsctl.runtime.store import Store
from lwsctl.wording import counted, some_of, span
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.labels import GUARD, RECORD, watches_for_stalls
from lwsctl.workloads.registry import owner_resources

_OLDEST_KUBERNETES = (1, 27)
_INSTALL = "helm upgrade --install lwsctl charts/lwsctl -n lwsctl-system --create-namespace"
_ENGINE_NEWS_SECONDS = 3600
_FIRST_START_SECONDS = 120
T = TypeVar("T")
_ACCOUNTS: Resource[Json] = Resource("v1", "serviceaccounts", "ServiceAccount")
_OWN_REVIEWS: Resource[Json] = Resource(
    "authorization.k8s.io/v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", namespaced=False
)
_REVIEWS: Resource[Json] = Resource(
    "authorization.k8s.io/v1", "subjectaccessreviews", "SubjectAccessReview", namespaced=False
)

Right = tuple[str, str, str]
"""An API group, a resource and a verb."""

_USER_NEEDS: tuple[Right, ...] = (("", "pods", "list"), ("", "events", "list"), ("apps", "statefulsets", "list"))
_USER_WANTS: tuple[Right, ...] = (
    ("", "nodes", "list"),
    ("", "pods/log", "get"),
    ("lwsctl.io", "incidents", "list"),
    ("leaderworkerset.x-k8s.io", "leaderworkersets", "list"),
)


class Check(msgspec.Struct, frozen=True):
    """A `note` is worth knowing and stops nothing. A `problem` has a `fix`."""

    name: str
    state: Literal["ok", "note", "problem"]
    message: str
    fix: str = ""


def check_cluster(client: Client, namespace: str, now: datetime) -> list[Check]:
    """`namespace` is the one in which the user's own permissions are checked."""
    leases = try_listing(lambda: client.list_all(LEASES))
    if leases.gap:
        leases = try_listing(lambda: client.list_all(LEASES, Scope(USUAL_NAMESPACE)))
    ours = [
        each for each in leases.items if each.metadata.name == MANAGER or RUNNING_VERSION in each.metadata.annotations
    ]
    leaders = [each for each in ours if is_held(each, now)]
    checks = [_kubernetes(client), _lws(client), _crds(client)]
    if leases.gap:
        checks.append(Check("controller", "note", "you may not list Leases, so it is not known whether one runs"))
    elif not leaders:
        checks.append(_without_a_leader(client, ours, now))
    for lease in leaders:
        checks += [_leader(lease), _features(lease), _controller_rights(client, lease)]
    checks.append(_user_rights(client, namespace))
    notes = Store.of(_everywhere(client, CONFIG_MAPS, namespace, labels=f"{RECORD}=guard"))
    sets = subjects_of(
        _everywhere(client, LEADER_WORKER_SETS, namespace), _everywhere(client, DISAGGREGATED_SETS, namespace), notes
    )
    checks += [
        *_guard(client, namespace, sets),
        *_unknown(client, namespace, sets),
        *_engines(client, namespace, leaders, now),
    ]
    return checks if leases.gap else [*checks, _held(client, namespace, sets, leaders, now)]


def _kubernetes(client: Client) -> Check:
    version = client.version()
    if tuple(map(int, re.findall(r"[0-9]{1,4}", version)[:2])) < _OLDEST_KUBERNETES:
        return Check("Kubernetes", "problem", f"{version} has no scheduling gates", "Upgrade to 1.27 or later.")
    return Check("Kubernetes", "ok", version)


def _lws(client: Client) -> Check:
    if not client.serves(LEADER_WORKER_SETS):
        return Check("LWS", "note", "is not installed, so gangs can be only StatefulSets")
    managers = try_listing(
        lambda: client.list_all(DEPLOYMENTS.decoded_as(dict), Scope(labels="app.kubernetes.io/name=lws"))
    ).items
    images = [container["image"] for each in managers for container in each["spec"]["template"]["spec"]["containers"]]
    version = images[0].partition("@")[0].rpartition(":")[2] if images else "is installed; its version cannot be seen"
    if managers and not any(each.get("status", {}).get("readyReplicas") for each in managers):
        fix = f"kubectl get pods -n {managers[0]['metadata']['namespace']} says why."
        return Check("LWS", "problem", f"{version} has no ready controller", fix)
    if (numbers := re.match(r"v?0\.([0-9]{1,3})\.", version)) and int(numbers[1]) < 7:
        return Check("LWS", "note", f"{version} has no partition, so its rollouts cannot be guarded before v0.7")
    return Check("LWS", "ok", version)


def _crds(client: Client) -> Check:
    ours: tuple[Resource[Any], ...] = (ROLLING_SERVICES, INCIDENTS)
    if missing := [each.kind for each in ours if not client.serves(each)]:
        return Check("CRDs", "problem", f"{' and '.join(missing)} missing", f"Install them: {_INSTALL}")
    return Check("CRDs", "ok", "RollingService, Incident" + (", PodGroup" if client.serves(POD_GROUPS) else ""))


def _without_a_leader(client: Client, leases: Sequence[Lease], now: datetime) -> Check:
    installs = [meta_of(deployment) for deployment in installed_controllers(client)]
    homes = [meta.namespace for meta in (*installs, *(lease.metadata for lease in leases))]
    if not homes:
        return Check("controller", "problem", "no leader holds a Lease", f"Install it: {_INSTALL}")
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


def _denied(client: Client, rights: Sequence[Right], namespace: str | None, subject: Json | None = None) -> list[str]:
    def is_allowed(right: Right) -> bool:
        group, (resource, _, subresource), verb = right[0], right[1].partition("/"), right[2]
        where = None if resource in ("nodes", "resourceslices", "deviceclasses") else namespace
        asked = {"group": group, "resource": resource, "subresource": subresource, "verb": verb, "namespace": where}
        body = {"metadata": {}, "spec": {"resourceAttributes": asked} | (subject or {})}
        return bool(client.create(_REVIEWS if subject else _OWN_REVIEWS, body)["status"]["allowed"])

    with ThreadPoolExecutor(8) as pool:
        return [
            f"{right[2]} {right[1]}"
            for right, allowed in zip(rights, pool.map(is_allowed, rights), strict=True)
            if not allowed
        ]


def _controller_rights(client: Client, lease: Lease) -> Check:
    home, name = lease.metadata.namespace, "its permissions"
    rights = [
        (rule["apiGroups"][0], resource, verb)
        for role in manifests()
        if role["kind"] == "ClusterRole" and role["metadata"]["name"] in ("lwsctl", "lwsctl-nodes")
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        if is_needed(resource, verb, listed_on(lease, DISABLED))
    ]
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"]
    subject = {"user": f"system:serviceaccount:{home}:{MANAGER}", "groups": groups}
    try:
        client.get(_ACCOUNTS, home, MANAGER)
        denied = _denied(client, rights, lease.metadata.annotations.get(WATCHING) or None, subject)
    except (Forbidden, NotFound):
        return Check(name, "note", f"not checked: you may not ask, or it does not run as the account {home}/{MANAGER}")
    if denied:
        return Check(name, "problem", f"it may not {some_of(denied, 6)}", f"Apply this release's roles: {_INSTALL}")
    return Check(name, "ok", "it has all that it needs")


def _user_rights(client: Client, namespace: str) -> Check:
    name = "your permissions"
    if denied := _denied(client, _USER_NEEDS, namespace):
        return Check(name, "problem", f"in {namespace} you may not {', '.join(denied)}", "Ask for the role view there.")
    if denied := _denied(client, _USER_WANTS, namespace):
        return Check(name, "note", f"you may not {', '.join(denied)}, so some answers will be weaker")
    return Check(name, "ok", f"you may read all that lwsctl shows in {namespace}")


def _everywhere(
    client: Client, resource: Resource[T], namespace: str, fields: str = "", labels: str | None = None
) -> Sequence[T]:
    """Or in that namespace, for a user who may see no more."""
    found = try_listing(lambda: client.list_all(resource, Scope(None, labels, fields)))
    if found.gap:
        found = try_listing(lambda: client.list_all(resource, Scope(namespace, labels, fields)))
    return found.items


def _guard(client: Client, namespace: str, sets: Sequence[Subject]) -> list[Check]:
    guarded = [lws for lws in sets if lws.metadata.annotations.get(GUARD, "false") != "false"]
    if not guarded:
        return []
    events = _everywhere(client, EVENTS, namespace, f"reason={CANNOT_GUARD}")
    checks = [
        Check(
            "guard",
            "problem",
            f"{lws.metadata.key}: {obstacle.message}",
            f"Put that right, or run lwsctl rollout release {target_of(lws)} -n {lws.metadata.namespace}",
        )
        for lws in guarded
        if (obstacle := obstacle_of(lws, events))
    ]
    return checks or [Check("guard", "ok", f"nothing stands in its way on {counted(len(guarded), 'workload')}")]


def _engines(client: Client, namespace: str, leaders: Sequence[Lease], now: datetime) -> Iterator[Check]:
    """Only the controller can tell, since it dials from inside the cluster."""
    finder = GangFinder.over(*(_everywhere(client, resource, namespace) for resource in owner_resources()))
    asking = [
        each for each in finder.workloads() if any(watches_for_stalls(it.metadata) for it in (each, each.shape.first))
    ]
    uids = {each.metadata.uid for each in asking}
    if not asking:
        return
    events = (
        each
        for reason in (UNREACHABLE, UNREADABLE)
        for each in _everywhere(client, EVENTS, namespace, f"reason={reason}")
    )
    troubles = [each for each in events if each.about.uid in uids and now < later(each.last_seen, _ENGINE_NEWS_SECONDS)]
    if troubles:
        latest = max(troubles, key=lambda each: each.last_seen)
        message = f"{span((now - latest.last_seen).total_seconds())} ago, in {latest.about.namespace}, {latest.text}"
        yield Check("engines", "problem", message, "Let the controller reach that port; docs/stalls.md has the policy.")
    elif any(runs_feature(leader, "engines") for leader in leaders):
        yield Check(
            "engines", "ok", f"the controller reports no trouble in reaching {counted(len(asking), 'workload')}"
        )
    else:
        yield Check("engines", "note", "no controller is known to watch them for stalls")


def _unknown(client: Client, namespace: str, sets: Sequence[Subject]) -> Iterator[Check]:
    for subject in (each for each in sets if isinstance(each, AtTheGate)):
        for setting in filter(None, {spec.unknown_setting for spec in subject.specs.values()}):
            message = f"{subject.metadata.key} has {setting}, which lwsctl does not know, so it holds none of its pods"
            yield Check("workloads", "note", message)
    if strays := _everywhere(client, EVENTS, namespace, "reason=NotInAGang"):
        pods = some_of(sorted({join_key(event.about.namespace, event.about.name) for event in strays}))
        yield Check("workloads", "note", f"pod {pods} had the gate and an owner that lwsctl does not know")


def _held(client: Client, namespace: str, sets: Sequence[Subject], leaders: Sequence[Lease], now: datetime) -> Check:
    def is_minded(obj: Object, feature: str) -> bool:
        leader = leader_for(leaders, obj.metadata.namespace, now)
        return leader is not None and runs_feature(leader, feature)

    pending = _everywhere(client, PODS, namespace, "status.phase=Pending")
    gated = [pod for pod in pending if is_gated(pod) and not is_minded(pod, "gangs")]
    sets = [lws for lws in sets if holds_partition(lws) and not is_minded(lws, "guard")]
    paused = (each for each in _everywhere(client, DEPLOYMENTS, namespace, labels=LWS_NAME) if pause_patch(each, False))
    held: list[Object] = [*sets, *(each for each in paused if not is_minded(each, "guard"))]
    said = [f"pod {some_of([each.metadata.key for each in gated])} at the gate"] if gated else []
    said += [f"the rollouts of {some_of([each.metadata.key for each in held])}"] if held else []
    if not said:
        return Check("held workloads", "ok", "none waits for a controller that is not there")
    ways = ["lwsctl gang release --all -A"] * bool(gated) + ["lwsctl rollout release --all -A"] * bool(held)
    return Check(
        "held workloads",
        "problem",
        f"nobody will let go {' or '.join(said)}",
        f"{'Switch that feature on' if leaders else 'Start the controller'}, or run {' and '.join(ways)}",
    )
