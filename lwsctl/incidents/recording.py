"""One incident while its evidence comes in, and the report that it comes to. It is pure, and not thread-safe."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import msgspec

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS, Accelerators
from lwsctl.incidents.failures import MemberFailure, failures_of
from lwsctl.incidents.launchers import judge_relayed
from lwsctl.incidents.logs.culprit import judge
from lwsctl.incidents.logs.excerpt import fit_to_keep, lines_to_keep, stored_size
from lwsctl.incidents.logs.ranks import CLOCK_SKEW_SECONDS, RankEvidence, position_of_earliest
from lwsctl.incidents.logs.shapes import exception_type
from lwsctl.incidents.logs.signals import signal_of_exit
from lwsctl.incidents.logs.signatures import OWN_FAILURES, Role
from lwsctl.incidents.logs.verdict import LogVerdict, with_evidence
from lwsctl.incidents.members import MemberRecord, following
from lwsctl.incidents.model import (
    KEPT_NODES,
    KEPT_TIMES,
    MAX_BYTES,
    NOT_KEPT,
    Culprit,
    EvidenceBlock,
    MemberReport,
    WholeReport,
)
from lwsctl.inputs.times import later
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import TAKEN_AWAY, Cause, general_hint
from lwsctl.workloads.model import Gang

_CULPRIT_LOG_BYTES = 24 * 1024
_MEMBER_LOG_BYTES = 6 * 1024
_BYTES_OF_A_REPEAT = 100
_SPEAKS_FOR_ITSELF = TAKEN_AWAY | {Cause.OOM_KILLED, Cause.START_ERROR}
_STOPPED_BY_A_PROBE = "It was told to stop while nobody was deleting it: check its liveness probe."


class Recording:
    """`first` is the failure that was heard of first, and identifies the incident.

    Nodes report in no common order, so it has no other advantage: the verdict depends only on what is known by then.
    """

    def __init__(
        self,
        gang: Gang,
        rank: int,
        first: MemberFailure,
        now: datetime,
        opened: float,
        accelerators: Accelerators = KNOWN_ACCELERATORS,
    ) -> None:
        self.gang = gang
        self.first_rank = rank
        self.first = first
        self.opened = opened
        self.stored: WholeReport | None = None
        self.members = {rank: following(rank, pod, accelerators) for rank, pod in gang.pods.items()}
        for rank_after, pod in enumerate(gang.witnesses, gang.size):
            self.members[rank_after] = following(rank_after, pod, accelerators)
        self._accelerators = accelerators
        self._held = sum(accelerators.held_by(pod.spec) for pod in gang.pods.values())
        self._by_uid = {member.pod.metadata.uid: member for member in self.members.values()}
        shown = (failure for pod in gang.pods.values() for failure in failures_of(pod, now))
        self._of_earlier_incidents = {failure.identity for failure in shown if failure.at < first.at}
        self._verdict: LogVerdict | None = None
        self.members[rank].take_failure(first, is_first=True)
        for member in self.members.values():
            self._update(member, member.pod, now, gone=False)
            member.wanted = bool(member.pod.status.container_statuses or member.failure)

    def observe(self, pod: Pod, now: datetime, *, gone: bool = False) -> MemberRecord | None:
        """Takes in a pod's new state. Returns its record if it is a member."""
        if member := self._by_uid.get(pod.metadata.uid):
            self._update(member, pod, now, gone=gone)
        return member

    def _update(self, member: MemberRecord, pod: Pod, now: datetime, *, gone: bool) -> None:
        had_restarted = member.runs_since > 0
        member.pod, member.gone = pod, gone
        if member.failure is None or member.failure.container is None:
            self._take_news(member, failures_of(pod, now))
        # It may have restarted before the first read arrived, which then saw the next run.
        has_clues = bool(member.log and member.log.scan and member.log.scan.clues)
        member.wanted |= member.runs_since > 0 and not had_restarted and not has_clues
        member.wanted &= not gone

    def _take_news(self, member: MemberRecord, failures: Sequence[MemberFailure]) -> None:
        """What took a pod away stays the cause, and its container's end adds the exit code."""
        for failure in failures:
            is_known = member.failure is not None and failure.container is None
            if is_known or failure.identity in self._of_earlier_incidents:
                continue
            if member.failure is None:
                member.take_failure(failure, is_first=False)
            else:
                taken = member.failure
                ended = replace(failure, cause=taken.cause, message=taken.message, hint=taken.hint)
                member.take_failure(ended, is_first=True)
            if failure.container:
                return

    @property
    def is_complete(self) -> bool:
        """Whether nothing more can be learnt."""
        return all(
            not member.busy and (member.gone or (member.failure and member.failure.container))
            for member in self.members.values()
        )

    @property
    def may_be_explained_by_the_first(self) -> bool:
        """Whether the first to fail has an error of its own, or its log is still to come."""
        first = self.members[self.first_rank]
        if self.first.cause in _SPEAKS_FOR_ITSELF or (first.busy and first.log is None):
            return True
        scan = first.evidence.scan
        return scan is not None and not scan.clues.keys().isdisjoint((Role.LOCAL, Role.TRACEBACK, Role.CRASHED))

    def want_skimmed_logs_whole(self) -> list[MemberRecord]:
        """Returns the members whose log is due again."""
        due = [member for member in self.members.values() if member.skimmed and not member.gone]
        for member in due:
            member.wanted, member.skimmed = True, False
        return due

    @property
    def is_decided(self) -> bool:
        """Whether waiting for more logs is unlikely to change the culprit."""
        first = self.members[self.first_rank]
        if self.first.cause in _SPEAKS_FOR_ITSELF:
            return self.first.container is None or not first.busy
        if first.busy and first.log is None:
            return False
        scan = first.evidence.scan
        all_read = not any(member.busy for member in self.members.values())
        return (all_read or (scan is not None and Role.LOCAL in scan.clues)) and self._judge().certain

    @property
    def has_another_verdict(self) -> bool:
        """Than that of the last report. One that was certain is looked at again only when the recording closes."""
        before = self._verdict
        if before is None or before.certain:
            return False
        now = self._judge()
        return (now.rank, now.signature, bool(now.line)) != (before.rank, before.signature, bool(before.line))

    def report(self, *, with_logs: bool) -> WholeReport:
        """As a first occurrence."""
        verdict = self._verdict = self._judge()
        culprit = self.members.get(verdict.rank) if verdict.rank is not None else None
        failure = (culprit.own_failure if culprit else None) or self.first
        cause = failure.cause
        # An engine may exit with 0 after a fatal error.
        if cause is Cause.CRASH_LOOP_BACK_OFF and any(_shows_an_error(rank) for rank in self._ranks()):
            cause = Cause.EXITED_WITH_ERROR
        is_of_kubernetes = failure.container is None
        line = fit_to_keep(verdict.line) if verdict.line and (with_logs or is_of_kubernetes) else None
        says_it_all = verdict.signature is None and cause in _SPEAKS_FOR_ITSELF | {Cause.CRASH_LOOP_BACK_OFF}
        report = msgspec.structs.replace(
            report_from_status(self.gang, self.first_rank, self.first),
            accelerators=self._held,
            down_since=self.first.at,
            cause=cause.value,
            signature=verdict.signature,
            exception=exception_type(verdict.line or "") if verdict.certain and not says_it_all else None,
            culprit=_culprit(culprit, line, verdict.signal) if culprit else None,
            evidence=tuple(EvidenceBlock(rank, lines_to_keep(lines)) for rank, lines in verdict.evidence if with_logs),
            hint=(failure.hint or general_hint(cause)) if says_it_all else verdict.hint,
        )
        # Where a launcher has the culprit's output, its log is the one to keep and to show.
        foremost = self.members[self.first_rank] if self.first_rank == self.gang.launcher_rank else culprit
        order = sorted(
            self.members.values(), key=lambda member: (member is not foremost, not member.failure, member.rank)
        )
        return with_members(report, order, with_logs=with_logs)

    def _judge(self) -> LogVerdict:
        ranks = self._ranks()
        found = self._judge_by_launcher() or judge(ranks)
        if member := self._explained_by_its_status(found):
            scan = member.evidence.scan
            line = (member.failure.message if member.failure else None) or (scan.last_line if scan else None)
            return with_evidence(LogVerdict(True, None, member.rank, line, certain=True), ranks)
        if found.rank is None and not any(rank.clue(role) for rank in ranks for role in OWN_FAILURES):
            return _stopped_by_no_deletion(ranks) or found
        return found

    def _judge_by_launcher(self) -> LogVerdict | None:
        launcher = self.members.get(self.gang.launcher_rank) if self.gang.launcher_rank is not None else None
        if launcher is None or (relayed := launcher.evidence.relayed) is None:
            return None
        is_a_worker_too = launcher.rank == 0
        workers = {rank: pod for rank, pod in self.gang.pods.items() if rank != launcher.rank or is_a_worker_too}
        verdict = judge_relayed(relayed, workers, self._accelerators)
        return verdict if verdict.line else None

    def _explained_by_its_status(self, of_logs: LogVerdict) -> MemberRecord | None:
        """One that was taken away, ran out of memory or could not start, unless another had clearly failed before."""
        failures = {rank: failure for rank, member in self.members.items() if (failure := member.own_failure)}
        plain = [rank for rank, failure in failures.items() if failure.cause in _SPEAKS_FOR_ITSELF]
        if not plain:
            return None
        earliest = min(failures[rank].at for rank in plain)
        rank = min(rank for rank in plain if failures[rank].at <= later(earliest, CLOCK_SKEW_SECONDS))
        rival = failures.get(of_logs.rank) if of_logs.certain and of_logs.rank is not None else None
        return None if rival and later(rival.at, CLOCK_SKEW_SECONDS) < earliest else self.members[rank]

    def _ranks(self) -> list[RankEvidence]:
        return [self.members[rank].as_rank() for rank in sorted(self.members)]


