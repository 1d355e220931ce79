"""Decides what a gang's peer list says. Nothing here reads a clock or writes."""

import hashlib
from itertools import islice

import msgspec

from lwsctl.gangs.settings import PeerSettings
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.hardware.nics import Nic, node_nics, secondary_nics
from lwsctl.hardware.site import Hardware
from lwsctl.kube.types.meta import Object
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.runtime.store import Lister
from lwsctl.workloads.model import Gang
from lwsctl.workloads.settings import SLOTS

FORMAT_VERSION = 1

WAITING_FOR_MEMBERS = "WaitingForMembers"
TERMINATING = "Terminating"
TOO_LARGE = "TooLarge"
SIZE_MISMATCH = "SizeMismatch"

_MAX_WAITING_FOR = 20


class Member(msgspec.Struct, frozen=True, gc=False):
    rank: int
    name: str
    uid: str
    node_name: str = msgspec.field(name="nodeName")
    pod_ip: str = msgspec.field(name="podIP")
    pod_ips: tuple[str, ...] = msgspec.field(default=(), name="podIPs")
    dns_name: str = msgspec.field(default="", name="dnsName")
    slots: int = 1
    nics: tuple[Nic, ...] = ()


class PeerList(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """The document in `peers.json`. Users' pods read it, so a field is never removed or given a new meaning."""

    version: int
    namespace: str
    gang: str
    size: int
    complete: bool
    revision: str
    reason: str | None = None
    waiting_for: tuple[str, ...] | None = None
    address: str = "ip"
    members: tuple[Member, ...]


def build_peer_list(
    gang: Gang, nodes: Lister[Object], settings: PeerSettings, hardware: Hardware, warnings: list[ConfigWarning]
) -> PeerList:
    """Lists the members that have an address. Readiness plays no part: pods need the list in order to become ready."""
    devices = _devices(gang, hardware.accelerators)
    has_devices = any(devices.values())
    members = []
    hosts = {name: nodes.get("", name) for name in {pod.spec.node_name for pod in gang.pods.values()}}
    host_nics: dict[str, tuple[Nic, ...]] = {}
    for rank, pod in gang.pods.items():
        slots = SLOTS.read(pod.metadata.annotations, warnings)
        if not _has_arrived(pod, settings) or (node := hosts[name := pod.spec.node_name]) is None:
            continue
        if slots is None:
            slots = devices[rank] if has_devices else 1
        if not (nics := secondary_nics(pod, warnings) or host_nics.get(name)):
            nics = host_nics[name] = node_nics(node.metadata, hardware.nic_prefixes, warnings)
        members.append(_member(rank, pod, slots, nics))
    reason = _why_incomplete(gang, len(members))
    complete = reason is None
    if gang.size_is_disputed and gang.blueprint.pod_set:
        message = (
            f"its leader says that the gang has {gang.size} members, but it has {gang.blueprint.pod_set.replicas} "
            f"workers, so the list is not complete; finish the rollout, or delete pod {gang.name} once it has"
        )
        warnings.append(ConfigWarning(SIZE_MISMATCH, message))
    return PeerList(
        version=FORMAT_VERSION,
        namespace=gang.namespace,
        gang=gang.name,
        size=gang.size,
        complete=complete,
        revision=_revision(members),
        reason=reason,
        waiting_for=None if complete else _first_missing(gang, members),
        address=settings.address,
        members=tuple(members),
    )


def _first_missing(gang: Gang, members: list[Member]) -> tuple[str, ...]:
    present = {member.rank for member in members}
    return tuple(islice((gang.pod_name(rank) for rank in range(gang.size) if rank not in present), _MAX_WAITING_FOR))


def _why_incomplete(gang: Gang, arrived: int) -> str | None:
    if gang.terminating:
        return TERMINATING
    if gang.size_is_disputed:
        return SIZE_MISMATCH
    return None if arrived == gang.size else WAITING_FOR_MEMBERS


def too_large(peers: PeerList) -> PeerList:
    """What is published in place of a list that does not fit."""
    return msgspec.structs.replace(
        peers, complete=False, reason=TOO_LARGE, waiting_for=(), members=(), revision=_revision([])
    )


def _devices(gang: Gang, accelerators: Accelerators) -> dict[int, int]:
    """By rank. Most members have the containers of the one before them, and need no sum of their own."""
    devices, last, held = {}, None, 0
    for rank, pod in gang.pods.items():
        if (shape := (pod.spec.containers, pod.spec.init_containers, pod.spec.overhead)) != last:
            last, held = shape, accelerators.held_by(pod.spec)
        devices[rank] = held
    return devices


def _has_arrived(pod: Pod, settings: PeerSettings) -> bool:
    if not (pod.active and pod.spec.node_name and pod.status.pod_ip):
        return False
    if not settings.wait_for_running:
        return True
    running = {status.name for status in pod.status.container_statuses if status.state.running is not None}
    return all(container.name in running for container in pod.spec.containers)


def _member(rank: int, pod: Pod, slots: int, nics: tuple[Nic, ...]) -> Member:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    dns_name = f"{spec.hostname}.{spec.subdomain}.{meta.namespace}.svc" if spec.hostname and spec.subdomain else ""
    addresses = tuple([entry.ip for entry in status.pod_ips]) or (status.pod_ip,)
    return Member(rank, meta.name, meta.uid, spec.node_name, status.pod_ip, addresses, dns_name, slots, nics)


def _revision(members: list[Member]) -> str:
    return hashlib.sha256(msgspec.json.encode(members)).hexdigest()[:10]
