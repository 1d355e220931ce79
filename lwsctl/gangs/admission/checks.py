"""Set-ups under which a gang cannot start, or cannot be placed together."""

from lwsctl.kube.types.pod import DEFAULT_SCHEDULER, Pod
from lwsctl.runtime.config_warnings import ConfigWarning
from lwsctl.workloads.labels import GANG
from lwsctl.workloads.model import Gang, Start
from lwsctl.workloads.settings import DELIVER, PLACE


def startup_warnings(gang: Gang) -> list[ConfigWarning]:
    """Ways in which the order of starting makes a pod that waits for its peers wait for ever."""
    if gang.blueprint.unknown_setting:
        return [
            ConfigWarning(
                "UnknownSetting", f"lwsctl does not know {gang.blueprint.unknown_setting}, so it holds no pod"
            )
        ]
    if gang.blueprint.start is Start.ONE_BY_ONE:
        message = (
            "an OrderedReady StatefulSet makes each pod only once the one before is ready, so it cannot be placed "
            "as a gang, and a pod that waits for its peers waits for ever; use podManagementPolicy: Parallel"
        )
        return [ConfigWarning("OrderedReady", message)]
    if gang.leader and gang.blueprint.start is Start.ONCE_LEADER_IS_READY and gang.size > 1:
        waits = any("peers" in command and "--wait" in command for command in gang.blueprint.leader_commands)
        if waits or gang.leader.metadata.annotations.get(DELIVER.key) == "true":
            message = (
                "under startupPolicy: LeaderReady the workers are made only once the leader is ready, so a leader "
                "that waits for the peer list waits for ever; use startupPolicy: LeaderCreated"
            )
            return [ConfigWarning("LeaderWaitsForWorkers", message)]
    return []


def one_sided_gate_warnings(gang: Gang, *, leader_gated: bool, workers_gated: bool) -> list[ConfigWarning]:
    template = gang.blueprint.template_for(0)
    let_through = template is not None and template.spec.has_gate(GANG)
    if leader_gated == workers_gated or (workers_gated and let_through):
        return []
    lacking = "worker" if leader_gated else "leader"
    message = f"the {lacking} template lacks the scheduling gate {GANG}, so its pods are not placed with the others"
    return [ConfigWarning("GateOnOneTemplate", message)]


def scheduler_warnings(pods: list[Pod], default_scheduler_ok: bool) -> list[ConfigWarning]:
    schedulers = sorted({pod.spec.scheduler_name for pod in pods})
    warnings = []
    if len(schedulers) > 1:
        message = f"its pods name different schedulers ({', '.join(schedulers)}), so none can place the whole gang"
        warnings.append(ConfigWarning("MixedSchedulers", f"{message}; give them one schedulerName"))
    if DEFAULT_SCHEDULER in schedulers and not default_scheduler_ok:
        message = (
            "default-scheduler ignores PodGroups unless it carries the coscheduling plugin: set schedulerName to one "
            f"that does, run lwsctl with --default-scheduler-has-coscheduling, or have it placed with {PLACE.key}"
        )
        warnings.append(ConfigWarning("DefaultScheduler", message))
    return warnings