def _shows_an_error(rank: RankEvidence) -> bool:
    return rank.complains or any(map(rank.clue, (*OWN_FAILURES, Role.SUMMARY)))


def _stopped_by_no_deletion(ranks: Sequence[RankEvidence]) -> LogVerdict | None:
    """Nobody was deleting it, so what stopped it, or let it exit with 0, is a probe or its own doing."""
    ended = [rank for rank in ranks if rank.died is not None and not rank.complains]
    stopped = [rank for rank in ended if rank.was_stopped or rank.signal == "SIGTERM" or rank.exit_code == 0]
    position = position_of_earliest([rank.died for rank in stopped]) if stopped else None
    if position is None:
        return None
    rank = stopped[position]
    advice = _STOPPED_BY_A_PROBE if rank.exit_code or rank.was_stopped else ""
    last_line = rank.scan.last_line if rank.scan else None
    return with_evidence(LogVerdict(True, None, rank.rank, last_line, advice=advice), ranks)


def first_report(gang: Gang, revision: str, cause: Cause, at: datetime, identity: str) -> WholeReport:
    """What every record of a failure starts from. `identity` tells this failure from the next."""
    nodes = {pod.spec.node_name for pod in gang.pods.values() if pod.spec.node_name}
    return WholeReport(
        workload=str(gang.workload_name),
        gang=gang.name,
        revision=revision,
        first_seen=at,
        last_seen=at,
        cause=cause.value,
        recent=(at,),
        incarnation=gang.attempt,
        first_failure=identity,
        nodes=tuple(sorted(nodes)[:KEPT_NODES]),
        lineage="" if gang.keeps_its_name else gang.slot,
        born=None if gang.keeps_its_name else gang.born,
        size=gang.size,
        unasked=not gang.opted_in,
    )


