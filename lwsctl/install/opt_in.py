"""Which keys go where for a workload to use each feature. It is pure, and changes manifests in place."""

from dataclasses import dataclass

from lwsctl.engines.settings import ON_STALL, engine_settings
from lwsctl.errors import InputError
from lwsctl.gangs import keys
from lwsctl.gangs.settings import placement_settings
from lwsctl.inputs.names import is_label_key
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER
from lwsctl.lws.disaggregated import DISAGGREGATED_SETS, SET_NAME
from lwsctl.lws.labels import LWS_NAME
from lwsctl.lws.types import HASH, ORDINAL
from lwsctl.wording import quoted
from lwsctl.workloads.labels import ENGINE_PORT, GANG, GUARD, STALL_AFTER

_LWS_TEMPLATES = ("leaderTemplate", "workerTemplate")


@dataclass(frozen=True)
class Features:
    """With none of them, it means peer lists and incidents when enabling, and everything when disabling."""

    guard: bool = False
    place: bool = False
    topology: str | None = None
    recover: bool = False
    engine_port: int | None = None
    on_stall: str | None = None
    stall_after: str | None = None

    @property
    def of_engine(self) -> dict[str, str]:
        wanted = {ENGINE_PORT: self.engine_port, ON_STALL: self.on_stall, STALL_AFTER: self.stall_after}
        return {key: str(value) for key, value in wanted.items() if value}

    @property
    def need_the_gate(self) -> bool:
        return self.place or self.recover or self.topology is not None


def templates_of(workload: Json) -> list[Json]:
    """Raises InputError if it has none."""
    if workload["kind"] == STATEFUL_SETS.kind:
        places = [(workload.get("spec"), "template")]
    else:
        places = [(spec.get("leaderWorkerTemplate"), name) for spec in _lws_specs(workload) for name in _LWS_TEMPLATES]
    found = [holder[name] for holder, name in places if isinstance(holder, dict) and isinstance(holder.get(name), dict)]
    if not found:
        raise InputError(f"the {workload['kind']} has no pod template")
    return found


def _lws_specs(workload: Json) -> list[Json]:
    specs = [workload.get("spec")]
    if workload["kind"] == DISAGGREGATED_SETS.kind and isinstance(specs[0], dict):
        roles = specs[0].get("roles")
        specs = [role.get("spec") for role in roles if isinstance(role, dict)] if isinstance(roles, list) else []
    return [spec for spec in specs if isinstance(spec, dict)]


def is_guarded_at_the_gate(workload: Json) -> bool:
    """Whether it would be, since it allows no partition."""
    is_hash = any(spec.get("groupIdentity") == HASH for spec in _lws_specs(workload))
    return is_hash or workload["kind"] == DISAGGREGATED_SETS.kind


def enable(workload: Json, features: Features) -> None:
    """Only the gate changes a template, and so restarts pods. The guard and the gate each opt in by themselves."""
    _check(workload, features)
    if features.guard:
        _section(workload, "metadata", "annotations")[GUARD] = "true"
    if features.of_engine:
        _section(workload, "metadata", "annotations").update(features.of_engine)
        _check_engine(_section(workload, "metadata", "annotations"))
    if features == Features():
        _section(workload, "metadata", "labels")[GANG] = "true"
    needs_the_gate = features.need_the_gate or (features.guard and is_guarded_at_the_gate(workload))
    for template in templates_of(workload) if needs_the_gate else ():
        wanted = {
            keys.PLACE: features.place and "true",
            keys.TOPOLOGY: features.topology,
            keys.RECOVER: features.recover and "true",
        }
        for key, value in wanted.items():
            if value:
                _section(template, "metadata", "annotations")[key] = value
        spec = _section(template, "spec")
        if {"name": GANG} not in (gates := spec.get("schedulingGates") or []):
            spec["schedulingGates"] = [*gates, {"name": GANG}]


