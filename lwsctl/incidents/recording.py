"""One incident while its evidence comes in, and the report that it comes to. It is pure, and not thread-safe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import msgspec

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS
from lwsctl.incidents.evidence import LogEvidence
from lwsctl.incidents.failures import MemberFailure, failures_of
from lwsctl.incidents.logs.culprit import LogVerdict, RankEvidence, judge
from lwsctl.incidents.logs.excerpt import fit_to_keep, stored_size
from lwsctl.incidents.logs.signatures import Role
from lwsctl.incidents.model import KEPT_NODES, KEPT_TIMES, MAX_BYTES, Culprit, MemberReport, WholeReport
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import TAKEN_AWAY, Cause, general_hint
from lwsctl.workloads.model import Gang

_CULPRIT_LOG_BYTES = 24 * 1024
_MEMBER_LOG_BYTES = 6 * 1024
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_SPEAKS_FOR_ITSELF = TAKEN_AWAY | {Cause.OOM_KILLED, Cause.START_ERROR}


@dataclass
class MemberRecord:
    """Follows the one run of a member's container that the incident is about. `wanted` means a read is due."""

    rank: int
    pod: Pod
    container: str
    run: int
    failure: MemberFailure | None = None
    seen_dying: float | None = None
    stopped: bool = False
    gone: bool = False
    log: LogEvidence | None = None
    wanted: bool = True
    reading: bool = False

    @property
    def is_previous(self) -> bool:
        """Whether the run has become the kubelet's `previous` one."""
        statuses = self.pod.status.init_container_statuses + self.pod.status.container_statuses
        return any(each.name == self.container and each.restart_count > self.run for each in statuses)

    @property
    def exit_code(self) -> int | None:
        return self.failure.exit_code if self.failure else None

    @property
    def busy(self) -> bool:
        return self.wanted or self.reading

    @property
    def evidence(self) -> LogEvidence:
        """The termination message stands in for a log that says nothing."""
        unread = "the pod was gone before it could be read" if self.gone and not self.reading else "not read yet"
        log = self.log or LogEvidence(missing=unread)
        if self.failure and self.failure.container and self.failure.message:
            return max(log, LogEvidence.of(self.failure.message), key=lambda each: each.worth)
        return log


class Recording:
    def __init__(self, gang: Gang, rank: int, first: MemberFailure, now: datetime, opened: float) -> None:
        self.gang = gang
        self.first_rank = rank
        self.first = first
        self.opened = opened
        self.members = {rank: _following(rank, pod) for rank, pod in gang.pods.items()}
        self._by_uid = {each.pod.metadata.uid: each for each in self.members.values()}
        self.stored: WholeReport | None = None
        self._verdict: LogVerdict | None = None
        self._take(self.members[rank], first, opened)
        later_moment = math.nextafter(opened, math.inf)
        for member in self.members.values():
            self._update(member, member.pod, now, later_moment, gone=False)
            member.wanted = bool(member.pod.status.container_statuses or member.failure)

    def observe(self, pod: Pod, now: datetime, moment: float, *, gone: bool = False) -> MemberRecord | None:
        """Takes in a pod's new state. Returns its record if it is a member."""
        if member := self._by_uid.get(pod.metadata.uid):
            self._update(member, pod, now, moment, gone=gone)
        return member

    def _update(self, member: MemberRecord, pod: Pod, now: datetime, moment: float, *, gone: bool) -> None:
        was_previous, member.pod, member.gone = member.is_previous, pod, gone
        if member.failure is None or member.failure.container is None:
            alive_then = (each for each in failures_of(pod, now) if each.at >= self.first.at and each.container)
            if failure := next(alive_then, None):
                cause = member.failure.cause if member.failure else failure.cause
                self._take(member, replace(failure, cause=cause), moment)
        # It may have restarted before the first read arrived, which then saw the next run.
        if (
            member.is_previous
            and not was_previous
            and (member.log is None or not (member.log.scan and member.log.scan.clues))
        ):
            member.wanted = True
        member.wanted &= not gone

    def _take(self, member: MemberRecord, failure: MemberFailure, moment: float) -> None:
        member.failure, member.wanted = failure, True
        member.seen_dying = moment if member.seen_dying is None else member.seen_dying
        member.stopped = member.pod.metadata.terminating and failure.identity != self.first.identity
        if failure.container:
            member.container, member.run = failure.container, failure.run

    @property
    def is_complete(self) -> bool:
        """Whether nothing more can be learnt."""
        return all(
            not each.busy and (each.gone or (each.failure and each.failure.container)) for each in self.members.values()
        )

    @property
    def is_decided(self) -> bool:
        """Whether waiting for more logs could not change the culprit."""
        first = self.members[self.first_rank]
        if self.first.cause in _SPEAKS_FOR_ITSELF:
            return self.first.container is None or not first.busy
        if first.busy and first.log is None:
            return False
        scan = first.evidence.scan
        all_read = not any(each.busy for each in self.members.values())
        return (all_read or (scan is not None and Role.LOCAL in scan.clues)) and self._judge().certain

    def report(self, *, with_logs: bool) -> WholeReport:
        """As a first occurrence. The first call settles the culprit, so that an incident never changes its name."""
        verdict = self._verdict = self._verdict or self._judge()
        culprit = self.members.get(verdict.rank) if verdict.rank is not None else None
        cause = (culprit.failure if culprit and culprit.failure and not culprit.stopped else self.first).cause
        line = fit_to_keep(verdict.line) if verdict.line and (with_logs or self.first.container is None) else None
        report = msgspec.structs.replace(
            report_from_status(self.gang, self.first_rank, self.first),
            cause=cause.value,
            signature=verdict.signature,
            culprit=_culprit(culprit, line) if culprit else None,
            hint=verdict.hint if verdict.signature or cause is Cause.EXITED_WITH_ERROR else general_hint(cause),
        )
        order = sorted(
            self.members.values(), key=lambda each: (each is not culprit, each.rank != self.first_rank, each.rank)
        )
        return _with_members(report, order, with_logs=with_logs)

    def _judge(self) -> LogVerdict:
        if self.first.cause in _SPEAKS_FOR_ITSELF:
            scan = self.members[self.first_rank].evidence.scan
            line = self.first.message or (scan.last_line if scan else None)
            return LogVerdict(True, None, self.first_rank, line, certain=True)
        found = judge([_as_rank(each) for each in self.members.values()])
        if not found.failed:  # it exited with 0, which only a pod that should run for ever gets restarted for
            scan = self.members[self.first_rank].evidence.scan
            return LogVerdict(True, None, self.first_rank, scan.last_line if scan else None)
        return found


