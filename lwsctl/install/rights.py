"""Asks the API server whether the controller, and the user, may do all that they need to."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from lwsctl.install.check import INSTALL, Check
from lwsctl.install.features import is_needed
from lwsctl.install.manifests import manifests
from lwsctl.kube.client import Client
from lwsctl.kube.errors import Forbidden, NotFound
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import MANAGER, Json
from lwsctl.runtime.election import DISABLED, WATCHING, Lease, listed_on
from lwsctl.wording import some_of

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


def _denied(client: Client, rights: Sequence[Right], namespace: str | None, subject: Json | None = None) -> list[str]:
    def is_allowed(right: Right) -> bool:
        group, (resource, _, subresource), verb = right[0], right[1].partition("/"), right[2]
        where = None if resource in ("nodes", "resourceslices", "deviceclasses", "devicetaintrules") else namespace
        asked = {"group": group, "resource": resource, "subresource": subresource, "verb": verb, "namespace": where}
        body = {"metadata": {}, "spec": {"resourceAttributes": asked} | (subject or {})}
        return bool(client.create(_REVIEWS if subject else _OWN_REVIEWS, body)["status"]["allowed"])

    with ThreadPoolExecutor(8) as pool:
        return [
            f"{right[2]} {right[1]}"
            for right, allowed in zip(rights, pool.map(is_allowed, rights), strict=True)
            if not allowed
        ]


def controller_rights(client: Client, lease: Lease) -> Check:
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
        return Check(name, "problem", f"it may not {some_of(denied, 6)}", f"Apply this release's roles: {INSTALL}")
    return Check(name, "ok", "it has all that it needs")


def user_rights(client: Client, namespace: str) -> Check:
    name = "your permissions"
    if denied := _denied(client, _USER_NEEDS, namespace):
        return Check(name, "problem", f"in {namespace} you may not {', '.join(denied)}", "Ask for the role view there.")
    if denied := _denied(client, _USER_WANTS, namespace):
        return Check(name, "note", f"you may not {', '.join(denied)}, so some answers will be weaker")
    return Check(name, "ok", f"you may read all that lwsctl shows in {namespace}")
