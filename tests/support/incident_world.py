from datetime import UTC, datetime

import msgspec

from lwsctl.incidents.archive import Archive
from lwsctl.incidents.evidence import LogEvidence
from lwsctl.incidents.model import INCIDENTS, WholeReport
from lwsctl.incidents.recorder import IncidentRecorder, RecorderQueues
from lwsctl.owners.lws import LEADER_WORKER_SETS
from lwsctl.owners.statefulsets import STATEFUL_SETS
from lwsctl.runtime.fakes import FakeClock, FakeLister, FakeRecorder, RecordingClient
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.workqueue import WorkQueue
from lwsctl.workloads.finder import GangFinder
from tests.support.caches import objects_in, pod_cache
from tests.support.manifests import as_pod


class IncidentWorld:
    """The recorder on fakes, with its queues worked off by hand. `logs` maps a pod's name to what its kubelet has."""

    def __init__(self, start=datetime(2026, 1, 1, tzinfo=UTC), *, more=(), **options):
        """`more` are the listers of other kinds of owner."""
        self._more = more
        self.api, self.recorder, self.clock = RecordingClient(), FakeRecorder(), FakeClock(start)
        self.pods, self.statefulsets = pod_cache(), FakeLister(STATEFUL_SETS)
        self.sets, self.incidents = FakeLister(LEADER_WORKER_SETS), FakeLister(INCIDENTS)
        self.logs, self.reads, self._options, self.bodies = {}, [], options, {}
        self.lines_asked, self.previous_logs = {}, {}
        self.restart()

    def restart(self, *, leading=True):
        """As after kill -9: all memory is lost, and every pod arrives anew."""
        finder, archive = (
            GangFinder(objects_in(self.statefulsets, self.pods, self.sets, *self._more)),
            Archive(self.api, self.incidents, self.clock),
        )
        queues = RecorderQueues(*(WorkQueue(clock=self.clock) for _ in range(3)))
        self.subject = IncidentRecorder(
            finder, self.pods, archive, self.recorder, self._read, queues, clock=self.clock, **self._options
        )
        if leading:
            self.subject.start_writing()
        for pod in self.pods.list():
            self._tell(Change(None, pod))

    def _read(self, pod, container, previous, lines):
        self.reads.append((pod.metadata.name, previous))
        self.lines_asked.setdefault(pod.metadata.name, []).append(lines)
        log = self.logs.get(pod.metadata.name, "")
        log = self.previous_logs.get(pod.metadata.name, log) if previous else log
        return log if isinstance(log, LogEvidence) else LogEvidence.of("\n".join(log.split("\n")[-lines:]))

    def _tell(self, change):
        for key in self.subject.on_pod(change):
            self.subject.queues.incidents.add(key)

    def see(self, manifest, *, gone=False):
        new = as_pod(manifest)
        old = self.pods.get(new.metadata.namespace, new.metadata.name)
        if gone:
            self.pods.remove(new.metadata.namespace, new.metadata.name)
        else:
            self.pods.add(new)
        self._tell(Change(new, None) if gone else Change(old, new))

    def replay(self, stream, *, before=lambda obj: None):
        """Plays a recording of pods and their owners in its own time. `before` sees each object first."""
        owners = {lister._resource.kind: lister for lister in (self.sets, self.statefulsets, *self._more)}
        for line in stream:
            self.work(line["at"] - self.clock.monotonic())
            before(obj := line["object"])
            if obj["kind"] == "Pod":
                self.see(obj, gone=line["type"] == "DELETED")
            elif line["type"] == "DELETED":
                owners[obj["kind"]].remove(obj["metadata"]["namespace"], obj["metadata"]["name"])
            else:
                owners[obj["kind"]].add(obj)
        return self.work(60)

    def work(self, seconds=0):
        self.clock.advance(seconds)
        queues = self.subject.queues
        jobs = [
            (queues.first_logs, self.subject.read),
            (queues.other_logs, self.subject.read),
            (queues.incidents, self.subject.sync_incident),
        ]
        while job := next((job for job in jobs if len(job[0])), None):
            waiting, handle = job
            if result := handle(key := waiting.get()):
                waiting.add_after(key, result.seconds)
            waiting.done(key)
            for write in self.api.writes:
                if write.verb == "delete":
                    self.incidents.remove(*write.key.split("/"))
                    del self.bodies[write.key]
                    continue
                self.incidents.add(write.result)
                self.bodies[write.key] = msgspec.convert(msgspec.to_builtins(write.body["report"]), WholeReport)
            self.api.actions.clear()
        return list(self.bodies.values())
