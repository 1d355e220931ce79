"""Set-ups under which a gang cannot start, or cannot be placed together."""

from lwsctl.gangs import keys
from lwsctl.gangs.membership import Gang
from lwsctl.kube.types.pod import DEFAULT_SCHEDULER, Pod
from lwsctl.lws.types import LeaderWorkerSet
from lwsctl.pods.labels import GANG
from lwsctl.runtime.config_warnings import ConfigWarning


def startup_warnings(gang: Gang, lws: LeaderWorkerSet | None) -> list[ConfigWarning]:
    """Ways in which the order of starting makes a pod that waits for its peers wait for ever."""
    if gang.statefulset and gang.statefulset.spec.pod_management_policy != "Parallel":
        message = (
            "an OrderedReady StatefulSet makes each pod only once the one before is ready, so it cannot be placed "
            "as a gang, and a pod that waits for its peers waits for ever; use podManagementPolicy: Parallel"
        )
        return [ConfigWarning("OrderedReady", message)]
    if gang.leader and lws and lws.workers_wait_for_ready_leader and gang.size > 1:
        group = lws.spec.leader_worker_template
        spec = (group.leader_template or group.worker_template).spec
        commands = (" ".join(each.command + each.args) for each in spec.init_containers + spec.containers)
        waits = any("peers" in command and "--wait" in command for command in commands)
        if waits or gang.leader.metadata.annotations.get(keys.DELIVER) == "true":
            message = (
                "under startupPolicy: LeaderReady the workers are made only once the leader is ready, so a leader "
                "that waits for the peer list waits for ever; use startupPolicy: LeaderCreated"
            )
            return [ConfigWarning("LeaderWaitsForWorkers", message)]
    return []


def one_sided_gate_warnings(gang: Gang, *, leader_gated: bool, workers_gated: bool) -> list[ConfigWarning]:
    let_through = gang.leaders is not None and gang.leaders.spec.template.spec.has_gate(GANG)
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
            f"that does, run lwsctl with --default-scheduler-has-coscheduling, or have it placed with {keys.PLACE}"
        )
        warnings.append(ConfigWarning("DefaultScheduler", message))
    return warnings
