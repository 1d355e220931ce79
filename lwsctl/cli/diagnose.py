"""`lwsctl diagnose`."""

import sys
from datetime import datetime
from pathlib import Path

import click

from lwsctl.cli.hardware import accelerator_option, given_hardware
from lwsctl.cli.live import Follower, Screen
from lwsctl.cli.options import (
    chosen_namespace,
    cluster_options,
    given,
    given_namespace,
    namespace_options,
    open_client,
)
from lwsctl.cli.output import FOUND_PROBLEMS, note, output_option, structured
from lwsctl.cli.signals import until_signalled
from lwsctl.cli.text import printable
from lwsctl.cli.verdicts import survey_text
from lwsctl.gangs.snapshots import SnapshotSource
from lwsctl.gangs.survey import Selection, Survey, survey
from lwsctl.kube.documents import read_file, read_stream
from lwsctl.kube.errors import InputError
from lwsctl.kube.names import is_subdomain
from lwsctl.kube.selectors import parse_selector
from lwsctl.pods.dumps import MAX_DUMP_BYTES, Snapshot, parse_time, read_dump
from lwsctl.runtime.clock import REAL_CLOCK

_KINDS = {
    "pod": ("pod", "pods", "po"),
    "sts": ("sts", "statefulset", "statefulsets", "statefulset.apps"),
    "lws": ("lws", "leaderworkerset", "leaderworkersets"),
    "gang": ("gang", "gangs"),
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

    TARGET is pod/NAME, sts/NAME, lws/NAME or gang/NAME. Without one, the whole namespace.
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
        snapshot = _read(filename)
    else:
        client = open_client()
        selection = Selection(chosen_namespace(client), kind, name, matchers)
        source = SnapshotSource(client, selection)
        snapshot = source.read()
    for text in snapshot.notes:
        note(f"Warning: {text}")
    accelerators = given_hardware().accelerators
    if watch:
        with until_signalled(), Follower(client) as follower, Screen(redraw=output in (None, "wide")) as screen:
            current = source.follow(follower.follow)
            for _ in follower.changes(pace=0.5):
                found = survey(current(), selection, now := REAL_CLOCK.now(), accelerators)
                gist = ([(each.uid, each.pod, each.cause) for each in found.verdicts], found.earlier)
                screen.show(_render(found, now, selection, output), gist=gist)
        return
    found = survey(snapshot, selection, now, accelerators)
    if not (found.verdicts or found.earlier):
        where = f" in namespace {selection.namespace}" if selection.namespace else ""
        if target and not matchers and not selection.exists_in(snapshot):
            raise InputError(f"{kind}/{name} was not found{where}")
        note(f"No pods found{where}.")
        if output not in ("json", "yaml"):
            return
    click.echo(_render(found, now, selection, output))
    sys.exit(FOUND_PROBLEMS if found.failing else 0)


def _parse_target(target: str | None) -> tuple[str | None, str]:
    if target is None:
        return None, ""
    spelled, _, name = target.rpartition("/")
    kind = next((kind for kind, spellings in _KINDS.items() if (spelled.lower() or "pod") in spellings), None)
    if kind is None or not is_subdomain(name):
        raise click.UsageError(f"{target!r} is not one of {', '.join(f'{kind}/NAME' for kind in _KINDS)}")
    return kind, name


def _read(filename: str) -> Snapshot:
    try:
        if filename == "-":
            return read_dump(read_stream(sys.stdin.buffer, MAX_DUMP_BYTES))
        return read_dump(read_file(Path(filename), MAX_DUMP_BYTES))
    except InputError as error:
        raise InputError(f"{'standard input' if filename == '-' else filename}: {error}") from None


def _render(found: Survey, now: datetime, selection: Selection, output: str | None) -> str:
    if output in ("json", "yaml"):
        return structured({"items": found.verdicts, "earlierFailures": found.earlier}, output)
    if output == "name":
        return "\n".join(printable(f"pod/{each.pod}") for each in found.verdicts if each.severity != "ok")
    several = selection.namespace is None and len({each.namespace for each in found.verdicts}) > 1
    return survey_text(found, now, wide=output == "wide", with_namespace=several or bool(given("all_namespaces")))
