"""Adds the collector to each member of a gang as an ephemeral container, and reads what it prints."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from lwsctl.errors import InputError
from lwsctl.hardware.accelerators import Accelerators
from lwsctl.incidents.recording import following
from lwsctl.incidents.stalls.stacks import Collected, StackVerdict, judge_stacks, read_dump
from lwsctl.kube.client import Client, named
from lwsctl.kube.errors import ApiError, Forbidden, NotFound, TransportError
from lwsctl.kube.resources import PODS
from lwsctl.kube.retry import retry_on_conflict
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import Pod
from lwsctl.wording import brief
from lwsctl.workloads.model import Gang

CONTAINER_PREFIX = "lwsctl-stacks-"

_POLL_SECONDS = 0.5
_PARALLEL = 16


def add_collectors(client: Client, gang: Gang, image: str, accelerators: Accelerators) -> str:
    """Returns the containers' name. Raises InputError, with the reason, if one is refused."""
    name = CONTAINER_PREFIX + uuid.uuid4().hex[:5]

    def add(rank: int) -> None:
        pod = gang.pods[rank]
        container = {
            "name": name,
            "image": image,
            "command": ["lwsctl", "collect-stacks"],
            "targetContainerName": following(rank, pod, accelerators).container,
            "securityContext": {"runAsUser": 0, "runAsNonRoot": False, "capabilities": {"add": ["SYS_PTRACE"]}},
        }
        retry_on_conflict(lambda: _append(client, pod, container))

    try:
        with ThreadPoolExecutor(_PARALLEL) as pool:
            list(pool.map(add, gang.pods))
    except Forbidden as error:
        if "PodSecurity" in str(error):
            why = "Pod Security refuses the collector, which needs root and SYS_PTRACE, and so the level privileged"
            raise InputError(why) from None
        raise InputError(f"adding the collector needs patch on pods/ephemeralcontainers: {brief(str(error))}") from None
    return name


def _append(client: Client, pod: Pod, container: Json) -> None:
    whole = PODS.decoded_as(dict)
    for present in client.list_all(whole, named(pod.metadata.namespace, pod.metadata.name)):
        if present["metadata"]["uid"] == pod.metadata.uid:
            containers = [*present["spec"].get("ephemeralContainers", ()), container]
            with suppress(NotFound):
                patch = {"spec": {"ephemeralContainers": containers}}
                client.patch(whole, present, patch, subresource="ephemeralcontainers", if_unchanged=True)


def read_collectors(client: Client, gang: Gang, name: str, seconds: float) -> tuple[StackVerdict, list[int]]:
    """With the ranks whose collector printed nothing in time."""
    deadline = time.monotonic() + seconds

    def read(pod: Pod) -> Collected | None:
        while (left := deadline - time.monotonic()) > 0:
            with suppress(ApiError, TransportError, InputError):  # it has not started, or not finished
                line = client.with_timeout(min(5, left)).read_log(pod, name, previous=False, lines=1)
                return read_dump(line[line.find(b"{") :].decode(errors="replace"))
            time.sleep(_POLL_SECONDS)
        return None

    with ThreadPoolExecutor(_PARALLEL) as pool:
        found = dict(zip(gang.pods, pool.map(read, gang.pods.values()), strict=True))
    hosts = {host: rank for rank, pod in gang.pods.items() for host in (pod.status.pod_ip, pod.metadata.name)}
    verdict = judge_stacks({rank: each for rank, each in found.items() if each}, hosts, gang.size)
    return verdict, [rank for rank, each in found.items() if each is None]
