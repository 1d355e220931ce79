"""Which revision a workload's spec is, by the word of its controller, and LWS's own copy of the stable one."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec

from lwsctl.kube.client import Api, Scope, named
from lwsctl.kube.errors import AlreadyExists
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.types.meta import LONG_AGO, Json, Object
from lwsctl.lws.deployments import DEPLOYMENTS
from lwsctl.lws.disaggregated import SET_NAME, SET_REVISION, SET_ROLE, DisaggregatedSet
from lwsctl.lws.labels import LWS_NAME, LWS_REVISION
from lwsctl.lws.revisions import CONTROLLER_REVISIONS, own_revisions_scope, without_empties
from lwsctl.lws.types import LEADER_WORKER_SETS, LeaderWorkerSet, LwsSpec
from lwsctl.rollouts.guard.history import KeptRevision, kept_revisions
from lwsctl.rollouts.guard.state import state_of
from lwsctl.rollouts.guard.subject import AtTheGate, reference_to
from lwsctl.runtime.store import by_owner_uid


def revision_in_spec(api: Api, subject: AtTheGate, spec: Json) -> str | None:
    """Read live. None until the workload's controller has acted on the spec."""
    applied, meta = subject.applied, subject.metadata
    if isinstance(applied, LeaderWorkerSet):
        return revision_of_leaders(api, applied)
    if applied.status.observed_generation < meta.generation:
        return None
    children = api.list_all(LEADER_WORKER_SETS, Scope(meta.namespace, f"{SET_NAME}={meta.name}"))
    own = [child for child in children if meta.uid in by_owner_uid(child)]
    state = state_of(subject)
    last = state.update_revision if state else None
    return _revision_of_set(applied, spec, own, kept_revisions(api, subject), last)


def revision_of_leaders(api: Api, lws: LeaderWorkerSet) -> str | None:
    meta = lws.metadata
    if (lws.status.observed_generation or meta.generation) < meta.generation:
        return None
    scope = named(meta.namespace, meta.name)
    makers: Iterable[Object] = api.list_all(DEPLOYMENTS, scope) if lws.is_hash else api.list_all(STATEFUL_SETS, scope)
    return next((each.metadata.labels.get(LWS_REVISION) for each in makers if meta.uid in by_owner_uid(each)), None)


def _revision_of_set(
    parent: DisaggregatedSet,
    spec: Json,
    children: Sequence[LeaderWorkerSet],
    kept: Sequence[KeptRevision],
    last: str | None,
) -> str | None:
    """Its status names no revision. A spec that is not a kept one is the new children's, if there are any.

    If there are none, the change was one of spelling.
    """
    if same := next((each for each in kept if _templates(each.spec) == _templates(spec)), None):
        return same.hash
    images = {role.name: _images(role.spec) for role in parent.spec.roles}
    unlike = {
        child.metadata.labels.get(SET_REVISION)
        for child in children
        if _images(child.spec) != images.get(child.metadata.labels.get(SET_ROLE, ""))
    }
    known = {each.hash for each in kept}

    def likelihood(child: LeaderWorkerSet) -> tuple[object, ...]:
        revision = child.metadata.labels.get(SET_REVISION)
        return (
            revision not in unlike,
            revision not in known,
            revision == last,
            child.metadata.creation_timestamp or LONG_AGO,
        )

    return max(children, key=likelihood).metadata.labels.get(SET_REVISION) if children else None


def _templates(spec: Json) -> object:
    return [(role["name"], without_empties(role["spec"].get("leaderWorkerTemplate"))) for role in spec.get("roles", ())]


def _images(spec: LwsSpec) -> list[str]:
    return [container.image for template in spec.templates for container in template.spec.containers]


def restore_for_lws(api: Api, subject: AtTheGate, stable: KeptRevision) -> None:
    """Under Hash, LWS deletes the old revision as the template changes, and a leader without one gets no workers."""
    meta = subject.metadata
    present = api.list_all(CONTROLLER_REVISIONS, own_revisions_scope(meta.namespace, meta.name))
    if any(each.metadata.labels.get(LWS_REVISION) == stable.hash for each in present):
        return
    metadata = {
        "name": f"{meta.name}-{stable.hash}-0",
        "namespace": meta.namespace,
        "labels": {LWS_NAME: meta.name, LWS_REVISION: stable.hash},
        "ownerReferences": [msgspec.to_builtins(reference_to(subject).as_controller())],
    }
    data = {"spec": {name: part | {"$patch": "replace"} for name, part in stable.spec.items()}}
    with suppress(AlreadyExists):
        api.create(CONTROLLER_REVISIONS, {"metadata": metadata, "revision": 0, "data": data})
