"""Names the root cause of a pod's state."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime

import msgspec

from lwsctl.hardware.accelerators import KNOWN_ACCELERATORS, Accelerators
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.objects import Event
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.rules import containers, removal, scheduling, startup
from lwsctl.pods.rules.input import RuleInput, own_events
from lwsctl.pods.rules.known_messages import meaning_of
from lwsctl.pods.verdict import Cause, Finding, Verdict
from lwsctl.wording import brief
from lwsctl.workloads.registry import claimed_place

_READY = Finding(Cause.HEALTHY, "is ready")


def _healthy(given: RuleInput) -> Finding | None:
    """Old restarts and old Events do not count against a pod that is ready now."""
    return (startup.workers_refused(given) or _READY) if given.pod.ready else None


def _completed(given: RuleInput) -> Finding | None:
    return Finding(Cause.COMPLETED, "ran to its end") if given.pod.status.phase == "Succeeded" else None


# The order of evidence. What took a pod away comes first, because it also explains how its containers ended.
_RULES: tuple[Callable[[RuleInput], Finding | None], ...] = (
    removal.ended_by_node,
    removal.disrupted,
    removal.node_lost,
    removal.terminating,
    _healthy,
    scheduling.unscheduled,
    containers.failing_container,
    _completed,
    startup.failed_setup,
    startup.workers_refused,
)


_UNEXPLAINED = (Cause.STARTING, Cause.NOT_READY, Cause.NO_SCHEDULER, Cause.UNSCHEDULABLE, Cause.SCHEDULING_GATED)
_OF_THE_NODE = (
    Cause.START_ERROR,
    Cause.CREATE_CONTAINER_ERROR,
    Cause.ADMISSION_REJECTED,
    Cause.IMAGE_PULL_ERROR,
    *startup.SETUP_EVENTS.values(),
)
# The rules have weighed these, and found them overcome or beside the point.
_WEIGHED = frozenset({"FailedScheduling", "Unhealthy", "Failed", "BackOff", "NodeNotReady", *startup.SETUP_EVENTS})


def _with_newest_warning(given: RuleInput, found: Finding) -> Finding:
    warnings = (event for event in given.events if event.type == "Warning" and event.reason not in _WEIGHED)
    if (event := next(warnings, None)) is None or event.text == found.evidence.message:
        return found
    writer = f" from {event.origin.component}" if event.origin.component else ""
    return replace(found, summary=f"{found.summary}; the newest Warning{writer} is {event.reason}: {brief(event.text)}")


def _by_the_rules(pod: Pod, events: Iterable[Event | Json], now: datetime, accelerators: Accelerators) -> Finding:
    decoded = (msgspec.convert(without_nulls(event), Event) if isinstance(event, dict) else event for event in events)
    given = RuleInput(pod, own_events(pod, decoded), now, accelerators)
    found = next(filter(None, (rule(given) for rule in _RULES)), None) or startup.unready(given)
    if found.cause in _UNEXPLAINED:
        found = _with_newest_warning(given, found)
    if found.cause in _OF_THE_NODE and (meaning := meaning_of(found.evidence.message, pod.spec.node_name)):
        return replace(found, hint=meaning)
    return found


def diagnose(
    pod: Pod | Json, events: Iterable[Event | Json], now: datetime, *, accelerators: Accelerators = KNOWN_ACCELERATORS
) -> Verdict:
    """One verdict for the pod as of `now`, which needs a time zone. It is pure, and ignores other objects' Events.

    The pod and the Events may be dicts, as the API server or `kubectl get -o json` gives them.
    """
    if isinstance(pod, dict):
        pod = msgspec.convert(without_nulls(pod), Pod)
    # Most pods of a cluster are such, and no rule would find anything in them.
    is_plainly_fine = pod.ready and not events and not pod.status.reason and pod.status.phase == "Running"
    found = _READY if is_plainly_fine else _by_the_rules(pod, events, now, accelerators)
    meta, ready = pod.metadata, pod.condition("Ready")
    return Verdict(
        meta.namespace,
        meta.name,
        meta.uid,
        pod.spec.node_name or None,
        *claimed_place(pod),
        cause=found.cause,
        severity=found.severity,
        since=found.since or (ready.last_transition_time if ready else None) or meta.creation_timestamp,
        container=found.container,
        resources=found.resources,
        summary=found.summary,
        evidence=found.evidence,
        hint=found.hint,
        drained=found.drained,
    )
