"""Leaves a record of a member's failure on its workload, where it outlives the pod, and reads such records back."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from lwsctl.kube.types.meta import LONG_AGO, MANAGER, ObjectReference, owner_of
from lwsctl.kube.types.objects import Event, StatefulSet
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.identity import LWS_NAME
from lwsctl.pods.rules.startup import SETUP_EVENTS
from lwsctl.pods.verdict import Cause, Verdict
from lwsctl.runtime.clock import REAL_CLOCK, Clock
from lwsctl.runtime.events import Note, Recorder
from lwsctl.runtime.ratelimit import TokenBucket
from lwsctl.runtime.store import Lister

_RECORD = re.compile(r"(?P<cause>\w+): pod (?P<pod>\S+)(?: on node (?P<node>\S+))?: ")
# What a kubelet's own Events say of a pod that is gone. Each row is a pattern for "<reason>: <message>".
_KUBELET_EVENTS = (
    *((f"{reason}:", cause) for reason, cause in SETUP_EVENTS.items()),
    (r"Failed: Failed to pull", Cause.IMAGE_PULL_ERROR),
    (r"Killing: Container \S+ failed", Cause.LIVENESS_PROBE_FAILED),
    (r"BackOff: Back-off restarting", Cause.CRASH_LOOP_BACK_OFF),
    (r"Evicted:", Cause.EVICTED),
    (r"UnexpectedAdmissionError:|OutOf", Cause.ADMISSION_REJECTED),
)


class FailureReporter:
    def __init__(self, recorder: Recorder, statefulsets: Lister[StatefulSet], clock: Clock = REAL_CLOCK) -> None:
        self._recorder = recorder
        self._statefulsets = statefulsets
        # Combined Events lose their pod and node, so failures are kept apart until they become a flood.
        self._kept_apart = TokenBucket(rate=0.5, burst=200, clock=clock)

    def report(self, pod: Pod, verdict: Verdict) -> None:
        if workload := self._workload_of(pod):
            where = f" on node {verdict.node}" if verdict.node else ""
            message = f"{verdict.cause}: pod {verdict.pod}{where}: {verdict.summary}"
            self._recorder.record(Note(workload, "Warning", verdict.cause.value, message, self._kept_apart.take()))

    def _workload_of(self, pod: Pod) -> ObjectReference | None:
        leaders = self._statefulsets.get(pod.metadata.namespace, pod.metadata.labels.get(LWS_NAME, ""))
        lws = owner_of(leaders.metadata) if leaders else None
        return lws if lws and lws.kind == "LeaderWorkerSet" else owner_of(pod.metadata)


class EarlierFailures(msgspec.Struct, frozen=True):
    """How often pods that are gone, or have since recovered, failed on one node."""

    node: str | None
    count: int
    causes: dict[str, int]
    pods: list[str]


def earlier_failures(
    events: Iterable[Event], pods: Sequence[Pod], verdicts: Sequence[Verdict], wanted: Callable[[str, str], bool]
) -> list[EarlierFailures]:
    """By node, the worst first. `wanted(namespace, pod name)` chooses, and `verdicts` are what is shown already."""
    causes: dict[str | None, Counter[str]] = {}
    names: dict[str | None, set[str]] = {}
    for namespace, pod, node, cause, times in _failures(events, pods, verdicts):
        if times > 0 and wanted(namespace, pod):
            causes.setdefault(node, Counter())[cause] += times
            names.setdefault(node, set()).add(pod)
    found = [
        EarlierFailures(node, seen.total(), dict(seen.most_common()), sorted(names[node]))
        for node, seen in causes.items()
    ]
    return sorted(found, key=lambda each: (-each.count, each.node or ""))


def _failures(
    events: Iterable[Event], pods: Sequence[Pod], verdicts: Sequence[Verdict]
) -> Iterator[tuple[str, str, str | None, str, int]]:
    born = {pod.metadata.uid: pod.metadata.creation_timestamp or LONG_AGO for pod in pods}
    current = {
        (each.namespace, each.pod, each.node, str(each.cause)): born.get(each.uid, LONG_AGO) for each in verdicts
    }
    recorded: set[tuple[str, str, str | None]] = set()
    from_kubelets: dict[str, tuple[str, str, str | None, str]] = {}
    for event in sorted(events, key=lambda event: event.last_seen, reverse=True):
        about = event.about
        if event.origin.component == MANAGER and (match := _RECORD.match(event.text)):
            failure = (about.namespace, match["pod"], match["node"], match["cause"])
            recorded.add(failure[:3])
            is_shown = failure in current and event.last_seen >= current.pop(failure)
            yield *failure, (1 if event.combined else event.times) - is_shown
        elif about.kind == "Pod" and about.uid and about.uid not in born:
            text = f"{event.reason}: {event.text}"
            if cause := next((cause for pattern, cause in _KUBELET_EVENTS if re.match(pattern, text)), None):
                from_kubelets.setdefault(
                    about.uid, (about.namespace, about.name, event.origin.host or None, cause.value)
                )
    yield from ((*failure, 1) for failure in from_kubelets.values() if failure[:3] not in recorded)