def report_from_status(gang: Gang, rank: int, first: MemberFailure) -> WholeReport:
    """The record of a failure as far as the pods show it, before any log is read. The first to fail is the culprit."""
    pod = gang.pods[rank]
    nodes = {member.spec.node_name for member in gang.pods.values() if member.spec.node_name}
    return WholeReport(
        str(gang.workload),
        gang.name,
        gang.revision_of(pod),
        first_seen=first.at,
        last_seen=first.at,
        cause=first.cause.value,
        culprit=_culprit(MemberRecord(rank, pod, first.container or "", first.run, first), None),
        hint=general_hint(first.cause),
        recent=(first.at,),
        incarnation=gang.owner.uid,
        first_failure=first.identity,
        nodes=tuple(sorted(nodes)[:KEPT_NODES]),
        lineage=gang.lineage,
        born=gang.born if gang.lineage else None,
    )


def _following(rank: int, pod: Pod) -> MemberRecord:
    """Until a container dies, it is the one that holds the accelerators whose log matters."""
    names = [each.name for each in pod.spec.containers if any(map(KNOWN_ACCELERATORS.includes, each.resources.limits))]
    names += filter(None, [pod.metadata.annotations.get(_DEFAULT_CONTAINER)])
    container = next(iter([*names, *(each.name for each in pod.spec.containers)]), "")
    run = next((each.restart_count for each in pod.status.container_statuses if each.name == container), 0)
    return MemberRecord(rank, pod, container, run)


def _as_rank(member: MemberRecord) -> RankEvidence:
    pod = member.pod
    hosts = tuple(filter(None, (pod.metadata.name, pod.status.pod_ip)))
    exit_code = None if member.stopped else member.exit_code or None
    return RankEvidence(member.rank, member.evidence.scan, exit_code, hosts, member.seen_dying)


def _culprit(member: MemberRecord, line: str | None) -> Culprit:
    meta = member.pod.metadata
    return Culprit(
        member.rank, meta.name, meta.uid, member.pod.spec.node_name or None, member.container, member.exit_code, line
    )


def _with_members(report: WholeReport, order: Sequence[MemberRecord], *, with_logs: bool) -> WholeReport:
    """The first member gets the room that it needs. Then as many as fit are listed, and they share what is left."""
    room = MAX_BYTES - stored_size(report) - KEPT_TIMES * stored_size(report.last_seen) - _CULPRIT_LOG_BYTES
    listed = []
    for member in order:
        evidence, pod = member.evidence, member.pod
        missing = evidence.missing if with_logs else "log text is not kept"
        bare = MemberReport(
            member.rank,
            pod.metadata.name,
            pod.spec.node_name or None,
            member.exit_code,
            None,
            missing,
        )
        if (needed := stored_size(msgspec.structs.replace(bare, log=""))) > room:
            break
        room -= needed
        listed.append((bare, evidence.excerpt if with_logs else None))
    share = min(_MEMBER_LOG_BYTES, room // max(1, len(listed) - 1))
    members = tuple(
        msgspec.structs.replace(bare, log=excerpt.within(share if position else _CULPRIT_LOG_BYTES))
        if excerpt
        else bare
        for position, (bare, excerpt) in enumerate(listed)
    )
    return msgspec.structs.replace(report, members=members, members_left_out=len(order) - len(members))
