"""The parts of a LeaderWorkerSet that lwsctl reads."""

from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, Slim
from lwsctl.kube.types.pod import Container, PodSpec, PodTemplate


class CommandContainer(Container, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class CommandSpec(PodSpec, frozen=True):
    containers: tuple[CommandContainer, ...] = ()
    init_containers: tuple[CommandContainer, ...] = ()


class CommandTemplate(PodTemplate, frozen=True):
    """With the command lines, which would be too much to keep for every pod."""

    spec: CommandSpec = CommandSpec()


class GroupTemplate(Slim, frozen=True):
    size: int = 1
    restart_policy: str = "RecreateGroupOnPodRestart"
    leader_template: CommandTemplate | None = None
    worker_template: CommandTemplate = CommandTemplate()


class RollingUpdate(Slim, frozen=True):
    partition: int = 0


class RolloutStrategy(Slim, frozen=True):
    rolling_update_configuration: RollingUpdate = RollingUpdate()


class LwsSpec(Slim, frozen=True):
    replicas: int = 1
    startup_policy: str = "LeaderCreated"
    leader_worker_template: GroupTemplate = GroupTemplate()
    rollout_strategy: RolloutStrategy = RolloutStrategy()


class LwsStatus(Slim, frozen=True):
    observed_generation: int | None = None
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0


class LeaderWorkerSet(Object, frozen=True):
    spec: LwsSpec = LwsSpec()
    status: LwsStatus = LwsStatus()


LEADER_WORKER_SETS = Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets", "LeaderWorkerSet", LeaderWorkerSet)
