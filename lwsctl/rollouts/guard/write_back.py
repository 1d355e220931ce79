"""Changes a workload's templates so that its owner's next server-side apply meets no conflict.

Whoever changes a field owns it, and an apply that differs from another owner's value fails. Merely giving the fields up
would leave one that the next manifest omits in place for ever. So they are handed to whoever applies the manifest.
"""

import copy

from lwsctl.kube.client import Api
from lwsctl.kube.errors import Conflict
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.lws.revisions import VERSIONED_FIELDS
from lwsctl.rollouts.guard.settings import WRITTEN_BACK
from lwsctl.rollouts.guard.subject import raw_resource_of

# Apart from lwsctl's own name, under which `lwsctl enable` adds fields that an apply must not remove.
TEMPLATE_MANAGER = "lwsctl-rollout"

_WRITTEN = (*VERSIONED_FIELDS, "roles")
_HANDED_OVER = (
    *(("f:spec", f"f:{name}") for name in _WRITTEN),
    ("f:metadata", "f:annotations", f"f:{WRITTEN_BACK}"),
)


def changes_template(patch: Json) -> bool:
    return not patch.get("spec", {}).keys().isdisjoint(_WRITTEN)


def write_template(api: Api, before: Json, patch: Json) -> Json:
    """Returns the workload as the patch left it. Raises Conflict if it has changed since it was read."""
    written = api.patch(raw_resource_of(before), before, patch, if_unchanged=True, manager=TEMPLATE_MANAGER)
    meta = meta_of(written)
    try:
        return hand_over(api, written)
    except Conflict:
        retry_on_conflict(lambda: hand_over(api, api.get(raw_resource_of(before), meta.namespace, meta.name)))
        return written


def hand_over(api: Api, lws: Json) -> Json:
    """Sends nothing if no field is left to hand over."""
    entries = lws["metadata"].get("managedFields", [])
    wanted = _handed_over(entries)
    if wanted == entries:
        return lws
    return api.patch(raw_resource_of(lws), lws, {"metadata": {"managedFields": wanted}}, if_unchanged=True)


def _handed_over(entries: list[Json]) -> list[Json]:
    entries = copy.deepcopy(entries)
    appliers = (each for each in entries if each["operation"] == "Apply" and "f:spec" in each.get("fieldsV1", {}))
    heir = max(appliers, key=_claim_to_the_templates, default=None)
    for ours in (each for each in entries if each.get("manager") == TEMPLATE_MANAGER):
        for path in _HANDED_OVER:
            taken = _take(ours["fieldsV1"], path)
            if heir and taken:
                heir["fieldsV1"] = _union(heir["fieldsV1"], taken)
    return [each for each in entries if each.get("manager") != TEMPLATE_MANAGER or each["fieldsV1"]]


def _claim_to_the_templates(applier: Json) -> tuple[bool, str]:
    return "f:leaderWorkerTemplate" in applier["fieldsV1"]["f:spec"], applier.get("time", "")


def _take(fields: Json, path: tuple[str, ...]) -> Json:
    """Removes what lies under `path` from a set of fields, and returns that as a set of its own."""
    name, *rest = path
    if name not in fields:
        return {}
    if not rest:
        return {name: fields.pop(name)}
    taken = _take(fields[name], tuple(rest))
    if taken and not fields[name]:
        del fields[name]
    return {name: taken} if taken else {}


def _union(one: Json, other: Json) -> Json:
    """In a set of fields, `{}` owns the field itself, and so does `.` beside the children of one."""
    if not (one and other):
        children = one or other
        return {".": {}} | children if children else {}
    both = {name: _union(one[name], other[name]) for name in one.keys() & other.keys()}
    return one | other | both
