"""Joins the incident recorder to a Manager: its informers, watches and metrics."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import Metric

from lwsctl.gangs.membership import GangFinder
from lwsctl.incidents.archive import Archive
from lwsctl.incidents.evidence import LogEvidence, read_evidence
from lwsctl.incidents.history import is_in_restart_loop, times_of
from lwsctl.incidents.model import INCIDENTS, Incident, by_gang_key
from lwsctl.incidents.recorder import IncidentRecorder, RecorderQueues
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.types.meta import split_key
from lwsctl.kube.types.pod import Pod
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.pods.tracking import PodTracking
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.informer import SharedInformer
from lwsctl.runtime.manager import Manager
from lwsctl.runtime.metrics import gauge_family
from lwsctl.runtime.store import Lister

_FIRST_LOG_WORKERS = 8
_OTHER_LOG_WORKERS = 16


@dataclass(frozen=True)
class IncidentFeed:
    """What other controllers may know of incidents. `lister` is never behind the recorder."""

    informer: SharedInformer[Incident]
    lister: Lister[Incident]
    recorder: IncidentRecorder


def add_incident_recorder(manager: Manager, pods: PodTracking, *, enabled: bool, keep_logs: bool) -> IncidentFeed:
    informer = manager.informers.informer
    incidents, statefulsets = informer(INCIDENTS, optional=True), informer(STATEFUL_SETS)
    sets = informer(LEADER_WORKER_SETS, optional=True)
    finder = GangFinder(statefulsets.lister, pods.informer.lister, sets.lister)
    archive = Archive(manager.client, incidents.lister, REAL_CLOCK)

    def read_log(pod: Pod, container: str, previous: bool, lines: int) -> LogEvidence:
        return read_evidence(manager.client, pod, container, previous=previous, lines=lines)

    recorder = IncidentRecorder(finder, pods.informer.lister, archive, manager.recorder, read_log, keep_logs=keep_logs)
    if not enabled:
        return IncidentFeed(incidents, archive.lister, recorder)

    writer = manager.controller("incidents", recorder.sync_incident, workers=4)
    writer.needs(incidents, statefulsets)
    writer.watch(pods.informer, lambda change: recorder.on_pod(change) if incidents.available else ())
    writer.watch(incidents, lambda change: by_gang_key(change.sides[-1]))
    writer.reads(sets)
    readers = [
        manager.controller("first-logs", recorder.read, workers=_FIRST_LOG_WORKERS),
        manager.controller("other-logs", recorder.read, workers=_OTHER_LOG_WORKERS),
    ]
    for reader in readers:
        reader.needs(pods.informer)
    recorder.queues = RecorderQueues(writer.queue, *(reader.queue for reader in readers))
    manager.feature("incidents", lambda: writer.is_on)
    manager.feature("incident-logs", lambda: recorder.may_read_logs)
    manager.add_metrics(lambda: _metrics(incidents.lister, finder))
    return IncidentFeed(incidents, archive.lister, recorder)


def _metrics(incidents: Lister[Incident], finder: GangFinder) -> Iterator[Metric]:
    now, looping = REAL_CLOCK.now(), Counter[tuple[str, str]]()
    for key, workload in {key: each.report.workload for each in incidents.list() for key in by_gang_key(each)}.items():
        times, (namespace, name) = times_of(incidents.by_index(by_gang_key, key)), split_key(key)
        # By kind alone: a StatefulSet's name would be its gang's.
        looping[namespace, workload.partition("/")[0]] += is_in_restart_loop(times, finder.find(namespace, name), now)
    yield gauge_family("lwsctl_restart_loops", "Gangs that are in a restart loop.", ("namespace", "kind"), looping)
