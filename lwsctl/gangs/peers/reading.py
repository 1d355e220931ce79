"""A published peer list, from the side of the pod that needs it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from lwsctl.errors import InputError
from lwsctl.gangs.peers.formats import hostfile, peers_json, worker_info
from lwsctl.gangs.peers.peerlist import FORMAT_VERSION, TOO_LARGE, Member, PeerList
from lwsctl.inputs.names import is_subdomain
from lwsctl.inputs.text import is_ip, whole_number


@dataclass(frozen=True)
class Identity:
    """What a process can tell of its own pod without asking the API server."""

    name: str
    uid: str | None
    gang: str | None
    lws_rank: int | None

    @classmethod
    def of(cls, environ: Mapping[str, str], hostname: str) -> "Identity":
        name = environ.get("POD_NAME") or environ.get("HOSTNAME") or hostname
        name = name if "POD_NAME" in environ else name.partition(".")[0]
        owner, _, ordinal = name.rpartition("-")
        in_a_pod = any(variable in environ for variable in ("KUBERNETES_SERVICE_HOST", "POD_NAME", "POD_UID"))
        gang = environ.get("LWS_LEADER_ADDRESS", "").partition(".")[0] or (
            owner if in_a_pod and ordinal.isdecimal() else ""
        )
        return cls(name, environ.get("POD_UID") or None, gang or None, whole_number(environ.get("LWS_WORKER_INDEX")))

    def rank_in(self, peers: PeerList) -> int | None:
        for member in peers.members:
            if member.uid == self.uid if self.uid else member.name == self.name:
                return member.rank
        return self.lws_rank if peers.gang == self.gang and not self.uid else None


class _Versioned(msgspec.Struct):
    version: int


def parse_peers(text: str) -> PeerList:
    """Raises InputError unless it is a `peers.json` whose names and addresses are safe to put into a hostfile."""
    try:
        if (version := msgspec.json.decode(text, type=_Versioned).version) != FORMAT_VERSION:
            raise InputError(f"the peer list has format version {version}, which this lwsctl cannot read")
        peers = msgspec.json.decode(text, type=PeerList)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"not a peer list: {error}") from None
    for member in peers.members:
        names_ok = is_subdomain(member.name) and (not member.dns_name or is_subdomain(member.dns_name))
        if not (names_ok and is_ip(member.pod_ip) and all(is_ip(nic.ip) for nic in member.nics)):
            raise InputError(f"not a peer list: rank {member.rank} has an invalid name or address")
    if peers.complete and (len(peers.members) != peers.size or any(m.rank != at for at, m in enumerate(peers.members))):
        raise InputError("not a peer list: it is marked complete, but ranks are missing")
    return peers


def still_needed(peers: PeerList, me: Identity) -> str | None:
    """What to wait for, or None if the list can be used. Raises InputError if it never can be."""
    if peers.reason == TOO_LARGE:
        raise InputError(f"the peer list of gang {peers.gang} is too large to publish (reason {TOO_LARGE})")
    if not peers.complete:
        return ", ".join(peers.waiting_for or ()) or f"gang {peers.gang} to be complete ({peers.reason})"
    if me.uid and me.rank_in(peers) is None:
        return f"a list that holds this pod (POD_UID {me.uid}); the present one is its predecessor's"
    return None


def on_nic(peers: PeerList, index: str) -> PeerList:
    """The list with that NIC's addresses in place of the pod IPs."""

    def moved(member: Member) -> Member:
        nic = next((nic for nic in member.nics if nic.index == index), None)
        if nic is None:
            has = ", ".join(nic.index for nic in member.nics) or "none"
            raise InputError(f"{member.name} on node {member.node_name} has no NIC {index} (it has {has})")
        return msgspec.structs.replace(member, pod_ip=nic.ip, pod_ips=(nic.ip,))

    return msgspec.structs.replace(peers, address="ip", members=tuple(map(moved, peers.members)))


def render(peers: PeerList, layout: str, me: Identity) -> str:
    """`layout` is yaml, json, hostfile or env."""
    if layout == "json":
        return peers_json(peers) + "\n"
    if layout != "env":
        return worker_info(peers) if layout == "yaml" else hostfile(peers)
    addresses = [member.pod_ip for member in peers.members]
    variables = {
        "MASTER_ADDR": addresses[0] if addresses else "",
        "NNODES": peers.size,
        "NODE_RANK": me.rank_in(peers),
        "PEER_IPS": ",".join(addresses),
    }
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items() if value is not None)
