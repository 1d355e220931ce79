"""`lwsctl status`."""

import sys
from collections.abc import Callable, Sequence

import click
import msgspec

from lwsctl.cli.hardware import accelerator_option, given_hardware
from lwsctl.cli.live import Screen, until_signalled
from lwsctl.cli.options import chosen_namespace, cluster_options, namespace_options, open_client
from lwsctl.cli.output import SEVERITY_COLOURS, note, output_option, structured, table, warn
from lwsctl.cli.text import printable
from lwsctl.errors import ExitCode
from lwsctl.pods.verdict import Severity
from lwsctl.reports.diagnosis import read_for_diagnosis
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import LiveSource
from lwsctl.reports.status import WorkloadStatus, history_notes, status_wants, statuses
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.follower import Follower

_COLUMNS: dict[str, Callable[[WorkloadStatus], object]] = {
    "NAMESPACE": lambda it: it.namespace,
    "WORKLOAD": lambda it: it.workload,
    "READY": lambda it: f"{it.ready}/{it.desired}",
    "REVISION": lambda it: it.revision,
    "PHASE": lambda it: it.phase,
    "RESTARTS": lambda it: it.restarts,
    "CAUSE": lambda it: it.cause,
}


@click.command("status")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
@output_option
@accelerator_option
@namespace_options
@cluster_options
def command(watch: bool, output: str | None) -> None:
    """Show each LeaderWorkerSet, DisaggregatedSet, opted-in StatefulSet and RollingService, worst first.

    Exits with 3 if one is failing.
    """
    client, accelerators = open_client(), given_hardware().accelerators
    namespace = chosen_namespace(client)
    source = LiveSource(client, status_wants(namespace))
    snapshot = read_for_diagnosis(client, source)
    warn([*snapshot.notes, *history_notes(snapshot, REAL_CLOCK.now())])
    if watch:
        with until_signalled(), Follower(client) as follower, Screen(redraw=output in (None, "wide")) as screen:
            current = source.follow(snapshot, follower)
            for _ in follower.changes(pace=0.5):
                rows = statuses(current(), REAL_CLOCK.now(), accelerators)
                gist = [msgspec.structs.replace(row, summary="") for row in rows]
                screen.show(_render(rows, output, namespace), gist=gist)
        return
    rows = statuses(snapshot, REAL_CLOCK.now(), accelerators)
    if rows or output in ("json", "yaml"):
        click.echo(_render(rows, output, namespace))
    else:
        note(f"No workloads found{Selection(namespace).where}.")
    sys.exit(ExitCode.FOUND_PROBLEMS if any(row.severity is Severity.FAILING for row in rows) else ExitCode.FINE)


def _render(rows: Sequence[WorkloadStatus], output: str | None, namespace: str | None) -> str:
    if output in ("json", "yaml"):
        return structured({"items": rows}, output)
    if output == "name":
        return "\n".join(printable(row.workload) for row in rows)
    shown = [name for name in _COLUMNS if name != "NAMESPACE" or namespace is None]
    cells = [[_COLUMNS[name](row) for name in shown] for row in rows]
    colours = [SEVERITY_COLOURS[row.severity] for row in rows]
    return "\n".join(table(shown, cells, colours, notes=[[_roles(row), row.summary] for row in rows]))


def _roles(row: WorkloadStatus) -> str:
    return ", ".join(f"{role.name} {role.ready}/{role.desired}" for role in row.roles)
