import select
import socket
import threading
from contextlib import suppress

from lwsctl.sandbox.processes import free_ports
from tests.support.waiting import in_background


class FaultyProxy:
    """Forwards TCP between two loopback ports, and misbehaves on request."""

    def __init__(self, target_port):
        (self.port,) = free_ports(1)
        self._target = target_port
        self._fates = {}
        self.cuts = 0
        self.accept()

    def accept(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        in_background(self._serve, self._listener)

    def refuse(self):
        """Closes the port and every connection."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.doom("close")

    def doom(self, fate):
        """For the connections that are open now: `close`, `cut` in the middle of the next reply, or `swallow`.

        `hold` keeps replies back until the fate is None again, or the client asks anew: it makes watches lag.
        """
        self._fates.update(dict.fromkeys(list(self._fates), fate))

    def _serve(self, listener):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._pump, args=(listener.accept()[0],), daemon=True).start()

    def _pump(self, client):
        self._fates[client] = None
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._fates[client] != "close":
                swallowing = self._fates[client] in ("swallow", "hold")
                for source in select.select([client] if swallowing else [client, server], [], [], 0.05)[0]:
                    if not (data := source.recv(65536)):
                        raise ConnectionError
                    if self._fates[client] == "hold" and source is client:
                        self._fates[client] = None
                    if self._fates[client] == "cut" and source is server:
                        client.sendall(data[: len(data) // 2])
                        self.cuts += 1
                        raise ConnectionError
                    if self._fates[client] != "swallow":
                        (server if source is client else client).sendall(data)
        del self._fates[client]
