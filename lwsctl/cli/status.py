"""`lwsctl status`."""

from collections.abc import Callable, Sequence

import click
import msgspec

from lwsctl.cli.hardware import accelerator_option, given_hardware
from lwsctl.cli.options import cluster_options, namespace_options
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
from lwsctl.cli.source import dump_option, open_source
from lwsctl.cli.targets import GANG_OR_WORKLOAD
from lwsctl.cli.watching import keep_showing
from lwsctl.inputs.targets import TargetName
from lwsctl.kube.client import Client
from lwsctl.kube.types.meta import join_key
from lwsctl.pods.verdict import Severity
from lwsctl.reports.names import known_target
from lwsctl.reports.selection import Selection
from lwsctl.reports.snapshot import Snapshot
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
@click.argument("target", metavar="[WORKLOAD]", required=False, type=GANG_OR_WORKLOAD)
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
@dump_option
@output_option("wide", "name")
@accelerator_option
@namespace_options
@cluster_options
def command(target: TargetName | None, watch: bool, filenames: tuple[str, ...], output: str | None) -> None:
    """Show each workload that has an accelerator or opted in, worst first. Exits with 3 if one is failing.

    One whose pods have no peers is shown only if it has had an incident, or if you name it.
    """
    source, accelerators = open_source(filenames), given_hardware().accelerators
    snapshot = source.gangs(target and known_target(source, target))

    def rows_of(current: Snapshot) -> list[WorkloadStatus]:
        rows = statuses(current, REAL_CLOCK.now(), accelerators)
        return [row for row in rows if source.namespace in (None, row.namespace)]

    def look(current: Snapshot) -> tuple[Result, object]:
        rows = rows_of(current)
        return _result(rows, source.namespace), [msgspec.structs.replace(row, summary="") for row in rows]

    rows = rows_of(snapshot)
    if not filenames:
        warn([*snapshot.warnings(), *history_notes(snapshot, REAL_CLOCK.now())])
    if watch and isinstance(source.origin, Client):
        keep_showing(source.origin, snapshot, look, output)
        return
    show(_result(rows, source.namespace), output)
    exit_with_problems_if(any(row.severity is Severity.FAILING for row in rows))


def _result(rows: Sequence[WorkloadStatus], namespace: str | None) -> Result:
    def lines() -> list[str]:
        shown = [name for name in _COLUMNS if name != "NAMESPACE" or namespace is None]
        cells = [[_COLUMNS[name](row) for name in shown] for row in rows]
        colours = [SEVERITY_COLOURS[row.severity] for row in rows]
        return table(shown, cells, colours, notes=[[_roles(row), row.summary] for row in rows])

    names = [row.workload if namespace else join_key(row.namespace, row.workload) for row in rows]
    return listed(rows, lines, f"No workloads found{Selection(namespace).where}.", names)


def _roles(row: WorkloadStatus) -> str:
    return ", ".join(f"{role.name} {role.ready}/{role.desired}" for role in row.roles)
