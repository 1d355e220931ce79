"""Leaves a record of a member's failure on its workload, where it outlives the pod."""

from lwsctl.gangs import keys
from lwsctl.kube.types.meta import ObjectReference, owner_of
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.verdict import Verdict
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.ratelimit import TokenBucket
from lwsctl.workloads.finder import GangFinder


class FailureReporter:
    def __init__(self, recorder: Recorder, finder: GangFinder, clock: Clock = REAL_CLOCK) -> None:
        self._recorder = recorder
        self._finder = finder
        # Combined Events lose their pod and node, so failures are kept apart until they become a flood.
        self._kept_apart = TokenBucket(rate=0.5, burst=200, clock=clock)

    def report(self, pod: Pod, verdict: Verdict) -> None:
        if workload := self._workload_of(pod):
            where = f" on node {verdict.node}" if verdict.node else ""
            message = f"{verdict.cause}: pod {verdict.pod}{where}: {verdict.summary}"
            facts = ((keys.FAILED_POD, verdict.pod), (keys.FAILED_NODE, verdict.node or ""))
            self._recorder.record(
                Note(workload, "Warning", verdict.cause.value, message, self._kept_apart.take(), facts)
            )

    def _workload_of(self, pod: Pod) -> ObjectReference | None:
        gang = self._finder.outline_around(pod)
        return gang.workload_reference if gang else owner_of(pod.metadata)
