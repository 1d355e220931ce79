"""Options that may stand before or after any subcommand."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from lwsctl.kube.client import Client

F = TypeVar("F", bound=Callable[..., Any])


def _remember(ctx: click.Context, parameter: click.Parameter, value: object) -> None:
    """Keeps the value where every level of the command can see it. What was typed beats an environment variable."""
    typed = ctx.get_parameter_source(str(parameter.name)) is click.core.ParameterSource.COMMANDLINE
    if typed:
        ctx.meta[f"lwsctl.{parameter.name}"] = value
    elif value:
        ctx.meta.setdefault(f"lwsctl.{parameter.name}", value)


def shared_option(*declarations: str, **attributes: Any) -> Callable[[F], F]:
    return click.option(*declarations, expose_value=False, callback=_remember, **attributes)


def stack(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """Several option decorators as one."""

    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


cluster_options: Callable[[Any], Any] = stack(
    shared_option(
        "--kubeconfig", metavar="PATH", help="By default KUBECONFIG, ~/.kube/config, or the pod's own account."
    ),
    shared_option("--context", metavar="NAME", help="The kubeconfig context to use."),
)
namespace_option: Callable[[Any], Any] = shared_option(
    "-n", "--namespace", metavar="NAME", help="By default the context's namespace."
)
namespace_options: Callable[[Any], Any] = stack(
    namespace_option, shared_option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
)


def given(name: str) -> Any:
    """The value of a shared option, wherever it stood."""
    return click.get_current_context().meta.get(f"lwsctl.{name}")


def given_namespace() -> str | None:
    from lwsctl.inputs.names import is_dns_label

    namespace: str | None = given("namespace")
    if namespace is not None and not is_dns_label(namespace):
        raise click.UsageError(f"{namespace!r} is not a valid namespace")
    return namespace


def open_client() -> Client:
    from lwsctl.kube.client import connect

    return connect(given("kubeconfig"), given("context"))


def chosen_namespace(client: Client) -> str | None:
    """None for all of them."""
    return None if given("all_namespaces") else given_namespace() or client.namespace


def one_namespace(client: Client) -> str:
    if given("all_namespaces"):
        raise click.UsageError("this command works in one namespace, so it does not take -A")
    return given_namespace() or client.namespace


def _real_or_dry(_ctx: click.Context, _parameter: click.Parameter, mode: str | None) -> str | None:
    return None if mode == "none" else mode


dry_run_option: Callable[[Any], Any] = click.option(
    "--dry-run",
    type=click.Choice(["none", "client", "server"]),
    callback=_real_or_dry,
    help="Change nothing. Alone it means client; with server, the API server still checks each write.",
)


def with_dry_run_spelled_out(arguments: list[str]) -> list[str]:
    """A bare `--dry-run` takes no name that follows it for its mode. Only `=none` turns it off."""
    return [
        "--dry-run=client" if word == "--dry-run" and following not in ("client", "server") else word
        for word, following in zip_longest(arguments, arguments[1:])
    ]


def dry_run_suffix(mode: str | None) -> str:
    return {"client": " (dry run)", "server": " (server dry run)"}.get(mode or "", "")


class _Duration(click.ParamType[float | None]):
    """Seconds, from `90s`, `5m` or `1h30m`. As in kubectl, 0 means no limit."""

    name = "duration"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float | None:
        from lwsctl.inputs.times import parse_duration

        if (seconds := parse_duration(value)) is None:
            self.fail(f"{value!r} is not a duration such as 90s or 5m", param, ctx)
        return seconds or None


DURATION = _Duration()


def only_once(_ctx: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    """For an option declared with `multiple`, where keeping the last of several would lose the others unseen."""
    if len(set(values)) > 1:
        raise click.UsageError(f"{parameter.opts[-1]} can be given only once")
    return values[0] if values else None


def selector_option(help_text: str) -> Callable[[Any], Any]:
    """When it is repeated, all must match."""
    return click.option(
        "-l",
        "--selector",
        multiple=True,
        callback=lambda _ctx, _option, selectors: ",".join(selectors) if selectors else None,
        help=help_text,
    )


def with_globbed(filenames: tuple[str, ...], words: tuple[str, ...]) -> tuple[tuple[str, ...], str | None]:
    """The files, with the rest of what the shell made of `-f *.json`; and the one word that is no file, if any."""
    files = tuple(word for word in words if filenames and os.path.exists(word))  # noqa: PTH110 (pathlib is slow to import)
    others = [word for word in words if word not in files]
    if len(others) > 1:
        raise click.UsageError(f"got an unexpected extra argument ({others[1]})")
    return filenames + files, next(iter(others), None)
