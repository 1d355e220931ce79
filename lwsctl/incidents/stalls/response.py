"""What is done about a gang that is found stalled: the Incident, the stacks, and the restart."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from lwsctl.errors import LwsctlError
from lwsctl.gangs.confirmation import live_finder
from lwsctl.gangs.restart import delete_all, deletions_for
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.history import past_of
from lwsctl.incidents.log_wishes import allows_logs
from lwsctl.incidents.logs.excerpt import lines_to_keep
from lwsctl.incidents.logs.ranks import RankEvidence
from lwsctl.incidents.logs.signatures import HINTS, Signature
from lwsctl.incidents.logs.verdict import LogVerdict, with_evidence
from lwsctl.incidents.members import MemberRecord, following
from lwsctl.incidents.metrics import count_incident
from lwsctl.incidents.model import Culprit, EvidenceBlock, Incident, WholeReport, by_workload
from lwsctl.incidents.recorder import ReadLog
from lwsctl.incidents.recording import first_report, with_members
from lwsctl.incidents.stalls.gathering import add_collectors, read_collectors
from lwsctl.incidents.stalls.restarts import awaits_service, is_stalled_in, was_restarted, why_not_now
from lwsctl.incidents.stalls.stacks import StackVerdict
from lwsctl.kube.client import Client
from lwsctl.pods.verdict import Cause
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.runtime.events import Note, Recorder
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang
from lwsctl.workloads.owner import Restartable
from lwsctl.workloads.registry import owner_named

_STACKS_SECONDS = 30.0
_LINES = 200
_MOST_LOGS = 64


@dataclass(frozen=True)
class StallOptions:
    """With a `collector_image`, the stacks are collected before a restart."""

    accelerators: Accelerators
    keep_logs: bool = True
    collector_image: str | None = None


class StallResponse:
    """Calls for one gang must not overlap."""

    def __init__(
        self,
        client: Client,
        archive: Archive,
        recorder: Recorder,
        read_log: ReadLog,
        options: StallOptions,
        clock: Clock,
    ) -> None:
        self._client, self._archive, self._recorder = client, archive, recorder
        self._read_log, self._options, self._clock = read_log, options, clock
        self._turn = threading.Lock()

    def serves(self, gang: Gang) -> None:
        for incident in filter(awaits_service, past_of(gang, self._archive.lister)):
            self._archive.end_outage(incident, self._clock.now())
            self._recorder.record(Note(gang.workload_reference, "Normal", "Serving", f"gang {gang.name} serves again"))

    def record_stall(self, gang: Gang, quiet_seconds: float) -> None:
        """Unless it is on record, or the server shows that the gang has moved on."""
        if self._own(gang) or not self._is_as_cached(gang, live_finder(self._client)):
            return
        report = self._report(gang, quiet_seconds)
        if self._archive.store(gang.workload_reference, report):
            count_incident(gang.namespace, report)
        message = f"gang {gang.name} has made no progress for {quiet_seconds:.0f} s"
        self._recorder.record(Note(gang.workload_reference, "Warning", Cause.STALLED, message, essential=True))

    def restart_if_allowed(self, gang: Gang) -> ConfigWarning | None:
        """For a gang whose stall is on record. Returns why it is not restarted, or why its stacks are missing."""
        with self._turn:
            if (own := self._own(gang)) is None:
                return None
            is_first_try = not was_restarted(own)
            if is_first_try:
                now = self._clock.now()
                if why := self._why_not_restarted(gang, now):
                    return ConfigWarning("NotRestarted", f"stalled gang {gang.name} is not restarted, since {why}")
                # Stored first, so that a successor neither restarts a second gang nor counts this one twice.
                self._archive.amend(own, {"restarts": [*own.report.restarts[-9:], now], "awaitsService": True})
        warning = self._collect_stacks(gang) if is_first_try else None
        live = live_finder(self._client)
        if self._is_as_cached(gang, live):
            delete_all(self._client, deletions_for(gang, live.objects))
            message = f"restarted stalled gang {gang.name}"
            self._recorder.record(Note(gang.workload_reference, "Warning", "Restarted", message, essential=True))
        return warning

    def _why_not_restarted(self, gang: Gang, now: datetime) -> str | None:
        if not isinstance(owner_named(gang.workload_name.kind), Restartable):
            return f"lwsctl cannot restart a {gang.workload_name.kind}"
        recorded = self._archive.lister.by_index(by_workload, gang.workload_key)
        of_workload = [incident for incident in recorded if incident.is_of(gang.workload_reference.uid)]
        return why_not_now(past_of(gang, self._archive.lister), of_workload, now)

    def _own(self, gang: Gang) -> Incident | None:
        return next(
            (incident for incident in past_of(gang, self._archive.lister) if is_stalled_in(incident, gang)), None
        )

    def _is_as_cached(self, gang: Gang, live: GangFinder) -> bool:
        now = live.find(gang.namespace, gang.name)
        return now is not None and now.has_served and _uids(now) == _uids(gang)

    def _report(self, gang: Gang, quiet_seconds: float) -> WholeReport:
        now, accelerators = self._clock.now().replace(microsecond=0), self._options.accelerators
        members = [following(rank, pod, accelerators) for rank, pod in gang.pods.items()]
        with_logs = self._options.keep_logs and allows_logs(gang)
        identity = f"{gang.pods[0].metadata.uid}/stall/{now.timestamp():.0f}"
        report = msgspec.structs.replace(
            first_report(gang, gang.revision, Cause.STALLED, now, identity),
            hint=HINTS[Signature.STALLED],
            accelerators=sum(accelerators.held_by(pod.spec) for pod in gang.pods.values()),
            down_since=now - timedelta(seconds=round(quiet_seconds)),
            evidence=self._how_logs_end(members[:_MOST_LOGS]) if with_logs else (),
        )
        return with_members(report, members, with_logs=with_logs)

    def _how_logs_end(self, members: Sequence[MemberRecord]) -> tuple[EvidenceBlock, ...]:
        def read(member: MemberRecord) -> RankEvidence:
            member.log = self._read_log(member.pod, member.container, False, _LINES)
            return RankEvidence(member.rank, member.log.scan, hangs=True)

        with ThreadPoolExecutor(16) as pool:
            found = with_evidence(LogVerdict(True), list(pool.map(read, members)))
        return tuple(EvidenceBlock(rank_lines.rank, lines_to_keep(rank_lines.lines)) for rank_lines in found.evidence)

    def _collect_stacks(self, gang: Gang) -> ConfigWarning | None:
        if (image := self._options.collector_image) is None:
            return None
        try:
            name = add_collectors(self._client, gang, image, self._options.accelerators)
            verdict, unread = read_collectors(self._client, gang, name, _STACKS_SECONDS)
            if len(unread) == len(gang.pods) and verdict.rank is None:
                raise LwsctlError(unread[min(unread)])
            self._keep(gang, verdict)
        except LwsctlError as error:
            return ConfigWarning("NoStacks", f"the stacks of gang {gang.name} were not collected: {error}")
        return None

    def _keep(self, gang: Gang, verdict: StackVerdict) -> None:
        """The Incident of a named rank is that rank's and that node's, so the stall moves to it."""
        if (own := self._own(gang)) is None:
            return
        with_logs = self._options.keep_logs and allows_logs(gang)
        self._archive.amend(own, {"stacks": lines_to_keep(verdict.groups) if with_logs else None})
        if verdict.rank is None or (before := self._archive.read_whole(own)) is None:
            return
        pod, at = gang.pods[verdict.rank], before.last_seen
        line = verdict.why if with_logs else None
        culprit = Culprit(verdict.rank, pod.metadata.name, pod.metadata.uid, pod.spec.node_name, line=line)
        named = msgspec.structs.replace(
            before,
            culprit=culprit,
            count=1,
            first_seen=at,
            recent=(at,),
            down_seconds=0,
            outages=(),
            restarts=before.restarts[-1:],
        )
        self._archive.store(gang.workload_reference, named)
        self._archive.retract(gang.workload_reference, before, unless=named)


def _uids(gang: Gang) -> list[str]:
    return [pod.metadata.uid for pod in gang.pods.values()]
