"""Puts a feature's keys into a workload's manifest, or takes them out. It is pure, and changes manifests in place."""

from collections.abc import Mapping
from typing import Any

from lwsctl.errors import InputError
from lwsctl.gangs.settings import placement_settings
from lwsctl.inputs.documents import mappings_in
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER
from lwsctl.wording import quoted
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.owner import Editable, Guardable, Placeable
from lwsctl.workloads.registry import kinds_in_words, owners_that_are
from lwsctl.workloads.settings import (
    ENGINE_PORT,
    GUARD,
    ON_STALL,
    OPT_IN,
    SETTINGS,
    STALL_AFTER,
    Feature,
    Place,
    Setting,
)

_STEERING = Feature.PLACE | Feature.TOPOLOGY | Feature.RECOVER
"""The features that act at the gate."""


def owner_of_manifest(manifest: Json) -> Editable | None:
    return next((owner for owner in owners_that_are(Editable) if owner.resource.kind == manifest.get("kind")), None)


def templates_of(manifest: Json) -> list[Json]:
    """Raises InputError if it has none."""
    owner = owner_of_manifest(manifest)
    found = [template for spec in mappings_in(manifest, "spec") if owner for template in owner.templates_in(spec)]
    if not found:
        raise InputError(f"the {manifest['kind']} has no pod template")
    return found


def is_guarded_at_the_gate(manifest: Json) -> bool:
    """Whether it would be, since it allows no partition."""
    owner = owner_of_manifest(manifest)
    return isinstance(owner, Guardable) and not owner.allows_partition(manifest["spec"])


def enable(manifest: Json, values: Mapping[Setting[Any], str]) -> None:
    """With no `values`, it opts in to peer lists and incidents. Only what needs the gate restarts pods."""
    templates = templates_of(manifest)
    is_steered = any(setting.feature & _STEERING for setting in values)
    needs_the_gate = is_steered or (GUARD in values and is_guarded_at_the_gate(manifest))
    _check(manifest, values, needs_the_gate=needs_the_gate)
    for setting, text in (values or {OPT_IN: "true"}).items():
        # On the workload itself where that will do, since that restarts nothing.
        is_for_templates = not setting.places & (Place.WORKLOAD_LABEL | Place.WORKLOAD_ANNOTATION)
        for holder in templates if is_for_templates else [manifest]:
            _section(holder, "metadata", _section_of(setting))[setting.key] = text
    for template in templates if needs_the_gate else ():
        spec = _section(template, "spec")
        if {"name": GANG} not in (gates := spec.get("schedulingGates") or []):
            spec["schedulingGates"] = [*gates, {"name": GANG}]


def disable(manifest: Json, features: Feature) -> None:
    """With no `features`, it opts out of lwsctl altogether. Settings that only tune a feature stay."""
    is_everything = not features
    features = ~Feature(0) if is_everything else features
    if Feature.PLACE in features:
        features |= Feature.TOPOLOGY
    unwanted = [setting for setting in SETTINGS.values() if setting.is_switch and setting.feature in features]
    templates = templates_of(manifest)
    guard_uses_the_gate = GUARD.read(_annotations(manifest)) and is_guarded_at_the_gate(manifest)
    for setting in unwanted:
        _drop(manifest, setting)
    for template in templates:
        was_steered = _is_steered(template)
        for setting in unwanted:
            if is_everything or setting.feature & _STEERING:
                _drop(template, setting)
        spec = _section(template, "spec")
        has_lost_its_use = Feature.GUARD in features if guard_uses_the_gate else was_steered
        # On another scheduler, the gate is also what makes a PodGroup.
        has_another_use = _is_steered(template) or spec.get("schedulerName", DEFAULT_SCHEDULER) != DEFAULT_SCHEDULER
        if is_everything or (has_lost_its_use and not has_another_use):
            _remove_gate(spec)


def _check(manifest: Json, values: Mapping[Setting[Any], str], *, needs_the_gate: bool) -> None:
    owner = owner_of_manifest(manifest)
    assert owner is not None
    for setting, text in values.items():
        if not setting.accepts(text):
            raise InputError(f"{setting.key}: {quoted(text)} is not {setting.expected}")
    if why := owner.why_not_editable(manifest):
        raise InputError(why)
    if GUARD in values and not isinstance(owner, Guardable):
        raise InputError(f"--guard is for a {kinds_in_words(Guardable)}")
    if needs_the_gate and not isinstance(owner, Placeable):
        raise InputError(f"lwsctl cannot place a {owner.resource.kind}")
    if needs_the_gate and isinstance(owner, Placeable) and (why := owner.why_not_gated(manifest)):
        raise InputError(why)
    keys = {setting.key for setting in values} | _annotations(manifest).keys()
    if ON_STALL in values and keys.isdisjoint((ENGINE_PORT.key, STALL_AFTER.key)):
        raise InputError("--on-stall needs --engine-port, or --stall-after for a job that has no engine")


def _is_steered(template: Json) -> bool:
    settings = placement_settings(_annotations(template), [])
    return settings.place or settings.recover


def _annotations(obj: Json) -> dict[str, str]:
    sections = (section for meta in mappings_in(obj, "metadata") for section in mappings_in(meta, "annotations"))
    return {key: str(value) for section in sections for key, value in section.items()}


def _section_of(setting: Setting[Any]) -> str:
    return "labels" if setting.is_label else "annotations"


def _section(obj: Json, *path: str) -> Json:
    """Made if it is not there."""
    for name in path:
        if obj.get(name) is None:
            obj[name] = {}
        if not isinstance(obj := obj[name], dict):
            raise InputError(f"its {name} is not a mapping")
    return obj


def _drop(obj: Json, setting: Setting[Any]) -> None:
    """Also the sections that this leaves empty."""
    name = _section_of(setting)
    for metadata in mappings_in(obj, "metadata"):
        for section in mappings_in(metadata, name):
            if setting.key in section:
                del section[setting.key]
                if not section:
                    del metadata[name]
                if not metadata:
                    del obj["metadata"]


def _remove_gate(spec: Json) -> None:
    gates = spec.get("schedulingGates") or []
    if {"name": GANG} in gates:
        gates.remove({"name": GANG})
        if not gates:
            del spec["schedulingGates"]