def report_from_status(gang: Gang, rank: int, first: MemberFailure) -> WholeReport:
    """The record of a failure as far as the pods show it, before any log is read. The first to fail is the culprit."""
    pod = gang.pods[rank]
    return msgspec.structs.replace(
        first_report(gang, gang.revision_of(pod), first.cause, first.at, first.identity),
        culprit=_culprit(MemberRecord(rank, pod, first.container or "", first.run, first), None),
        hint=first.hint or general_hint(first.cause),
    )


def _culprit(member: MemberRecord, line: str | None, signal: str | None = None) -> Culprit:
    meta = member.pod.metadata
    return Culprit(
        member.rank,
        meta.name,
        meta.uid,
        member.pod.spec.node_name or None,
        member.container,
        member.exit_code,
        line,
        signal or signal_of_exit(member.exit_code),
    )


def with_members(report: WholeReport, order: Sequence[MemberRecord], *, with_logs: bool) -> WholeReport:
    """The first member gets the room that it needs. Then as many as fit are listed, and they share what is left."""
    room = MAX_BYTES - stored_size(report) - KEPT_TIMES * _BYTES_OF_A_REPEAT - _CULPRIT_LOG_BYTES
    listed = []
    for member in order:
        evidence, pod = member.evidence, member.pod
        missing = evidence.missing if with_logs else NOT_KEPT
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
    return msgspec.structs.replace(
        report, members=members, members_left_out=len(order) - len(members), text_dropped=not with_logs
    )
