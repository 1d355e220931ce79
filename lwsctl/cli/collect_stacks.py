"""`lwsctl collect-stacks`, which `lwsctl gang stacks` runs in a pod."""

import click
import msgspec

from lwsctl.incidents.stalls.collector import MOUNT_SETTING, NCCL_PORT, collect


@click.command("collect-stacks")
@click.argument("pids", nargs=-1, type=click.IntRange(1), metavar="[PID]...")
@click.option(
    "--nccl-port", type=click.IntRange(0, 65535), default=NCCL_PORT, help="Of NCCL's RAS service. 0 skips it."
)
@click.option("--with-mount", envvar=MOUNT_SETTING, default="", help="Only processes with a mount whose path has this.")
def command(pids: tuple[int, ...], nccl_port: int, with_mount: str) -> None:
    """Print, as one line of JSON, where each Python process on this machine or in this pod stands."""
    click.echo(msgspec.json.encode(collect(pids, nccl_port, with_mount)))
