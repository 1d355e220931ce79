"""`lwsctl gang`."""

import sys
from collections.abc import Callable

import click

from lwsctl.cli.gang_history import history, logs
from lwsctl.cli.gang_room import fit_command, restart_command
from lwsctl.cli.gang_stacks import stacks_command
from lwsctl.cli.gang_timeline import timeline_command
from lwsctl.cli.hardware import given_hardware, hardware_options
from lwsctl.cli.options import (
    chosen_namespace,
    cluster_options,
    dry_run_option,
    dry_run_suffix,
    namespace_option,
    namespace_options,
    one_namespace,
    open_client,
)
from lwsctl.cli.output import (
    SEVERITY_COLOURS,
    Result,
    age,
    coloured,
    exit_with_problems_if,
    folded,
    note,
    output_option,
    show,
    tabulated,
    warn,
)
from lwsctl.cli.targets import GANG_OR_WORKLOAD
from lwsctl.cli.text import one_line
from lwsctl.cli.watching import keep_showing
from lwsctl.errors import InputError
from lwsctl.gangs.admission.release import Releaser
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.inputs.times import timestamp
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.pods.status import MILESTONES
from lwsctl.pods.verdict import Severity
from lwsctl.reports.gangs import Overview, Rank, overviews, read_gangs
from lwsctl.reports.names import one_gang
from lwsctl.reports.snapshot import Snapshot
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.wording import counted

_COLUMNS: dict[str, Callable[[Overview], object]] = {
    "NAMESPACE": lambda gang: gang.namespace,
    "NAME": lambda gang: gang.name,
    "SIZE": lambda gang: gang.size,
    "PLACED": lambda gang: gang.placed,
    "READY": lambda gang: gang.ready,
    "COMPLETE": lambda gang: "yes" if gang.complete else "no",
    "CAUSE": lambda gang: gang.cause,
    "WORKLOAD": lambda gang: gang.workload,
    "OPTED IN": lambda gang: "yes" if gang.opted_in else "no",
    "SUMMARY": lambda gang: gang.summary,
}
_WIDE_ONLY = {"WORKLOAD", "OPTED IN", "SUMMARY"}


@click.group("gang", commands=[history, logs, fit_command, restart_command, stacks_command, timeline_command])
@namespace_options
@cluster_options
def command() -> None:
    """See gangs and their past, and let gated ones through. A gang is the pods that live and die together."""


@command.command("list")
@click.option("-w", "--watch", is_flag=True, help="Keep the list up to date until Ctrl-C.")
@output_option("wide", "name")
@hardware_options
@namespace_options
@cluster_options
def list_gangs(watch: bool, output: str | None) -> None:
    """List gangs, and what holds each one up."""
    client = open_client()
    namespace, hardware = chosen_namespace(client), given_hardware()
    snapshot = read_gangs(client, namespace)

    def look(current: Snapshot) -> tuple[Result, None]:
        found = overviews(current, hardware, REAL_CLOCK.now(), with_nics=output in ("json", "yaml"))
        hidden = {"NAMESPACE"} if namespace else set()
        return tabulated(found, output, "gang", _COLUMNS, wide_only=_WIDE_ONLY, hidden=hidden), None

    result, _ = look(snapshot)
    warn(snapshot.warnings())
    if watch:
        keep_showing(client, snapshot, look, output)
    else:
        show(result, output)


@command.command()
@click.argument("target", metavar="GANG", type=GANG_OR_WORKLOAD)
@output_option()
@hardware_options
@namespace_option
@cluster_options
def describe(target: TargetName, output: str | None) -> None:
    """Show each rank's node, addresses, milestones and verdict. Exits with 3 if one is failing."""
    client = open_client()
    namespace = one_namespace(client)
    snapshot = read_gangs(client, namespace)
    found = overviews(snapshot, given_hardware(), REAL_CLOCK.now(), with_nics=True)
    warn([*snapshot.warnings(), *snapshot.warnings({WHOLE_NODES.kind: "their NICs are not shown"})])
    by_name = {TargetName(Kind.GANG, gang.name): gang for gang in found}
    if (gang := by_name.get(target) or by_name.get(one_gang(client, namespace, target))) is None:
        raise InputError(f"{target} has only just been made; try again")
    show(Result(gang, lambda: _tree(gang)), output)
    exit_with_problems_if(gang.failing)


