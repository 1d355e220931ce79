"""The steps of the demo. Everything that it prints is read back from the cluster."""

import os
import shlex
import subprocess
import sys
import textwrap

import click
import msgspec

from lwsctl.app import Options, add_controllers
from lwsctl.cli.logs import configure_logging
from lwsctl.gangs import keys
from lwsctl.gangs.peers.peerlist import PeerList
from lwsctl.inputs.errors import ExitCode
from lwsctl.kube.client import Scope
from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.kube.types.meta import Json
from lwsctl.lws.labels import LWS_NAME
from lwsctl.pods.labels import GANG
from lwsctl.pods.status import status_of
from lwsctl.rollouts.service.model import ROLLING_SERVICES
from lwsctl.runtime.manager import Manager
from lwsctl.sandbox import Sandbox, SandboxError, shapes
from lwsctl.sandbox.processes import wait_until

_NAMESPACE = "default"


def heading(text: str) -> None:
    click.secho(f"\n== {text}", bold=True)


def _show(text: str) -> None:
    click.echo(textwrap.indent(text.rstrip("\n"), "   "))


def _lws(name: str, size: int, template: Json) -> Json:
    spec = {"replicas": 1, "leaderWorkerTemplate": {"size": size, "workerTemplate": template}}
    return {"metadata": {"name": name, "namespace": _NAMESPACE}, "spec": spec}


class Tour:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._client = sandbox.client

    def run(self) -> None:
        configure_logging("error")
        with add_controllers(Manager(self._client), Options()).running():
            self._peer_list()
            self._diagnosis()
            self._rollouts()
            self._nodes()
        heading("Done. `lwsctl sandbox` gives you such a cluster to try things on")

    def _peer_list(self) -> None:
        heading("A LeaderWorkerSet group of 3 pods comes up, and ConfigMap vllm-0 tells each who its peers are")
        template = shapes.pod_template("registry.example.com/vllm:slow-stop", gpus=8, labels={GANG: "true"})
        template["spec"]["terminationGracePeriodSeconds"] = 2
        self._sandbox.add_lws(_lws("vllm", 3, template))
        _, data = self._wait_for_list(complete=True)
        _show(f"# {keys.WORKER_INFO}\n{data[keys.WORKER_INFO]}\n# {keys.HOSTFILE}\n{data[keys.HOSTFILE]}")

        heading("Worker vllm-0-2 is killed, and the list is withdrawn")
        self._client.delete(PODS, self._client.get(PODS, _NAMESPACE, "vllm-0-2"))
        peers, data = self._wait_for_list(complete=False)
        _show(f"complete: false  reason: {peers.reason}  waitingFor: {', '.join(peers.waiting_for or ())}")
        _show(f"keys left in the ConfigMap: {', '.join(data)}")

        heading("Its replacement gets an address, and the list is republished")
        peers, data = self._wait_for_list(complete=True)
        _show(f"complete: true  revision: {peers.revision}\n{data[keys.HOSTFILE]}")

    def _diagnosis(self) -> None:
        heading("A second group needs 16 GPUs, and 8 are free")
        self._sandbox.add_lws(_lws("train", 2, shapes.pod_template(gpus=8, labels={GANG: "true"})))

        def settled() -> bool:
            pods = self._client.list_all(PODS, Scope(_NAMESPACE, f"{LWS_NAME}=train"))
            return len(pods) == 2 and all(status.ready or status.last_refusal for status in map(status_of, pods))

        wait_until("the scheduler's answer", settled)
        self._lwsctl("diagnose", "lws/train", expect=ExitCode.FOUND_PROBLEMS)

    def _rollouts(self) -> None:
        heading("A RollingService is upgraded, one pod at a time")
        self._lwsctl("rollout", "start", "embedder", "--image", "registry.example.com/embedder:1", "--replicas", "2")
        self._lwsctl("rollout", "upgrade", "embedder", "--image", "registry.example.com/embedder:2")
        heading("The next version runs out of memory, and is rolled back")
        self._lwsctl(
            "rollout",
            "upgrade",
            "embedder",
            "--image",
            "registry.example.com/embedder:oom",
            expect=ExitCode.FOUND_PROBLEMS,
        )
        wait_until(
            "the rollback",
            lambda: "rolled back" in (self._client.get(ROLLING_SERVICES, _NAMESPACE, "embedder").status.message or ""),
        )
        self._lwsctl("rollout", "history", "embedder")

    def _nodes(self) -> None:
        heading("A node is cordoned, and a drain says what it would take down")
        node = self._client.get(PODS, _NAMESPACE, "vllm-0-1").spec.node_name
        self._lwsctl("node", "cordon", node, "--reason", "Xid 79")
        self._lwsctl("node", "list")
        self._lwsctl("node", "drain", node, "--dry-run")

    def _lwsctl(self, *arguments: str, expect: int = 0) -> None:
        """Runs a command as a user would."""
        _show(f"$ lwsctl {shlex.join(arguments)}")
        command = [sys.executable, "-m", "lwsctl", *arguments, "--kubeconfig", str(self._sandbox.kubeconfig)]
        # The user's settings are for their real cluster: its audit log must get no line from here.
        env = {name: value for name, value in os.environ.items() if not name.startswith("LWSCTL_")}
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120, env=env
        )
        _show(done.stdout)
        if done.returncode != expect:
            raise SandboxError(f"lwsctl {arguments[0]} exited with {done.returncode}, not {expect}")

    def _wait_for_list(self, *, complete: bool) -> tuple[PeerList, dict[str, str]]:
        def look() -> tuple[PeerList, dict[str, str]] | None:
            data = self._sandbox.wait_for(CONFIG_MAPS, _NAMESPACE, "vllm-0").data
            peers = msgspec.json.decode(data[keys.PEERS_JSON], type=PeerList)
            return (peers, data) if peers.complete == complete else None

        return wait_until("the peer list to change", look)
