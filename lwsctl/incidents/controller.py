"""Joins the incident recorder to a Manager: its informers, watches and metrics."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from prometheus_client.core import Metric

from lwsctl.caches import Caches
from lwsctl.gangs.placement.recovery import RecoveryAdvice
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.evidence import LogEvidence, read_evidence
from lwsctl.incidents.history import LOOP_SECONDS, is_in_restart_loop, of_present_revision, past_of, times_of
from lwsctl.incidents.log_wishes import forbids_logs
from lwsctl.incidents.metrics import WorkloadCounters
from lwsctl.incidents.model import INCIDENTS, Incident, by_gang_key, by_workload, latest_of
from lwsctl.incidents.recorder import IncidentRecorder, RecorderQueues
from lwsctl.incidents.recovery import advice_from
from lwsctl.incidents.scope import RecordScope
from lwsctl.incidents.suspects import Suspect, find_suspects
from lwsctl.incidents.upkeep import Upkeep
from lwsctl.inputs.targets import TargetName
from lwsctl.inputs.times import later
from lwsctl.kube.resources import WHOLE_NODES
from lwsctl.kube.types.devices import RESOURCE_SLICES
from lwsctl.kube.types.meta import split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family
from lwsctl.runtime.store import Lister
from lwsctl.runtime.threads import ThreadGroup
from lwsctl.workloads.model import Gang, workload_key
from lwsctl.workloads.owner import ObjectOwner
from lwsctl.workloads.registry import owner_of_object, split_workload

_WRITERS = 4
_FIRST_LOG_WORKERS = 24
_OTHER_LOG_WORKERS = 16
_SUSPECTS_FRESH_SECONDS = 5.0


class IncidentTracking:
    """What other controllers may know of incidents. `lister` is never behind the recorder."""

    def __init__(
        self, manager: Manager, caches: Caches, scope: RecordScope, *, keep_logs: bool, kept_seconds: float
    ) -> None:
        self._manager = manager
        self._caches = caches
        self.scope = scope
        self._finder = caches.finder
        self.informer = caches.informer(INCIDENTS, optional=True)
        queues = RecorderQueues(
            manager.queue("incidents", workers=_WRITERS),
            manager.queue("first-logs", workers=_FIRST_LOG_WORKERS),
            manager.queue("other-logs", workers=_OTHER_LOG_WORKERS),
        )
        archive = self.archive = Archive(manager.client, self.informer.lister, REAL_CLOCK, kept_seconds)
        self._upkeep = Upkeep(manager.client, self._finder, archive, REAL_CLOCK)
        self._counters = WorkloadCounters()
        self.lister: Lister[Incident] = archive.lister
        self._recorder = IncidentRecorder(
            self._finder,
            caches.pods.lister,
            archive,
            manager.recorder,
            self.read_log,
            queues,
            keep_logs=keep_logs,
            scope=scope,
        )
        self.keep_logs = keep_logs
        self.allowance = self._recorder.allowance
        self._suspects: tuple[float, list[Suspect]] = (-math.inf, [])
        manager.add_metrics(self._metrics)

    def record(self) -> None:
        """Adds the controllers that write Incidents."""
        manager, recorder, queues = self._manager, self._recorder, self._recorder.queues
        writer = manager.controller("incidents", self._sync, workers=_WRITERS, queue=queues.incidents, on_standby=True)
        writer.needs(self.informer, *self._caches.essential)
        writer.reads(*self._caches.owners)
        writer.watch(self._caches.pods, lambda change: recorder.on_pod(change) if self.informer.available else ())
        writer.watch(self.informer, lambda change: by_gang_key(change.sides[-1]))
        writer.watch(self._caches.pods, self._upkeep.pod_keys, replay=False)
        writer.watch(self._caches.nodes, self._upkeep.node_keys, replay=False)
        for owner in self._caches.owners:
            writer.watch(owner, self._keys_of_workload, replay=False)
        first_logs = manager.controller(
            "first-logs", recorder.read, workers=_FIRST_LOG_WORKERS, queue=queues.first_logs, on_standby=True
        )
        other_logs = manager.controller(
            "other-logs", recorder.read, workers=_OTHER_LOG_WORKERS, queue=queues.other_logs, on_standby=True
        )
        first_logs.needs(self._caches.pods)
        other_logs.needs(self._caches.pods)
        manager.when_leading("incident-writing", self._start_writing, *writer.informers)
        manager.feature("incidents", lambda: writer.is_on)
        manager.feature("incident-logs", lambda: recorder.may_read_logs)

    def _start_writing(self, _group: ThreadGroup) -> None:
        self._recorder.start_writing()
        for key in {key for incident in self.lister.list() for key in by_gang_key(incident)}:
            self._recorder.queues.incidents.add(key)

    def _sync(self, key: str) -> RequeueAfter | None:
        recording = self._recorder.sync_incident(key)
        if not self._recorder.is_writing:
            return recording
        delays = list(filter(None, (recording.seconds if recording else None, self._upkeep.update(key))))
        return RequeueAfter(min(delays)) if delays else None

    def _keys_of_workload(self, change: Change[Any]) -> Iterable[str]:
        """Of its incidents, once it is gone or wants no log text kept, and of those whose outage it may have ended."""
        obj = change.sides[-1]
        owner = owner_of_object(obj)
        incidents = (
            self.lister.by_index(
                by_workload, workload_key(obj.metadata.namespace, TargetName(owner.kind, obj.metadata.name))
            )
            if owner
            else ()
        )
        concerns_all = change.new is None or forbids_logs([obj.metadata])
        concerned = (incident for incident in incidents if concerns_all or incident.report.down_since)
        return {key for incident in concerned for key in by_gang_key(incident)}

    def advice_for(self, gang: Gang) -> RecoveryAdvice:
        if self._recorder.is_deciding(gang):
            return RecoveryAdvice(pending=True)
        advice = advice_from(past_of(gang, self.lister), gang, REAL_CLOCK.now())
        return replace(advice, avoid=advice.avoid.union(suspect.name for suspect in self.suspects()))

    def read_log(self, pod: Pod, container: str, previous: bool, lines: int) -> LogEvidence:
        if "incident-logs" in self._manager.disabled:
            return LogEvidence(missing="the controller runs with incident-logs disabled")
        return read_evidence(self._manager.client, pod, container, previous=previous, lines=lines)

    def suspects(self) -> list[Suspect]:
        """Working them out looks at every node, which is too much for each of a hundred gangs that restart together."""
        if REAL_CLOCK.monotonic() - self._suspects[0] > _SUSPECTS_FRESH_SECONDS:
            incidents = self.lister.list()
            found = find_suspects(
                self._caches.all(WHOLE_NODES),
                incidents,
                partial(self._gangs_behind, incidents),
                REAL_CLOCK.now(),
                self.scope.accelerators,
                self._caches.all(RESOURCE_SLICES),
            )
            self._suspects = (REAL_CLOCK.monotonic(), found)
        return self._suspects[1]

    def _gangs_behind(self, incidents: Sequence[Incident]) -> Iterator[Gang]:
        """Those of the workloads that have had one."""
        for namespace, workload in {(incident.metadata.namespace, incident.report.workload) for incident in incidents}:
            yield from self._finder.gangs_of(namespace, workload)

    def restart_loops(self) -> list[Incident]:
        """The latest incident of each gang that is in one."""
        now, loops = REAL_CLOCK.now(), []
        told = (incident for incident in self.lister.list() if not incident.report.is_minor)
        recent = [incident for incident in told if now < later(incident.report.last_seen, LOOP_SECONDS)]
        successors = {
            gang.key
            for gang in self._gangs_behind(
                [incident for incident in recent if incident.report.slot != incident.report.gang]
            )
        }
        for key in successors.union(*map(by_gang_key, recent)):
            gang = self._finder.find(*split_key(key))
            past = (
                past_of(gang, self.lister)
                if gang
                else list(filter(self._has_its_workload, self.lister.by_index(by_gang_key, key)))
            )
            past = of_present_revision(past, gang)
            if is_in_restart_loop(times_of(past), gang, now) and (latest := latest_of(past)):
                loops.append(latest)
        return loops

    def _has_its_workload(self, incident: Incident) -> bool:
        namespace, workload = incident.metadata.namespace, incident.report.workload
        if not isinstance(split_workload(workload)[0], ObjectOwner):
            return bool(self._finder.gangs_of(namespace, workload))
        applied = self._finder.workload_object(namespace, workload)
        return applied is not None and incident.is_of(applied.metadata.uid)

    def _metrics(self) -> Iterator[Metric]:
        incidents, suspects = self.lister.list(), self.suspects()
        looping = Counter({(incident.metadata.namespace,): 0 for incident in incidents})
        looping.update((incident.metadata.namespace,) for incident in self.restart_loops())
        yield gauge_family("lwsctl_restart_loops", "Gangs that are in a restart loop.", ("namespace",), looping)
        yield gauge_family("lwsctl_suspect_nodes", "Nodes that the evidence points at.", (), {(): len(suspects)})
        yield gauge_family(
            "lwsctl_suspect_node", "1 for each of those.", ("node",), {(suspect.name,): 1 for suspect in suspects}
        )
        workloads = {
            (workload.metadata.namespace, str(workload.target))
            for workload in self._finder.workloads()
            if workload.opts_in
        }
        workloads |= {
            (incident.metadata.namespace, incident.report.workload)
            for incident in incidents
            if self._has_its_workload(incident)
        }
        yield from self._counters.collect(incidents, workloads, REAL_CLOCK.now())
