"""Finds the controller's own Deployments."""

from lwsctl.kube.client import Client, Scope
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import DEPLOYMENTS
from lwsctl.kube.types.meta import MANAGER, Json

USUAL_NAMESPACE = "lwsctl-system"


def installed_controllers(client: Client) -> list[Json]:
    """Those that this user may see, the usual namespace's first."""

    def listed(namespace: str | None) -> list[Json]:
        scope = Scope(namespace, labels=f"app.kubernetes.io/name={MANAGER}")
        return list(try_listing(lambda: client.list_all(DEPLOYMENTS.decoded_as(dict), scope)).items)

    return listed(USUAL_NAMESPACE) or listed(None)


def installed_image(client: Client) -> str | None:
    """It is run as root in the user's pods, and anyone may label a Deployment. So it must be the only candidate."""
    pods = (deployment["spec"]["template"]["spec"] for deployment in installed_controllers(client))
    images = {pod["containers"][0]["image"] for pod in pods}
    return images.pop() if len(images) == 1 else None
