"""A peer list as text."""

from functools import lru_cache
from json.encoder import encode_basestring as _quoted

from lwsctl.gangs import keys
from lwsctl.gangs.peers.peerlist import Member, PeerList, too_large
from lwsctl.hardware.nics import Nic
from lwsctl.kube.stored import as_stored
from lwsctl.runtime.config_warnings import ConfigWarning

CONFIG_MAP_BYTES = 1024 * 1024


def peers_json(peers: PeerList) -> str:
    return as_stored(peers)


def worker_info(peers: PeerList) -> str:
    """Every scalar is a JSON string, which is valid YAML, so that no parser takes `010` or `no` for anything else."""
    entries = [
        f"{_quoted(member.name)}:\n  nodeName: {_quoted(member.node_name)}\n"
        f"  podIP: {_quoted(member.pod_ip)}\n  nics:{_nic_list(member.nics)}"
        for member in peers.members
    ]
    return "".join(entries) or "{}\n"


@lru_cache(maxsize=4096)
def _nic_list(nics: tuple[Nic, ...]) -> str:
    entries = [
        f"  - index: {_quoted(nic.index)}\n    nicIP: {_quoted(nic.ip)}\n    name: {_quoted(nic.name)}\n"
        for nic in nics
    ]
    return "\n" + "".join(entries) if nics else " []\n"


def hostfile(peers: PeerList) -> str:
    return "".join(
        f"{_address(member, peers.address)} slots={member.slots}\n" for member in peers.members if member.slots
    )


def _address(member: Member, kind: str) -> str:
    return {"name": member.name, "dns": member.dns_name}.get(kind) or member.pod_ip


def config_map_data(peers: PeerList, room: int, warnings: list[ConfigWarning]) -> dict[str, str]:
    """As much as fits in `room` bytes: all three keys, else `peers.json` alone, else a list that says TooLarge."""
    data = {keys.PEERS_JSON: peers_json(peers)}
    needed = len(data[keys.PEERS_JSON].encode())
    if needed > room:
        message = (
            f"the peer list of {peers.size} members does not fit in a ConfigMap (1 MiB), so none is published; "
            "split the gang, or publish fewer NICs with --nic-prefix"
        )
        warnings.append(ConfigWarning("PeerListTooLarge", message))
        return {keys.PEERS_JSON: peers_json(too_large(peers))}
    if peers.complete:
        derived = {keys.WORKER_INFO: worker_info(peers), keys.HOSTFILE: hostfile(peers)}
        if needed + sum(len(text.encode()) for text in derived.values()) <= room:
            return data | derived
        message = f"only {keys.PEERS_JSON} fits in the ConfigMap (1 MiB); {' and '.join(derived)} are left out"
        warnings.append(ConfigWarning("PeerListTrimmed", message))
    return data
