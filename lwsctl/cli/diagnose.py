"""`lwsctl diagnose`."""

import sys
from datetime import datetime

import click

from lwsctl.cli.hardware import accelerator_option, given_hardware
from lwsctl.cli.live import Follower, Screen
from lwsctl.cli.options import (
    chosen_namespace,
    cluster_options,
    given,
    given_namespace,
    namespace_options,
    one_namespace,
    open_client,
)
from lwsctl.cli.output import FOUND_PROBLEMS, note, output_option, read_input, structured
from lwsctl.cli.signals import until_signalled
from lwsctl.cli.text import printable
from lwsctl.cli.verdicts import survey_text
from lwsctl.inputs.names import is_subdomain
from lwsctl.inputs.selectors import parse_selector
from lwsctl.kube.client import Client, named
from lwsctl.kube.errors import Forbidden, InputError, NotFound
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.reports.dumps import MAX_DUMP_BYTES, Snapshot, read_dump
from lwsctl.reports.service_verdicts import with_service
from lwsctl.reports.snapshot import SnapshotSource
from lwsctl.reports.survey import Selection, Survey, survey
from lwsctl.rollouts.service.model import ROLLING_SERVICES, RollingService
from lwsctl.runtime.clock import REAL_CLOCK, parse_time

_KINDS = {
    "pod": ("pod", "pods", "po"),
    "sts": ("sts", "statefulset", "statefulsets", "statefulset.apps"),
    "lws": ("lws", "leaderworkerset", "leaderworkersets"),
    "gang": ("gang", "gangs"),
    "rsvc": ("rsvc", "rollingservice", "rollingservices"),
}


@click.command("diagnose")
@click.argument("target", required=False)
@click.option("-l", "--selector", help="Only pods with these labels.")
@click.option("-f", "--filename", metavar="FILE|-", help="Read the output of kubectl get pods,events -o json|yaml.")
@click.option("--at", metavar="TIME", help="With -f: when the file was saved, such as 2026-06-15T12:00:00Z.")
@click.option("-w", "--watch", is_flag=True, help="Keep the report up to date until Ctrl-C.")
@output_option
@accelerator_option
@namespace_options
@cluster_options
def command(
    target: str | None, selector: str | None, filename: str | None, at: str | None, watch: bool, output: str | None
) -> None:
    """Say why pods are stuck, root cause first. Exits with 3 if any is failing.

    TARGET is pod/NAME, sts/NAME, lws/NAME, gang/NAME or rsvc/NAME. Without one, the whole namespace.
    """
    kind, name = _parse_target(target)
    matchers = () if selector is None else (parse_selector(selector),)
    now = REAL_CLOCK.now() if at is None else parse_time(at)
    if now is None:
        raise click.UsageError(f"--at {at!r} is not a time such as 2026-06-15T12:00:00Z")
    if (at is not None and filename is None) or (watch and filename is not None):
        raise click.UsageError("--at goes with -f, and -w without it")
    if filename is not None:
        selection = Selection(None if given("all_namespaces") else given_namespace(), kind, name, matchers)
        snapshot = read_input(filename, MAX_DUMP_BYTES, read_dump)
    else:
        client = open_client()
        selection = Selection(chosen_namespace(client), kind, name, matchers)
        source = SnapshotSource(client, selection)
        snapshot = source.read()
    service = _get_service(client, selection) if kind == "rsvc" and filename is None else None
    for text in snapshot.notes:
        note(f"Warning: {text}")
    accelerators = given_hardware().accelerators

    def examine(snapshot: Snapshot, service: RollingService | None, now: datetime) -> Survey:
        found = survey(snapshot, selection, now, accelerators)
        return with_service(found, service, snapshot.events, now) if service else found

    if watch:
        with until_signalled(), Follower(client) as follower, Screen(redraw=output in (None, "wide")) as screen:
            current = source.follow(follower.follow)
            services = follower.follow(ROLLING_SERVICES, named(selection.namespace, name)).list if service else tuple
            for _ in follower.changes(pace=0.5):
                found = examine(current(), next(iter(services()), None), now := REAL_CLOCK.now())
                gist = ([(each.uid, each.pod, each.cause) for each in found.verdicts], found.earlier)
                screen.show(_render(found, now, selection, output), gist=gist)
        return
    found = examine(snapshot, service, now)
    if not (found.verdicts or found.earlier):
        where = f" in namespace {selection.namespace}" if selection.namespace else ""
        if target and not (matchers or service) and not selection.exists_in(snapshot):
            if kind == "lws" and filename is None and _lws_exists(client, selection):
                raise InputError(f"lws/{name} has no StatefulSet and no pods: check the LeaderWorkerSet controller")
            raise InputError(f"{kind}/{name} was not found{where}")
        note(f"No pods found{where}.")
        if output not in ("json", "yaml"):
            return
    click.echo(_render(found, now, selection, output))
    # A file with a part that could not be read gets no clean bill of health.
    sys.exit(FOUND_PROBLEMS if found.failing else 1 if filename is not None and snapshot.notes else 0)


def _parse_target(target: str | None) -> tuple[str | None, str]:
    if target is None:
        return None, ""
    spelled, _, name = target.rpartition("/")
    kind = next((kind for kind, spellings in _KINDS.items() if (spelled.lower() or "pod") in spellings), None)
    if kind is None or not is_subdomain(name):
        raise click.UsageError(f"{target!r} is not one of {', '.join(f'{kind}/NAME' for kind in _KINDS)}")
    return kind, name


def _get_service(client: Client, selection: Selection) -> RollingService:
    try:
        return client.get(ROLLING_SERVICES, one_namespace(client), selection.name)
    except NotFound:
        raise InputError(f"rsvc/{selection.name} was not found in namespace {selection.namespace}") from None


def _lws_exists(client: Client, selection: Selection) -> bool:
    try:
        return bool(client.list_all(LEADER_WORKER_SETS, named(selection.namespace, selection.name)))
    except (NotFound, Forbidden):
        return False


def _render(found: Survey, now: datetime, selection: Selection, output: str | None) -> str:
    if output in ("json", "yaml"):
        return structured({"items": found.verdicts, "earlierFailures": found.earlier}, output)
    if output == "name":
        return "\n".join(printable(f"pod/{each.pod}") for each in found.verdicts if each.severity != "ok")
    several = selection.namespace is None and len({each.namespace for each in found.verdicts}) > 1
    return survey_text(found, now, wide=output == "wide", with_namespace=several or bool(given("all_namespaces")))
