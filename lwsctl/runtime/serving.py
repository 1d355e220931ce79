"""`/healthz`, `/readyz` and `/metrics`."""

import socket
import socketserver
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, ProcessCollector, generate_latest

from lwsctl.errors import InputError
from lwsctl.kube.metrics import REGISTRY
from lwsctl.runtime.threads import ThreadGroup

_STOP_POLL_SECONDS = 0.25


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    timeout = _STOP_POLL_SECONDS

    def __init__(self, host: str, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
        self._dual_stack = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if self._dual_stack or ":" in host else socket.AF_INET
        super().__init__((host, port), handler)

    def server_bind(self) -> None:
        if self._dual_stack:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


def serve(group: ThreadGroup, host: str, port: int, *, ready: Callable[[], bool]) -> int:
    """Serves until the group stops, on every interface if `host` is empty. Returns the port.

    A process calls it once.
    """

    def answer(path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return 200, generate_latest(REGISTRY)
        if path == "/healthz":
            return (500, f"{trouble}\n".encode()) if (trouble := group.trouble()) else (200, b"ok\n")
        if path == "/readyz":
            return (200, b"ok\n") if ready() else (503, b"the caches have not synced\n")
        return 404, b"try /healthz, /readyz or /metrics\n"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            code, body = answer(self.path.partition("?")[0])
            self.send_response(code)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes come every few seconds."""

    try:
        server = _Server(host, port, Handler)
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None

    ProcessCollector(registry=REGISTRY)

    def run() -> None:
        with server:
            while not group.stopping.is_set():
                server.handle_request()

    group.go("http", run)
    return int(server.server_address[1])
