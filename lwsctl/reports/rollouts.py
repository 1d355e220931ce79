"""What `lwsctl rollout list` and `history` show."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from lwsctl.errors import InputError
from lwsctl.inputs.targets import Kind
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.decoding import UNDECODABLE, without_nulls
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Json
from lwsctl.lws.disaggregated import SET_REVISION
from lwsctl.lws.labels import LWS_REVISION, LWS_WORKER_INDEX
from lwsctl.rollouts.gate.observe import members_selector, target_of
from lwsctl.rollouts.guard.history import changes_between, kept_revisions
from lwsctl.rollouts.guard.obstacles import obstacle_of
from lwsctl.rollouts.guard.settings import is_guarded
from lwsctl.rollouts.guard.state import state_of, why_unguardable
from lwsctl.rollouts.guard.subject import Subject, replicas_of, resource_of
from lwsctl.rollouts.lws_commands.changes import current_revision
from lwsctl.rollouts.lws_commands.reading import list_whole, live_subject
from lwsctl.rollouts.service.changes import crd_installed
from lwsctl.rollouts.service.model import ROLLING_SERVICES, ReplicationController, RollingService
from lwsctl.rollouts.service.revisions import revision_of, stored_template
from lwsctl.rollouts.templates import images_of


class RolloutRow(NamedTuple):
    """`name` is a RollingService's own, and `lws/NAME` for a LeaderWorkerSet. `reference` is what `-o name` prints."""

    namespace: str
    name: str
    reference: str
    phase: str | None
    available: int
    replicas: int
    updated: int
    images: list[str]
    cause: str | None
    created: datetime | None
    message: str | None


def read_rollouts(client: Client, namespace: str | None) -> list[Json]:
    """Every RollingService, and then every guarded workload, whole."""
    scope = Scope(namespace)
    with crd_installed():
        services: list[Json] = client.list_all(ROLLING_SERVICES.decoded_as(dict), scope)
    guarded = []
    for whole in list_whole(client, namespace):
        with suppress(InputError):
            guarded += [whole] if is_guarded(live_subject(client, whole)) else []
    return [*services, *guarded]


def rollout_rows(client: Client, objects: Iterable[Json]) -> Iterator[RolloutRow]:
    for obj in objects:
        with suppress(InputError, *UNDECODABLE):  # the controller skips such an object too, with a Warning
            if obj.get("kind") == ROLLING_SERVICES.kind:
                yield _service_row(msgspec.convert(without_nulls(obj), RollingService))
            else:
                yield _lws_row(live_subject(client, obj), obj)


def _service_row(service: RollingService) -> RolloutRow:
    meta, status = service.metadata, service.status
    counts = (status.available_replicas or 0, service.spec.replicas, status.updated_replicas or 0)
    cause = status.failure.cause if status.failure else None
    names = (meta.namespace, meta.name, f"rollingservice/{meta.name}")
    return RolloutRow(
        *names, status.phase, *counts, images_of(service.spec.template), cause, meta.creation_timestamp, status.message
    )


def _lws_row(lws: Subject, whole: Json) -> RolloutRow:
    meta, state, why = lws.metadata, state_of(lws), why_unguardable(lws)
    names = (meta.namespace, str(target_of(lws)), f"{resource_of(lws).kind.lower()}/{meta.name}")
    status = without_nulls(whole).get("status", {})
    parts = status.get("roleStatuses", [status])
    ready, updated = (sum(part.get(name, 0) for part in parts) for name in ("readyReplicas", "updatedReplicas"))
    counts, images = (ready, replicas_of(lws), updated), _group_images(whole["spec"])
    phase = "(cannot be guarded)" if why else state.phase if state else None
    cause = state.failure.name if state and state.failure else None
    message = state.message if state else None
    if obstacle := obstacle_of(lws):
        message = why or obstacle.message
    return RolloutRow(*names, phase, *counts, images, cause, meta.creation_timestamp, message)


def _group_images(spec: Json) -> list[str]:
    specs = [role["spec"] for role in spec.get("roles", ())] or [spec]
    groups = (each.get("leaderWorkerTemplate", {}) for each in specs)
    templates = (group.get(name) or {} for group in groups for name in ("leaderTemplate", "workerTemplate"))
    return list(dict.fromkeys(image for template in templates for image in images_of(template)))


def service_history(service: RollingService, history: Iterable[ReplicationController]) -> list[Json]:
    return [
        {
            "name": each.metadata.name,
            "number": each.number,
            "revision": each.revision,
            "replicas": each.spec.replicas,
            "wasHealthy": each.was_healthy,
            "stable": each.revision == service.status.stable_revision,
            "current": each.revision == revision_of(service.spec.template),
            "images": images_of(stored_template(each) or {}),
            "created": each.metadata.creation_timestamp,
        }
        for each in history
    ]


def lws_history(client: Client, raw: Json) -> list[Json]:
    """With the same fields, where `replicas` counts groups, and the `changes` since the revision before."""
    lws = live_subject(client, raw)
    history, state = kept_revisions(client, lws), state_of(lws)
    if not history and not is_guarded(lws):
        raise InputError(f"{target_of(lws)} has no history: LWS keeps none, and it is not guarded")
    leaders = client.list_all(PODS, Scope(lws.metadata.namespace, f"{members_selector(lws)},{LWS_WORKER_INDEX}=0"))
    label = LWS_REVISION if target_of(lws).kind is Kind.LWS else SET_REVISION
    groups = Counter(pod.metadata.labels.get(label) for pod in leaders if pod.active)
    current = current_revision(client, lws)
    return [
        {
            "name": each.copy.metadata.name,
            "number": each.number,
            "revision": each.hash,
            "replicas": groups[each.hash],
            "wasHealthy": each.was_healthy,
            "stable": state is not None and each.hash == state.stable_revision,
            "current": each.hash == current,
            "images": _group_images(each.spec),
            "created": each.copy.metadata.creation_timestamp,
            "traffic": each.traffic,
            "changes": changes_between(before, each) if before else [],
        }
        for before, each in zip([None, *history], history, strict=False)
    ]
