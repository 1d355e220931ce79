"""The statuses that a kubelet would write for a pod, by the script that the pod chose."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from lwsctl.inputs.times import timestamp
from lwsctl.kube.types.meta import Json
from lwsctl.kube.types.pod import Container, Pod
from lwsctl.owners.lws import HASH
from lwsctl.owners.lws_labels import GROUP_READY, LWS_GROUP_IDENTITY, LWS_SIZE, is_lws_leader

SCRIPT = "sandbox.lwsctl.io/script"
SCRIPTS = (
    *("healthy", "slow", "missing", "oom", "crash", "never-ready", "slow-stop", "manual"),
    *("job", "rank-crash", "loading"),
)

_SLOW_SECONDS = 2.0
_RESTART_SECONDS = 0.5
_MAX_RESTARTS = 5


class Exit(NamedTuple):
    """How one run of a container ended. Times are seconds since the epoch."""

    reason: str
    code: int
    started: float
    finished: float


@dataclass(frozen=True)
class Scene:
    """How a pod's first container stands. `lasts` is the seconds until that changes, if it will.

    A job's scene also has the true times of its present run and of the one before.
    """

    state: str
    restarts: int = 0
    lasts: float | None = None
    started: float | None = None
    ended: Exit | None = None
    last: Exit | None = None


def script_of(pod: Pod) -> str:
    """The annotation if there is one, else the first image's tag if it names a script, else `healthy`."""
    choice = pod.metadata.annotations.get(SCRIPT) or pod.spec.containers[0].image.rpartition(":")[2]
    return choice if choice in SCRIPTS else "healthy"


def scene_at(script: str, age: float) -> Scene:
    if script == "slow" and age < _SLOW_SECONDS:
        return Scene("creating", lasts=_SLOW_SECONDS - age)
    if script in ("oom", "crash"):
        restarts = min(int(age / _RESTART_SECONDS), _MAX_RESTARTS)
        lasts = (restarts + 1) * _RESTART_SECONDS - age if restarts < _MAX_RESTARTS else None
        return Scene(script if restarts else "never-ready", restarts, lasts)
    return Scene(script if script in ("missing", "never-ready") else "ready")


def is_group_ready(pod: Pod) -> bool:
    """The one readiness gate that the sandbox knows is that of a leader under Hash."""
    meta, condition = pod.metadata, pod.condition(GROUP_READY)
    has_gate = (
        is_lws_leader(meta)
        and meta.annotations.get(LWS_GROUP_IDENTITY) == HASH
        and meta.annotations.get(LWS_SIZE) != "1"
    )
    return not has_gate or (condition is not None and condition.status == "True")


def pod_status(pod: Pod, scene: Scene, addresses: list[str], now: datetime) -> Json:
    at = timestamp(now)
    first, *others = pod.spec.containers
    ready = scene.state == "ready"
    unready = {"reason": "ContainersNotReady", "message": f"containers with unready status: [{first.name}]"}

    def condition(kind: str, holds: bool) -> Json:
        status = str(holds)
        before = pod.condition(kind)
        since = before.last_transition_time if before and before.status == status else None
        return {"type": kind, "status": status, "lastTransitionTime": timestamp(since or now)} | (
            {} if holds else unready
        )

    phase = "Pending" if scene.state in ("creating", "missing") else "Running"
    return {
        "phase": "Failed" if scene.ended and pod.spec.restart_policy == "Never" else phase,
        "podIP": addresses[0],
        "podIPs": [{"ip": address} for address in addresses],
        "conditions": [
            condition("PodScheduled", True),
            condition("Initialized", True),
            condition("ContainersReady", ready),
            condition("Ready", ready and is_group_ready(pod)),
            *(msgspec.to_builtins(condition) for condition in pod.status.conditions if condition.type == GROUP_READY),
        ],
        "initContainerStatuses": [
            _container(container, Scene("ready" if container.is_sidecar else "done"), at)
            for container in pod.spec.init_containers
        ],
        "containerStatuses": [
            _container(first, scene, at),
            *(_container(container, Scene("ready"), at) for container in others),
        ],
    }


def _container(container: Container, scene: Scene, at: str) -> Json:
    def ended(reason: str, code: int) -> Json:
        return {"terminated": {"reason": reason, "exitCode": code, "startedAt": at, "finishedAt": at}}

    def waiting(reason: str, message: str = "") -> Json:
        return {"waiting": {"reason": reason, "message": message}}

    running = {"running": {"startedAt": _stamp(scene.started) if scene.started else at}}
    backing_off = waiting("CrashLoopBackOff", f"back-off 10s restarting failed container={container.name}")
    not_found = f'rpc error: code = NotFound desc = failed to resolve reference "{container.image}": not found'
    state, last_state = {
        "ready": (running, _terminated(scene.last)),
        "exited": (_terminated(scene.ended), _terminated(scene.last)),
        "never-ready": (running, {}),
        "done": (ended("Completed", 0), {}),
        "creating": (waiting("ContainerCreating"), {}),
        "missing": (waiting("ErrImagePull", not_found), {}),
        "oom": (backing_off, ended("OOMKilled", 137)),
        "crash": (backing_off, ended("Error", 1)),
    }[scene.state]
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "ready": scene.state in ("ready", "done"),
        "started": "running" in state,
        "restartCount": scene.restarts,
        "state": state,
        "lastState": last_state,
    }


def _terminated(end: Exit | None) -> Json:
    if end is None:
        return {}
    times = {"startedAt": _stamp(end.started), "finishedAt": _stamp(end.finished)}
    return {"terminated": {"reason": end.reason, "exitCode": end.code} | times}


def _stamp(seconds: float) -> str:
    return timestamp(datetime.fromtimestamp(seconds, UTC))
