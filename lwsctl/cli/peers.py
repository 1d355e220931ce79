"""`lwsctl peers`."""

import os
import socket
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import click

from lwsctl.cli.live import Follower
from lwsctl.cli.options import DURATION, cluster_options, given_namespace, namespace_option, one_namespace, open_client
from lwsctl.cli.output import note, read_input
from lwsctl.cli.signals import unwind_on_sigterm
from lwsctl.cli.text import printable
from lwsctl.gangs import keys
from lwsctl.gangs.peers.peerlist import PeerList
from lwsctl.gangs.peers.reading import Identity, on_nic, parse_peers, render, still_needed
from lwsctl.inputs.documents import MIB
from lwsctl.inputs.names import is_subdomain
from lwsctl.kube.client import named
from lwsctl.kube.errors import InputError, LwsctlError, NotFound
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.types.objects import ConfigMap

_MAX_FILE_BYTES = 16 * MIB
_FILE_POLL_SECONDS = 0.25

# Each state of a source is the list, or else what is being waited for.
States = Generator[PeerList | str, None, None]


@click.command("peers")
@click.argument("gang", required=False)
@click.option("--wait", is_flag=True, help="Wait for a complete list, by default without limit.")
@click.option("--timeout", type=DURATION, help="Wait, and fail after this long. On LWS a failure restarts the group.")
@click.option("--from-file", metavar="PATH", help="Read a mounted peers.json instead of asking the API server.")
@click.option(
    "-o", "--output", type=click.Choice(["yaml", "json", "hostfile", "env"]), default="yaml", show_default=True
)
@click.option("--output-file", type=click.Path(path_type=Path), help="Write there, atomically, instead of to stdout.")
@click.option("--nic", metavar="INDEX", help="Use this NIC's addresses in place of the pod IPs.")
@namespace_option
@cluster_options
def command(
    gang: str | None,
    wait: bool,
    timeout: float | None,
    from_file: str | None,
    output: str,
    output_file: Path | None,
    nic: str | None,
) -> None:
    """Print a gang's peer list. In a pod, GANG is by default the pod's own.

    With POD_UID set, only a list that holds that UID is accepted, so a predecessor's never is.
    """
    unwind_on_sigterm()  # as a container's first process it would otherwise ignore the signal
    me, wait = Identity.of(os.environ, socket.gethostname()), wait or timeout is not None
    if output_file and (output_file.is_dir() or not (output_file.exists() or os.access(output_file.parent, os.W_OK))):
        raise InputError(f"cannot write {output_file}: it is a folder, or its folder is missing or read-only")
    if from_file is not None:
        states = _from_file(from_file, wait, timeout)
    else:
        name = (gang or me.gang or "").removeprefix("gang/")
        if not is_subdomain(name):
            raise click.UsageError(
                "name the GANG; a pod finds its own from LWS_LEADER_ADDRESS, POD_NAME or its hostname"
            )
        states = _from_cluster(name, wait, timeout)
    with closing(states):
        peers = _first_usable(states, me, wait)
    text = render(peers if nic is None else on_nic(peers, nic), output, me)
    if output == "env" and me.rank_in(peers) is None:
        note("NODE_RANK is left out, since this is not one of the gang's pods (set POD_NAME or POD_UID).")
    if output_file:
        _write_atomically(output_file, text)
    else:
        click.echo("\n".join(map(printable, text.split("\n"))), nl=False)


def _first_usable(states: Iterator[PeerList | str], me: Identity, wait: bool) -> PeerList:
    told = "an answer from the API server"
    for state in states:
        needed = state if isinstance(state, str) else still_needed(state, me)
        if needed is None and isinstance(state, PeerList):
            return state
        if wait and needed != told:
            note(f"Waiting for {needed}")
        told = str(needed)
    raise LwsctlError(f"timed out waiting for {told}" if wait else f"the list is still waiting for {told}; use --wait")


def _from_file(filename: str, wait: bool, timeout: float | None) -> States:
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


def _from_cluster(name: str, wait: bool, timeout: float | None) -> States:
    client = open_client()
    namespace = one_namespace(client) if given_namespace() else os.environ.get("POD_NAMESPACE") or client.namespace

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


def _write_atomically(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():
            path.write_text(text)  # a pipe or a device, which must not be replaced
            return
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".lwsctl-") as folder:
            draft = Path(folder) / "draft"
            draft.write_text(text, encoding="utf-8")
            draft.chmod(0o644)  # the container that reads it may run as another user
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
