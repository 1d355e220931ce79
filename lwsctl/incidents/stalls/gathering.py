"""Adds the collector to each member of a gang as an ephemeral container, and reads what it prints."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from lwsctl.errors import InputError
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.members import following
from lwsctl.incidents.stalls.collector import MOUNT_SETTING
from lwsctl.incidents.stalls.dumps import Collected, read_dump
from lwsctl.incidents.stalls.stacks import StackVerdict, judge_stacks
from lwsctl.kube.client import Client, named
from lwsctl.kube.errors import ApiError, Forbidden, NotFound, TransportError
from lwsctl.kube.resources import PODS
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import Pod
from lwsctl.wording import brief
from lwsctl.workloads.model import Gang

CONTAINER_PREFIX = "lwsctl-stacks-"

_WHOLE_PODS = PODS.decoded_as(dict)
_POLL_SECONDS = 0.5
_PARALLEL = 16
# A runtime cuts the collector's one line into records of 16 KiB, and the kubelet counts each as a line.
_RECORDS = 100
_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
# Under the runtime's own AppArmor profile, it could not read a container that has another or none.
_ABLE_TO_READ_ALL = {
    "runAsUser": 0,
    "runAsNonRoot": False,
    "capabilities": {"add": ["SYS_PTRACE"]},
    "appArmorProfile": {"type": "Unconfined"},
}


class Gathered(NamedTuple):
    """`unread` says why, for each rank that gave no stacks."""

    verdict: StackVerdict
    unread: dict[int, str]


def add_collectors(client: Client, gang: Gang, image: str, accelerators: Accelerators) -> str:
    """Returns the containers' name. Raises InputError, with the reason, if one is refused."""
    name = CONTAINER_PREFIX + uuid.uuid4().hex[:5]

    def add(rank: int) -> None:
        pod = gang.pods[rank]
        target = following(rank, pod, accelerators).container
        collector = {
            "name": name,
            "image": image,
            "command": ["lwsctl", "collect-stacks"],
            "targetContainerName": target,
        }
        retry_on_conflict(lambda: _add_to(client, pod, collector))

    try:
        with ThreadPoolExecutor(_PARALLEL) as pool:
            list(pool.map(add, gang.pods))
    except Forbidden as error:
        if "PodSecurity" in str(error):
            raise InputError(
                f"Pod Security refuses the collector even as the pod's own user: {brief(str(error))}"
            ) from None
        raise InputError(f"adding the collector needs patch on pods/ephemeralcontainers: {brief(str(error))}") from None
    return name


def _add_to(client: Client, pod: Pod, collector: Json) -> None:
    if (whole := _whole(client, pod)) is None:
        return
    spec, target = whole["spec"], collector["targetContainerName"]
    if spec.get("hostPID"):  # the kubelet mounts each container's termination log from a folder of this name
        collector = collector | {"env": [{"name": MOUNT_SETTING, "value": f"{pod.metadata.uid}/containers/{target}/"}]}

    def add_with(rights: Json) -> None:
        containers = [*spec.get("ephemeralContainers", ()), collector | {"securityContext": rights}]
        patch = {"spec": {"ephemeralContainers": containers}}
        with suppress(NotFound):
            client.patch(_WHOLE_PODS, whole, patch, subresource="ephemeralcontainers", if_unchanged=True)

    try:
        add_with(_ABLE_TO_READ_ALL)
    except Forbidden as error:
        if "PodSecurity" not in str(error):
            raise
        add_with(_rights_of(target, whole))


def _rights_of(target: str, pod: Json) -> Json:
    """Those of the target container. A process may read another that has the same user and no more capabilities."""

    def find(containers: list[Json]) -> Json:
        return next((container for container in containers if container["name"] == target), {})

    spec, status = pod["spec"], pod.get("status", {})
    rights = find([*spec["containers"], *spec.get("initContainers", ())]).get("securityContext", {})
    # Where the manifest names no user the target has its image's, which only the kubelet can tell.
    actual = find(status.get("containerStatuses", [])).get("user", {}).get("linux")
    user = {"runAsUser": actual["uid"], "runAsGroup": actual["gid"]} if actual else {}
    return user | dict(rights)


def _whole(client: Client, pod: Pod) -> Json | None:
    namesakes = client.list_all(_WHOLE_PODS, named(pod.metadata.namespace, pod.metadata.name))
    return next((found for found in namesakes if found["metadata"]["uid"] == pod.metadata.uid), None)


def read_collectors(client: Client, gang: Gang, name: str, seconds: float) -> Gathered:
    deadline = time.monotonic() + seconds

    def read(pod: Pod) -> Collected | str:
        while (left := deadline - time.monotonic()) > 0:
            with suppress(ApiError, TransportError):
                if outcome := _outcome(client.with_timeout(min(5, left)), pod, name):
                    return outcome
            time.sleep(_POLL_SECONDS)
        return f"the collector did not finish in {seconds:g} s"

    with ThreadPoolExecutor(_PARALLEL) as pool:
        outcomes = dict(zip(gang.pods, pool.map(read, gang.pods.values()), strict=True))
    collected = {rank: outcome for rank, outcome in outcomes.items() if isinstance(outcome, Collected)}
    unread = {rank: outcome for rank, outcome in outcomes.items() if isinstance(outcome, str)}
    blind = (rank for rank, member in collected.items() if not member.has_stacks)
    unread |= dict.fromkeys(blind, "the collector found no Python process that it may read")
    hosts = {host: rank for rank, pod in gang.pods.items() for host in (pod.status.pod_ip, pod.metadata.name)}
    return Gathered(judge_stacks(collected, hosts, gang.size), unread)


def _outcome(client: Client, pod: Pod, name: str) -> Collected | str | None:
    """What the collector printed, or why it never will. None while it may."""
    with suppress(ApiError, InputError):  # it has not started, or not finished
        log = client.read_log(pod, name, previous=False, lines=_RECORDS).decode(errors="replace")
        return read_dump(log[log.find('{"looks"') :])
    if (whole := _whole(client, pod)) is None:
        return "the pod is gone"
    statuses = whole.get("status", {}).get("ephemeralContainerStatuses", ())
    state: Json = next((status["state"] for status in statuses if status["name"] == name), {})
    waiting, ended = state.get("waiting"), state.get("terminated")
    if waiting and waiting.get("reason") not in _ON_ITS_WAY:
        return f"the collector cannot start: {brief(waiting.get('message') or waiting.get('reason', ''))}"
    if ended and ended["exitCode"]:
        return (
            f"the collector ended with exit code {ended['exitCode']}: {brief(ended.get('message') or ended['reason'])}"
        )
    return None
