"""Decides which gated pods are let through, and in which PodGroup. It is pure.

A lifted gate cannot be put back, so whatever is not known yet means wait.
"""

from dataclasses import dataclass, field
from itertools import islice

from lwsctl.gangs.admission.checks import one_sided_gate_warnings, scheduler_warnings
from lwsctl.gangs.admission.gate import group_label, is_gated
from lwsctl.gangs.admission.podgroup import PodGroupSpec
from lwsctl.gangs.settings import placement_of, schedule_timeout
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER, Pod
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.labels import GANG, POD_GROUP
from lwsctl.workloads.model import Gang, Start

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
    name, workers = group_name(gang), gang.maker
    enrolled = {
        rank: pod for rank, pod in gang.pods.items() if is_gated(pod) or (group_label(pod) == name and pod.active)
    }
    template_gated = workers is not None and workers.template.spec.has_gate(GANG)
    if not (enrolled or template_gated):
        return _without_gate(gang, warnings)
    active = {rank: pod for rank, pod in gang.pods.items() if pod.active}
    gated = [pod for pod in enrolled.values() if is_gated(pod)]
    if gang.terminating or not gang.owner_alive:
        return Admission(decided=False)
    if gang.start is Start.ONE_BY_ONE or gang.unknown_setting:
        return Admission(alone=gated)
    if workers and POD_GROUP in workers.selector:
        message = f"the selector uses the label {POD_GROUP}, which lwsctl would have to change; the pods go ungrouped"
        warnings.append(ConfigWarning("PodGroupLabelInSelector", message))
        return Admission(alone=gated)
    if gang.awaited:
        return Admission(waiting_for=f"{gang.awaited}, to read its startup policy", decided=False)

    wishes = placement_of(gang, warnings)
    on_default = all(pod.spec.scheduler_name == DEFAULT_SCHEDULER for pod in active.values())
    has_own_use = wishes.place or wishes.recover or (gang.rolls_by_the_gate and not default_scheduler_ok)
    admission = Admission(groupless=on_default and has_own_use)
    leader_first = gang.leader is not None and gang.leader_goes_first
    if leader_first and gang.leader and is_gated(gang.leader):
        admission.alone, admission.workers_follow = [enrolled.pop(0)], gang.size > 1
    if gang.has_leader and workers and not leader_first:
        warnings += one_sided_gate_warnings(gang, leader_gated=0 in enrolled, workers_gated=template_gated)
    # A running member that came in without the gate is left out: the plugin may never count a label added later.
    more_gated = template_gated or (workers is None and gang.has_leader)
    missing = gang.size - len(active) if more_gated else 0
    if (enrolled or template_gated) and not admission.groupless:
        admission.group = name
        admission.spec = PodGroupSpec(max(1, len(enrolled) + missing), schedule_timeout(gang, warnings))
    warnings += scheduler_warnings(list(enrolled.values()), default_scheduler_ok or admission.groupless)
    if not missing:
        admission.together = list(enrolled.values())
    elif any(map(is_gated, enrolled.values())):
        absent = (gang.pod_name(rank) for rank in range(gang.size) if rank not in active)
        admission.waiting_for = f"{missing} more of its pods to exist ({', '.join(islice(absent, 5))})"
    return admission


def _without_gate(gang: Gang, warnings: list[ConfigWarning]) -> Admission:
    workers = gang.maker
    named = workers is not None and workers.metadata.labels.get(POD_GROUP) == gang.name
    if workers and named and gang.start is not Start.ONE_BY_ONE:
        return Admission(gang.name, PodGroupSpec(max(1, workers.replicas), schedule_timeout(gang, warnings)))
    return Admission()
