"""A change to a node: how it is written, whether it is valid, and the patch that it comes to. It is pure."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec

from lwsctl.errors import InputError
from lwsctl.incidents.suspects import CLEARED
from lwsctl.inputs.names import is_label_key, is_label_value
from lwsctl.inputs.times import timestamp
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.node import CORDON_REASON, CORDON_STAYS, CORDONED_AT, CORDONED_BY, Node, Taint

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
MAX_REASON = 500
OUT_OF_SERVICE = Taint("node.kubernetes.io/out-of-service", "nodeshutdown", "NoExecute")


@dataclass(frozen=True)
class NodeEdit:
    """Only what is named here changes. Making one that is not valid raises InputError.

    A label set to None is removed. A taint to remove that has no effect stands for every effect of its key.
    `only_if` names values that labels must have, if they are there at all.
    `overwrite` allows changing a value that exists. Without `lift_any_cordon`, only the caller's own is lifted.
    With `clear_suspicion`, the node's incidents so far no longer count against it. A cordon that is `part_of_a_sweep`
    marks one that it finds with another reason, so that lifting the sweep leaves that. One that `fences` also sets
    the out-of-service taint, which is lifted with the cordon.
    """

    labels: Mapping[str, str | None] = field(default_factory=dict)
    add_taints: tuple[Taint, ...] = ()
    remove_taints: tuple[Taint, ...] = ()
    unschedulable: bool | None = None
    reason: str = ""
    overwrite: bool = False
    only_if: Mapping[str, str] = field(default_factory=dict)
    lift_any_cordon: bool = False
    clear_suspicion: bool = False
    part_of_a_sweep: bool = False
    fences: bool = False

    def __post_init__(self) -> None:
        taints = self.add_taints + self.remove_taints
        for key, value in (*self.labels.items(), *((taint.key, taint.value) for taint in taints)):
            if not is_label_key(key):
                raise InputError(f"{key!r} is not a valid key: use [prefix/]name, of letters, digits and - _ .")
            if not is_label_value(value or ""):
                raise InputError(f"{value!r} is not a valid value for {key}: use at most 63 letters, digits and - _ .")
        for taint in taints:
            if taint.effect not in EFFECTS and (taint.effect or taint in self.add_taints):
                raise InputError(f"taint {taint} needs one of the effects {', '.join(EFFECTS)}")
        for position, taint in enumerate(self.add_taints):
            if any(_covers(other, taint) for other in self.add_taints[:position] + self.remove_taints):
                raise InputError(f"taint {taint.key}:{taint.effect} is named twice")
        if len(self.reason) > MAX_REASON:
            raise InputError(f"the reason is longer than {MAX_REASON} characters")

    @property
    def protected_keys(self) -> list[str]:
        return list(
            filter(is_protected, (*self.labels, *(taint.key for taint in self.add_taints + self.remove_taints)))
        )


class Change(msgspec.Struct, frozen=True):
    """`field` is label, taint or unschedulable. None is absent."""

    field: str
    key: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        def shown(value: str | None) -> str:
            return "(none)" if value is None else value or '""'

        return f"{self.field} {self.key}".strip() + f": {shown(self.before)} -> {shown(self.after)}"


@dataclass
class Difference:
    patch: Json = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def is_protected(key: str) -> bool:
    """Whether Kubernetes reserves the key. Roles are left to operators."""
    domain = key.rpartition("/")[0]
    return domain != "node-role.kubernetes.io" and f".{domain}".endswith((".kubernetes.io", ".k8s.io"))


def parse_labels(specs: Iterable[str]) -> dict[str, str | None]:
    """`key=value` sets and `key-` removes, as in kubectl."""
    labels: dict[str, str | None] = {}
    for spec in specs:
        key, equals, value = spec.partition("=")
        if not (equals or spec.endswith("-")):
            raise InputError(f"{spec!r} is neither key=value nor key-")
        key = key if equals else key[:-1]
        if key in labels:
            raise InputError(f"label {key} is named twice")
        labels[key] = value if equals else None
    return labels


def parse_taints(specs: Iterable[str]) -> tuple[tuple[Taint, ...], tuple[Taint, ...]]:
    """Those to add and those to remove: `key[=value]:Effect` adds, and `key[:Effect]-` removes, as in kubectl."""
    added, removed = [], []
    for spec in specs:
        pair, _, effect = spec.removesuffix("-").partition(":")
        key, _, value = pair.partition("=")
        if spec.endswith("-"):
            removed.append(Taint(key, effect=effect))
        else:
            added.append(Taint(key, value, effect))
    return tuple(added), tuple(removed)


def difference(node: Node, edit: NodeEdit, user: str, now: datetime) -> Difference:
    """Raises InputError if the edit would clobber something on this node that it may not."""
    found = Difference()
    _labels(node, edit, found)
    _cordon(node, edit, user, now, found)
    _taints(node, _with_fence(node, edit, found), found)
    if edit.clear_suspicion:
        found.patch.setdefault("metadata", {}).setdefault("annotations", {})[CLEARED] = timestamp(now)
        found.changes.append(Change("suspect", "", "true", "false"))
        found.remarks.append("its incidents so far no longer count against it")
    return found


def require_fit_to_fence(node: Node) -> None:
    if node.readiness == "Ready":
        raise InputError(f"{node.name} is Ready, so its pods still run: use lwsctl node drain")


def _with_fence(node: Node, edit: NodeEdit, found: Difference) -> NodeEdit:
    is_fenced = any(_covers(OUT_OF_SERVICE, taint) for taint in node.spec.taints)
    if edit.fences:
        require_fit_to_fence(node)
        return edit if is_fenced else replace(edit, add_taints=(OUT_OF_SERVICE,))
    is_lifted = edit.unschedulable is False and "unschedulable" in found.patch.get("spec", {})
    if is_fenced and (is_lifted or (edit.unschedulable is False and edit.lift_any_cordon)):
        return replace(edit, remove_taints=(*edit.remove_taints, OUT_OF_SERVICE))
    return edit


def _labels(node: Node, edit: NodeEdit, found: Difference) -> None:
    present = node.metadata.labels
    for key, value in edit.only_if.items():
        if present.get(key, value) != value:
            raise InputError(f"label {key} is {present[key]!r}, not {value!r}, so it is left alone")
    for key, after in edit.labels.items():
        if (before := present.get(key)) == after:
            found.remarks += [f"it has no label {key}"] if after is None else []
            continue
        if before is not None and after is not None and not edit.overwrite:
            raise InputError(f"label {key} is already {before!r}; --overwrite changes it")
        found.patch.setdefault("metadata", {}).setdefault("labels", {})[key] = after
        found.changes.append(Change("label", key, before, after))


def _covers(pattern: Taint, taint: Taint) -> bool:
    return pattern.key == taint.key and pattern.effect in ("", taint.effect)


def _taints(node: Node, edit: NodeEdit, found: Difference) -> None:
    taints, changes = list(node.spec.taints), []
    for pattern in edit.remove_taints:
        gone = [taint for taint in taints if _covers(pattern, taint)]
        found.remarks += [] if gone else [f"it has no taint {pattern}"]
        changes += [Change("taint", f"{taint.key}:{taint.effect}", taint.value, None) for taint in gone]
        taints = [taint for taint in taints if taint not in gone]
    for new in edit.add_taints:
        old = next((taint for taint in taints if _covers(new, taint)), None)
        if old and old.value == new.value:
            continue
        if old and not edit.overwrite:
            raise InputError(f"it already has taint {old}; --overwrite changes it")
        taints = [new if taint is old else taint for taint in taints] if old else [*taints, new]
        changes.append(Change("taint", f"{new.key}:{new.effect}", old.value if old else None, new.value))
    if changes:
        found.patch.setdefault("spec", {})["taints"] = msgspec.to_builtins(taints) or None
        found.changes += changes


def _cordon(node: Node, edit: NodeEdit, user: str, now: datetime, found: Difference) -> None:
    cordon = node.cordon
    if edit.unschedulable is None:
        return
    if edit.unschedulable and cordon:
        if not (edit.overwrite and edit.reason and edit.reason != cordon.reason):
            found.remarks.append(f"already {cordon}")
            if edit.part_of_a_sweep and cordon.by and cordon.reason != (edit.reason or None):
                found.patch.setdefault("metadata", {})["annotations"] = {CORDON_STAYS: "true"}
            return
        found.changes.append(Change("cordon reason", "", cordon.reason, edit.reason))
    elif edit.unschedulable:
        found.changes.append(Change("unschedulable", "", "false", "true"))
    elif cordon:
        if cordon.by != user and not edit.lift_any_cordon:
            raise InputError(f"it was {cordon}; name the node, or give --force, to lift that")
        if CORDON_STAYS in node.metadata.annotations and not edit.lift_any_cordon:
            found.remarks.append(f"it stays {cordon}, which came before the others; name it to lift that")
            return
        found.remarks.append(f"it was {cordon}")
        found.changes.append(Change("unschedulable", "", "true", "false"))
    else:
        return
    notes = {CORDONED_BY: user, CORDONED_AT: timestamp(now), CORDON_REASON: edit.reason or None}
    if CORDON_STAYS in node.metadata.annotations:
        notes[CORDON_STAYS] = None
    found.patch.setdefault("metadata", {})["annotations"] = notes if edit.unschedulable else dict.fromkeys(notes)
    found.patch.setdefault("spec", {})["unschedulable"] = edit.unschedulable or None
