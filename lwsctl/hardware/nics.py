"""A member's NICs: its own secondary networks if it has any, else those that its node is labelled with."""

import re
from functools import lru_cache

import msgspec

from lwsctl.inputs.text import is_ip, natural_order
from lwsctl.kube.types.meta import ObjectMeta
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.wording import quoted

DEFAULT_NIC_PREFIXES = ("nic.lwsctl.io/", "pf.brainpp.cn/")

_NETWORK_STATUS = "k8s.v1.cni.cncf.io/network-status"
_OLD_NETWORK_STATUS = "k8s.v1.cni.cncf.io/networks-status"
_INTERFACE = re.compile(r"[!-~]{1,253}")

_Entries = tuple[tuple[str, str], ...]


class Nic(msgspec.Struct, frozen=True, gc=False):
    index: str
    ip: str = msgspec.field(name="nicIP")
    name: str


class _Network(msgspec.Struct):
    name: str = ""
    interface: str = ""
    ips: list[str] | None = None
    default: bool = False


_decode_networks = msgspec.json.Decoder(list[_Network]).decode


def nic_entries(node: ObjectMeta, prefixes: tuple[str, ...]) -> list[tuple[str, str]]:
    """The labels, then the annotations, that claim to describe a NIC."""
    sources = (node.labels, node.annotations)
    return [(key, value) for source in sources for key, value in source.items() if key.startswith(prefixes)]


def node_nics(node: ObjectMeta, prefixes: tuple[str, ...], warnings: list[ConfigWarning]) -> tuple[Nic, ...]:
    """In natural order of index. Where a label and an annotation share a key, the label wins."""
    nics, skipped = _read_entries(tuple(nic_entries(node, prefixes)), prefixes)
    for key, value in skipped:
        warnings.append(
            ConfigWarning("InvalidNIC", f"node {node.name}: skipping {key}, as {quoted(value)} is not an IP")
        )
    return nics


@lru_cache(maxsize=4096)
def _read_entries(entries: _Entries, prefixes: tuple[str, ...]) -> tuple[tuple[Nic, ...], _Entries]:
    nics: dict[str, Nic] = {}
    skipped = []
    for key, value in entries:
        if is_ip(value):
            index = key[max(len(prefix) for prefix in prefixes if key.startswith(prefix)) :]
            nics.setdefault(key, Nic(index, value, key))
        else:
            skipped.append((key, value))
    return tuple(sorted(nics.values(), key=lambda nic: (natural_order(nic.index), nic.name))), tuple(skipped)


def secondary_nics(pod: Pod, warnings: list[ConfigWarning]) -> tuple[Nic, ...]:
    """The Multus networks that have an address. An index is a network's position among the secondary ones."""
    annotations = pod.metadata.annotations
    text = annotations.get(_NETWORK_STATUS) or annotations.get(_OLD_NETWORK_STATUS)
    if not text:
        return ()

    def skip(what: str) -> None:
        warnings.append(
            ConfigWarning("InvalidNetworkStatus", f"pod {pod.metadata.name}: skipping {_NETWORK_STATUS}{what}")
        )

    try:
        networks = _decode_networks(text)
    except (msgspec.DecodeError, RecursionError):
        skip(", which is not a JSON list of networks")
        return ()
    # Older plugins mark no default, and then the cluster's network is the one that has the pod's IP.
    secondary = [net for net in networks if not net.default and pod.status.pod_ip not in (net.ips or ())]
    nics = []
    for position, network in enumerate(secondary):
        if not network.ips:
            continue  # InfiniBand needs no address
        address, name = network.ips[0].partition("/")[0], network.interface or network.name
        if is_ip(address) and _INTERFACE.fullmatch(name):
            nics.append(Nic(str(position), address, name))
        else:
            skip(f" entry {quoted(name)} with address {quoted(address)}")
    return tuple(nics)
