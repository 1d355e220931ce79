"""What is worth telling, worked out from stored state. It is pure."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from lwsctl.incidents.model import Incident
from lwsctl.incidents.suspects import Suspect
from lwsctl.inputs.times import later, timestamp
from lwsctl.kube.types.meta import Json
from lwsctl.rollouts.gate.observe import target_of
from lwsctl.rollouts.guard.state import state_of
from lwsctl.rollouts.guard.subject import Subject
from lwsctl.rollouts.service.model import RollingService
from lwsctl.rollouts.state import Phase
from lwsctl.wording import brief

_QUIET_SECONDS = 3600
# A gang that is back in seconds must still outlast Alertmanager's group_wait.
_LEAST_ALERT_SECONDS = 120
# In Slack, < before these starts a mention or a link.
_MARKUP = re.compile(r"<(?=[!@#]|\w+:)")


class NoticeKind(StrEnum):
    INCIDENT = "Incident"
    RESTART_LOOP = "RestartLoop"
    ROLLOUT_FAILED = "RolloutFailed"
    ROLLOUT_WAITING = "RolloutWaiting"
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


def of_incidents(incidents: Iterable[Incident], since: datetime, now: datetime) -> Iterator[Notice]:
    """A repeat is news only after an hour without one. Nothing from before `since` is."""
    for incident in incidents:
        report = incident.report
        began = report.last_seen
        for moment in reversed(report.recent):
            began = moment if began < later(moment, _QUIET_SECONDS) else began
        if report.last_seen >= since and now < later(report.last_seen, 24 * _QUIET_SECONDS):
            is_cut_short = report.count > len(report.recent) and report.recent[:1] == (began,)
            lasts = report.down_since is not None or now < later(report.last_seen, _LEAST_ALERT_SECONDS)
            subject = f"{incident.id} {'' if is_cut_short else timestamp(began)}"
            yield replace(_about(incident, NoticeKind.INCIDENT, subject, report.headline), lasts=lasts)


def of_restart_loops(latest: Iterable[Incident]) -> Iterator[Notice]:
    for incident in latest:
        report = incident.report
        subject = f"{incident.workload_uid} {report.lineage or report.gang}"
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
    )


def of_guards(subjects: Iterable[Subject]) -> Iterator[Notice]:
    for subject in subjects:
        if (state := state_of(subject)) is None:
            continue
        meta, target, failure = subject.metadata, str(target_of(subject)), state.failure
        command, words = (
            f"lwsctl rollout status {target} -n {meta.namespace}",
            f"{target} in {meta.namespace}: {state.message}",
        )
        if failure:
            identity = f"{meta.uid} {failure.revision} {state.retry_token}"
            yield Notice(
                NoticeKind.ROLLOUT_FAILED, identity, words, command, meta.namespace, target, failure.name, failure.rank
            )
        elif state.phase is Phase.PAUSED and state.awaits_approval:
            identity = f"{meta.uid} {state.update_revision}"
            yield Notice(
                NoticeKind.ROLLOUT_WAITING,
                identity,
                words,
                command.replace("status", "resume", 1),
                meta.namespace,
                target,
            )


def of_services(services: Iterable[RollingService]) -> Iterator[Notice]:
    for service in services:
        meta, failure = service.metadata, service.status.failure
        if failure:
            target = f"rsvc/{meta.name}"
            words = f"{target} in {meta.namespace}: {service.status.message}"
            command = f"lwsctl rollout status {meta.name} -n {meta.namespace}"
            identity = f"{meta.uid} {failure.revision}"
            yield Notice(NoticeKind.ROLLOUT_FAILED, identity, words, command, meta.namespace, target, failure.cause)


def of_suspects(suspects: Iterable[Suspect]) -> Iterator[Notice]:
    for suspect in suspects:
        words = f"node {suspect.name} is a suspect: {'; '.join(suspect.reasons)}"
        yield Notice(NoticeKind.SUSPECT, suspect.name, words, "lwsctl node suspects", node=suspect.name)


TEST_NOTICE = Notice(
    NoticeKind.TEST, "test", "This is a test of lwsctl's notices. Nothing is wrong.", "lwsctl status -A"
)
