"""`lwsctl status`."""

from collections.abc import Callable, Sequence

import click
import msgspec

from lwsctl.cli.hardware import accelerator_option, given_hardware
from lwsctl.cli.options import chosen_namespace, cluster_options, namespace_options, open_client
from lwsctl.cli.output import (
    SEVERITY_COLOURS,
    Result,
    exit_with_problems_if,
    listed,
    output_option,
    show,
    table,
    warn,
)
from lwsctl.cli.watching import keep_showing
from lwsctl.pods.verdict import Severity
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot, read_cluster
from lwsctl.reports.status import WorkloadStatus, history_notes, statuses
from lwsctl.runtime.clock import REAL_CLOCK

_COLUMNS: dict[str, Callable[[WorkloadStatus], object]] = {
    "NAMESPACE": lambda row: row.namespace,
    "WORKLOAD": lambda row: row.workload,
    "READY": lambda row: f"{row.ready}/{row.desired}",
    "REVISION": lambda row: row.revision,
    "PHASE": lambda row: row.phase,
    "RESTARTS": lambda row: row.restarts,
    "CAUSE": lambda row: row.cause,
}


@click.command("status")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
@output_option("wide", "name")
@accelerator_option
@namespace_options
@cluster_options
def command(watch: bool, output: str | None) -> None:
    """Show each LeaderWorkerSet, DisaggregatedSet, opted-in StatefulSet and RollingService, worst first.

    Exits with 3 if one is failing.
    """
    client, accelerators = open_client(), given_hardware().accelerators
    namespace = chosen_namespace(client)
    snapshot = read_cluster(client, namespace, members_only=True)
    rows = statuses(snapshot, REAL_CLOCK.now(), accelerators)
    warn([*snapshot.warnings(), *history_notes(snapshot, REAL_CLOCK.now())])

    def look(current: Snapshot) -> tuple[Result, object]:
        rows = statuses(current, REAL_CLOCK.now(), accelerators)
        return _result(rows, namespace), [msgspec.structs.replace(row, summary="") for row in rows]

    if watch:
        keep_showing(client, snapshot, look, output)
        return
    show(_result(rows, namespace), output)
    exit_with_problems_if(any(row.severity is Severity.FAILING for row in rows))


def _result(rows: Sequence[WorkloadStatus], namespace: str | None) -> Result:
    def lines() -> list[str]:
        shown = [name for name in _COLUMNS if name != "NAMESPACE" or namespace is None]
        cells = [[_COLUMNS[name](row) for name in shown] for row in rows]
        colours = [SEVERITY_COLOURS[row.severity] for row in rows]
        return table(shown, cells, colours, notes=[[_roles(row), row.summary] for row in rows])

    return listed(rows, lines, f"No workloads found{Selection(namespace).where}.", [row.workload for row in rows])


def _roles(row: WorkloadStatus) -> str:
    return ", ".join(f"{role.name} {role.ready}/{role.desired}" for role in row.roles)
