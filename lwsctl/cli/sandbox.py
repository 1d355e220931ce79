"""`lwsctl sandbox`."""

from __future__ import annotations

import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lwsctl.cli.live import until_signalled

if TYPE_CHECKING:
    from lwsctl.sandbox import Sandbox

binaries_option = click.option(
    "--binaries",
    type=click.Path(path_type=Path),
    envvar="LWSCTL_SANDBOX_BINARIES",
    show_envvar=True,
    help="A folder with etcd and the Kubernetes servers, in place of the download.",
)


def new_sandbox(
    nodes: int, binaries: Path | None, real_lws: tuple[Path, Path] | None = None, **options: Any
) -> Sandbox:
    try:
        from lwsctl.sandbox import RealLws, Sandbox

        return Sandbox(nodes=nodes, binaries=binaries, real_lws=RealLws(*real_lws) if real_lws else None, **options)
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"the sandbox needs the package {error.name}: in the checkout, run pip install '.[sandbox]'"
        ) from None


@click.command("sandbox")
@click.option("--nodes", type=click.IntRange(0, 5000), default=4, show_default=True, help="Nodes of 8 GPUs each.")
@click.option(
    "--rack-size",
    type=click.IntRange(1),
    default=4,
    show_default=True,
    help="Nodes with the label rack=r0, then rack=r1, and so on.",
)
@click.option(
    "--node-grace",
    "node_grace_seconds",
    type=click.IntRange(5),
    default=50,
    show_default=True,
    help="The seconds after which Kubernetes marks a node that you have silenced.",
)
@binaries_option
@click.option(
    "--real-lws",
    type=click.Path(path_type=Path, exists=True),
    nargs=2,
    metavar="PROGRAM MANIFESTS",
    envvar="LWSCTL_SANDBOX_REAL_LWS",
    show_envvar=True,
    help="Run this LeaderWorkerSet controller, with the config folder of its source, in place of the stand-in.",
)
def command(nodes: int, binaries: Path | None, real_lws: tuple[Path, Path] | None, **options: int) -> None:
    """Run a real control plane on loopback, with simulated GPU nodes, until Ctrl-C."""
    with until_signalled(), new_sandbox(nodes, binaries, real_lws, **options) as sandbox:
        click.echo(f"kubeconfig: {sandbox.kubeconfig}")
        click.echo(f"kubectl: {sandbox.kubectl or 'not found'}")
        click.echo(
            f"\nIn another terminal:\n  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))} "
            f'PATH={shlex.quote(str(sandbox.binaries))}:"$PATH"\n  lwsctl run\n\nCtrl-C removes it all.',
            err=True,
        )
        while True:
            time.sleep(0.5)
            sandbox.check()
