"""Sends requests: timeouts, typed errors, one refresh on 401, and retries where they are safe."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlencode

import tenacity

from lwsctl.errors import LwsctlError
from lwsctl.kube.credentials import Credentials, Session
from lwsctl.kube.errors import (
    ApiError,
    NotSent,
    ResourceVersionTooLarge,
    ServerError,
    TooManyRequests,
    TransportError,
    Unauthorized,
    Unreachable,
    error_from_reply,
)
from lwsctl.kube.metrics import REQUESTS

if TYPE_CHECKING:
    from lwsctl.kube.pool import Reply

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0

_PIECE_BYTES = 256 * 1024
_ATTEMPTS = 4
_ATTEMPTS_WHEN_ASKED = 11  # as in client-go, for a reply with Retry-After
_MAX_RETRY_AFTER = 10.0  # a longer wait is the caller's to schedule
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=1) + tenacity.wait_random(0, 0.05)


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
    compressed: bool = False


class Transport:
    """Thread-safe. A read is retried after any passing fault; a write only if it cannot have been applied,
    or if the server asks for that with Retry-After.
    """

    def __init__(self, server: str, credentials: Credentials, sleep: Callable[[float], object] | None = None) -> None:
        self.server = server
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
            stop=lambda state: self._closed.is_set() or _has_tried_enough(state),
            wait=_pause,
            sleep=self._pause_for,
            reraise=True,
        )
        return retrying(attempt)

    def _pause_for(self, seconds: float) -> None:
        self._sleep(seconds)

    def open(self, request: Request) -> "Reply":
        """A successful reply whose body is still to be read. It is never retried."""
        session = self._credentials.session()
        try:
            return self._send(request, session)
        except Unauthorized:
            return self._send(request, self._credentials.refresh(session))

    def failure(self, error: Exception) -> TransportError:
        """The typed error for a fault of the network."""
        if isinstance(error, NotSent):
            return Unreachable(f"cannot reach the API server at {self.server}: {error}")
        if isinstance(error, TimeoutError):
            # Whatever swallowed this connection has probably swallowed the idle ones too.
            self._credentials.session().pool.clear()
            return TransportError(f"the API server at {self.server} did not answer in time")
        return TransportError(f"the connection to the API server at {self.server} broke: {error}")

    def _send(self, request: Request, session: Session) -> "Reply":
        if self._closed.is_set():
            raise Unreachable("the client is closed")
        headers = [*session.headers, ("Accept", request.accept)]
        if request.compressed:
            headers.append(("Accept-Encoding", "gzip"))
        if request.body is not None:
            headers.append(("Content-Type", request.content_type))
        query = urlencode({name: value for name, value in request.query.items() if value})
        target = f"{request.path}?{query}" if query else request.path
        if request.guard:
            request.guard()
        try:
            reply = session.pool.send(request.method, target, headers, request.body, request.timeout)
        except OSError as error:
            REQUESTS.labels(request.method, "<error>").inc()
            raise self.failure(error) from None
        REQUESTS.labels(request.method, reply.status).inc()
        if reply.status >= 300:
            raise error_from_reply(self._read(reply), reply.status, reply.headers.get("Retry-After", ""))
        return reply

    def _read(self, reply: "Reply") -> bytes:
        try:
            return reply.read()
        except OSError as error:
            raise self.failure(error) from None

    def _pieces(self, reply: "Reply") -> Generator[bytes, None, None]:
        try:
            yield from reply.pieces(_PIECE_BYTES)
        except OSError as error:
            raise self.failure(error) from None


def _worth_repeating(request: Request, error: BaseException) -> bool:
    if isinstance(error, ApiError) and (error.retry_after or 0) > _MAX_RETRY_AFTER:
        return False
    if isinstance(error, Unreachable | TooManyRequests) or _asks_for_a_retry(error):
        return True
    passing = isinstance(error, TransportError | ServerError) and not isinstance(error, ResourceVersionTooLarge)
    return passing and request.method == "GET"


def _asks_for_a_retry(error: BaseException | None) -> bool:
    # For a version that is too large, listing afresh is quicker than waiting.
    is_busy = isinstance(error, TooManyRequests | ServerError) and not isinstance(error, ResourceVersionTooLarge)
    return is_busy and isinstance(error, ApiError) and error.retry_after is not None


def _has_tried_enough(state: tenacity.RetryCallState) -> bool:
    error = state.outcome.exception() if state.outcome else None
    return state.attempt_number >= (_ATTEMPTS_WHEN_ASKED if _asks_for_a_retry(error) else _ATTEMPTS)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACKOFF(state), (error.retry_after or 0) if isinstance(error, ApiError) else 0)
