"""`lwsctl diagnose`."""

import sys
from datetime import datetime

import click

from lwsctl.cli.hardware import accelerator_option, given_hardware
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
from lwsctl.cli.output import Result, output_option, show, warn
from lwsctl.cli.source import dump_option
from lwsctl.cli.targets import TargetType
from lwsctl.cli.verdicts import survey_text
from lwsctl.cli.watching import keep_showing
from lwsctl.inputs.selectors import parse_selector
from lwsctl.inputs.targets import Kind
from lwsctl.inputs.times import parse_time
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import Severity
from lwsctl.reports.diagnosis import examine, exit_code, require_target
from lwsctl.reports.dumps import read_dump
from lwsctl.reports.exit_logs import read_exit_logs
from lwsctl.reports.selection import Selection
from lwsctl.reports.slow_starts import is_starting, read_start_logs
from lwsctl.reports.snapshot import Snapshot
from lwsctl.reports.survey import Survey
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.workloads.registry import kind_names

_MOST_START_LOGS = 64


@click.command("diagnose")
@click.argument("words", metavar="[TARGET]", nargs=-1)
@selector_option("Only pods with these labels.")
@dump_option
@click.option("--at", metavar="TIME", help="With -f: when the file was saved, such as 2026-06-15T12:00:00Z.")
@click.option("-w", "--watch", is_flag=True, help="Keep the report up to date until Ctrl-C.")
@output_option("wide", "name")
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

    TARGET is pod/NAME, gang/NAME or a workload, such as lws/NAME or jobset/NAME. Without one, the whole namespace.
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
        snapshot = selection.read(client)
    accelerators = given_hardware().accelerators
    found = examine(snapshot, selection, now, accelerators)
    warn(snapshot.warnings())

    def look(current: Snapshot) -> tuple[Result, object]:
        now = REAL_CLOCK.now()
        found = examine(current, selection, now, accelerators)
        of_pods = [(verdict.uid, verdict.pod, verdict.cause) for verdict in found.verdicts]
        of_gangs = [(verdict.gang, verdict.cause, verdict.restarts) for verdict in found.gangs]
        return _result(found, now, selection, output), (of_pods, found.earlier, of_gangs)

    if watch:
        keep_showing(client, snapshot, look, output)
        return
    if not filenames:
        snapshot.logs = read_exit_logs(client, snapshot, found.verdicts)
        snapshot.start_logs = read_start_logs(client, _starting_pods(snapshot, found), accelerators)
        if snapshot.logs or snapshot.start_logs:
            found = examine(snapshot, selection, now, accelerators)
    require_target(snapshot, selection, found)
    show(_result(found, now, selection, output), output)
    sys.exit(exit_code(found, partly_unread=bool(snapshot.unreadable)))


def _starting_pods(snapshot: Snapshot, found: Survey) -> list[Pod]:
    """Those of the first few gangs that are starting, each gang whole."""
    shown = {(verdict.namespace, verdict.gang) for verdict in found.gangs}
    pods: list[Pod] = []
    for gang in snapshot.gangs:
        if (gang.namespace, gang.name) in shown and is_starting(gang) and len(pods) + gang.size <= _MOST_START_LOGS:
            pods += gang.pods.values()
    return pods


def _result(found: Survey, now: datetime, selection: Selection, output: str | None) -> Result:
    has_several = selection.namespace is None and len({verdict.namespace for verdict in found.verdicts}) > 1
    with_namespace = has_several or bool(given("all_namespaces"))
    return Result(
        data={
            "items": found.verdicts,
            "earlierFailures": found.earlier,
            "gangs": [verdict.as_json() for verdict in found.gangs],
        },
        lines=lambda: [survey_text(found, now, wide=output == "wide", with_namespace=with_namespace)],
        names=(f"pod/{verdict.pod}" for verdict in found.verdicts if verdict.severity != Severity.OK),
        nothing=f"No pods found{selection.where}." if found.is_empty else None,
    )
