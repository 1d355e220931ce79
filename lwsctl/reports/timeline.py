"""Where the time of a gang's latest start went, rank by rank. It is pure."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import msgspec

from lwsctl.engines.start_log import Turn, turns_in
from lwsctl.engines.table import StartPhase
from lwsctl.incidents.outages.starts import start_of
from lwsctl.inputs.times import later
from lwsctl.kube.types.meta import creation_time
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.model import Gang, GangPhase

_RESUMED_WITHIN_SECONDS = 60
# A job that was made suspended, and let go once.
_GENERATION_AFTER_ONE_RESUME = 2
# Without a probe a pod is ready at once. If its log then shows no end of a phase, the wording is unknown.
_LONGEST_PHASE_SECONDS = 3600


class Span(msgspec.Struct, frozen=True):
    """One that is not `done` has lasted `seconds` so far."""

    rank: int
    phase: StartPhase
    start: datetime
    seconds: float
    done: bool


def timeline(
    gang: Gang, events: Mapping[str, Sequence[Event]], logs: Mapping[str, str], now: datetime
) -> dict[int, list[Span]]:
    """By rank. `events` and `logs` are by the UIDs of the pods, and the logs begin where the present run does."""
    if gang.phase is GangPhase.SUSPENDED and (since := gang.phase_since or gang.born):
        return {rank: _spans(rank, [Turn(since, StartPhase.QUEUED)], None, now) for rank in range(gang.size)}
    found = {}
    for rank, pod in gang.pods.items():
        own_events = events.get(pod.metadata.uid, ())
        of_the_log = list(turns_in(logs.get(pod.metadata.uid, "")))
        turns = [*_in_a_queue(gang, pod), *_until_it_ran(pod, own_events), *of_the_log]
        found[rank] = _spans(rank, turns, _end_of(gang, pod, of_the_log, now), now)
    return found


def _in_a_queue(gang: Gang, pod: Pod) -> Iterator[Turn]:
    resumed = gang.phase_since if gang.phase is GangPhase.ACTIVE else None
    was_its_first_wait = gang.workload and gang.workload.metadata.generation <= _GENERATION_AFTER_ONE_RESUME
    if resumed and gang.born and was_its_first_wait and start_of(pod) <= later(resumed, _RESUMED_WITHIN_SECONDS):
        yield Turn(gang.born, StartPhase.QUEUED)


def _until_it_ran(pod: Pod, events: Sequence[Event]) -> Iterator[Turn]:
    if start_of(pod) > creation_time(pod):
        yield Turn(start_of(pod), StartPhase.STARTING)
        return
    yield Turn(creation_time(pod), StartPhase.QUEUED if pod.spec.scheduling_gates else StartPhase.SCHEDULING)
    if not pod.spec.node_name:
        return
    placed = pod.condition("PodScheduled")
    yield Turn((placed.last_transition_time if placed else None) or creation_time(pod), StartPhase.INITIALIZING)
    runs = (status.state.running or status.state.terminated for status in pod.status.container_statuses)
    ran = max((run.started_at for run in runs if run and run.started_at), default=None)
    pulls = (event for event in events if event.reason in ("Pulling", "Pulled"))
    for event in sorted(pulls, key=lambda event: (event.first_seen, event.reason == "Pulled")):
        if ran is None or event.first_seen <= ran:
            yield Turn(event.first_seen, StartPhase.PULLING if event.reason == "Pulling" else StartPhase.INITIALIZING)
    if ran:
        yield Turn(ran, StartPhase.STARTING)


def _end_of(gang: Gang, pod: Pod, of_the_log: Sequence[Turn], now: datetime) -> datetime | None:
    """None while it is still starting. A worker often has no probe, and is ready long before it has loaded."""
    ready, last = pod.condition("Ready"), of_the_log[-1] if of_the_log else None
    if pod.finished:
        return last.at if last else pod.ended_at
    if not pod.has_served or ready is None or ready.last_transition_time is None:
        return None
    if not pod.ready:
        return last.at if last else start_of(pod)  # when it had turned ready has been overwritten
    if last is None or last.phase is StartPhase.STARTING:
        return max(ready.last_transition_time, last.at if last else ready.last_transition_time)
    if gang.ready_since and gang.ready_since > last.at:
        return gang.ready_since
    return last.at if gang.ready and now >= later(last.at, _LONGEST_PHASE_SECONDS) else None


def _spans(rank: int, turns: Sequence[Turn], end: datetime | None, now: datetime) -> list[Span]:
    """Clocks differ, and Kubernetes' times are whole seconds, so a turn is never earlier than the one before it."""
    steady: list[Turn] = []
    for at, phase in turns:
        if not steady or phase is not steady[-1].phase:
            steady.append(Turn(max(at, steady[-1].at) if steady else at, phase))
    spans = []
    for (at, phase), until in zip(steady, [*(turn.at for turn in steady[1:]), end], strict=True):
        seconds = max(0.0, ((until or now) - at).total_seconds())
        if seconds or until is None:
            spans.append(Span(rank, phase, at, round(seconds, 1), done=until is not None))
    return spans
