"""Proxies and an OpenID provider on loopback. The proxies dial one given port, whatever they are asked for."""

import base64
import json
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


@contextmanager
def serving(server, tls=None):
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*tls)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    server.daemon_threads, server.seen = True, []
    server.address = f"127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def _relay(near, port):
    with socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
        while True:
            for source in select.select([near, far], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (far if source is near else near).sendall(data)


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


def http_proxy(port, tls=None):
    class Tunnel(QuietHandler):
        def do_CONNECT(self):
            self.server.seen.append(self.headers["Proxy-Authorization"])
            self.send_response(200)
            self.end_headers()
            _relay(self.connection, port)

    return serving(ThreadingHTTPServer(("127.0.0.1", 0), Tunnel), tls)


def socks_proxy(port):
    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            is_name = self.rfile.read(4)[3] == 3
            self.server.seen.append(self.rfile.read(self.rfile.read(1)[0] if is_name else 4))
            self.rfile.read(2)
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            _relay(self.connection, port)

    return serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel))


def jwt(expires):
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({}, {"exp": expires}, "")
    )


def rotating_provider(tls):
    """Each refresh token is good once, from r0 on, and each ID token has run out already."""

    class Provider(QuietHandler):
        def reply(self, code, body):
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            self.reply(200, {"token_endpoint": f"https://{self.server.address}/token"})

        def do_POST(self):
            form, seen = (
                dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())),
                self.server.seen,
            )
            if form["refresh_token"] != f"r{len(seen)}":
                return self.reply(400, {"error": "invalid_grant"})
            seen.append(form["refresh_token"])
            return self.reply(200, {"access_token": "a", "id_token": jwt(len(seen)), "refresh_token": f"r{len(seen)}"})

    return serving(ThreadingHTTPServer(("127.0.0.1", 0), Provider), tls)
