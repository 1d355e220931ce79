"""The steps of the demo. Everything that it prints is read back from the cluster."""

import os
import pty
import shlex
import subprocess
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

import click

from lwsctl.app import Options, add_controllers
from lwsctl.errors import ExitCode
from lwsctl.gangs import keys
from lwsctl.incidents.logs.signatures import Signature
from lwsctl.incidents.model import INCIDENTS
from lwsctl.inputs.targets import Kind, TargetName
from lwsctl.install.opt_in import enable
from lwsctl.kube.client import Scope
from lwsctl.kube.resources import CONFIG_MAPS, NODES, PODS
from lwsctl.kube.types.meta import Json
from lwsctl.notices.notice import Notice
from lwsctl.owners.lws_labels import LWS_NAME
from lwsctl.rollouts.lookup import ROLLING_SERVICES, read_rollout
from lwsctl.runtime.manager import Manager
from lwsctl.sandbox import Sandbox, SandboxError, shapes
from lwsctl.sandbox.engines import ENGINE
from lwsctl.sandbox.heartbeats import SILENT
from lwsctl.sandbox.jobs import CRASH_AFTER, CRASH_RANK, CRASH_WITH, NODE_FAULT
from lwsctl.sandbox.processes import wait_until
from lwsctl.sandbox.starts import SLOW_FOR
from lwsctl.workloads.finder import GangFinder
from lwsctl.workloads.objects import ServerObjects
from lwsctl.workloads.settings import ENGINE_PORT, RECOVER, STALL_AFTER, TOPOLOGY

_NAMESPACE = "default"
_ELSEWHERE = "ml"
_SPARE = "gpu-spare"
_COLUMNS = 97
_IMAGE = "registry.example.com/vllm"


def heading(text: str) -> None:
    click.secho(f"\n== {text}", bold=True)


def _show(text: str) -> None:
    click.echo(textwrap.indent(text.rstrip("\n"), "   "))


class Inbox:
    """Stands where a webhook would, and keeps what that would be sent."""

    name, pause = "demo", 0.1

    def __init__(self) -> None:
        self.notices: list[Notice] = []

    def send(self, news: Sequence[Notice], standing: Sequence[Notice], now: datetime) -> Sequence[Notice]:
        self.notices += news
        return news


