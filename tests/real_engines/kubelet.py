"""Runs real engines as the containers of the sandbox's pods, each at a loopback address of its own.

A pod's `command` says what to run. A vLLM takes half a minute to start, so one that is free is used again.
"""

import itertools
import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import urllib3

from lwsctl.incidents.stalls.gathering import CONTAINER_PREFIX
from lwsctl.kube.resources import PODS
from lwsctl.owners.lws_labels import LWS_WORKER_INDEX
from lwsctl.runtime.clock import REAL_CLOCK
from lwsctl.runtime.controller import RequeueAfter
from lwsctl.sandbox.kubelet import Kubelet
from lwsctl.sandbox.scripts import Scene, pod_status
from tests.real_engines import supplies
from tests.support.cluster import LWSCTL
from tests.support.waiting import in_background

PORT = 8000

_VLLM_SETTINGS = {
    "PYTHONPATH": str(Path(__file__).with_name("plugin")),
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONUNBUFFERED": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
    "VLLM_SERVER_DEV_MODE": "1",
}


def vllm_command(*flags, model_name="m"):
    heads = '{"num_attention_heads":12,"num_key_value_heads":12}'
    serve = [str(supplies.vllm() / "bin/vllm"), "serve", str(supplies.vllm() / "model"), "--hf-overrides", heads]
    return [
        *serve,
        "--served-model-name",
        model_name,
        "--enforce-eager",
        "--max-model-len=4096",
        "--enable-sleep-mode",
        *flags,
    ]


def llama_command(layers):
    return [str(supplies.llama_server()), "--model", str(supplies.llama_model(layers)), "--metrics", "--threads", "1"]


class Server:
    def __init__(self, command, rank, address, folder):
        self.command, self.rank, self.address, self.folder = command, rank, address, folder
        folder.mkdir()
        whereabouts = ["--headless"] if rank else ["--host", address, "--port", str(PORT)]
        whereabouts += [f"--node-rank={rank}"] if "--nnodes" in command else []
        self.started, self._lines = time.time(), []
        self._process = subprocess.Popen(
            [*command, *whereabouts],
            env=os.environ | _VLLM_SETTINGS | {"FAKE_ORDERS": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        in_background(self._keep_its_log)

    def _keep_its_log(self):
        with self._process.stdout as output, (self.folder / "log").open("wb", buffering=0) as log:
            for line in output:
                self._lines.append((REAL_CLOCK.now().strftime("%Y-%m-%dT%H:%M:%S.%f000Z ").encode(), line))
                log.write(line)

    def log(self, *, with_timestamps):
        return b"".join(stamp * with_timestamps + line for stamp, line in list(self._lines))

    @property
    def is_ready(self):
        with suppress(urllib3.exceptions.HTTPError):
            return bool(self.rank) or self.ask("GET", "/health").status == 200
        return False

    def ask(self, method, path, **options):
        return urllib3.request(
            method, f"http://{self.address}:{PORT}{path}", retries=False, **{"timeout": 30} | options
        )

    def pids(self, *pattern):
        found = subprocess.run(["pgrep", "--session", str(self._process.pid), *pattern], capture_output=True, text=True)
        return list(map(int, found.stdout.split()))

    def tell_the_model(self, order):
        """See the fake worker."""
        (self.folder / str(self.rank)).write_text(order)

    def signal_a_worker(self, number):
        os.kill(self.pids("VLLM::Worker")[-1], number)

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def kill(self):
        self.signal_all(signal.SIGKILL)
        self._process.wait()


class EngineKubelet(Kubelet):
    """The simulated kubelet leaves these pods alone, as their script is `manual`, but for their deletion."""

    def __init__(self, manager, folder):
        super().__init__(manager)
        self._folder, self._numbers, self._lock = folder, itertools.count(1), threading.Lock()
        self._free, self._running = [], {}
        manager.controller("engines", self._run_engine).watch(self._pods)

    def server_of(self, pod):
        return self._running[pod.metadata.key][1]

    def serving(self):
        """The ready pods, each with its server."""
        with self._lock:
            running = list(self._running.items())
        pairs = ((self._pods.lister.get(*key.split("/")), server) for key, (_, server) in running)
        return [(pod, server) for pod, server in pairs if pod and pod.ready]

    def kill_all(self):
        with self._lock:
            for server in (*self._free, *(server for _, server in self._running.values())):
                server.kill()
            self._free, self._running = [], {}

    def answer_for_logs(self, path, query, body):
        key, _, container = path.removeprefix("/containerLogs/").rpartition("/")
        server = self._running[key][1]
        if container.startswith(CONTAINER_PREFIX):
            collector = [*LWSCTL, "collect-stacks", "--nccl-port=0", *map(str, server.pids())]
            return 200, subprocess.run(collector, capture_output=True, check=True).stdout
        return 200, server.log(with_timestamps=query.get("timestamps") == "true")

    def _run_engine(self, key):
        pod = self._pods.lister.get(*key.split("/"))
        with self._lock:
            uid, server = self._running.get(key, (None, None))
            if server and (pod is None or pod.metadata.uid != uid):
                self._free.append(self._running.pop(key)[1])
                server = None
            if pod is None or pod.ready or not pod.active:
                return None
            server = server or self._server_for(pod)
            self._running[key] = (pod.metadata.uid, server)
        if not server.is_ready:
            return RequeueAfter(1)
        status = pod_status(pod, Scene("ready", started=server.started), [server.address], REAL_CLOCK.now())
        self._client.patch(PODS, pod, {"status": status}, subresource="status")
        return None

    def _server_for(self, pod):
        whole = self._client.get(PODS.decoded_as(dict), pod.metadata.namespace, pod.metadata.name)
        wanted = (whole["spec"]["containers"][0]["command"], int(pod.metadata.labels[LWS_WORKER_INDEX]))
        server = next((free for free in self._free if (free.command, free.rank) == wanted), None)
        if server:
            self._free.remove(server)
        else:
            number = next(self._numbers)
            server = Server(*wanted, f"127.78.{os.getpid() % 250}.{number}", self._folder / f"server-{number}")
        server.tell_the_model(pod.metadata.annotations.get("order", ""))
        return server
