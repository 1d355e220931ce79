"""A simulated vLLM at a pod's loopback address. It answers as the real one was recorded to.

Its traffic is made up from the time that passes.
"""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import msgspec

from lwsctl.incidents.stalls.dumps import Collected, Frame, Process, Thread
from lwsctl.inputs.text import whole_number
from lwsctl.kube.types.pod import Pod
from lwsctl.workloads.settings import ENGINE_PORT

ENGINE = "sandbox.lwsctl.io/engine"
USUAL_PORT = 8000

_MANNERS = ("hang", "failing", "sluggish", "idle", "asleep", "paused")
_REQUESTS_A_SECOND = 60
_BOUNDS = (0.1, 0.25, 0.5, 1.0, float("inf"))
_HANG_SECONDS = 60.0
_RESTING = ("asleep", "paused")
# With these, the collector's line is longer than a runtime's longest log record.
_HELPERS = 8


def engine_port_of(pod: Pod) -> int | None:
    """From its annotation, or because its first container names the usual one."""
    names_it = any(port.container_port == USUAL_PORT for port in pod.spec.containers[0].ports)
    return whole_number(pod.metadata.annotations.get(ENGINE_PORT.key)) or (USUAL_PORT if names_it else None)


def manner_of(pod: Pod) -> str:
    """The annotation if there is one, else the first image's tag."""
    choice = pod.metadata.annotations.get(ENGINE) or pod.spec.containers[0].image.rpartition(":")[2]
    return choice if choice in _MANNERS else ""


def collector_output(pod: Pod) -> bytes:
    stack = (Frame("load_batch" if manner_of(pod) == "hang" else "all_reduce"), Frame("step"), Frame("main"))
    stacks = [stack, *[(Frame("wait_for_work"),) * 30] * _HELPERS]
    look = tuple(Process(pid, "S", (Thread(pid, "MainThread", pid, frames),)) for pid, frames in enumerate(stacks, 7))
    return msgspec.json.encode(Collected((look, look))) + b"\n"


class SimulatedEngine:
    """`manner` tells how its gang behaves at present."""

    def __init__(self, address: str, port: int, manner: Callable[[], str]) -> None:
        self._manner, self._lock, self._closed = manner, threading.Lock(), threading.Event()
        self._counted_to = time.monotonic()
        self._served, self._failed, self._sluggish = 1.0, 0.0, 0.0
        engine = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if reply := engine.answer(self.path):
                    with suppress(OSError):  # the client may have given up
                        self.send_response(reply[0])
                        self.end_headers()
                        self.wfile.write(reply[1].encode())

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                """Requests are not worth a line each."""

        self._server = ThreadingHTTPServer((address, port), Handler, bind_and_activate=False)
        self._server.socket.bind((address, port))  # its own way of binding looks the address up in DNS
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, name="sandbox-engine", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, url: str) -> tuple[int, str] | None:
        """The status and the body, or None if it never answers."""
        manner, (_, _, path, query, _) = self._manner(), urlsplit(url)
        if path == "/metrics":
            return 200, self._metrics(manner)
        if path == "/health_generate" and manner in ("hang", *_RESTING):
            self._closed.wait(float(parse_qs(query).get("timeout_s", [20])[0]) if manner == "hang" else 0)
            return 503, json.dumps(
                {"status": "not_ready", "reason": "probe_timeout" if manner == "hang" else "sleeping"}
            )
        if path == "/v1/completions" and manner in ("hang", "asleep"):
            self._closed.wait(_HANG_SECONDS)
            return None
        if path == "/v1/completions" and manner == "paused":
            return 503, json.dumps({"error": {"message": "Generation is paused."}})
        return 200, json.dumps({"data": [{"id": "model"}]})

    def _metrics(self, manner: str) -> str:
        with self._lock:
            now = time.monotonic()
            requests = 0 if manner in ("hang", "idle", *_RESTING) else (now - self._counted_to) * _REQUESTS_A_SECOND
            self._counted_to = now
            self._served += requests
            self._failed += requests * (0.2 if manner == "failing" else 0.005)
            self._sluggish += requests * (manner == "sluggish")
            served, failed, sluggish = int(self._served), int(self._failed), int(self._sluggish)
        by_latency = {0.2: served - sluggish, 0.7: sluggish}
        first_token = "vllm:time_to_first_token_seconds"
        lines = [
            f"vllm:num_requests_running {0 if manner in ('idle', *_RESTING) else 2}",
            f'vllm:engine_sleep_state{{sleep_state="awake"}} {int(manner != "asleep")}',
            f"vllm:generation_tokens_total {100 * served}",
            # A stream that breaks has had its 200, and finishes with no reason.
            f'http_requests_total{{handler="/v1/completions",method="POST",status="2xx"}} {served}',
            f'vllm:request_success_total{{finished_reason="stop"}} {served - failed}',
            f"{first_token}_sum {sum(latency * count for latency, count in by_latency.items())}",
        ]
        for bound in _BOUNDS:
            count = sum(count for latency, count in by_latency.items() if latency <= bound)
            lines.append(f'{first_token}_bucket{{le="{bound}"}} {count}')
        return "\n".join(lines) + "\n"
