"""Sends requests: timeouts, typed errors, one refresh on 401, and retries where they are safe."""

import ssl
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import urlencode

import tenacity
import urllib3
from urllib3 import exceptions

from lwsctl import __version__
from lwsctl.inputs.errors import LwsctlError
from lwsctl.kube.credentials import Credentials, Session
from lwsctl.kube.errors import (
    ApiError,
    ResourceVersionTooLarge,
    ServerError,
    TooManyRequests,
    TransportError,
    Unauthorized,
    Unreachable,
    error_from_reply,
)
from lwsctl.kube.metrics import REQUESTS

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0

_PIECE_BYTES = 256 * 1024
_CONNECT_TIMEOUT = 10.0
_ATTEMPTS = 4
_MAX_RETRY_AFTER = 10.0  # a longer wait is the caller's to schedule
_BACKOFF = tenacity.wait_exponential(multiplier=0.1) + tenacity.wait_random(0, 0.05)


@dataclass(frozen=True)
class Request:
    """`timeout` bounds each silence of the server, not the whole reply. `guard` may veto each attempt."""

    method: str
    path: str
    query: Mapping[str, str | int | None] = field(default_factory=dict)
    body: bytes | None = None
    content_type: str = "application/json"
    timeout: float = DEFAULT_TIMEOUT
    retry: bool = True
    accept: str = "application/json"
    guard: Callable[[], None] | None = None


class Transport:
    """Thread-safe. A read is retried after any passing fault; a write only if it cannot have been applied."""

    def __init__(self, server: str, credentials: Credentials, sleep: Callable[[float], object] | None = None) -> None:
        self.server = server
        url = urllib3.util.parse_url(server)
        self._host, self._path_prefix = (url.host, url.port, url.scheme), url.path or ""
        self._credentials = credentials
        self._closed = threading.Event()
        self._sleep = sleep or self._closed.wait

    def close(self) -> None:
        """Ends retries and refuses further requests. Those under way finish."""
        self._closed.set()

    def fetch(self, request: Request) -> bytes:
        """The body of a successful reply. Raises ApiError, TransportError or CredentialsError."""
        return self._persist(request, lambda: self._read(self.open(request)))

    def stream(self, request: Request, consume: Callable[[Iterator[bytes]], T]) -> T:
        """Like `fetch`, but `consume` takes the body in pieces as they arrive, and starts afresh at each attempt."""

        def once() -> T:
            with closing(self._pieces(self.open(request))) as pieces:
                return consume(pieces)

        return self._persist(request, once)

    def _persist(self, request: Request, once: Callable[[], T]) -> T:
        try:
            return once()
        except LwsctlError as error:
            if not request.retry:
                raise
            first_failure = [error]

        # tenacity is brought in only now, and told of the first attempt, because setting it up is not free.
        def attempt() -> T:
            if first_failure:
                raise first_failure.pop()
            return once()

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: _worth_repeating(request, error)),
            stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_when_event_set(self._closed),
            wait=_pause,
            sleep=self._pause_for,
            reraise=True,
        )
        return retrying(attempt)

    def _pause_for(self, seconds: float) -> None:
        self._sleep(seconds)

    def open(self, request: Request) -> urllib3.BaseHTTPResponse:
        """A successful reply whose body is still to be read. It is never retried."""
        session = self._credentials.session()
        try:
            return self._send(request, session)
        except Unauthorized:
            return self._send(request, self._credentials.refresh(session))

    def failure(self, error: Exception) -> TransportError:
        """The typed error for a fault of the network."""
        cause = error.args[0] if isinstance(error, exceptions.SSLError) and error.args else error.__cause__
        if isinstance(error, exceptions.ConnectTimeoutError | exceptions.ProxyError) or isinstance(
            cause, ssl.SSLCertVerificationError
        ):
            return Unreachable(f"cannot reach the API server at {self.server}: {cause or type(error).__name__}")
        if isinstance(error, exceptions.ReadTimeoutError):
            # Whatever swallowed this connection has probably swallowed the idle ones too.
            self._credentials.session().pool.clear()
            return TransportError(f"the API server at {self.server} did not answer in time")
        return TransportError(f"the connection to the API server at {self.server} broke: {error}")

    def _send(self, request: Request, session: Session) -> urllib3.BaseHTTPResponse:
        if self._closed.is_set():
            raise Unreachable("the client is closed")
        headers: MutableMapping[str, str] = dict(session.headers)
        if len(headers) < len(session.headers):
            headers = urllib3.HTTPHeaderDict(session.headers)  # slower, but it can repeat Impersonate-Group
        headers["Accept"] = request.accept
        headers["User-Agent"] = f"lwsctl/{__version__}"
        if request.body is not None:
            headers["Content-Type"] = request.content_type
        query = urlencode({name: value for name, value in request.query.items() if value})
        if request.guard:
            request.guard()
        try:
            # Straight to the host's pool, which spares parsing the URL twice more. A proxy needs the long way.
            direct = type(session.pool) is urllib3.PoolManager
            sender = session.pool.connection_from_host(*self._host) if direct else session.pool
            response = sender.urlopen(
                request.method,
                f"{self._path_prefix if direct else self.server}{request.path}{'?' if query else ''}{query}",
                body=request.body,
                headers=headers,
                timeout=urllib3.Timeout(connect=min(_CONNECT_TIMEOUT, request.timeout), read=request.timeout),
                redirect=False,
                preload_content=False,
            )
        except (exceptions.HTTPError, OSError) as error:
            REQUESTS.labels(request.method, "<error>").inc()
            raise self.failure(error) from None
        REQUESTS.labels(request.method, response.status).inc()
        if response.status >= 300:
            raise error_from_reply(self._read(response), response.status, response.headers.get("Retry-After", ""))
        return response

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        try:
            return response.read()
        except (exceptions.HTTPError, OSError) as error:
            raise self.failure(error) from None
        finally:
            response.release_conn()

    def _pieces(self, response: urllib3.BaseHTTPResponse) -> Generator[bytes, None, None]:
        try:
            while piece := response.read(_PIECE_BYTES):
                yield piece
        except (exceptions.HTTPError, OSError) as error:
            raise self.failure(error) from None
        except GeneratorExit:
            response.close()  # the rest of the body would be taken for the next reply
            raise
        finally:
            response.release_conn()


def _worth_repeating(request: Request, error: BaseException) -> bool:
    if isinstance(error, ApiError) and (error.retry_after or 0) > _MAX_RETRY_AFTER:
        return False
    if isinstance(error, Unreachable | TooManyRequests):
        return True
    passing = isinstance(error, TransportError | ServerError) and not isinstance(error, ResourceVersionTooLarge)
    return passing and request.method == "GET"


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACKOFF(state), (error.retry_after or 0) if isinstance(error, ApiError) else 0)
