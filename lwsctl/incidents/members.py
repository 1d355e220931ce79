"""One member of a failing gang: the run of its container that is followed, how that ended, and its log."""

from dataclasses import dataclass

from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.evidence import LogEvidence
from lwsctl.incidents.failures import MemberFailure, removal_of
from lwsctl.incidents.logs.ranks import CLOCK_SKEW_SECONDS, TOLD_TO_STOP, RankEvidence
from lwsctl.incidents.logs.signals import signal_of_exit
from lwsctl.inputs.times import later
from lwsctl.kube.types.pod import Pod

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


@dataclass
class MemberRecord:
    """Follows the one run of a member's container that the incident is about. `wanted` means a read is due."""

    rank: int
    pod: Pod
    container: str
    run: int
    failure: MemberFailure | None = None
    stopped: bool = False
    """It ended because its pod was being deleted."""
    gone: bool = False
    log: LogEvidence | None = None
    wanted: bool = True
    reading: bool = False
    skimmed: bool = False
    """Only the last few lines of its log were asked for."""

    @property
    def runs_since(self) -> int:
        """After one, the run's log is the kubelet's `previous`. After two it is gone."""
        statuses = self.pod.status.init_container_statuses + self.pod.status.container_statuses
        return max((status.restart_count - self.run for status in statuses if status.name == self.container), default=0)

    def is_of_a_later_run(self, log: LogEvidence) -> bool:
        """The kubelet may restart a container before it says so."""
        ended = self.failure.at if self.failure and self.failure.container else None
        return ended is not None and log.began is not None and log.began > later(ended, 1)

    def take_failure(self, failure: MemberFailure, *, is_first: bool) -> None:
        self.failure, self.wanted = failure, True
        self.stopped = not is_first and _came_of_deletion(failure, self.pod)
        if failure.container:
            if failure.container != self.container or (self.log and self.is_of_a_later_run(self.log)):
                self.log = None
            self.container, self.run = failure.container, failure.run

    def take_log(self, log: LogEvidence, *, previous: bool) -> None:
        """A kubelet's `previous` log is surely of this run, and its current one may have been of the next."""
        is_sure = previous and log.scan is not None and bool(log.scan.tail)
        if self.log is None or is_sure or log.worth >= self.log.worth:
            self.log = log

    @property
    def exit_code(self) -> int | None:
        return self.failure.exit_code if self.failure else None

    @property
    def own_failure(self) -> MemberFailure | None:
        return None if self.stopped else self.failure

    @property
    def busy(self) -> bool:
        return self.wanted or self.reading

    @property
    def evidence(self) -> LogEvidence:
        """The termination message stands in for a log that says nothing."""
        unread = "the pod was gone before it could be read" if self.gone and not self.reading else "not read yet"
        log = self.log or LogEvidence(missing=unread)
        if self.failure and self.failure.container and self.failure.message:
            return max(log, LogEvidence.of(self.failure.message), key=lambda evidence: evidence.worth)
        return log

    def as_rank(self) -> RankEvidence:
        hosts = tuple(filter(None, (self.pod.metadata.name, self.pod.status.pod_ip)))
        failure = self.own_failure
        if failure is None:
            return RankEvidence(self.rank, self.evidence.scan, hosts=hosts)
        return RankEvidence(self.rank, self.evidence.scan, failure.exit_code, hosts, failure.at.timestamp())


def _came_of_deletion(failure: MemberFailure, pod: Pod) -> bool:
    """An owner may delete a gang for a victim's death before the culprit's kubelet has reported."""
    began = removal_of(pod)
    if began is None or failure.container is None:
        return False
    signal = signal_of_exit(failure.exit_code)
    if signal is None or signal in TOLD_TO_STOP or failure.exit_code == 0:
        return later(failure.at, CLOCK_SKEW_SECONDS) >= began
    # A deletion asks first, and kills only when the grace period is over.
    grace = pod.metadata.deletion_grace_period_seconds or 0
    return failure.at >= later(began, max(0, min(CLOCK_SKEW_SECONDS + 1, grace - 1)))


def following(rank: int, pod: Pod, accelerators: Accelerators) -> MemberRecord:
    """Until a container dies, the log that matters is of the init container that runs, or else of the accelerators'."""
    sidecars = {container.name for container in pod.spec.init_containers if container.is_sidecar}
    for status in pod.status.init_container_statuses:
        if status.name not in sidecars and not status.ready and (status.state.running or status.restart_count):
            return MemberRecord(rank, pod, status.name, status.restart_count)
    containers = pod.spec.containers
    names = [container.name for container in containers if any(map(accelerators.includes, container.resources.limits))]
    names += filter(None, [pod.metadata.annotations.get(_DEFAULT_CONTAINER)])
    name = next(iter([*names, *(container.name for container in containers)]), "")
    run = next((status.restart_count for status in pod.status.container_statuses if status.name == name), 0)
    return MemberRecord(rank, pod, name, run)