class Tour:
    """`transcripts` holds, for each scene that has been played, its commands and what they printed on a terminal."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._client = sandbox.client
        self._transcript: list[str] = []
        self._inbox = Inbox()
        self._lost = ""
        self.transcripts: dict[str, str] = {}

    def run(self) -> None:
        scenes = {
            "peers": self._peer_list,
            "crash": self._crash,
            "canary": self._canary,
            "bad-node": self._bad_node,
            "stall": self._stall,
            "drain": self._drain,
            "rolling-service": self._rolling_service,
            "timeline": self._timeline,
            "dead-node": self._dead_node,
            "report": self._report,
        }
        with add_controllers(Manager(self._client), Options(receivers=(self._inbox,))).running():
            for name, play in scenes.items():
                if name == "stall":
                    self._begin_what_takes_time()
                self._transcript = []
                play()
                self.transcripts[name] = "\n".join(self._transcript)
        heading("Done. `lwsctl sandbox` gives you such a cluster to try things on")

    def _peer_list(self) -> None:
        heading("Two groups of vllm are placed whole in rack r0, and a ConfigMap tells each pod who its peers are")
        self._add_rack(0)
        self._client.create(shapes.LEADER_WORKER_SETS, self._vllm("job"))
        self._wait_for_groups("vllm", 2)

        def hostfile() -> str | None:
            return self._sandbox.wait_for(CONFIG_MAPS, _NAMESPACE, "vllm-0").data.get(keys.HOSTFILE)

        wait_until("the peer list", hostfile)
        self._lwsctl("peers", "vllm-0")

    def _crash(self) -> None:
        heading("A training group crashes. It never opted in, yet lwsctl has kept who failed first, and why")
        crash = {CRASH_RANK: "2", CRASH_AFTER: "2", CRASH_WITH: "gpu-oom"}
        self._sandbox.add_node(_SPARE)  # vllm fills the rack
        template = shapes.pod_template(
            "registry.example.com/train:rank-crash", gpus=2, annotations=crash, nodeName=_SPARE
        )
        train = self._client.create(
            shapes.LEADER_WORKER_SETS, shapes.leader_worker_set(_NAMESPACE, "train", 4, template)
        )
        wait_until(
            "a restart loop", lambda: any(incident.report.count >= 3 for incident in self._client.list_all(INCIDENTS))
        )
        self._lwsctl("status", expect=ExitCode.FOUND_PROBLEMS)
        self._lwsctl("gang", "history", "lws/train")
        self._client.delete(shapes.LEADER_WORKER_SETS, train)

    def _canary(self) -> None:
        heading("A version of vllm that runs out of memory gets one group, and is rolled back")
        self._lwsctl("enable", "lws/vllm", "--guard")
        self._lwsctl("rollout", "status", "lws/vllm", follows=True)
        self._lwsctl("rollout", "upgrade", "lws/vllm", "--image", f"{_IMAGE}:oom", "--no-wait")

        def is_rolled_back() -> bool:
            rollout = read_rollout(self._client, _NAMESPACE, TargetName(Kind.LWS, "vllm")).view()
            return "rolled back" in (rollout.message or "")

        wait_until("the rollback", is_rolled_back)
        self._wait_for_groups("vllm", 2)
        self._lwsctl("status", expect=ExitCode.FOUND_PROBLEMS)
        self._lwsctl("rollout", "history", "lws/vllm")
        self._lwsctl("rollout", "undo", "lws/vllm", follows=True)

    def _bad_node(self) -> None:
        self._add_rack(1)
        bad = self._client.get(PODS, _NAMESPACE, "vllm-0-1").spec.node_name
        heading(f"A GPU on {bad} goes bad while the node stays Ready, and its group moves away")
        self._annotate_node(bad, {NODE_FAULT: "ecc"})
        wait_until("the group to move", lambda: all(pod.spec.node_name != bad for pod in self._client.list_all(PODS)))
        self._wait_for_groups("vllm", 2)
        self._lwsctl("node", "suspects", expect=ExitCode.FOUND_PROBLEMS)

    def _stall(self) -> None:
        heading("A rank hangs while every pod stays Ready. lwsctl notices, and the stacks name it")
        watched = {ENGINE_PORT.key: "8000", STALL_AFTER.key: "2s"}
        # The bad node of the scene before is in the other rack.
        template = shapes.pod_template(f"{_IMAGE}:1", gpus=2, annotations=watched, nodeSelector={"rack": "r1"})
        chat = self._client.create(shapes.LEADER_WORKER_SETS, shapes.leader_worker_set(_NAMESPACE, "chat", 4, template))
        self._wait_for_groups("chat", 1)
        self._client.patch(
            PODS, self._client.get(PODS, _NAMESPACE, "chat-0-2"), {"metadata": {"annotations": {ENGINE: "hang"}}}
        )
        wait_until(
            "the stall", lambda: any(incident.report.gang == "chat-0" for incident in self._client.list_all(INCIDENTS))
        )
        self._lwsctl("status", expect=ExitCode.FOUND_PROBLEMS)
        self._lwsctl("gang", "stacks", "chat", "--yes", "--image=lwsctl")
        self._client.delete(shapes.LEADER_WORKER_SETS, chat)
        wait_until("its pods to go", lambda: not self._client.list_all(PODS, Scope(labels=f"{LWS_NAME}=chat")))

    def _begin_what_takes_time(self) -> None:
        """In a namespace and on nodes of their own, while other scenes play."""
        self._sandbox.add_namespace(_ELSEWHERE)
        for number in range(8, 11):
            self._sandbox.add_node(f"gpu-{number}", labels={"pool": "big"})
        selector = {"pool": "big"}
        slow = shapes.pod_template(f"{_IMAGE}:loading", gpus=1, annotations={SLOW_FOR: "14s"}, nodeName=_SPARE)
        whole = shapes.pod_template(f"{_IMAGE}:job", gpus=8, nodeSelector=selector)
        self._client.create(shapes.LEADER_WORKER_SETS, shapes.leader_worker_set(_ELSEWHERE, "big", 2, whole))
        self._wait_for_groups("big", 1)
        self._lost = self._client.get(PODS, _ELSEWHERE, "big-0-1").spec.node_name
        self._client.create(shapes.LEADER_WORKER_SETS, shapes.leader_worker_set(_ELSEWHERE, "kimi", 4, slow))
        self._annotate_node(self._lost, {SILENT: "true"})

    def _annotate_node(self, name: str, annotations: Json) -> None:
        self._client.patch(NODES, self._client.get(NODES, None, name), {"metadata": {"annotations": annotations}})

    def _timeline(self) -> None:
        heading("A gang was slow to start. One rank's weights held up the rest")
        self._wait_for_groups("kimi", 1)
        self._lwsctl("gang", "timeline", "kimi", "-n", _ELSEWHERE)

    def _dead_node(self) -> None:
        heading(f"Node {self._lost} has died. Kubernetes would leave its gang down for good, so lwsctl replaces it")
        wait_until("the node to be missed", lambda: not self._client.get(PODS, _ELSEWHERE, "big-0-1").ready)
        self._lwsctl("status", "lws/big", "-n", _ELSEWHERE, expect=ExitCode.FOUND_PROBLEMS)
        self._lwsctl("enable", "lws/big", "--on-node-lost", "Replace", "-n", _ELSEWHERE)
        self._wait_for_groups("big", 1)
        self._lwsctl("status", "lws/big", "-n", _ELSEWHERE)

    def _report(self) -> None:
        heading("Whoever is on call was told of each of these. This is the notice of the bad GPU")
        _show(next(notice.text for notice in self._inbox.notices if notice.cause == Signature.GPU_FAULT))
        heading("And this is what it all cost")
        self._lwsctl("report", "-A", "--by", "cause")

    def _drain(self) -> None:
        heading("The rest of rack r0 is drained, with a group serving all the while")
        self._lwsctl("node", "drain", "-l", "rack=r0", follows=True)
        self._wait_for_groups("vllm", 2)
        self._lwsctl("node", "list", "-l", "rack")

    def _rolling_service(self) -> None:
        heading("A single-pod service gets the same care, as a RollingService")
        self._lwsctl("rollout", "start", "embedder", "--image", "registry.example.com/embedder:1", follows=True)
        upgrade = ("rollout", "upgrade", "embedder", "--image", "registry.example.com/embedder:oom")
        self._lwsctl(*upgrade, follows=True, expect=ExitCode.FOUND_PROBLEMS)
        wait_until(
            "the rollback",
            lambda: "rolled back" in (self._client.get(ROLLING_SERVICES, _NAMESPACE, "embedder").status.message or ""),
        )
        self._lwsctl("rollout", "history", "embedder")

    def _add_rack(self, rack: int) -> None:
        for number in range(4 * rack, 4 * rack + 4):
            self._sandbox.add_node(f"gpu-{number}", labels={"rack": f"r{rack}"})

    @staticmethod
    def _vllm(tag: str) -> Json:
        made = shapes.leader_worker_set(
            _NAMESPACE, "vllm", 2, shapes.pod_template(f"{_IMAGE}:{tag}", gpus=8), replicas=2
        )
        enable(made, {TOPOLOGY: "rack", RECOVER: "true"})
        return made

    def _wait_for_groups(self, name: str, count: int) -> None:
        def are_ready() -> bool:
            gangs = GangFinder(ServerObjects(self._client.list_all)).all()
            return sum(gang.ready and gang.workload_name.name == name for gang in gangs) == count

        wait_until(f"the groups of {name}", are_ready)

    def _lwsctl(self, *arguments: str, follows: bool = False, expect: int = 0) -> None:
        """Runs a command as a user would. One that `follows` something gets a pipe, since on a terminal it redraws."""
        _show(prompt := f"$ lwsctl {shlex.join(arguments)}")
        command = [sys.executable, "-m", "lwsctl", *arguments, "--kubeconfig", str(self._sandbox.kubeconfig)]
        # The user's settings are for their real cluster: its audit log must get no line from here.
        env = {name: value for name, value in os.environ.items() if not name.startswith("LWSCTL_")}
        ours, theirs = os.pipe() if follows else pty.openpty()
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=env | {"COLUMNS": str(_COLUMNS)}
        ) as process:
            os.close(theirs)
            output = read_to_end(ours)
        _show(output)
        self._transcript += [prompt, output.rstrip("\n")]
        if process.returncode != expect:
            raise SandboxError(f"lwsctl {arguments[0]} exited with {process.returncode}, not {expect}")


def read_to_end(descriptor: int) -> str:
    data = b""
    with suppress(OSError):  # a terminal ends with an error, not with an empty read
        while piece := os.read(descriptor, 65536):
            data += piece
    os.close(descriptor)
    return data.decode().replace("\r\n", "\n")