def _tree(gang: Overview) -> list[str]:
    state = f"{gang.placed} of {gang.size} placed, {gang.ready} ready, {'complete' if gang.complete else 'incomplete'}"
    lines = folded(f"{gang.namespace}/{gang.name} ({gang.workload}): {state}")
    for member in gang.members:
        branch, stem = ("└─", "  ") if member is gang.members[-1] else ("├─", "│ ")
        verdict = member.verdict
        cause = coloured(verdict.cause, SEVERITY_COLOURS[verdict.severity]) if verdict else "does not exist"
        lines.append(f"{branch} {one_line(f'{member.rank} {member.name}')}: {cause}")
        lines += [line for detail in _details(member) if detail for line in folded(detail, f"{stem}   ")]
    if gang.failing:
        lines += folded(f"{gang.cause}: {gang.summary}")
    if incident := gang.latest_incident:
        lines += folded(
            f"{age(incident.last_seen)} ago, {counted(incident.count, 'time')}: {incident.story}", "Latest incident: "
        )
    return lines + [line for warning in gang.warnings for line in folded(warning, "Warning: ")]


def _details(member: Rank) -> list[str]:
    if (verdict := member.verdict) is None:
        return []
    times = ((name, getattr(member, name)) for name in MILESTONES)
    return [
        f"node {member.node or '-'}, IP {member.pod_ip or '-'}",
        "NICs " + ", ".join(f"{nic.index}={nic.ip}" for nic in member.nics) if member.nics else "",
        ", ".join(f"{name} {timestamp(at)}" if at else f"not {name}" for name, at in times),
        verdict.summary if verdict.severity != Severity.OK else "",
        f"-> {verdict.hint}" if verdict.hint else "",
    ]


@command.command()
@click.argument("gang", metavar="[GANG]", required=False, type=GANG_OR_WORKLOAD)
@click.option("--all", "everything", is_flag=True, help="Every pod that carries lwsctl's gate.")
@click.option("--ungrouped", is_flag=True, help="Only lift the gate, so that the pods are placed one by one.")
@dry_run_option
@namespace_options
@cluster_options
def release(gang: TargetName | None, everything: bool, ungrouped: bool, dry_run: str | None) -> None:
    """Admit gated pods as the controller would, with your own credentials."""
    if (gang is None) != everything:
        raise click.UsageError("give a gang's NAME, or --all")
    client = open_client()
    namespace = chosen_namespace(client) if everything else one_namespace(client)
    writer = client.dry_run() if dry_run else client
    releaser = Releaser(writer, namespace, ungrouped=ungrouped, writing=dry_run != "client")
    if gang and not releaser.knows(gang):
        gang = one_gang(client, namespace, gang)
    results = []
    for result in releaser.release(gang):
        results.append(result)
        target = str(result.target) if namespace else f"{result.target} in {result.namespace}"
        for warning in result.warnings:
            note(f"Warning: {target}: {warning.message}")
        if result.pods or not result.error:
            grouped = f" as PodGroup {result.group}" if result.group else ""
            done = f"released {counted(result.pods, 'pod')}{grouped}" if result.pods else "has no gated pods"
            click.echo(one_line(f"{target} {done}{dry_run_suffix(dry_run)}"))
        if result.error:
            note(f"Error: {target} stays gated: {result.error}")
    if not results:
        note("No gated pods found.")
    sys.exit(1 if any(result.error for result in results) else 0)
