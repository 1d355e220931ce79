"""Plays every node's kubelet. Of the addresses that it hands out, only the loopback ones of engines are dialled."""

import itertools
import random
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from ipaddress import ip_address

from lwsctl.incidents.stalls.gathering import CONTAINER_PREFIX
from lwsctl.inputs.times import parse_duration, timestamp
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import PODS, WHOLE_NODES
from lwsctl.kube.types.meta import join_key, split_key
from lwsctl.kube.types.node import Node
from lwsctl.kube.types.pod import Pod, by_node
from lwsctl.owners.lws_labels import LWS_GROUP_IDENTITY, LWS_REVISION
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.runtime.handlers import Change
from lwsctl.runtime.manager import Manager
from lwsctl.sandbox.engines import SimulatedEngine, collector_output, engine_port_of, manner_of
from lwsctl.sandbox.heartbeats import PEERS_CRASH, SILENT, is_silenced
from lwsctl.sandbox.jobs import ENDINGS, STARTED_LOG, Crash, Job, doom_of
from lwsctl.sandbox.scripts import is_group_ready, pod_status, scene_at, script_of
from lwsctl.sandbox.starts import start_log, starting_scene
from lwsctl.workloads.registry import gang_name_of

LOGS = "sandbox.lwsctl.io/logs"
REPORT_DELAY = "sandbox.lwsctl.io/report-delay"
IP_FAMILY = "sandbox.lwsctl.io/ip-family"

_LONG_LOG = [f"INFO request {number:05} {'was served, ' * 16}error=None\n" for number in range(4600)]
_HANG_SECONDS = 60.0
_RECORD_BYTES = 16 * 1024
_FIRST_IPV4 = ip_address("198.18.0.0")
_FIRST_IPV6 = ip_address("2001:db8::")


@dataclass
class _Life:
    """`job` is set for a pod that has a job's script, or that a crash has reached."""

    pod: Pod
    started: float
    addresses: list[str]
    shown: tuple[str, int] | None = None
    job: Job | None = None
    group_ready: bool = True
    changed_at: float | None = None
    """Of a scene that is not reported yet."""
    engine: SimulatedEngine | None = None


