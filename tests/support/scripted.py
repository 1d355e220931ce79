"""Canned HTTP replies on loopback, for faults that a real API server cannot be asked to show."""

import json
import queue
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from lwsctl.kube.client import Client
from lwsctl.kube.credentials import Credentials
from lwsctl.kube.kubeconfig import Target
from lwsctl.kube.transport import Transport

CUT = object()
"""As a reply or inside a stream: drop the connection."""
END = object()
"""Inside a stream: end it properly."""


@dataclass
class Reply:
    body: object
    code: int = 200
    headers: dict = field(default_factory=dict)


class Stream:
    """A watch reply. It stays open and silent after its last item, and more can be sent."""

    def __init__(self, *items):
        self.items = queue.SimpleQueue()
        self.send(*items)

    def send(self, *items):
        for item in items:
            self.items.put(item)


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: object
    body: object


def status(code, reason="", message="refused", **details):
    return {"kind": "Status", "code": code, "reason": reason, "message": message, "details": details}


def refusal(code, reason="", message="refused", retry_after=None, **details):
    headers = {"Retry-After": str(retry_after)} if retry_after else {}
    return Reply(status(code, reason, message, **details), code, headers)


def thing(name, version, uid=None, **fields):
    metadata = {"name": name, "namespace": "ns", "uid": uid or f"uid-{name}", "resourceVersion": str(version)}
    return {"metadata": metadata, **fields}


def listing(version, *items, token=""):
    return Reply({"metadata": {"resourceVersion": str(version), "continue": token}, "items": list(items)})


def event(kind, obj):
    return {"type": kind, "object": obj}


class ScriptedServer(ThreadingHTTPServer):
    """Answers each request with the next scripted reply. With none left, the request waits for one."""

    daemon_threads = True

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.replies = queue.SimpleQueue()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def script(self, *replies):
        for reply in replies:
            self.replies.put(reply)

    def client(self, user=None, sleep=lambda seconds: None):
        target = Target({"server": self.url}, user or {}, "ns")
        return Client(Transport(self.url, Credentials(target), sleep), "ns")

    def take(self, source):
        while not self.closing.is_set():
            with suppress(queue.Empty):
                return source.get(timeout=0.05)
        return CUT


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, url.path, dict(parse_qsl(url.query)), self.headers, json.loads(body or "null"))
        self.server.requests.append(seen)
        reply = self.server.take(self.server.replies)
        if callable(reply):
            reply = reply(seen)
        if reply is CUT:
            self.close_connection = True
        elif isinstance(reply, Stream):
            self._stream(reply)
        else:
            payload = _bytes(reply.body)
            self._head(reply.code, reply.headers | {"Content-Length": str(len(payload))})
            self.wfile.write(payload)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _head(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, stream):
        self._head(200, {"Transfer-Encoding": "chunked"})
        while (item := self.server.take(stream.items)) is not END:
            if item is CUT:
                self.close_connection = True
                return
            chunk = item if isinstance(item, bytes) else _bytes(item) + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


def _bytes(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()
