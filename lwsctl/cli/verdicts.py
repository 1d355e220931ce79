"""Verdicts as text."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from lwsctl.cli.output import SEVERITY_COLOURS, coloured, folded, table
from lwsctl.cli.text import printable
from lwsctl.incidents.logs.shapes import exception_type
from lwsctl.inputs.text import natural_order
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.status import MILESTONES, status_of
from lwsctl.pods.verdict import Severity, Verdict
from lwsctl.reports.gang_verdicts import GangVerdict
from lwsctl.reports.survey import Survey
from lwsctl.wording import counted, some_of, span


def survey_text(found: Survey, now: datetime, *, wide: bool = False, with_namespace: bool = False) -> str:
    """A row for each cause, or with `wide` for each pod. Pods with nothing wrong are only counted."""
    rows: dict[object, list[Verdict]] = {}
    for number, verdict in enumerate(found.verdicts):
        if verdict.severity != Severity.OK:
            rows.setdefault(number if wide else _trouble_of(verdict), []).append(verdict)
    lines = _gang_lines([gang for gang in found.gangs if gang.own and not gang.is_over], with_namespace)
    if rows:
        groups = list(rows.values())
        header = ("CAUSE", "PODS", "NODES", "FOR", "SUMMARY")
        cells = [_row(group, now, with_namespace) for group in groups]
        hints = [_notes(group[0]) for group in groups]
        lines += [*table(header, cells, [SEVERITY_COLOURS[group[0].severity] for group in groups], notes=hints), ""]
    lines += _gang_lines([gang for gang in found.gangs if gang.own and gang.is_over], with_namespace)
    tally = Counter(
        verdict.cause.lower() if verdict.severity == Severity.OK else verdict.severity for verdict in found.verdicts
    )
    lines.append(f"{counted(len(found.verdicts), 'pod')}: " + ", ".join(f"{n} {what}" for what, n in tally.items()))
    if found.earlier:
        earlier = [
            (
                failures.node,
                failures.count,
                ", ".join(f"{cause} x{n}" for cause, n in failures.causes.items()),
                some_of(failures.pods),
            )
            for failures in found.earlier
        ]
        lines += ["", "Recent failures of earlier pods:", *table(("NODE", "FAILURES", "CAUSES", "PODS"), earlier)]
    return "\n".join(lines).removesuffix(": ")


def _trouble_of(verdict: Verdict) -> tuple[object, ...]:
    """Pods share a row if this is equal. A culprit and its victims end alike, and differ in their logs."""
    error = verdict.signature or exception_type(verdict.line or "")
    return verdict.cause, verdict.resources, verdict.severity, error


def _notes(verdict: Verdict) -> list[str]:
    block = [f"| {line}" for line in verdict.lines] if len(verdict.lines) > 1 else []
    return [*block, f"-> {verdict.hint}"] if verdict.hint else block


def _gang_lines(gangs: Sequence[GangVerdict], with_namespace: bool) -> list[str]:
    alike: dict[tuple[object, ...], list[GangVerdict]] = {}
    for gang in gangs:
        alike.setdefault((gang.cause, gang.severity, gang.summary), []).append(gang)
    lines = []
    for first, *others in alike.values():
        names = some_of(
            [f"{verdict.namespace}/{verdict.gang}" if with_namespace else verdict.gang for verdict in (first, *others)]
        )
        lines.append(f"{coloured(first.name, SEVERITY_COLOURS[first.severity])}  gang {printable(names)}")
        lines += folded(first.summary, "  ") + (folded(first.hint, "  -> ") if first.hint else [])
    return [*lines, ""] if lines else []


def _row(group: list[Verdict], now: datetime, with_namespace: bool) -> tuple[object, ...]:
    names = sorted(
        (f"{verdict.namespace}/{verdict.pod}" if with_namespace else verdict.pod for verdict in group),
        key=natural_order,
    )
    nodes = sorted({verdict.node for verdict in group if verdict.node}, key=natural_order)
    since = min((verdict.since for verdict in group if verdict.since), default=None)
    others = len({verdict.summary for verdict in group}) - 1
    summary = group[0].summary + (f" ({others} more in -o wide)" if others else "")
    return (
        group[0].cause,
        some_of(names),
        some_of(nodes, 2),
        span((now - since).total_seconds()) if since else "",
        summary,
    )


def milestone_marks(pod: Pod) -> list[str]:
    """Whether it is scheduled, initialized and ready."""
    status = status_of(pod)
    return ["yes" if getattr(status, name) else "-" for name in MILESTONES]
