"""Notices a gang's first failure, has its members' logs read before they vanish, and writes the Incident."""

import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from lwsctl.incidents.allowance import Allowance
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.evidence import LogEvidence
from lwsctl.incidents.failures import (
    LastIncident,
    MemberFailure,
    failures_beside_replacements,
    failures_of,
    first_new_failure,
    removal_of,
)
from lwsctl.incidents.history import crashes_among
from lwsctl.incidents.log_wishes import allows_logs
from lwsctl.incidents.members import MemberRecord
from lwsctl.incidents.metrics import count_incident
from lwsctl.incidents.model import Report, by_gang_key, latest_of
from lwsctl.incidents.recording import Recording
from lwsctl.incidents.scope import EVERY_ACCELERATOR, RecordScope
from lwsctl.incidents.watch_memory import WatchMemory
from lwsctl.kube.types.meta import split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import Cause
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.store import Lister
from lwsctl.runtime.workqueue import WorkQueue
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang

# Victims of a silent death take two to four seconds to say so.
_SETTLE_SECONDS = 5.0
# A hung culprit speaks only when it is stopped, which takes the default grace period of 30 s.
_CLOSE_SECONDS = 45.0
_GIVE_UP_SECONDS = 600.0
_HEAD_START_SECONDS = 0.5
# In a mass failure, reads queue up. Recovery waits for the verdict, so that does not wait for them for long.
_QUEUED_SECONDS = 20.0
# Eight local ranks print a traceback each, and a shutdown may add thousands of lines. A read keeps the last MiB.
_LINES = 10_000
# When many gangs fail at once, their victims' logs would crowd out the culprits', which are gone in two seconds.
_GANGS_IN_A_STORM = 8
_SKIMMED_LINES = 200

ReadLog = Callable[[Pod, str, bool, int], LogEvidence]
"""From a pod, a container, whether to read its previous run, and a number of lines."""


@dataclass(frozen=True)
class RecorderQueues:
    """The log of a first failure has workers of its own, so that it never waits behind a victim's."""

    incidents: WorkQueue
    first_logs: WorkQueue
    other_logs: WorkQueue


