"""`lwsctl manifests`."""

import click
import yaml

from lwsctl.cli.options import cluster_options, only_once
from lwsctl.install.manifests import manifests


@click.command("manifests")
@click.option(
    "--image",
    metavar="REF",
    multiple=True,
    callback=only_once,
    help="The image that you built and pushed. None is published.",
)
@cluster_options
def command(image: str | None) -> None:
    """Print the install, for `kubectl apply -f -`. It does not touch the cluster."""
    if image is not None and image.split() != [image]:
        raise click.UsageError(f"{image!r} is not an image reference")
    click.echo(yaml.safe_dump_all(manifests(image), sort_keys=False), nl=False)