def disable(workload: Json, features: Features) -> None:
    everything = features == Features()
    is_guarded = (_section(workload, "metadata").get("annotations") or {}).get(GUARD) == "true"
    guard_uses_the_gate = is_guarded and is_guarded_at_the_gate(workload)
    if features.guard or everything:
        _drop(workload, "annotations", GUARD)
    if everything:
        _drop(workload, "labels", GANG)
    if features.of_engine or everything:
        _drop(workload, "annotations", ENGINE_PORT, ON_STALL, STALL_AFTER)
    unwanted = []
    if features.place or everything:
        unwanted.append(keys.PLACE)
    if features.topology or features.place or everything:
        unwanted += [keys.TOPOLOGY, keys.TOPOLOGY_MODE]
    if features.recover or everything:
        unwanted.append(keys.RECOVER)
    for template in templates_of(workload):
        was_steered = _is_steered(template)
        _drop(template, "annotations", *unwanted)
        if everything:
            _drop(template, "labels", GANG)
            _drop(template, "annotations", ENGINE_PORT, ON_STALL, STALL_AFTER)
        spec = _section(template, "spec")
        # On another scheduler, the gate is also what makes a PodGroup.
        has_no_use = (
            (features.guard if guard_uses_the_gate else was_steered)
            and not _is_steered(template)
            and spec.get("schedulerName", DEFAULT_SCHEDULER) == DEFAULT_SCHEDULER
        )
        if (everything or has_no_use) and {"name": GANG} in (gates := spec.get("schedulingGates") or []):
            gates.remove({"name": GANG})
            if not gates:
                del spec["schedulingGates"]


def _check(workload: Json, features: Features) -> None:
    templates_of(workload)
    if features.topology is not None and not all(map(is_label_key, features.topology.split(","))):
        raise InputError(f"{quoted(features.topology)} is not a node label, or several with commas")
    labels = _section(workload, "metadata").get("labels") or {}
    if SET_NAME in labels:
        raise InputError(f"a DisaggregatedSet makes and replaces this: enable dset/{labels[SET_NAME]} instead")
    for identity in (spec.get("groupIdentity") or ORDINAL for spec in _lws_specs(workload)):
        if identity not in (ORDINAL, HASH):
            raise InputError(
                f"lwsctl does not know groupIdentity: {quoted(str(identity))}, so it could hold pods for ever"
            )
    if workload["kind"] == STATEFUL_SETS.kind:
        if LWS_NAME in labels:
            raise InputError(f"LWS makes this StatefulSet: enable lws/{labels[LWS_NAME]} instead")
        if features.guard:
            raise InputError("--guard is for LeaderWorkerSets and DisaggregatedSets")
        if features.need_the_gate and _section(workload, "spec").get("podManagementPolicy") != "Parallel":
            raise InputError("a gang needs podManagementPolicy: Parallel, which can be set only when it is created")


def _check_engine(annotations: Json) -> None:
    if annotations.keys().isdisjoint((ENGINE_PORT, STALL_AFTER)):
        raise InputError("--on-stall needs --engine-port, or --stall-after for a job that has no engine")
    for mistake in engine_settings({key: str(value) for key, value in annotations.items()}).mistakes:
        raise InputError(mistake.message)


def _is_steered(template: Json) -> bool:
    wishes = placement_settings((template.get("metadata") or {}).get("annotations") or {}, [])
    return wishes.place or wishes.recover


def _section(obj: Json, *path: str) -> Json:
    """Made if it is not there."""
    for name in path:
        if obj.get(name) is None:
            obj[name] = {}
        if not isinstance(obj := obj[name], dict):
            raise InputError(f"its {name} is not a mapping")
    return obj


def _drop(obj: Json, section: str, *names: str) -> None:
    held = (obj.get("metadata") or {}).get(section) or {}
    for name in set(names) & held.keys():
        del held[name]
        if not held:
            del obj["metadata"][section]
            if not obj["metadata"]:
                del obj["metadata"]