class IncidentRecorder:
    """`on_pod` runs on the watch thread, `read` on the log workers, and `sync_incident` on the writers.

    Until `start_writing` it only keeps what it sees, as a standby must: the leader may be dead already.
    """

    def __init__(
        self,
        finder: GangFinder,
        pods: Lister[Pod],
        archive: Archive,
        recorder: Recorder,
        read_log: ReadLog,
        queues: RecorderQueues,
        *,
        keep_logs: bool = True,
        scope: RecordScope = EVERY_ACCELERATOR,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self.queues = queues
        self._finder = finder
        self._pods = pods
        self._archive = archive
        self._recorder = recorder
        self._read_log = read_log
        self._keep_logs = keep_logs
        self._scope = scope
        self.allowance = Allowance(recorder, clock)
        self._began = clock.now().replace(microsecond=0)
        self._clock = clock
        self._lock = threading.Lock()
        self._open: dict[str, list[Recording]] = {}
        self._memory = WatchMemory()
        self._writing_since = math.inf
        self.may_read_logs = True

    @property
    def is_writing(self) -> bool:
        return self._writing_since < math.inf

    def start_writing(self) -> None:
        with self._lock:
            self._writing_since = self._clock.monotonic()
            for key in self._open:
                self.queues.incidents.add(key)

    def is_deciding(self, gang: Gang) -> bool:
        """Whether a failure of this gang, or of one that it may replace, is known and about to be written."""
        with self._lock:
            soon = self._clock.monotonic() - _QUEUED_SECONDS - 1
            return any(
                (recording.gang.namespace, recording.gang.slot) == (gang.namespace, gang.slot)
                for recordings in self._open.values()
                for recording in recordings
                if recording.stored is None and recording.opened > soon
            )

    def on_pod(self, change: Change[Pod]) -> Iterable[str]:
        """Returns the keys of the gangs whose Incident may now be due."""
        pod = change.sides[-1]
        has_died = any(
            status.last_state.terminated
            for status in pod.status.container_statuses + pod.status.init_container_statuses
        )
        if (pod.ready and not has_died) or not pod.spec.node_name:
            return ()
        keys = self._finder.keys_for(pod)
        now = self._clock.now()
        known = {failure.identity for failure in failures_of(change.old, now)} if change.old and change.new else set()
        has_failed = any(failure.identity not in known for failure in failures_of(pod, now))
        was_terminating = len(change.sides) == 2 and change.sides[0].metadata.terminating
        removal = None if was_terminating else removal_of(pod)
        with self._lock:
            for key in keys:
                self._follow(key, pod, gone=change.new is None)
                if has_failed:
                    self._open_if_new(key, now, is_in_order=change.old is not None)
                if removal:
                    self._note_removal(key, removal, now)
            return [key for key in keys if key in self._open]

    def _follow(self, key: str, pod: Pod, *, gone: bool) -> None:
        for recording in self._open.get(key, ()):
            if self._clock.monotonic() - recording.opened > _CLOSE_SECONDS:
                continue
            member = recording.observe(pod, self._clock.now(), gone=gone)
            if member and member.wanted and member.failure:
                self._queue_for(recording, member).add(_read_key(key, member))

    def _open_if_new(self, key: str, now: datetime, *, is_in_order: bool) -> None:
        gang = self._finder.find(*split_key(key))
        if gang is None or not self._scope.covers(gang, self._finder.objects):
            return
        past = self._memory.of(gang, now)
        judged, removals = past.judged, past.removals
        if is_in_order:
            # The watch showed the removals first, which settles a tie between times that are whole seconds.
            removals = {moment - timedelta(microseconds=1) for moment in removals}
        else:
            judged |= failures_beside_replacements(gang, now)
        found = first_new_failure(gang, now, last=self._last_incident(key), judged=judged, removals=removals)
        past.judged = frozenset(failure.identity for _, pod in gang.ranked_pods for failure in failures_of(pod, now))
        if found and self._is_news(gang, found[1]) and self.allowance.admits(gang):
            rank, failure = found
            as_it_was = gang.as_seen_by(failure.pod_uid, failure.at)
            recording = Recording(as_it_was, rank, failure, now, self._clock.monotonic(), self._scope.accelerators)
            self._open.setdefault(key, []).append(recording)
            for member in recording.members.values():
                delay = 0 if member.rank == recording.first_rank else _HEAD_START_SECONDS
                self._queue_for(recording, member).add_after(_read_key(key, member), delay)

    def _is_news(self, gang: Gang, failure: MemberFailure) -> bool:
        """An upgrade that starts to record more does not go back to what had happened before it."""
        if gang.opted_in or failure.at >= self._began:
            return True
        reports = (incident.report for incident in self._archive.lister.list())
        return any(report.unasked and report.first_seen <= failure.at for report in reports)

    def _last_incident(self, key: str) -> LastIncident | None:
        if recordings := self._open.get(key):
            last = recordings[-1]
            return LastIncident(last.gang.attempt, last.first.identity, last.first.at)
        if (stored := self._last_stored(key)) is None:
            return None
        return LastIncident(stored.incarnation, stored.first_failure, stored.last_seen, stored.down_since is None)

    def _last_stored(self, key: str) -> Report | None:
        past = crashes_among(self._archive.lister.by_index(by_gang_key, key))
        latest = latest_of(incident for incident in past if incident.report.cause != Cause.STALLED)
        return latest.report if latest else None

    def _note_removal(self, key: str, began: datetime, now: datetime) -> None:
        gang = self._finder.outline(*split_key(key))
        if gang and gang.size > 1:
            self._memory.of(gang, now).removals.add(began)

    def _queue_for(self, recording: Recording, member: MemberRecord) -> WorkQueue:
        return self.queues.first_logs if member.rank == recording.first_rank else self.queues.other_logs

    def read(self, read_key: str) -> None:
        """Reads the log that is wanted of one member, for each recording that it is in."""
        key, _, rank = read_key.rpartition(":")
        for recording in list(self._open.get(key, ())):
            if member := recording.members.get(int(rank)):
                self._read_member(key, recording, member)
        self.queues.incidents.add(key)

    def _read_member(self, key: str, recording: Recording, member: MemberRecord) -> None:
        is_first = member.rank == recording.first_rank
        with self._lock:
            if not member.wanted:
                return
            is_storm = len(self._open) >= _GANGS_IN_A_STORM
            member.skimmed = is_storm and not is_first and recording.may_be_explained_by_the_first
            lines = _SKIMMED_LINES if member.skimmed else _LINES
            member.wanted, member.reading = False, True
            pod, container, previous = member.pod, member.container, member.runs_since > 0
            if member.runs_since > 1:
                member.reading = False
                member.log = member.log or LogEvidence(missing="it restarted twice before it could be read")
                return
        try:
            found = self._read_log(pod, container, previous, lines)
            if not previous and member.is_of_a_later_run(found):
                previous = True
                found = self._read_log(pod, container, previous, lines)
            if found.scan or found.forbidden:
                self.may_read_logs = not found.forbidden
            namesake = self._pods.get(pod.metadata.namespace, pod.metadata.name)
            is_its_own = found.scan is None or namesake is None or namesake.metadata.uid == pod.metadata.uid
            if is_its_own:
                member.take_log(found, previous=previous)
        finally:
            member.reading = False
        with self._lock:
            skimmed_in_vain = [] if recording.may_be_explained_by_the_first else recording.want_skimmed_logs_whole()
        if skimmed_in_vain or (is_first and not recording.is_decided):
            for other in (member_record for member_record in recording.members.values() if member_record.wanted):
                self._queue_for(recording, other).add(_read_key(key, other))

    def sync_incident(self, key: str) -> RequeueAfter | None:
        """Writes the gang's recordings that are due, in order, and prunes its workload's Incidents."""
        self._forget_what_is_recorded(key)
        if not self.is_writing:
            return RequeueAfter(_CLOSE_SECONDS) if key in self._open else None
        delays = []
        for recording in list(self._open.get(key, ())):
            age = self._clock.monotonic() - recording.opened
            with self._lock:
                closing = recording.is_complete or age >= _CLOSE_SECONDS
                is_queued = recording.members[recording.first_rank].wanted
                settles = _QUEUED_SECONDS if is_queued else _SETTLE_SECONDS
                is_due_again = recording.stored is not None and recording.has_another_verdict
                due = closing or is_due_again or (recording.stored is None and (age >= settles or recording.is_decided))
            if due and age < _GIVE_UP_SECONDS:
                self._write(recording)
            if closing:
                self._close(key, recording)
            elif recording.stored is None:
                return RequeueAfter(min(_SETTLE_SECONDS, settles - age))
            else:
                delays.append(_CLOSE_SECONDS - age)
        delays += filter(None, [self._archive.prune(key)])
        return RequeueAfter(min(delays)) if delays else None

    def _forget_what_is_recorded(self, key: str) -> None:
        """Of what was seen on standby: what the leader of that time has written, and what is too old to write."""
        stored = self._last_stored(key)
        for recording in list(self._open.get(key, ())):
            if recording.stored is None and recording.opened < self._writing_since:
                is_recorded = stored is not None and stored.last_seen >= recording.first.at
                if is_recorded or self._clock.monotonic() - recording.opened >= _GIVE_UP_SECONDS:
                    self._close(key, recording)

    def _close(self, key: str, recording: Recording) -> None:
        with self._lock:
            self._open[key].remove(recording)
            if not self._open[key]:
                del self._open[key]

    def _write(self, recording: Recording) -> None:
        gang = recording.gang
        with self._lock:
            report = recording.report(with_logs=self._keep_logs and allows_logs(gang))
        if report == recording.stored:
            return
        owner = gang.workload_reference
        # Members that come in late must not count a failure again after the next one has been folded in.
        latest = latest_of(self._archive.lister.by_index(by_gang_key, gang.key))
        superseded = recording.stored is not None and (
            latest is None or latest.report.first_failure != report.first_failure
        )
        if superseded:
            recording.stored = report
            return
        is_new = self._archive.store(owner, report)
        if recording.stored:
            self._archive.retract(owner, recording.stored, unless=report)
        if is_new:
            if recording.stored is None:
                count_incident(gang.namespace, report)
            self._recorder.record(Note(owner, "Warning", "Incident", f"gang {gang.name}: {report.headline}"))
        recording.stored = report


def _read_key(gang_key: str, member: MemberRecord) -> str:
    return f"{gang_key}:{member.rank}"