class Kubelet:
    """Writes a pod's status only when its scene changes, so that what a test writes there stands.

    It leaves alone the pods of a node that is silenced or not Ready, as a dead node would.
    """

    def __init__(self, manager: Manager) -> None:
        self._client = manager.client
        self._pods = manager.informers.informer(PODS, fields="spec.nodeName!=")
        self._nodes = manager.informers.informer(WHOLE_NODES)
        self._lives: dict[str, _Life] = {}
        self._crashes: dict[str, Crash] = {}
        self._first_loopback = ip_address(
            f"127.{random.randrange(2, 250)}.{random.randrange(200)}.0"
        )  # sandboxes share it
        self._serials = itertools.count(1)
        self._controller = manager.controller("kubelet", self._sync, workers=6)
        self._controller.watch(self._pods)
        self._controller.watch(self._nodes, self._pods_on)

    def answer_for_logs(self, path: str, query: dict[str, str], _body: bytes) -> tuple[int, bytes]:
        """Answers `/containerLogs/NAMESPACE/POD/CONTAINER` as a kubelet does, with its errors under HTTP 200."""
        key, _, container = path.removeprefix("/containerLogs/").rpartition("/")
        if (life := self._lives.get(key)) is None:
            return 404, f'pod "{key}" does not exist'.encode()
        node = self._nodes.lister.get("", life.pod.spec.node_name)
        manner = node.metadata.annotations.get(LOGS) if node else None
        if manner == "hang" or (node and is_silenced(node)):
            time.sleep(_HANG_SECONDS)
        if container.startswith(CONTAINER_PREFIX):
            return 200, _tail(
                [collector_output(self._pods.lister.get(*split_key(key)) or life.pod)], query, life.started
            )
        state, restarts = life.shown or ("creating", 0)
        if state in ("creating", "missing"):
            return 400, f'container "{container}" in pod "{life.pod.metadata.name}" is waiting to start'.encode()
        if script_of(life.pod) == "loading":
            said = [(life.started + seconds, line) for seconds, line in start_log(life.pod)]
            so_far = [_tail([line.encode()], query, at) for at, line in said if at <= time.time()]
            return 200, b"".join(so_far[-int(query.get("tailLines", 0)) :])
        job, previous = (
            life.job if container == life.pod.spec.containers[0].name else None,
            query.get("previous") == "true",
        )
        if job and job.has_lost_its_log(time.time()):
            return 200, f"unable to retrieve container logs for containerd://{life.pod.metadata.uid}".encode()
        if job:
            text = job.previous_log if previous else job.log
        else:
            text = (
                None if previous and not restarts else STARTED_LOG + (ENDINGS["bug"].words if state == "crash" else "")
            )
        if text is None:
            return (
                400,
                f'previous terminated container "{container}" in pod "{life.pod.metadata.name}" not found'.encode(),
            )
        lines = [*(_LONG_LOG if manner == "long" else ()), *text.splitlines(keepends=True)]
        began = job.started if job and not previous else life.started
        return 200, _tail([line.encode() for line in lines], query, began)

    def _pods_on(self, change: Change[Node]) -> Iterable[str]:
        return [pod.metadata.key for pod in self._pods.lister.by_index(by_node, change.sides[0].name)]

    def _sync(self, key: str) -> RequeueAfter | None:
        pod = self._pods.lister.get(*split_key(key))
        if (old := self._lives.get(key)) and old.engine and (pod is None or pod.metadata.uid != old.pod.metadata.uid):
            old.engine.close()
            old.engine = None
        if pod is None:
            if (life := self._lives.pop(key, None)) and not self._pods.lister.by_index(_by_gang, _gang_key(life.pod)):
                self._crashes.pop(_gang_key(life.pod), None)
            return None
        node = self._nodes.lister.get("", pod.spec.node_name)
        life = self._lives.get(key)
        life = life if life and life.pod.metadata.uid == pod.metadata.uid else None
        if node is None or node.readiness != "Ready" or is_silenced(node):
            if life and node and is_silenced(node):
                self._fall_silent(life, node)
            return None
        with suppress(NotFound):
            if pod.metadata.terminating and (pod.finished or not (life and life.job)):
                return self._stop(pod)
            if script_of(pod) != "manual" and not pod.finished:
                if life is None:
                    life = self._lives[key] = _Life(pod, time.time(), self._addresses(pod, node))
                    life.engine = self._engine_for(life)
                return self._run(pod, life, node)
        return None

    def _fall_silent(self, life: _Life, node: Node) -> None:
        """It forgets what it has reported, since the node controller is about to overwrite that."""
        if life.shown and node.metadata.annotations[SILENT] == PEERS_CRASH:
            self._spread(life.pod, Crash(time.time(), life.addresses[0]))
        life.shown = None

    def _stop(self, pod: Pod) -> RequeueAfter | None:
        if script_of(pod) == "slow-stop" and pod.metadata.deletion_timestamp:
            left = (pod.metadata.deletion_timestamp - REAL_CLOCK.now()).total_seconds()
            if left > 0:
                return RequeueAfter(left)
        # Any other way would take the finalizer off a leader that waits for its workers.
        waits = "foregroundDeletion" in pod.metadata.finalizers
        if waits and not pod.finished:
            self._client.patch(PODS, pod, {"status": {"phase": "Failed"}}, subresource="status")
        elif pod.metadata.deletion_grace_period_seconds:
            self._client.delete(PODS, pod, propagation="Foreground" if waits else "Background", grace_seconds=0)
        return None

    def _run(self, pod: Pod, life: _Life, node: Node) -> RequeueAfter | None:
        script, now = script_of(pod), time.time()
        scene = starting_scene(pod, life.started, now) if script == "loading" else scene_at(script, now - life.started)
        doom, crash = doom_of(pod, script, node.metadata), self._crashes.get(_gang_key(pod))
        is_hit = doom is not None or (crash is not None and crash.at > life.started)
        if life.job is None and scene.state == "ready" and (script in ("job", "rank-crash") or is_hit):
            life.job = Job(life.started, may_restart=pod.spec.restart_policy != "Never")
        if job := life.job:
            if pod.metadata.terminating and job.deleted_at is None:
                job.deleted_at = now
            if job.is_gone(now) and life.changed_at is None:
                return self._stop(pod)
            was_running = job.ended is None
            due = job.advance(now, doom, crash)
            if was_running and job.died_of(doom):
                self._spread(pod, Crash(now, life.addresses[0]))
            scene = replace(job.scene, lasts=None if due is None else due - now)
        if life.shown != (scene.state, scene.restarts) or life.group_ready != is_group_ready(pod):
            life.changed_at = life.changed_at or now
            delay = parse_duration(node.metadata.annotations.get(REPORT_DELAY, "")) or 0
            if (left := life.changed_at + delay - now) > 0:
                return RequeueAfter(min(left, max(scene.lasts or left, 0.05)))
            is_hash = LWS_GROUP_IDENTITY in pod.metadata.annotations  # then LWS writes a condition too
            status = pod_status(pod, scene, life.addresses, REAL_CLOCK.now())
            self._client.patch(PODS, pod, {"status": status}, subresource="status", if_unchanged=is_hash)
            life.shown, life.group_ready = (scene.state, scene.restarts), is_group_ready(pod)
        life.changed_at = None
        return None if scene.lasts is None else RequeueAfter(scene.lasts)

    def _spread(self, pod: Pod, crash: Crash) -> None:
        self._crashes[_gang_key(pod)] = crash
        for peer in self._pods.lister.by_index(_by_gang, _gang_key(pod)):
            self._controller.queue.add(peer.metadata.key)

    def _engine_for(self, life: _Life) -> SimulatedEngine | None:
        """It hangs if any member does."""
        port, address = engine_port_of(life.pod), life.addresses[0]

        def manner() -> str:
            return max(map(manner_of, self._pods.lister.by_index(_by_gang, _gang_key(life.pod))), default="")

        with suppress(OSError, OverflowError):  # as a real one whose port is taken, it then does not answer
            return SimulatedEngine(address, port, manner) if port and ip_address(address).is_loopback else None
        return None

    def _addresses(self, pod: Pod, node: Node) -> list[str]:
        if pod.spec.host_network:
            return node.internal_ips[:1]
        serial = next(self._serials)
        if engine_port_of(pod):
            return [str(self._first_loopback + serial)]
        four, six = str(_FIRST_IPV4 + serial), str(_FIRST_IPV6 + serial)
        return {"IPv6": [six], "dual": [four, six]}.get(pod.metadata.annotations.get(IP_FAMILY, ""), [four])


def _tail(lines: list[bytes], query: dict[str, str], began: float) -> bytes:
    """A runtime cuts each line into records, and the kubelet counts those. So the first line may be a fragment."""
    records = [line[at : at + _RECORD_BYTES] for line in lines for at in range(0, len(line), _RECORD_BYTES)]
    tail = b"".join(records[-int(query.get("tailLines", 0)) :]).splitlines(keepends=True)
    stamp = f"{timestamp(datetime.fromtimestamp(began, UTC))} ".encode() if query.get("timestamps") == "true" else b""
    return b"".join(stamp + line for line in tail)[: int(query.get("limitBytes", 0)) or None]


def _gang_key(pod: Pod) -> str:
    """In a rollout a worker can outlive its leader, and its crash is nothing to the next leader of that name."""
    meta = pod.metadata
    return f"{join_key(meta.namespace, gang_name_of(pod) or meta.name)}@{meta.labels.get(LWS_REVISION, '')}"


def _by_gang(pod: Pod) -> Iterable[str]:
    return (_gang_key(pod),)
