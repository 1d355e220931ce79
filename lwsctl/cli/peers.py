"""`lwsctl peers`."""

import os
import socket
from contextlib import closing, suppress
from pathlib import Path

import click

from lwsctl.cli.live import unwind_on_sigterm
from lwsctl.cli.options import (
    DURATION,
    cluster_options,
    given_namespace,
    namespace_option,
    one_namespace,
    only_once,
    open_client,
)
from lwsctl.cli.output import note
from lwsctl.cli.targets import GANG_OR_WORKLOAD
from lwsctl.cli.text import printable
from lwsctl.errors import InputError
from lwsctl.gangs.peers.reading import Identity, on_nic, render
from lwsctl.gangs.peers.waiting import first_usable, states_in_cluster, states_in_file
from lwsctl.inputs.names import is_subdomain
from lwsctl.inputs.saving import write_atomically
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.errors import ApiError, NotFound, TransportError
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.kube.types.meta import Object
from lwsctl.reports.names import UnknownName, one_gang


@click.command("peers")
@click.argument("gang", required=False, type=GANG_OR_WORKLOAD)
@click.option("--wait", is_flag=True, help="Wait for a complete list, by default without limit.")
@click.option("--timeout", type=DURATION, help="Wait, and fail after this long. On LWS a failure restarts the group.")
@click.option(
    "--from-file",
    metavar="PATH",
    multiple=True,
    callback=only_once,
    help="Read a mounted peers.json instead of asking the API server.",
)
@click.option(
    "-o", "--output", type=click.Choice(["yaml", "json", "hostfile", "env"]), default="yaml", show_default=True
)
@click.option("--output-file", type=click.Path(path_type=Path), help="Write there, atomically, instead of to stdout.")
@click.option(
    "--nic",
    metavar="INDEX",
    multiple=True,
    callback=only_once,
    help="Use this NIC's addresses in place of the pod IPs.",
)
@namespace_option
@cluster_options
def command(
    gang: TargetName | None,
    wait: bool,
    timeout: float | None,
    from_file: str | None,
    output: str,
    output_file: Path | None,
    nic: str | None,
) -> None:
    """Print a gang's peer list. GANG may be a workload that has one gang. In a pod, it is by default the pod's own.

    With POD_UID set, only a list that holds that UID is accepted, so a predecessor's never is.
    """
    unwind_on_sigterm()  # as a container's first process it would otherwise ignore the signal
    me, wait = Identity.of(os.environ, socket.gethostname()), wait or timeout is not None
    if output_file and (output_file.is_dir() or not (output_file.exists() or os.access(output_file.parent, os.W_OK))):
        raise InputError(f"cannot write {output_file}: it is a folder, or its folder is missing or read-only")
    if from_file is not None:
        states = states_in_file(from_file, wait, timeout)
    else:
        name = gang.name if gang else me.gang or ""
        if not is_subdomain(name):
            raise click.UsageError(
                "name the GANG; a pod finds its own from LWS_LEADER_ADDRESS, POD_NAME or its hostname"
            )
        client = open_client()
        namespace = one_namespace(client) if given_namespace() else os.environ.get("POD_NAMESPACE") or client.namespace
        if gang and gang != TargetName(Kind.GANG, me.gang or ""):
            name = _list_of(client, namespace, gang, wait=wait)
        states = states_in_cluster(client, namespace, name, wait, timeout)
    with closing(states):
        peers = first_usable(states, me, wait=wait, tell=note)
    text = render(peers if nic is None else on_nic(peers, nic), output, me)
    if output == "env" and me.rank_in(peers) is None:
        note("NODE_RANK is left out, since this is not one of the gang's pods (set POD_NAME or POD_UID).")
    if output_file:
        write_atomically(output_file, text.encode())
    else:
        click.echo("\n".join(map(printable, text.split("\n"))), nl=False)


def _list_of(client: Client, namespace: str, target: TargetName, *, wait: bool) -> str:
    """The name of its ConfigMap. A gang's own name needs no right but to read that, and may be waited for."""
    if target.kind is not Kind.GANG:
        return one_gang(client, namespace, target).name
    try:
        with suppress(NotFound):
            return client.get(CONFIG_MAPS.decoded_as(Object), namespace, target.name).metadata.name
        return one_gang(client, namespace, target).name
    except UnknownName:
        if not wait:
            raise
    except (ApiError, TransportError):
        pass  # reading the list itself then says what is in the way, or waits it out
    return target.name
