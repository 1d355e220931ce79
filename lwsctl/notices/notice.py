"""What is worth telling, worked out from stored state. It is pure."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from lwsctl.incidents.model import Incident, Report
from lwsctl.incidents.suspects import Suspect
from lwsctl.inputs.times import later, timestamp
from lwsctl.kube.types.meta import Json
from lwsctl.pods.verdict import Cause
from lwsctl.rollouts.view import RolloutView
from lwsctl.wording import brief, some_of

_QUIET_SECONDS = 3600
# A gang that is back in seconds must still outlast Alertmanager's group_wait.
_LEAST_ALERT_SECONDS = 120
# Kubernetes marks a silent node within 55 s.
_NODE_NOTICED_SECONDS = 65
# In Slack and Google Chat, < before these starts a mention or a link.
_MARKUP = re.compile(r"<(?=[!@#]|\w+:|users/)")


class NoticeKind(StrEnum):
    INCIDENT = "Incident"
    RESTART_LOOP = "RestartLoop"
    ROLLOUT_FAILED = "RolloutFailed"
    ROLLOUT_WAITING = "RolloutWaiting"
    GUARD_REMOVED = "GuardRemoved"
    SUSPECT = "Suspect"
    TEST = "Test"


@dataclass(frozen=True)
class Notice:
    """It is told once for each `subject`. While it `lasts`, its alert fires."""

    kind: NoticeKind
    subject: str
    summary: str
    command: str
    namespace: str | None = None
    workload: str | None = None
    cause: str | None = None
    rank: int | None = None
    node: str | None = None
    id: str | None = None
    line: str | None = None
    lasts: bool = True
    began: datetime | None = None

    @property
    def key(self) -> str:
        return hashlib.sha256(f"{self.kind} {self.subject}".encode()).hexdigest()[:10]

    @property
    def text(self) -> str:
        line = f"\n```{as_text(self.line)}```" if self.line else ""
        return f"{as_text(self.summary)}{line}\nNext: `{self.command}`"

    def as_json(self) -> Json:
        fields = ("kind", "namespace", "workload", "cause", "rank", "node", "id")
        return {"text": self.text} | {name: getattr(self, name) for name in fields}


def as_text(text: str) -> str:
    """So that a chat shows it, and does not obey it."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return _MARKUP.sub("< ", brief(printable, 700)).replace("`", "'")


def is_settled(incident: Incident, now: datetime) -> bool:
    """Whether its verdict can no longer turn out to be a lost node, which has a notice of its own."""
    report = incident.report
    return not (report.shows_only_victims and now < later(_start_of_its_run(report), _NODE_NOTICED_SECONDS))


def _start_of_its_run(report: Report) -> datetime:
    """Of repeats that have had no quiet hour between them."""
    began = report.last_seen
    for moment in reversed(report.recent):
        began = moment if began < later(moment, _QUIET_SECONDS) else began
    return began


def is_of_a_lost_node(incident: Incident) -> bool:
    """Those that an earlier release stored have no size, and have been told one by one."""
    report = incident.report
    return report.cause == Cause.NODE_LOST and report.size > 0 and report.culprit is not None


def of_lost_nodes(incidents: Iterable[Incident], silent: Container[str], now: datetime) -> Iterator[Notice]:
    """One for each node, whatever ran on it. A second loss is news only an hour after the first."""
    by_node: defaultdict[str, list[Incident]] = defaultdict(list)
    for incident in sorted(incidents, key=lambda incident: (incident.report.first_seen, incident.id)):
        report = incident.report
        if (
            report.culprit
            and report.culprit.node
            and (report.down_since or now < later(report.last_seen, _QUIET_SECONDS))
        ):
            by_node[report.culprit.node].append(incident)
    for node, hit in by_node.items():
        gangs = some_of([f"{incident.metadata.namespace}/{incident.report.gang}" for incident in hit])
        notice = _about(hit[0], NoticeKind.INCIDENT, f"node {node}", "")
        notice = replace(notice, summary=f"node {node} was lost, and with it {gangs}", line=None)
        if node in silent:
            summary = f"{notice.summary}. Fence it once the machine is known to be off"
            notice = replace(notice, summary=summary, command=f"lwsctl node fence {node}")
        yield replace(notice, lasts=any(_lasts(incident, now) for incident in hit))


def _lasts(incident: Incident, now: datetime) -> bool:
    return incident.report.down_since is not None or now < later(incident.report.last_seen, _LEAST_ALERT_SECONDS)


def of_incidents(incidents: Iterable[Incident], since: datetime, now: datetime) -> Iterator[Notice]:
    """A repeat is news only after an hour without one. Nothing from before `since` is."""
    for incident in incidents:
        report, began = incident.report, _start_of_its_run(incident.report)
        if report.last_seen >= since and now < later(report.last_seen, 24 * _QUIET_SECONDS):
            is_cut_short = report.count > len(report.recent) and report.recent[:1] == (began,)
            subject = f"{incident.id} {'' if is_cut_short else timestamp(began)}"
            yield replace(_about(incident, NoticeKind.INCIDENT, subject, report.headline), lasts=_lasts(incident, now))


def of_restart_loops(latest: Iterable[Incident]) -> Iterator[Notice]:
    for incident in latest:
        report = incident.report
        subject = f"{incident.workload_uid} {report.slot}"
        yield _about(incident, NoticeKind.RESTART_LOOP, subject, f"it keeps failing; last, {report.headline}")


def _about(incident: Incident, kind: NoticeKind, subject: str, words: str) -> Notice:
    report, culprit, namespace = incident.report, incident.report.culprit, incident.metadata.namespace
    return Notice(
        kind,
        subject,
        f"{report.workload} in {namespace}, gang {report.gang}: {words}",
        f"lwsctl incident {incident.id} -n {namespace}",
        namespace,
        report.workload,
        report.name,
        culprit.rank if culprit else None,
        culprit.node if culprit else None,
        incident.id,
        culprit.line if culprit else None,
        began=report.down_since or report.last_seen,
    )


def of_rollouts(rollouts: Iterable[RolloutView]) -> Iterator[Notice]:
    for rollout in rollouts:
        meta, failure = rollout.metadata, rollout.failure
        if failure:
            attempt = "" if rollout.is_service else f" {rollout.attempt}"
            notice = _of_rollout(
                rollout, NoticeKind.ROLLOUT_FAILED, f"{meta.uid} {failure.revision}{attempt}", "status"
            )
            yield replace(notice, cause=failure.name, rank=failure.rank)
        elif rollout.awaits_approval:
            yield _of_rollout(rollout, NoticeKind.ROLLOUT_WAITING, f"{meta.uid} {rollout.update_revision}", "resume")


def of_lost_guards(rollouts: Iterable[RolloutView]) -> Iterator[Notice]:
    for rollout in rollouts:
        subject = f"{rollout.metadata.uid} {rollout.metadata.generation}"
        yield _of_rollout(rollout, NoticeKind.GUARD_REMOVED, subject, "status")


def _of_rollout(rollout: RolloutView, kind: NoticeKind, subject: str, verb: str) -> Notice:
    namespace = rollout.metadata.namespace
    return Notice(
        kind,
        subject,
        summary=f"{rollout.target} in {namespace}: {rollout.message}",
        command=f"lwsctl rollout {verb} {rollout.name} -n {namespace}",
        namespace=namespace,
        workload=str(rollout.target),
    )


def of_suspects(suspects: Iterable[Suspect]) -> Iterator[Notice]:
    """An autoscaler's nodes fall silent all day, so that is news only through the gangs that it hits."""
    for suspect in (suspect for suspect in suspects if not suspect.silent):
        words = f"node {suspect.name} is a suspect: {'; '.join(suspect.reasons)}"
        yield Notice(NoticeKind.SUSPECT, suspect.name, words, "lwsctl node suspects", node=suspect.name)


TEST_NOTICE = Notice(
    NoticeKind.TEST, "test", "This is a test of lwsctl's notices. Nothing is wrong.", "lwsctl status -A"
)
