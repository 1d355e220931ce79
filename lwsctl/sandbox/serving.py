"""A small HTTPS server on loopback, for what the API server calls: a kubelet's logs, and a webhook."""

import ssl
import sys
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from lwsctl.runtime.threads import ThreadGroup, log_crash

Answer = Callable[[str, dict[str, str], bytes], tuple[int, bytes]]
"""From a request's path, query and body to the reply's status and body."""

_STOP_POLL_SECONDS = 0.25


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    timeout = _STOP_POLL_SECONDS

    def handle_error(self, *_: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a caller that hangs up is no news
            log_crash("the sandbox could not answer a request")


def serve_https(group: ThreadGroup, certificate: Path, key: Path, answer: Answer) -> int:
    """Serves until the group stops. Returns the port."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            code, body = answer(url.path, dict(parse_qsl(url.query)), sent)
            self.send_response(code)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Type", "application/json" if sent else "text/plain")
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_: object) -> None:
            """Requests are not worth a line each."""

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = _Server(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)

    def run() -> None:
        with server:
            while not group.stopping.is_set():
                server.handle_request()

    group.go("sandbox-https", run)
    return server.server_port
