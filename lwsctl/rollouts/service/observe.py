"""Counts a service's ReplicationControllers and pods into what the planner reads."""

from collections.abc import Callable, Sequence
from datetime import datetime

from lwsctl.inputs.times import later
from lwsctl.kube.types.pod import Pod
from lwsctl.pods.rules.removal import OVERDUE_SECONDS
from lwsctl.pods.rules.scheduling import refusal_cause
from lwsctl.pods.status import PodStatus
from lwsctl.pods.verdict import SHORT_OF_ROOM, TAKEN_AWAY, Verdict
from lwsctl.rollouts.service.counts import ObservedService, Revision
from lwsctl.rollouts.service.model import ReplicationController, RollingService, history_of
from lwsctl.rollouts.state import REVISION
from lwsctl.rollouts.symptoms import Gravity, RevisionSymptom, symptom_of
from lwsctl.wording import brief


def observe(
    service: RollingService,
    controllers: Sequence[ReplicationController],
    pods: Sequence[Pod],
    now: datetime,
    *,
    status_of: Callable[[Pod], PodStatus],
    verdict_of: Callable[[Pod], Verdict],
) -> ObservedService:
    """`controllers` and `pods` are those that carry the service's label, whoever owns them."""
    history = history_of(service, controllers)
    owned: dict[str, list[Pod]] = {controller.metadata.uid: [] for controller in history}
    strays: list[Pod] = []
    leftovers: list[Pod] = []
    for pod in pods:
        meta, owner = pod.metadata, pod.metadata.controller
        if owner is None:
            leftovers += [pod] if REVISION in meta.labels else []
        elif owner.uid in owned and pod.finished:
            leftovers.append(pod)
        elif owner.uid in owned:
            owned[owner.uid].append(pod)
        elif not pod.finished and owner.name == f"{service.metadata.name}-{meta.labels.get(REVISION)}":
            strays.append(pod)

    warm_up = service.spec.min_ready_seconds
    moments: list[datetime] = []

    def count(controller: ReplicationController) -> Revision:
        mine = owned[controller.metadata.uid]
        live = [pod for pod in mine if pod.active]
        ready_since = {pod.metadata.uid: since for pod in live if (since := status_of(pod).ready)}
        # With no warm-up the kubelet's clock plays no part, so skew cannot hold a pod back.
        warming = [warm for since in ready_since.values() if warm_up and (warm := later(since, warm_up)) > now]
        moments.extend(warming)
        verdicts = [(pod, verdict_of(pod)) for pod in mine if pod.metadata.uid not in ready_since]
        symptoms = [*filter(None, (symptom_of(*pair) for pair in verdicts)), *_refusals(controller, len(live))]
        return Revision(
            controller.revision,
            controller.number,
            controller.spec.replicas,
            settled=controller.status.observed_generation >= controller.metadata.generation,
            was_healthy=controller.was_healthy,
            promoted_at=controller.promoted_at,
            live=len(live),
            placed=sum(bool(pod.spec.node_name) for pod in live),
            ready=len(ready_since),
            available=len(ready_since) - len(warming),
            terminating=len(mine) - len(live),
            without_room=sum(verdict.failing and verdict.cause in SHORT_OF_ROOM for _, verdict in verdicts),
            disrupted=any(verdict.cause in TAKEN_AWAY for _, verdict in verdicts),
            symptoms=tuple(sorted(symptoms, key=RevisionSymptom.order)),
        )

    revisions = tuple(map(count, history))
    overdue = []
    for pod in (
        *strays,
        *(leftovers if service.spec.stopped else ()),
        *(pod for mine in owned.values() for pod in mine),
    ):
        if pod.metadata.deletion_timestamp:
            moments.append(due := later(pod.metadata.deletion_timestamp, OVERDUE_SECONDS))
            overdue += [_overdue(pod)] if due <= now else []
    upcoming = min((moment for moment in moments if moment > now), default=None)
    staying = tuple(pod.metadata.name for pod in leftovers if not pod.metadata.terminating)
    return ObservedService(
        revisions, len(strays), staying, min(overdue, default=None), upcoming, len(leftovers) - len(staying)
    )


def _refusals(controller: ReplicationController, live: int) -> list[RevisionSymptom]:
    if (failure := controller.refusal) is None or live >= controller.spec.replicas:
        return []
    said = brief(failure.message.partition(" is forbidden: ")[2] or failure.message, 400)
    return [RevisionSymptom(Gravity.SLOW, refusal_cause(failure.message), f"a pod cannot be created: {said}")]


def _overdue(pod: Pod) -> str:
    meta = pod.metadata
    holder = f"finalizer {', '.join(meta.finalizers)}" if meta.finalizers else f"node {pod.spec.node_name}"
    return f"pod {meta.name} is still terminating more than {OVERDUE_SECONDS} s after its grace period (check {holder})"
