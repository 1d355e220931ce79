"""Makes a controller stop acting, by taking its Lease. Unlike its Deployment, no GitOps tool puts that back."""

from datetime import datetime

from lwsctl.install.installed import installed_controllers
from lwsctl.kube.client import Client, named
from lwsctl.kube.types.meta import MANAGER, meta_of
from lwsctl.runtime.election import LEASES, STOOD_DOWN, WATCHING, Lease, is_held

_SECONDS = 365 * 86400


def controllers_for(client: Client, namespace: str | None) -> list[Lease]:
    """The leases of those that watch the namespace, or any. Raises Forbidden if that cannot be known."""
    leases = client.list_all(LEASES, named(None, MANAGER))
    return [lease for lease in leases if namespace is None or watched_by(lease) in (None, namespace)]


def watched_by(lease: Lease) -> str | None:
    return lease.metadata.annotations.get(WATCHING) or None


def stand_down(client: Client, lease: Lease, now: datetime) -> bool:
    """Returns whether a leader may still act, until its next renewal fails.

    The Deployment becomes the Lease's owner, so that a later installation starts afresh.
    """
    meta = lease.metadata
    deployments = (found for found in installed_controllers(client) if meta_of(found).namespace == meta.namespace)
    owners = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "name": meta_of(owner).name, "uid": meta_of(owner).uid}
        for owner in deployments
    ]
    record = {"holderIdentity": STOOD_DOWN, "leaseDurationSeconds": _SECONDS}
    client.patch(LEASES, lease, {"metadata": {"ownerReferences": owners}, "spec": record})
    return is_held(lease, now)
