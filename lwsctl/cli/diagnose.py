"""`lwsctl diagnose`."""

import sys
from datetime import datetime

import click

from lwsctl.cli.hardware import accelerator_option, given_hardware
from lwsctl.cli.live import Screen, until_signalled
from lwsctl.cli.options import (
    chosen_namespace,
    cluster_options,
    given,
    given_namespace,
    namespace_options,
    open_client,
    selector_option,
    with_globbed,
)
from lwsctl.cli.output import note, output_option, structured, warn
from lwsctl.cli.targets import TargetType
from lwsctl.cli.text import printable
from lwsctl.cli.verdicts import survey_text
from lwsctl.inputs.selectors import parse_selector
from lwsctl.inputs.targets import Kind
from lwsctl.inputs.times import parse_time
from lwsctl.pods.verdict import Severity
from lwsctl.reports.diagnosis import examine, exit_code, read_for_diagnosis, require_target
from lwsctl.reports.dumps import read_dump
from lwsctl.reports.exit_logs import read_exit_logs
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import LiveSource
from lwsctl.reports.survey import Survey
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.follower import Follower
from lwsctl.workloads.registry import kind_names


@click.command("diagnose")
@click.argument("words", metavar="[TARGET]", nargs=-1)
@selector_option("Only pods with these labels.")
@click.option(
    "-f",
    "--filename",
    "filenames",
    metavar="PATH|-",
    multiple=True,
    help="Read saved kubectl output (get -o json|yaml, cluster-info dump): files, folders or archives. Repeatable.",
)
@click.option("--at", metavar="TIME", help="With -f: when the file was saved, such as 2026-06-15T12:00:00Z.")
@click.option("-w", "--watch", is_flag=True, help="Keep the report up to date until Ctrl-C.")
@output_option
@accelerator_option
@namespace_options
@cluster_options
def command(
    words: tuple[str, ...],
    selector: str | None,
    filenames: tuple[str, ...],
    at: str | None,
    watch: bool,
    output: str | None,
) -> None:
    """Say why pods are stuck, root cause first. Exits with 3 if any is failing.

    TARGET is pod/NAME, sts/NAME, lws/NAME, gang/NAME or rsvc/NAME. Without one, the whole namespace.
    """
    filenames, word = with_globbed(filenames, words)
    target = TargetType(Kind.POD, *reversed(kind_names()), Kind.GANG, Kind.SERVICE)(word)
    matchers = () if selector is None else (parse_selector(selector),)
    now = REAL_CLOCK.now() if at is None else parse_time(at)
    if now is None:
        raise click.UsageError(f"--at {at!r} is not a time such as 2026-06-15T12:00:00Z")
    if (at is not None and not filenames) or (watch and filenames):
        raise click.UsageError("--at goes with -f, and -w without it")
    if filenames:
        selection = Selection(None if given("all_namespaces") else given_namespace(), target, matchers)
        snapshot = read_dump(filenames)
        if snapshot.pods and not snapshot.events:
            warn(["there are no Events in the input, so verdicts may be weaker"])
    else:
        client = open_client()
        selection = Selection(chosen_namespace(client), target, matchers)
        source = LiveSource(client, selection.wants())
        snapshot = read_for_diagnosis(client, source)
    warn(snapshot.notes)
    accelerators = given_hardware().accelerators

    if watch:
        with until_signalled(), Follower(client) as follower, Screen(redraw=output in (None, "wide")) as screen:
            current = source.follow(snapshot, follower)
            for _ in follower.changes(pace=0.5):
                found = examine(current(), selection, now := REAL_CLOCK.now(), accelerators)
                gist = (
                    [(each.uid, each.pod, each.cause) for each in found.verdicts],
                    found.earlier,
                    [(each.gang, each.cause, each.restarts) for each in found.gangs],
                )
                screen.show(_render(found, now, selection, output), gist=gist)
        return
    found = examine(snapshot, selection, now, accelerators)
    if not filenames and (logs := read_exit_logs(client, snapshot, found.verdicts)):
        snapshot.logs = logs
        found = examine(snapshot, selection, now, accelerators)
    require_target(snapshot, selection, found)
    if found.is_empty:
        note(f"No pods found{selection.where}.")
        if output not in ("json", "yaml"):
            return
    click.echo(_render(found, now, selection, output))
    sys.exit(exit_code(found, partly_unread=bool(filenames and snapshot.notes)))


def _render(found: Survey, now: datetime, selection: Selection, output: str | None) -> str:
    if output in ("json", "yaml"):
        return structured(
            {
                "items": found.verdicts,
                "earlierFailures": found.earlier,
                "gangs": [each.as_json() for each in found.gangs],
            },
            output,
        )
    if output == "name":
        return "\n".join(printable(f"pod/{each.pod}") for each in found.verdicts if each.severity != Severity.OK)
    several = selection.namespace is None and len({each.namespace for each in found.verdicts}) > 1
    return survey_text(found, now, wide=output == "wide", with_namespace=several or bool(given("all_namespaces")))
