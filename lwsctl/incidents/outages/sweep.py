"""Makes an Incident of a gang that stays down with no crash."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from lwsctl.gangs.admission.gate import is_gated
from lwsctl.incidents.allowance import Allowance
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.history import past_of
from lwsctl.incidents.log_wishes import allows_logs
from lwsctl.incidents.members import following
from lwsctl.incidents.metrics import count_incident
from lwsctl.incidents.model import Culprit, WholeReport
from lwsctl.incidents.recorder import ReadLog
from lwsctl.incidents.recording import first_report, with_members
from lwsctl.incidents.scope import RecordScope
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import creation_time, join_key, split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.failure_tracker import FailureTracker
from lwsctl.pods.verdict import Cause, Verdict, root_cause_first
from lwsctl.runtime.clock import Clock
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.handlers import Change
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.model import Gang, GangPhase

DOWN_AFTER_SECONDS = 300.0

_CRASHES = (Cause.EXITED_WITH_ERROR, Cause.KILLED, Cause.OOM_KILLED, Cause.CRASH_LOOP_BACK_OFF, Cause.START_ERROR)
# Compiling kernels can keep an engine quiet for a long while.
_QUIET_SECONDS = 1200
_REPLACED_WITHIN = timedelta(minutes=5)
_MOST_LOGS = 16
_MOST_LOOKS_A_SWEEP = 20
_LINES = 200


@dataclass
class _Watched:
    """A gang that is not ready. It is looked at more closely, which takes requests, from `due` on."""

    due: datetime
    has_served: bool
    failing_since: datetime | None = None


@dataclass(frozen=True)
class Means:
    """What it needs of the other controllers."""

    scope: RecordScope
    archive: Archive
    allowance: Allowance
    recorder: Recorder
    read_log: ReadLog
    keep_logs: bool
    is_held_by_the_guard: Callable[[Gang], object] = lambda _: False


class OutageSweep:
    """`on_pod` runs on the watch thread, and `sweep` on one worker."""

    def __init__(
        self, finder: GangFinder, failures: FailureTracker, means: Means, seconds: float, clock: Clock
    ) -> None:
        self._finder, self._failures, self._means = finder, failures, means
        self._seconds, self._clock = seconds, clock
        self._began = clock.now()
        self._lock = threading.Lock()
        self._served_until: dict[str, datetime] = {}
        self._watched: dict[str, _Watched] = {}

    def on_pod(self, change: Change[Pod]) -> Iterable[str]:
        """Remembers who served, since a wait for room is an outage only after that."""
        has_stopped_serving = change.old and change.old.ready and not (change.new and change.new.ready)
        if has_stopped_serving and (gang := self._finder.outline_around(change.sides[0])):
            with self._lock:
                self._served_until[join_key(gang.namespace, gang.slot)] = self._clock.now()
        return ()

    def sweep(self, unready: Iterable[Pod]) -> None:
        now, looks = self._clock.now(), 0
        keys = {key for pod in unready if not pod.finished for key in self._finder.keys_for(pod)}
        self._watched = {key: watched for key, watched in self._watched.items() if key in keys}
        for key in keys:
            if (gang := self._finder.find(*split_key(key))) is None or not self._is_unexplained(gang):
                self._watched.pop(key, None)
                continue
            watched = self._watched.setdefault(key, _Watched(later(now, self._seconds), self._has_served(gang)))
            is_failing = self._worst(gang, watched, self._failures.verdict) is not None
            watched.failing_since = (watched.failing_since or now) if is_failing else None
            since = watched.failing_since
            is_overdue = now >= later(since, self._seconds) if since else any(map(_awaits_its_node, gang.pods.values()))
            if is_overdue and now >= watched.due and looks < _MOST_LOOKS_A_SWEEP:
                looks, watched.due = looks + 1, later(now, self._seconds / 5)
                self._look_at(gang, watched)
        with self._lock:
            self._served_until = {slot: at for slot, at in self._served_until.items() if at > now - _REPLACED_WITHIN}

    def _is_unexplained(self, gang: Gang) -> bool:
        if gang.phase is not GangPhase.ACTIVE or not self._means.scope.covers(gang, self._finder.objects):
            return False
        if any(map(is_gated, gang.pods.values())) and self._means.is_held_by_the_guard(gang):
            return False
        return not any(incident.report.down_since for incident in past_of(gang, self._means.archive.lister))

    def _has_served(self, gang: Gang) -> bool:
        with self._lock:
            return join_key(gang.namespace, gang.slot) in self._served_until

    def _worst(self, gang: Gang, watched: _Watched, judge: Callable[[Pod], Verdict]) -> tuple[int, Verdict] | None:
        """The rank that keeps it down, if that is no crash, no start and no first wait for room."""
        pods = {rank: pod for rank, pod in gang.pods.items() if pod.active and not pod.ready}
        unplaced = [pod for pod in pods.values() if not pod.spec.node_name]
        is_queued = any(len(pod.spec.scheduling_gates) > is_gated(pod) for pod in unplaced)
        if is_queued or (unplaced and not watched.has_served):
            return None
        verdicts = [(rank, judge(pod)) for rank, pod in pods.items()]
        failing = [(rank, verdict) for rank, verdict in verdicts if verdict.failing or is_gated(pods[rank])]
        worst = min(failing, key=lambda pair: root_cause_first(pair[1]), default=None)
        return worst if worst and worst[1].cause not in _CRASHES else None

    def _look_at(self, gang: Gang, watched: _Watched) -> None:
        """Only its Events tell why a node has not started a pod."""
        stuck = next(filter(_awaits_its_node, gang.pods.values()), None)

        def judge(pod: Pod) -> Verdict:
            return self._failures.fresh_verdict(pod) if pod is stuck else self._failures.verdict(pod)

        if (worst := self._worst(gang, watched, judge)) is None or self._is_a_start_that_moves(gang, *worst):
            return
        means = self._means
        if not means.allowance.admits(gang):
            watched.due = later(watched.due, 12 * self._seconds)
        elif means.archive.store(gang.workload_reference, report := self._report(gang, *worst)):
            count_incident(gang.namespace, report)
            message = f"gang {gang.name}: {report.headline}"
            means.recorder.record(Note(gang.workload_reference, "Warning", "Incident", message))

    def _is_a_start_that_moves(self, gang: Gang, rank: int, verdict: Verdict) -> bool:
        if verdict.cause not in (Cause.NOT_READY, Cause.STARTING) or gang.pods[rank].has_served:
            return False
        for pod in list(gang.pods.values())[:_MOST_LOGS]:
            own = verdict.container if pod is gang.pods[rank] else None
            container = own or following(0, pod, self._means.scope.accelerators).container
            last_line = self._means.read_log(pod, container, False, 1).began
            if last_line and self._clock.now() < later(last_line, _QUIET_SECONDS):
                return True
        return False

    def _report(self, gang: Gang, rank: int, verdict: Verdict) -> WholeReport:
        means, pod, now = self._means, gang.pods[rank], self._clock.now().replace(microsecond=0)
        accelerators, with_logs = means.scope.accelerators, means.keep_logs and allows_logs(gang)
        others = (following(other, member, accelerators) for other, member in gang.pods.items() if other != rank)
        members = [following(rank, pod, accelerators), *others]
        if with_logs and pod.status.phase == "Running":
            members[0].log = means.read_log(pod, members[0].container, False, _LINES)
        # A start was under way for most of its time, and nobody saw what was before this process.
        was_starting = verdict.cause in (Cause.NOT_READY, Cause.STARTING) and not pod.has_served
        failing_since = now - timedelta(seconds=self._seconds) if was_starting else verdict.since or creation_time(pod)
        meta = pod.metadata
        report = replace(
            first_report(gang, gang.revision_of(pod), verdict.cause, now, f"{meta.uid}/down/{now.timestamp():.0f}"),
            no_crash=True,
            culprit=Culprit(rank, meta.name, meta.uid, verdict.node, verdict.container, line=verdict.summary),
            hint=verdict.hint,
            accelerators=sum(accelerators.held_by(member.spec) for member in gang.pods.values()),
            down_since=max(failing_since, self._began.replace(microsecond=0)),
        )
        return with_members(report, members, with_logs=with_logs)


def _awaits_its_node(pod: Pod) -> bool:
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    has_run = any(status.state.running or status.restart_count for status in statuses)
    return bool(pod.spec.node_name) and pod.active and not has_run
