"""Keeps connections to one server open between requests. The HTTP itself is http.client's."""

import select
import socket
import weakref
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from urllib.parse import quote

from lwsctl import __version__
from lwsctl.kube.dialing import DEFAULT_PORTS, Dialer

NETWORK_FAULTS = (OSError, HTTPException)

_CONNECT_TIMEOUT = 10.0
# Each worker in mid-request holds one.
_MAX_IDLE_CONNECTIONS = 64


class NotSent(ConnectionError):
    """There was no connection, so the server cannot have seen the request."""


class Reply:
    """A reply whose body is still to be read, once and in one way. Reading raises one of NETWORK_FAULTS."""

    def __init__(self, pool: "Pool", connection: HTTPConnection) -> None:
        self._pool, self._connection = pool, connection
        self._socket = connection.sock
        self._response: HTTPResponse = connection.getresponse()
        self.status, self.headers = self._response.status, self._response.headers

    def read(self) -> bytes:
        try:
            body = self._response.read()
        except BaseException:
            self._close()
            raise
        self._pool.give_back(self._connection)
        return body

    def pieces(self, size: int) -> Generator[bytes, None, None]:
        """Each of `size` bytes, but for the last."""
        try:
            while piece := self._response.read(size):
                yield piece
            if self._response.length:
                raise IncompleteRead(b"", self._response.length)
        except BaseException:
            self._close()  # the rest of the body would be taken for the next reply
            raise
        self._pool.give_back(self._connection)

    def arrivals(self, most: int) -> Generator[bytes, None, None]:
        """Whatever comes, as soon as it does. The connection is not used again, so `abort` is safe at any time."""
        try:
            while piece := self._response.read1(most):
                yield piece
        finally:
            self._close()

    def abort(self) -> None:
        """Wakes the thread that waits for `arrivals`, from any other. Closing would block until that one woke."""
        # TLS inside a proxy's TLS wraps the socket, and an SSLSocket's own shutdown would pull TLS from under a reader.
        with suppress(OSError):
            socket.socket.shutdown(getattr(self._socket, "socket", self._socket), socket.SHUT_RDWR)

    def _close(self) -> None:
        self._response.close()
        self._connection.close()


class Pool:
    """Thread-safe. It never repeats a request, and follows no redirect."""

    def __init__(self, dialer: Dialer) -> None:
        self.dialer = dialer
        url = dialer.url
        origin = f"http://{url.netloc.rpartition('@')[2]}" if dialer.is_forwarded else ""
        self._prefix = origin + quote(url.path, safe="/%:@!$&'()*+,;=")
        self._own_headers = {"User-Agent": f"lwsctl/{__version__}"} | (
            dialer.proxy_headers if dialer.is_forwarded else {}
        )
        self._idle: deque[HTTPConnection] = deque()
        weakref.finalize(self, _close_all, self._idle)

    def send(
        self, method: str, target: str, headers: Iterable[tuple[str, str]], body: bytes | None, timeout: float
    ) -> Reply:
        """`target` is what follows the server's URL, and `timeout` bounds each silence.

        Raises NotSent, or else one of NETWORK_FAULTS.
        """
        connection = self._take() or self._connect(min(timeout, _CONNECT_TIMEOUT))
        try:
            if connection.sock.gettimeout() != timeout:
                connection.sock.settimeout(timeout)
            connection.putrequest(method, self._prefix + target)
            for name, value in (*headers, *self._own_headers.items()):
                connection.putheader(name, value)
            if body is not None:
                connection.putheader("Content-Length", str(len(body)))
            # A server may refuse a body and hang up before it is all sent. Its reply then says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.endheaders(body)
            return Reply(self, connection)
        except BaseException:
            connection.close()
            raise

    def give_back(self, connection: HTTPConnection) -> None:
        """One whose reply has been read to its end."""
        if connection.sock is None or len(self._idle) >= _MAX_IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle.append(connection)

    def clear(self) -> None:
        _close_all(self._idle)

    def _take(self) -> HTTPConnection | None:
        with suppress(IndexError):
            # Between requests a server has nothing to say, except that it hangs up.
            while _is_readable((connection := self._idle.pop()).sock):
                connection.close()
            return connection
        return None

    def _connect(self, timeout: float) -> HTTPConnection:
        try:
            connection = HTTPConnection(*self.dialer.address)
            connection.default_port = DEFAULT_PORTS[self.dialer.url.scheme]
            connection.sock = self.dialer.dial(timeout)
        except (*NETWORK_FAULTS, ValueError) as error:
            raise NotSent(str(error) or type(error).__name__) from None
        return connection


def _is_readable(connected: socket.socket) -> bool:
    poll = select.poll()
    poll.register(connected, select.POLLIN)
    return bool(poll.poll(0))


def _close_all(idle: deque[HTTPConnection]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().close()
