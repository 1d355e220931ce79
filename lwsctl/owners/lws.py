"""The parts of a LeaderWorkerSet that lwsctl reads."""

from typing import Any

from lwsctl.inputs.amounts import share_of
from lwsctl.kube.resources import Resource
from lwsctl.kube.types.meta import Object, Slim
from lwsctl.kube.types.pod import Container, PodSpec, PodTemplate, Present
from lwsctl.owners.lws_labels import LWS_EXCLUSIVE_TOPOLOGY

ORDINAL, HASH = "Ordinal", "Hash"


class CommandContainer(Container, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class CommandSpec(PodSpec, frozen=True):
    containers: tuple[CommandContainer, ...] = ()
    init_containers: tuple[CommandContainer, ...] = ()


class CommandTemplate(PodTemplate, frozen=True):
    """With the command lines, which would be too much to keep for every pod."""

    spec: CommandSpec = CommandSpec()

    @property
    def command_lines(self) -> list[str]:
        containers = self.spec.init_containers + self.spec.containers
        return [" ".join(container.command + container.args) for container in containers]


class SubGroupPolicy(Slim, frozen=True):
    sub_group_size: int = 0
    sub_group_policy_type: str = "LeaderWorker"


class NetworkConfig(Slim, frozen=True):
    subdomain_policy: str = "Shared"


class GroupTemplate(Slim, frozen=True):
    size: int = 1
    sub_group_policy: SubGroupPolicy | None = None
    volume_claim_templates: tuple[Present, ...] = ()
    restart_policy: str = "RecreateGroupOnPodRestart"
    restart_backoff: Any = None
    leader_template: CommandTemplate | None = None
    worker_template: CommandTemplate = CommandTemplate()


class RollingUpdate(Slim, frozen=True):
    partition: int = 0
    max_unavailable: int | str = 1
    max_surge: int | str = 0


class RolloutStrategy(Slim, frozen=True):
    rolling_update_configuration: RollingUpdate = RollingUpdate()


class LwsSpec(Slim, frozen=True):
    replicas: int = 1
    startup_policy: str = "LeaderCreated"
    group_identity: str = ORDINAL
    leader_worker_template: GroupTemplate = GroupTemplate()
    rollout_strategy: RolloutStrategy = RolloutStrategy()
    network_config: NetworkConfig = NetworkConfig()

    @property
    def unknown_setting(self) -> str | None:
        """One that changes how groups are made, in a way that lwsctl does not know."""
        return None if self.group_identity in (ORDINAL, HASH, "") else f"groupIdentity: {self.group_identity}"

    def may_be_down(self, groups: int) -> int:
        """Of so many, during a rollout. With no surge either, one has to be."""
        update = self.rollout_strategy.rolling_update_configuration
        may_surge = share_of(update.max_surge, groups, round_up=True) > 0
        return share_of(update.max_unavailable, groups, round_up=False) or (0 if may_surge else 1)

    @property
    def templates(self) -> list[CommandTemplate]:
        group = self.leader_worker_template
        return list(filter(None, (group.leader_template, group.worker_template)))


class LwsStatus(Slim, frozen=True):
    observed_generation: int | None = None
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0


class LeaderWorkerSet(Object, frozen=True):
    spec: LwsSpec = LwsSpec()
    status: LwsStatus = LwsStatus()

    @property
    def rolling_update(self) -> RollingUpdate:
        return self.spec.rollout_strategy.rolling_update_configuration

    @property
    def is_hash(self) -> bool:
        """Whether a Deployment makes its leaders, so that a restarted group has a new name."""
        return self.spec.group_identity == HASH

    @property
    def exclusive_topology(self) -> str | None:
        return self.metadata.annotations.get(LWS_EXCLUSIVE_TOPOLOGY)

    @property
    def workers_wait_for_ready_leader(self) -> bool:
        return self.spec.startup_policy == "LeaderReady"

    @property
    def recreates_groups(self) -> bool:
        """Whether one member's restart or deletion replaces its whole group."""
        return self.spec.leader_worker_template.restart_policy not in ("None", "Default")

    @property
    def layout(self) -> str:
        """What, besides its size, LWS up to v0.10 gives a restarted old group from the newest spec."""
        subgroups = self.spec.leader_worker_template.sub_group_policy
        return f"{self.spec.network_config.subdomain_policy}/{subgroups.sub_group_policy_type if subgroups else ''}"

    @property
    def is_old_release(self) -> bool:
        """Whether its controller is v0.8 or older, which shows in a status without `observedGeneration`.

        Those count a worker as ready once it exists.
        """
        return self.status.observed_generation is None


LEADER_WORKER_SETS = Resource("leaderworkerset.x-k8s.io/v1", "leaderworkersets", "LeaderWorkerSet", LeaderWorkerSet)
