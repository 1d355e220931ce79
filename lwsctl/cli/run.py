"""`lwsctl run`."""

from collections.abc import Callable
from typing import Any

import click

from lwsctl.cli.hardware import Words, given_hardware, hardware_options
from lwsctl.cli.options import cluster_options, given, given_namespace, open_client, shared_option
from lwsctl.cli.signals import until_signalled


def _setting(flag: str, **attributes: Any) -> Callable[[Any], Any]:
    variable = f"LWSCTL_{flag.removeprefix('--').replace('-', '_').upper()}"
    return click.option(flag, envvar=variable, show_envvar=True, show_default=True, **attributes)


@click.command("run")
@cluster_options
@shared_option(
    "-n", "--namespace", metavar="NAME", envvar="LWSCTL_NAMESPACE", show_envvar=True, help="Watch only this namespace."
)
@shared_option("-A", "--all-namespaces", is_flag=True, help="Watch every namespace, which is the default.")
@_setting("--workers", type=click.IntRange(1, 64), default=4, help="Threads for each controller.")
@hardware_options
@_setting(
    "--default-scheduler-has-coscheduling", is_flag=True, help="Do not warn of gated gangs that use default-scheduler."
)
@_setting(
    "--allowed-image-prefix",
    type=Words(),
    multiple=True,
    metavar="PREFIX",
    help="RollingServices may use only images under this registry or path. Repeatable; by default, any.",
)
@_setting("--log-level", type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False), default="info")
@_setting(
    "--log-format",
    type=click.Choice(["auto", "json", "text"]),
    default="auto",
    help="auto is JSON unless on a terminal.",
)
def command(
    workers: int,
    default_scheduler_has_coscheduling: bool,
    allowed_image_prefix: tuple[str, ...],
    log_level: str,
    log_format: str,
) -> None:
    """Run the controller, until SIGTERM or Ctrl-C."""
    with until_signalled():
        from lwsctl.cli.logs import configure_logging
        from lwsctl.manager import Manager, Options
        from lwsctl.runtime.threads import ThreadGroup

        configure_logging(log_level, log_format)
        options = Options(
            namespace=None if given("all_namespaces") else given_namespace(),
            workers=workers,
            hardware=given_hardware(),
            default_scheduler_ok=default_scheduler_has_coscheduling,
            allowed_image_prefixes=allowed_image_prefix,
        )
        manager = Manager(open_client(), options)
        with ThreadGroup() as group:
            manager.start(group)
            group.wait()
