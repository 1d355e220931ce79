"""One rank of a job that steps in lockstep. It runs in a pod, and goes wrong when `POST /FAULT` tells it to.

Under torchrun the ranks meet in a Gloo all-reduce. Otherwise they meet over plain sockets, and start in a second.
"""

import ctypes
import os
import signal
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HTTP_PORT, PEER_PORT = 8080, 29500
STEP_SECONDS = 0.3

orders = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def do_POST(self):
        self.do_GET()
        orders.append(self.path.lstrip("/"))

    def log_message(self, *_):
        """A probe must not look like progress."""


def load_batch(order):
    if order == "exception":
        return {}["rope_theta"]
    if order == "segfault":
        ctypes.string_at(0)
    if order == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if order == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    while order == "hang":
        time.sleep(1)
    return None


def gloo_collective():
    import torch
    from torch import distributed

    distributed.init_process_group("gloo")
    return lambda: distributed.all_reduce(torch.zeros(1))


def socket_collective():
    if os.environ["NODE_RANK"] == "0":
        listener = socket.create_server(("", PEER_PORT))
        peers = [listener.accept()[0] for _ in range(int(os.environ["NNODES"]) - 1)]
    else:
        peers = [connect_to_leader()]
    for peer in peers:  # so that a machine which has rebooted is noticed
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in ((socket.TCP_KEEPIDLE, 2), (socket.TCP_KEEPINTVL, 2), (socket.TCP_KEEPCNT, 100)):
            peer.setsockopt(socket.IPPROTO_TCP, option, value)

    def all_reduce():
        for peer in peers:
            try:
                peer.sendall(b"x")
                answer = peer.recv(1)
            except ConnectionError:
                answer = b""
            if not answer:
                raise RuntimeError("Connection closed by peer")

    return all_reduce


def connect_to_leader():
    while True:
        try:
            return socket.create_connection((os.environ["MASTER_ADDR"], PEER_PORT))
        except OSError:
            time.sleep(0.2)


def start_helpers(count):
    """As a data loader has. Their stacks make the collector's output longer than a runtime's longest log record."""

    def wait_for_work(depth):
        return wait_for_work(depth - 1) if depth else signal.pause()

    for _ in range(count):
        if os.fork() == 0:
            wait_for_work(30)


def main():
    start_helpers(int(os.environ.get("HELPERS", 0)))
    all_reduce = gloo_collective() if "TORCHELASTIC_RUN_ID" in os.environ else socket_collective()
    threading.Thread(target=ThreadingHTTPServer(("", HTTP_PORT), Handler).serve_forever, daemon=True).start()
    if os.environ.get("FAULT_RANK") == os.environ["NODE_RANK"]:
        orders.append(os.environ["FAULT"])
    for step in range(10**9):
        load_batch(orders.pop() if orders else None)
        all_reduce()
        print(f"step {step} loss 1.5", flush=True)
        time.sleep(STEP_SECONDS)


if __name__ == "__main__":
    main()
