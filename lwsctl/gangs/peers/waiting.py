"""Waits for a usable peer list, in a file or in the cluster."""

import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from lwsctl.errors import LwsctlError
from lwsctl.gangs import keys
from lwsctl.gangs.peers.peerlist import PeerList
from lwsctl.gangs.peers.reading import Identity, parse_peers, still_needed
from lwsctl.inputs.files import MIB, read_input
from lwsctl.kube.client import Client, named
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.types.objects import ConfigMap
from lwsctl.runtime.follower import Follower

_MAX_FILE_BYTES = 16 * MIB
_FILE_POLL_SECONDS = 0.25
# Each state of a source is the list, or else what is being waited for.
States = Generator[PeerList | str, None, None]


def first_usable(
    states: Iterator[PeerList | str], me: Identity, *, wait: bool, tell: Callable[[str], None]
) -> PeerList:
    told = "an answer from the API server"
    for state in states:
        needed = state if isinstance(state, str) else still_needed(state, me)
        if needed is None and isinstance(state, PeerList):
            return state
        if wait and needed != told:
            tell(f"Waiting for {needed}")
        told = str(needed)
    raise LwsctlError(f"timed out waiting for {told}" if wait else f"the list is still waiting for {told}; use --wait")


def states_in_file(filename: str, wait: bool, timeout: float | None) -> States:
    """A downward API file is empty, and an optional volume's is absent, until the list is there."""
    deadline = time.monotonic() + (timeout or float("inf"))
    while True:
        path = str(Path(filename) / keys.PEERS_JSON) if Path(filename).is_dir() else filename
        if wait and path != "-" and not Path(path).exists():
            yield f"{path} to appear"
        else:
            yield read_input(
                path, _MAX_FILE_BYTES, lambda text: parse_peers(text) if text.strip() else "it to be delivered"
            )
        if not wait or path == "-" or time.monotonic() > deadline:
            return
        time.sleep(_FILE_POLL_SECONDS)


def states_in_cluster(client: Client, namespace: str, name: str, wait: bool, timeout: float | None) -> States:

    def state(config_map: ConfigMap | None) -> PeerList | str:
        if config_map is None:
            return f"ConfigMap {namespace}/{name} (does the controller run, and has the workload opted in?)"
        if keys.PEERS_JSON not in config_map.data:
            return f"{keys.PEERS_JSON} in ConfigMap {namespace}/{name}, which seems to be someone else's"
        return parse_peers(config_map.data[keys.PEERS_JSON])

    if not wait:
        try:
            yield state(client.get(CONFIG_MAPS, namespace, name))
        except NotFound:
            yield state(None)
        return
    with Follower(client) as follower:
        config_maps = follower.follow(CONFIG_MAPS, named(namespace, name))
        for _ in follower.changes(timeout=timeout, every=5.0):
            yield state(config_maps.get(namespace, name))
