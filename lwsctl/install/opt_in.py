"""Which keys go where for a workload to use each feature. It is pure, and changes manifests in place."""

from dataclasses import dataclass

from lwsctl.errors import InputError
from lwsctl.gangs import keys
from lwsctl.gangs.settings import placement_settings
from lwsctl.inputs.names import is_label_key
from lwsctl.kube.resources import STATEFUL_SETS
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER
from lwsctl.lws.labels import LWS_NAME
from lwsctl.lws.types import LEADER_WORKER_SETS
from lwsctl.wording import quoted
from lwsctl.workloads.labels import GANG, GUARD

_LWS_TEMPLATES = ("leaderTemplate", "workerTemplate")


@dataclass(frozen=True)
class Features:
    """With none of them, it means peer lists and incidents when enabling, and everything when disabling."""

    guard: bool = False
    place: bool = False
    topology: str | None = None
    recover: bool = False

    @property
    def need_the_gate(self) -> bool:
        return self.place or self.recover or self.topology is not None


def templates_of(workload: Json) -> list[Json]:
    """Raises InputError if it has none."""
    spec = workload.get("spec")
    if isinstance(spec, dict) and workload["kind"] == LEADER_WORKER_SETS.kind:
        spec = spec.get("leaderWorkerTemplate")
    names = _LWS_TEMPLATES if workload["kind"] == LEADER_WORKER_SETS.kind else ("template",)
    found = [spec[name] for name in names if isinstance(spec, dict) and isinstance(spec.get(name), dict)]
    if not found:
        raise InputError(f"the {workload['kind']} has no pod template")
    return found


def enable(workload: Json, features: Features) -> None:
    """Only the gate changes a template, and so restarts pods. The guard and the gate each opt in by themselves."""
    _check(workload, features)
    if features.guard:
        _section(workload, "metadata", "annotations")[GUARD] = "true"
    if features == Features():
        _section(workload, "metadata", "labels")[GANG] = "true"
    for template in templates_of(workload) if features.need_the_gate else ():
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
    if features.guard or everything:
        _drop(workload, "annotations", GUARD)
    if everything:
        _drop(workload, "labels", GANG)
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
        spec = _section(template, "spec")
        # On another scheduler, the gate is also what makes a PodGroup.
        has_no_use = (
            was_steered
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
    if workload["kind"] == STATEFUL_SETS.kind:
        if LWS_NAME in labels:
            raise InputError(f"LWS makes this StatefulSet: enable lws/{labels[LWS_NAME]} instead")
        if features.guard:
            raise InputError("--guard is for LeaderWorkerSets")
        if features.need_the_gate and _section(workload, "spec").get("podManagementPolicy") != "Parallel":
            raise InputError("a gang needs podManagementPolicy: Parallel, which can be set only when it is created")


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
