"""The Deployment that makes the leaders of a LeaderWorkerSet with `groupIdentity: Hash`."""

from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, Slim


class DeploymentSpec(Slim, frozen=True):
    paused: bool = False


class Deployment(Object, frozen=True):
    spec: DeploymentSpec = DeploymentSpec()


DEPLOYMENTS = Resource("apps/v1", "deployments", "Deployment", Deployment)
