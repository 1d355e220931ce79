"""`lwsctl run`."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lwsctl.cli.hardware import Words, given_hardware, hardware_options
from lwsctl.cli.live import until_signalled
from lwsctl.cli.options import DURATION, given, given_namespace, open_client, shared_option
from lwsctl.install.features import FEATURE_RIGHTS


def _variable(flag: str) -> dict[str, Any]:
    return {"envvar": f"LWSCTL_{flag.removeprefix('--').replace('-', '_').upper()}", "show_envvar": True}


def _setting(flag: str, **attributes: Any) -> Callable[[Any], Any]:
    return click.option(flag, show_default=True, **_variable(flag), **attributes)


def _address(_ctx: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if not text:
        return None
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([A-Za-z0-9.-]*)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise click.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8080 or :8080")
    return match[1] or match[2], int(match[3])


@click.command("run")
@shared_option(
    "--kubeconfig",
    metavar="PATH",
    help="By default as in kubectl, else the pod's account.",
    **_variable("--kubeconfig"),
)
@shared_option("--context", metavar="NAME", help="The kubeconfig context to use.", **_variable("--context"))
@shared_option("-n", "--namespace", metavar="NAME", help="Watch only this namespace.", **_variable("--namespace"))
@shared_option("-A", "--all-namespaces", is_flag=True, help="Watch every namespace, which is the default.")
@_setting(
    "--workers", type=click.IntRange(1, 64), default=16, help="Threads for gangs, and as many for RollingServices."
)
@_setting(
    "--max-writes-per-second",
    type=click.IntRange(0, 1_000_000),
    default=1000,
    help="A last brake on writes to the API server; twice as many may go at once. 0 is no limit.",
)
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
@_setting(
    "--record",
    type=click.Choice(["all", "opted-in"]),
    default="all",
    help="Record every workload that has an accelerator, or only those that opted in.",
)
@_setting("--no-log-text", is_flag=True, help="Keep each incident's verdict, and none of the log text behind it.")
@_setting(
    "--disable", type=Words(), multiple=True, metavar="FEATURE", help=f"One of {', '.join(FEATURE_RIGHTS)}. Repeatable."
)
@_setting("--keep-incidents", type=DURATION, default="720h", help="How long an incident's verdict is kept.")
@_setting("--collector-image", metavar="REF", help="Collect a stalled gang's stacks with this before restarting it.")
@_setting("--alertmanager-url", metavar="URL", help="Send notices to this Alertmanager, or to several with commas.")
@_setting(
    "--notify-url-file", type=click.Path(path_type=Path), help="Send notices to the webhook whose URL is in this file."
)
@_setting("--notice-log-line", is_flag=True, help="Put the culprit's log line into notices. It may hold a secret.")
@_setting("--test-notice", is_flag=True, help="Send one notice to each of those two, and exit.")
@_setting("--leader-elect", is_flag=True, help="Act only while holding a Lease, so that replicas can stand by.")
@_setting("--leader-elect-namespace", metavar="NAME", help="By default the watched namespace, else the context's.")
@_setting("--leader-elect-name", metavar="NAME", default="lwsctl")
@_setting("--leader-elect-lease-duration", type=DURATION, default="15s")
@_setting("--leader-elect-renew-deadline", type=DURATION, default="10s")
@_setting("--leader-elect-retry-period", type=DURATION, default="2s")
@_setting("--http-address", metavar="HOST:PORT", callback=_address, help="Serve /healthz, /readyz and /metrics.")
@_setting("--log-level", type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False), default="info")
@_setting(
    "--log-format",
    type=click.Choice(["auto", "json", "text"]),
    default="auto",
    help="auto is JSON unless on a terminal.",
)
def command(**flags: Any) -> None:
    """Run the controller, until SIGTERM or Ctrl-C."""
    with until_signalled():
        _run(flags)


def _run(flags: dict[str, Any]) -> None:
    # Imported here, so that a signal during the imports already ends it cleanly.
    from lwsctl.app import Options, add_controllers
    from lwsctl.cli.logs import configure_logging
    from lwsctl.incidents.scope import RECORD_ALL
    from lwsctl.inputs.names import is_dns_label, is_subdomain
    from lwsctl.notices.delivery import NotDelivered
    from lwsctl.notices.notice import TEST_NOTICE
    from lwsctl.notices.receivers import Alertmanager, Receiver, Webhook
    from lwsctl.runtime.clock import REAL_CLOCK
    from lwsctl.runtime.election import LeaseTimings
    from lwsctl.runtime.manager import Election, Manager

    configure_logging(flags["log_level"], flags["log_format"])
    receivers: list[Receiver] = [Alertmanager(flags["alertmanager_url"])] if flags["alertmanager_url"] else []
    receivers += [Webhook(flags["notify_url_file"])] if flags["notify_url_file"] else []
    if flags["test_notice"]:
        if not receivers:
            raise click.UsageError("--test-notice needs --alertmanager-url or --notify-url-file")
        for receiver in receivers:
            try:
                receiver.send([TEST_NOTICE], [], REAL_CLOCK.now())
            except NotDelivered as error:
                raise click.ClickException(f"{receiver.name}: {error}") from None
            click.echo(f"{receiver.name}: sent")
        return
    disabled = {name for names in flags["disable"] for name in names.split(",")}
    if unknown := disabled - FEATURE_RIGHTS.keys():
        raise click.UsageError(f"--disable takes {', '.join(FEATURE_RIGHTS)}, and not {min(unknown)!r}")
    if flags["record"] == "opted-in":
        disabled.add(RECORD_ALL)
    election = None
    if flags["leader_elect"]:
        namespace, name = flags["leader_elect_namespace"], flags["leader_elect_name"]
        if not is_subdomain(name) or (namespace and not is_dns_label(namespace)):
            raise click.UsageError("--leader-elect-name or --leader-elect-namespace is not a valid name")
        term, deadline, period = (
            flags[f"leader_elect_{timing}"] or 0 for timing in ("lease_duration", "renew_deadline", "retry_period")
        )
        election = Election(namespace, name, LeaseTimings(int(term), deadline, period))
    watched = None if given("all_namespaces") else given_namespace()
    manager = Manager(
        open_client(),
        namespace=watched,
        election=election,
        http_address=flags["http_address"],
        writes_per_second=flags["max_writes_per_second"],
        disabled=disabled,
    )
    options = Options(
        workers=flags["workers"],
        keep_logs=not flags["no_log_text"],
        kept_seconds=flags["keep_incidents"] or math.inf,
        collector_image=flags["collector_image"] or None,
        receivers=tuple(receivers),
        notices_quote_logs=flags["notice_log_line"],
        hardware=given_hardware(),
        default_scheduler_ok=flags["default_scheduler_has_coscheduling"],
        allowed_image_prefixes=flags["allowed_image_prefix"],
    )
    add_controllers(manager, options).run()
