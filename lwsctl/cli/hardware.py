"""Options that say how to recognise a site's NICs and accelerators."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from lwsctl.cli.options import given, shared_option, stack

if TYPE_CHECKING:
    from lwsctl.hardware.site import Hardware


class Words(click.ParamType[str]):
    """For a repeatable option, whose environment variable takes a list with commas or spaces."""

    name = "text"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value.strip():
            self.fail("it is empty", param, ctx)
        return value.strip()

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.replace(",", " ").split()


accelerator_option: Callable[[Any], Any] = shared_option(
    "--accelerator-resource",
    type=Words(),
    multiple=True,
    metavar="NAME",
    envvar="LWSCTL_ACCELERATOR_RESOURCE",
    show_envvar=True,
    help="A resource to count as an accelerator, besides the known ones. Repeatable; * is a wildcard.",
)
hardware_options: Callable[[Any], Any] = stack(
    shared_option(
        "--nic-prefix",
        type=Words(),
        multiple=True,
        metavar="PREFIX",
        envvar="LWSCTL_NIC_PREFIX",
        show_envvar=True,
        help="Node labels and annotations <PREFIX><index>=<IP> are NICs. Repeatable; "
        "by default nic.lwsctl.io/ and pf.brainpp.cn/.",
    ),
    accelerator_option,
)


def given_hardware() -> Hardware:
    from lwsctl.hardware.accelerators import Accelerators
    from lwsctl.hardware.nics import DEFAULT_NIC_PREFIXES
    from lwsctl.hardware.site import Hardware

    return Hardware(given("nic_prefix") or DEFAULT_NIC_PREFIXES, Accelerators(given("accelerator_resource") or ()))
