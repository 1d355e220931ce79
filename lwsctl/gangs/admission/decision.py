"""Decides which gated pods are let through, and in which PodGroup. It is pure.

A lifted gate cannot be put back, so whatever is not known yet means wait.
"""

from dataclasses import dataclass, field
from itertools import islice

from lwsctl.gangs.admission.checks import one_sided_gate_warnings, scheduler_warnings
from lwsctl.gangs.admission.gate import group_label, is_gated
from lwsctl.gangs.admission.podgroup import PodGroupSpec
from lwsctl.gangs.settings import gang_wide_annotations, placement_of
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER, Pod
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.labels import GANG, POD_GROUP
from lwsctl.workloads.model import Gang, Start
from lwsctl.workloads.settings import SCHEDULE_TIMEOUT

_MAX_LABEL = 63


@dataclass
class Admission:
    """`together` are labelled for the PodGroup and then let through; `alone` are let through without it.

    While not `decided`, whatever PodGroup exists stays as it is. `waiting_for` says why gated pods stay so.
    A `groupless` gang is on the default scheduler by its own wish, and needs no PodGroup.
    """

    group: str | None = None
    spec: PodGroupSpec = field(default_factory=PodGroupSpec)
    together: list[Pod] = field(default_factory=list)
    alone: list[Pod] = field(default_factory=list)
    waiting_for: str | None = None
    decided: bool = True
    workers_follow: bool = False
    groupless: bool = False

    @property
    def due(self) -> list[Pod]:
        """The pods whose gate is to be lifted now."""
        return list(filter(is_gated, self.alone + self.together))

    @property
    def needs_crd(self) -> bool:
        """A leader that went ahead of workers who can never follow would only hold its GPUs."""
        return self.group is not None or (self.workers_follow and not self.groupless)


def group_name(gang: Gang) -> str:
    """Each incarnation has its own, or its predecessor's pods would count towards its quorum."""
    suffix = f"-{gang.owner.uid[:8]}".rstrip("-")
    return gang.name[: _MAX_LABEL - len(suffix)].rstrip(".-") + suffix


def decide(gang: Gang, warnings: list[ConfigWarning], *, default_scheduler_ok: bool) -> Admission:
    blueprint, pod_set = gang.blueprint, gang.blueprint.pod_set
    enrolled = {rank: pod for rank, pod in gang.pods.items() if _is_enrolled(pod, gang)}
    if not (enrolled or _are_workers_gated(gang)):
        return _without_gate(gang, warnings)
    if gang.terminating or not gang.is_owner_alive:
        return Admission(decided=False)
    one_by_one = Admission(alone=[pod for pod in enrolled.values() if is_gated(pod)])
    if blueprint.start is Start.ONE_BY_ONE or blueprint.unknown_setting:
        return one_by_one
    if pod_set and POD_GROUP in pod_set.selector:
        message = f"the selector uses the label {POD_GROUP}, which lwsctl would have to change; the pods go ungrouped"
        warnings.append(ConfigWarning("PodGroupLabelInSelector", message))
        return one_by_one
    if blueprint.awaited:
        return Admission(waiting_for=f"{blueprint.awaited}, to read its startup policy", decided=False)
    return _as_a_group(gang, enrolled, warnings, default_scheduler_ok=default_scheduler_ok)


def _as_a_group(
    gang: Gang, enrolled: dict[int, Pod], warnings: list[ConfigWarning], *, default_scheduler_ok: bool
) -> Admission:
    admission = Admission(groupless=_needs_no_pod_group(gang, warnings, default_scheduler_ok=default_scheduler_ok))
    workers_gated = _are_workers_gated(gang)
    if gang.leader and gang.blueprint.leader_goes_first:
        if is_gated(gang.leader):
            admission.alone = [enrolled.pop(0)]
            admission.workers_follow = gang.size > 1
    elif gang.has_leader and gang.blueprint.pod_set:
        warnings += one_sided_gate_warnings(gang, leader_gated=0 in enrolled, workers_gated=workers_gated)

    active = {rank for rank, pod in gang.pods.items() if pod.active}
    # A running member that came in without the gate is left out: the plugin may never count a label added later.
    more_may_be_gated = workers_gated or (gang.blueprint.pod_set is None and gang.has_leader)
    missing = gang.size - len(active) if more_may_be_gated else 0
    if (enrolled or workers_gated) and not admission.groupless:
        admission.group = group_name(gang)
        admission.spec = _group_spec(gang, len(enrolled) + missing, warnings)
    warnings += scheduler_warnings(list(enrolled.values()), default_scheduler_ok or admission.groupless)

    if not missing:
        admission.together = list(enrolled.values())
    elif any(map(is_gated, enrolled.values())):
        absent = (gang.pod_name(rank) for rank in range(gang.size) if rank not in active)
        admission.waiting_for = f"{missing} more of its pods to exist ({', '.join(islice(absent, 5))})"
    return admission


def _is_enrolled(pod: Pod, gang: Gang) -> bool:
    """Whether it waits at the gate, or has been let through as part of this gang's PodGroup."""
    label = group_label(pod)
    return is_gated(pod) or (label is not None and label == group_name(gang) and pod.active)


def _are_workers_gated(gang: Gang) -> bool:
    pod_set = gang.blueprint.pod_set
    return pod_set is not None and pod_set.template.spec.has_gate(GANG)


def _needs_no_pod_group(gang: Gang, warnings: list[ConfigWarning], *, default_scheduler_ok: bool) -> bool:
    """Whether it is on the default scheduler, and has the gate for another purpose, or has a group already."""
    settings = placement_of(gang, warnings)
    is_for_rollouts = gang.blueprint.gate_is_for_rollouts and not default_scheduler_ok
    is_on_default = all(pod.spec.scheduler_name == DEFAULT_SCHEDULER for pod in gang.pods.values() if pod.active)
    has_a_group = any(pod.spec.is_in_a_scheduling_group for pod in gang.pods.values())
    return has_a_group or (is_on_default and (settings.place or settings.recover or is_for_rollouts))


def _group_spec(gang: Gang, members: int, warnings: list[ConfigWarning]) -> PodGroupSpec:
    return PodGroupSpec(max(1, members), SCHEDULE_TIMEOUT.read(gang_wide_annotations(gang), warnings))


def _without_gate(gang: Gang, warnings: list[ConfigWarning]) -> Admission:
    workers = gang.blueprint.pod_set
    named = workers is not None and workers.metadata.labels.get(POD_GROUP) == gang.name
    if workers and named and gang.blueprint.start is not Start.ONE_BY_ONE:
        return Admission(gang.name, _group_spec(gang, workers.replicas, warnings))
    return Admission()
