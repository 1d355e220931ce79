"""An API server on loopback that holds a recording. Nothing in it ever changes, and everyone may read all of it."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from lwsctl.kube.client import Scope
from tests.support.memory import is_in

_DISCOVERED = {"resources": [{"name": name} for name in ("leaderworkersets", "rollingservices", "incidents")]}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.writes += [] if self.path.partition("?")[0].endswith("reviews") else [self.path]
        self._answer({"metadata": {}, "status": {"allowed": True, "userInfo": {"username": "admin"}}})

    do_PATCH = do_DELETE = do_POST

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        parts = url.path.split("/")[4 if url.path.startswith("/apis") else 3 :]
        if url.path == "/version":
            self._answer({"gitVersion": "v1.34.3"})
        elif not parts:
            self._answer(_DISCOVERED)
        elif "watch" in query:
            self.send_response(200)
            self.end_headers()
            self.server.closing.wait()
        else:
            self._read(parts, query)

    def _read(self, parts, query):
        namespace, (plural, *name) = (parts[1], parts[2:]) if parts[0] == "namespaces" else (None, parts)
        scope = Scope(namespace, query.get("labelSelector"), query.get("fieldSelector"))
        of_the_kind = (obj for obj in self.server.objects if f"{obj['kind'].lower()}s" == plural)
        found = [obj for obj in of_the_kind if is_in(scope, obj) and name in ([], [obj["metadata"]["name"]])]
        if plural == "podgroups":
            self._answer({"kind": "Status", "code": 404, "reason": "NotFound"}, 404)
        elif not name:
            self._answer({"metadata": {"resourceVersion": "999999"}, "items": found})
        elif found:
            self._answer(found[0])
        else:
            missing = {"reason": "NotFound", "message": f"{name[0]} not found", "details": {"name": name[0]}}
            self._answer({"kind": "Status", "code": 404} | missing, 404)

    def _answer(self, value, code=200):
        body = json.dumps(value).encode()
        self.send_response(code)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def replaying(objects, kubeconfig, namespace):
    """Writes the kubeconfig, and checks at the end that nothing tried to write."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.objects, server.writes, server.closing = objects, [], threading.Event()
    config = {
        "current-context": "replay",
        "contexts": [{"name": "replay", "context": {"cluster": "replay", "namespace": namespace}}],
        "clusters": [{"name": "replay", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
    }
    kubeconfig.write_text(json.dumps(config))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()
    assert server.writes == []
