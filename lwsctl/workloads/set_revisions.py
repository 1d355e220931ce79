"""Which revision a DisaggregatedSet's spec is. Only the labels of its LeaderWorkerSets name any."""

from collections.abc import Mapping, Sequence
from typing import Any

from lwsctl.kube.decoding import without_nulls
from lwsctl.kube.types.meta import Json, creation_time, meta_of
from lwsctl.kube.types.quantity import parse_quantity
from lwsctl.owners.disaggregated import SET_NAME, SET_REVISION, SET_ROLE, DisaggregatedSet
from lwsctl.owners.lws import LEADER_WORKER_SETS, LeaderWorkerSet, LwsSpec
from lwsctl.owners.lws_revisions import without_empties
from lwsctl.workloads.objects import Objects

_UNVERSIONED = ("replicas", "rolloutStrategy")
_OVERWRITTEN_LABEL = "app"


def children_of(objects: Objects, parent: DisaggregatedSet) -> list[LeaderWorkerSet]:
    return list(objects.owned_by(LEADER_WORKER_SETS, parent.metadata, {SET_NAME: parent.metadata.name}))


def revision_of(child: LeaderWorkerSet) -> str | None:
    return child.metadata.labels.get(SET_REVISION)


def with_version_of(source: Json, role: Json) -> Json:
    own = {name: value for name, value in role.get("spec", {}).items() if name in _UNVERSIONED}
    versioned = {name: value for name, value in source["spec"].items() if name not in _UNVERSIONED}
    rest = {name: value for name, value in role.items() if name != "metadata"}
    metadata = {"metadata": source["metadata"]} if "metadata" in source else {}
    return rest | metadata | {"spec": own | versioned}


def revision_by_status(
    live: Objects, parent: DisaggregatedSet, spec: Json, known: Mapping[str, Json], last: str | None
) -> str | None:
    """A spec that is not a known one is the new children's, if there are any.

    If there are none, the change was one of spelling, or of something that this release does not roll out.
    """
    if parent.status.observed_generation < parent.metadata.generation:
        return None
    for revision, version in known.items():
        if _versioned_fields(version) == _versioned_fields(spec):
            return revision
    children = children_of(live, parent)
    images = {role.name: _images(role.spec) for role in parent.spec.roles}
    unlike = {
        revision_of(child)
        for child in children
        if _images(child.spec) != images.get(child.metadata.labels.get(SET_ROLE, ""))
    }

    def likelihood(child: LeaderWorkerSet) -> tuple[object, ...]:
        revision = revision_of(child)
        version = known.get(revision or "", {})
        has_its_templates = without_empties(_templates(version)) == without_empties(_templates(spec))
        is_new = revision not in known
        return revision not in unlike, is_new, has_its_templates, revision == last, creation_time(child)

    return revision_of(max(children, key=likelihood)) if children else None


def revision_by_templates(children: Sequence[Json], spec: Json, known: Mapping[str, Json]) -> str | None:
    """For releases up to v0.10, which write no status. Their revisions cover the templates and nothing else.

    They have acted on new templates once there are children of a new revision that hold those.
    """
    templates = _templates(spec)
    for revision, version in known.items():
        if list(_templates(version).items()) == list(templates.items()):  # the order of the roles counts
            return revision

    def has_its_template(child: Json) -> bool:
        written = templates.get(meta_of(child).labels.get(SET_ROLE, ""))
        return written is not None and _holds(child["spec"]["leaderWorkerTemplate"], without_empties(written))

    def revision_in(child: Json) -> str | None:
        return meta_of(child).labels.get(SET_REVISION)

    unlike = {revision_in(child) for child in children if not has_its_template(child)}
    new = [child for child in children if revision_in(child) not in (*known, *unlike)]
    return revision_in(max(new, key=lambda child: child["metadata"]["creationTimestamp"])) if new else None


def _holds(made: Any, written: Any) -> bool:
    """Whether all that the user wrote is there. LWS adds labels and affinity, and spells quantities its own way."""
    if isinstance(written, dict):
        kept = (key for key in written if key != _OVERWRITTEN_LABEL)
        return isinstance(made, dict) and all(_holds(made.get(key), written[key]) for key in kept)
    if isinstance(written, list):
        return isinstance(made, list) and len(made) >= len(written) and all(map(_holds, made, written))
    # Other text counts as 0.
    is_same_amount = isinstance(made, str) and parse_quantity(made) == parse_quantity(written) != 0
    return is_same_amount or bool(made == written)


def _versioned_fields(spec: Json) -> object:
    """All that a revision may cover. Even an empty value counts, as in `securityContext: {}`."""
    return without_nulls([with_version_of(role, {"name": role["name"]}) for role in spec.get("roles", ())])


def _templates(spec: Json) -> Json:
    return {role["name"]: without_nulls(role["spec"].get("leaderWorkerTemplate")) for role in spec.get("roles", ())}


def _images(spec: LwsSpec) -> list[str]:
    return [image for template in spec.templates for image in template.images]
