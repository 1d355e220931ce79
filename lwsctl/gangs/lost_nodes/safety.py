"""When a pod may be forced off a silent node. It is pure.

Force removes the object and not the process, and silence does not tell a dead machine from a cut cable.
"""

from collections.abc import Sequence

from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Object, Slim
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod

_FEW_NODES = 3
_SHARE_OF_A_FLEET = 1 / 5


class _Source(Slim, frozen=True):
    read_only: bool = False


class _Volume(Slim, frozen=True):
    name: str = ""
    persistent_volume_claim: _Source | None = None
    nfs: _Source | None = None


class _Mount(Slim, frozen=True):
    name: str = ""
    read_only: bool = False


class _Container(Slim, frozen=True):
    volume_mounts: tuple[_Mount, ...] = ()
    volume_devices: tuple[_Mount, ...] = ()


class _Spec(Slim, frozen=True):
    volumes: tuple[_Volume, ...] = ()
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


class PodStorage(Object, frozen=True):
    """What the cache of pods leaves out."""

    spec: _Spec = _Spec()

    @property
    def writable_shared_volume(self) -> str | None:
        containers = self.spec.containers + self.spec.init_containers
        mounts = (mount for container in containers for mount in container.volume_mounts + container.volume_devices)
        written = {mount.name for mount in mounts if not mount.read_only}
        for volume in self.spec.volumes:
            source = volume.persistent_volume_claim or volume.nfs
            if source and not source.read_only and volume.name in written:
                return volume.name
        return None


POD_STORAGE = PODS.decoded_as(PodStorage)


def why_silence_is_suspect(nodes: Sequence[Node]) -> str | None:
    silent = sum(node.silent_since is not None for node in nodes)
    if silent > _FEW_NODES and silent > _SHARE_OF_A_FLEET * len(nodes):
        return f"{silent} of {len(nodes)} nodes are silent, which points at the network or the control plane"
    return None


def has_stopped(pod: Pod) -> bool:
    """A kubelet sets the grace period to 0 once the containers have ended. A finalizer may still hold the object."""
    return pod.finished or (pod.metadata.terminating and pod.metadata.deletion_grace_period_seconds == 0)
