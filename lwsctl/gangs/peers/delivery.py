"""Copies a complete peer list onto the pods that ask for it, where a downward API volume turns it into files."""

from collections.abc import Collection

from lwsctl.gangs import keys
from lwsctl.gangs.peers.formats import hostfile, peers_json
from lwsctl.gangs.peers.peerlist import PeerList
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import DELIVER

# A quarter of the cap on a pod's annotations. Every member carries a copy, so the cost grows with the size squared.
MAX_DELIVERED_BYTES = 64 * 1024

_DELIVERY_KEYS = (DELIVER.key, keys.DELIVERED_PEERS, keys.DELIVERED_HOSTFILE)


def deliveries(gang: Gang, peers: PeerList | None, warnings: list[ConfigWarning]) -> list[tuple[Pod, Json]]:
    """The patches that bring the members' annotations up to date. Without a complete list they carry none."""
    if all(pod.metadata.annotations.keys().isdisjoint(_DELIVERY_KEYS) for pod in gang.pods.values()):
        return []
    asking = {rank for rank, pod in gang.pods.items() if DELIVER.read(pod.metadata.annotations, warnings)}
    payload: dict[str, str] = {}
    if asking and peers and peers.complete:
        payload = {keys.DELIVERED_PEERS: peers_json(peers), keys.DELIVERED_HOSTFILE: hostfile(peers)}
        if sum(len(text.encode()) for text in payload.values()) > MAX_DELIVERED_BYTES:
            payload = {}
            message = (
                f"the peer list is over the {MAX_DELIVERED_BYTES // 1024} KiB that {DELIVER.key} can carry; "
                "run `lwsctl peers --wait` in an init container instead"
            )
            warnings.append(ConfigWarning("PeerListTooLargeToDeliver", message))
    patches = []
    for rank, pod in gang.pods.items():
        wanted, carried = payload if rank in asking else {}, pod.metadata.annotations
        stale = [key for key in (keys.DELIVERED_PEERS, keys.DELIVERED_HOSTFILE) if wanted.get(key) != carried.get(key)]
        if stale:
            patches.append((pod, {"metadata": {"annotations": {key: wanted.get(key) for key in stale}}}))
    return patches


def nudges(gang: Gang, peers: PeerList, config_maps: Collection[str]) -> list[tuple[Pod, Json]]:
    """The patches that make kubelets refresh a mounted list now. Left alone, they take over a minute to notice."""
    if not peers.complete:
        return []
    distinct = {pod.spec.volumes for pod in gang.pods.values()}
    mounting = {
        volumes for volumes in distinct if any(name in config_maps for volume in volumes for name in volume.config_maps)
    }
    nudge = {"metadata": {"annotations": {keys.NUDGED: peers.revision}}}
    return [
        (pod, nudge)
        for pod in gang.pods.values()
        if mounting and pod.spec.volumes in mounting and pod.metadata.annotations.get(keys.NUDGED) != peers.revision
    ]
