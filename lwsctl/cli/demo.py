"""`lwsctl demo`."""

from pathlib import Path

import click

from lwsctl.cli.live import unwind_on_sigterm
from lwsctl.cli.logs import configure_logging
from lwsctl.cli.sandbox import binaries_option, new_sandbox

NODE_GRACE_SECONDS = 15


@click.command("demo")
@binaries_option
def command(binaries: Path | None) -> None:
    """Start a sandbox and the real controller, show what lwsctl does, and remove it all again."""
    unwind_on_sigterm()
    sandbox = new_sandbox(0, binaries, node_grace_seconds=NODE_GRACE_SECONDS)
    from lwsctl.sandbox.tour import Tour, heading

    heading("Starting a real control plane on loopback, with simulated nodes of 8 GPUs")
    with sandbox:
        configure_logging("error")
        Tour(sandbox).run()
