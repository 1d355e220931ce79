"""Reads a workload that can be guarded, whole and as the guard sees it."""

from functools import partial
from typing import Any

import msgspec

from lwsctl.errors import InputError
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.kube.client import Api, Scope, named
from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.errors import NotFound
from lwsctl.kube.listing import try_listing
from lwsctl.kube.resources import CONFIG_MAPS, Resource
from lwsctl.kube.types.meta import Json
from lwsctl.lws.disaggregated import DISAGGREGATED_SETS, DisaggregatedSet
from lwsctl.lws.types import LEADER_WORKER_SETS, LeaderWorkerSet, as_lws
from lwsctl.rollouts.guard.subject import Applied, Subject, notes_name, opt_in_through_owner, subject_of
from lwsctl.runtime.store import Store

GUARDABLE: dict[Kind, Resource[Any]] = {Kind.LWS: LEADER_WORKER_SETS, Kind.DISAGGREGATED_SET: DISAGGREGATED_SETS}


def get_whole(api: Api, namespace: str, target: TargetName) -> Json:
    resource = GUARDABLE[target.kind]
    try:
        return api.get(resource.decoded_as(dict), namespace, target.name)
    except NotFound as error:
        raise InputError(f"the {resource.kind} CRD is not installed") if error.whole_resource else error from None


def list_whole(api: Api, namespace: str | None) -> list[Json]:
    """Without the kinds that are not installed, or may not be listed."""
    reads = (partial(api.list_all, resource.decoded_as(dict), Scope(namespace)) for resource in GUARDABLE.values())
    return [whole for read in reads for whole in try_listing(read).items]


def as_applied(whole: Json) -> Applied:
    """Raises InputError if it does not have the shape of one."""
    if whole.get("kind") != DISAGGREGATED_SETS.kind:
        return as_lws(whole)
    try:
        return msgspec.convert(without_nulls(whole), DisaggregatedSet)
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"not a DisaggregatedSet: {error}") from None


def live_subject(api: Api, whole: Json) -> Subject:
    applied = as_applied(whole)
    has_notes = isinstance(applied, LeaderWorkerSet) and opt_in_through_owner(applied)
    notes = api.list_all(CONFIG_MAPS, named(applied.metadata.namespace, notes_name(applied))) if has_notes else []
    return subject_of(applied, Store.of(notes))
