"""Changes a workload's templates so that its owner's next server-side apply meets no conflict.

Whoever changes a field owns it, and an apply that differs from another owner's value fails. Merely giving the fields up
would leave one that the next manifest omits in place for ever. So they are handed to whoever applies the manifest.
"""

import copy
from collections.abc import Sequence

from lwsctl.kube.client import Api
from lwsctl.kube.errors import Conflict
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json, meta_of
from lwsctl.workloads.labels import WRITTEN_BACK
from lwsctl.workloads.owner import Guardable

# Apart from lwsctl's own name, under which `lwsctl enable` adds fields that an apply must not remove.
TEMPLATE_MANAGER = "lwsctl-rollout"


def changes_version(owner: Guardable, patch: Json) -> bool:
    return not patch.get("spec", {}).keys().isdisjoint(owner.version_fields)


def write_version(api: Api, owner: Guardable, before: Json, patch: Json) -> Json:
    """Returns the workload as the patch left it. Raises Conflict if it has changed since it was read."""
    resource = owner.resource.decoded_as(dict)
    written: Json = api.patch(resource, before, patch, if_unchanged=True, manager=TEMPLATE_MANAGER)
    meta = meta_of(written)
    try:
        return hand_over(api, owner, written)
    except Conflict:
        retry_on_conflict(lambda: hand_over(api, owner, api.get(resource, meta.namespace, meta.name)))
        return written


def hand_over(api: Api, owner: Guardable, raw: Json) -> Json:
    """Sends nothing if no field is left to hand over."""
    entries = raw["metadata"].get("managedFields", [])
    wanted = _handed_over(entries, owner.version_fields)
    if wanted == entries:
        return raw
    return api.patch(owner.resource.decoded_as(dict), raw, {"metadata": {"managedFields": wanted}}, if_unchanged=True)


def _handed_over(entries: list[Json], version_fields: Sequence[str]) -> list[Json]:
    entries = copy.deepcopy(entries)
    paths = [
        *(("f:spec", f"f:{name}") for name in version_fields),
        ("f:metadata", "f:annotations", f"f:{WRITTEN_BACK}"),
    ]
    appliers = (entry for entry in entries if entry["operation"] == "Apply" and "f:spec" in entry.get("fieldsV1", {}))
    heir = max(appliers, key=lambda applier: _claim_to(version_fields[0], applier), default=None)
    for ours in (entry for entry in entries if entry.get("manager") == TEMPLATE_MANAGER):
        for path in paths:
            taken = _take(ours["fieldsV1"], path)
            if heir and taken:
                heir["fieldsV1"] = _union(heir["fieldsV1"], taken)
    return [entry for entry in entries if entry.get("manager") != TEMPLATE_MANAGER or entry["fieldsV1"]]


def _claim_to(field: str, applier: Json) -> tuple[bool, str]:
    return f"f:{field}" in applier["fieldsV1"]["f:spec"], applier.get("time", "")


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
