"""What `lwsctl rollout list` and `history` show."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from lwsctl.errors import InputError
from lwsctl.kube.client import Client, Scope
from lwsctl.kube.decoding import UNDECODABLE, without_nulls
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import PODS
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.lws.labels import LWS_NAME, LWS_REVISION, LWS_WORKER_INDEX
from lwsctl.lws.types import LEADER_WORKER_SETS, RAW_LEADER_WORKER_SETS, LeaderWorkerSet, as_lws
from lwsctl.rollouts.guard.history import changes_between, kept_revisions
from lwsctl.rollouts.guard.obstacles import obstacle_of
from lwsctl.rollouts.guard.settings import is_guarded
from lwsctl.rollouts.guard.state import state_of, why_unguardable
from lwsctl.rollouts.lws_commands.changes import current_revision
from lwsctl.rollouts.service.changes import crd_installed
from lwsctl.rollouts.service.model import ROLLING_SERVICES, ReplicationController, RollingService
from lwsctl.rollouts.service.revisions import revision_of, stored_template
from lwsctl.rollouts.templates import images_of
from lwsctl.workloads.labels import GUARD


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
    """Every RollingService, and then every guarded LeaderWorkerSet, whole."""
    scope = Scope(namespace)
    with crd_installed():
        services: list[Json] = client.list_all(ROLLING_SERVICES.decoded_as(dict), scope)
    sets = try_listing(lambda: client.list_all(RAW_LEADER_WORKER_SETS, scope)).items
    return [*services, *(each for each in sets if meta_of(each).annotations.get(GUARD) == "true")]


def rollout_rows(objects: Iterable[Json]) -> Iterator[RolloutRow]:
    for obj in objects:
        with suppress(InputError, *UNDECODABLE):  # the controller skips such an object too, with a Warning
            is_lws = obj.get("kind") == LEADER_WORKER_SETS.kind
            yield _lws_row(as_lws(obj)) if is_lws else _service_row(msgspec.convert(without_nulls(obj), RollingService))


def _service_row(service: RollingService) -> RolloutRow:
    meta, status = service.metadata, service.status
    counts = (status.available_replicas or 0, service.spec.replicas, status.updated_replicas or 0)
    cause = status.failure.cause if status.failure else None
    names = (meta.namespace, meta.name, f"rollingservice/{meta.name}")
    return RolloutRow(
        *names, status.phase, *counts, images_of(service.spec.template), cause, meta.creation_timestamp, status.message
    )


def _lws_row(lws: LeaderWorkerSet) -> RolloutRow:
    meta, state, why = lws.metadata, state_of(lws), why_unguardable(lws)
    names = (meta.namespace, f"lws/{meta.name}", f"leaderworkerset/{meta.name}")
    counts = (lws.status.ready_replicas, lws.spec.replicas, lws.status.updated_replicas)
    images = _group_images(msgspec.to_builtins(lws.spec))
    phase = "(cannot be guarded)" if why else state.phase if state else None
    cause = state.failure.cause if state and state.failure else None
    message = state.message if state else None
    if obstacle := obstacle_of(lws):
        message = why or obstacle.message
    return RolloutRow(*names, phase, *counts, images, cause, meta.creation_timestamp, message)


def _group_images(spec: Json) -> list[str]:
    group = spec.get("leaderWorkerTemplate", {})
    return list(
        dict.fromkeys(
            image for name in ("leaderTemplate", "workerTemplate") for image in images_of(group.get(name) or {})
        )
    )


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
    lws = as_lws(raw)
    history, state = kept_revisions(client, lws), state_of(lws)
    if not history and not is_guarded(lws):
        raise InputError(f"lws/{lws.metadata.name} has no history: LWS keeps none, and it is not guarded")
    leaders = client.list_all(
        PODS, Scope(lws.metadata.namespace, f"{LWS_NAME}={lws.metadata.name},{LWS_WORKER_INDEX}=0")
    )
    groups = Counter(pod.metadata.labels.get(LWS_REVISION) for pod in leaders if pod.active)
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
            "changes": changes_between(before, each) if before else [],
        }
        for before, each in zip([None, *history], history, strict=False)
    ]
