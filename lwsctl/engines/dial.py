"""Asks an engine at its pod's address. Whatever it replies costs bounded time and memory, and is never repeated."""

import http.client
import json
import socket
import threading
import time
from contextlib import closing, suppress
from enum import Enum, auto
from ipaddress import ip_address
from typing import NamedTuple

import urllib3
from urllib3.connection import HTTPConnection

from lwsctl.engines.sample import MOST_LINES, Sample, TooManySeries, read_sample
from lwsctl.inputs.files import MIB

_CONNECT_SECONDS = 3.0
# Each data-parallel part of vLLM adds 37 kB.
_MOST_BYTES = 16 * MIB
# For the engine to say that its own probe has timed out.
_REPLY_SECONDS = 1.0
# SGLang gives a 503 at once while it starts or stops, and after 20 s when its scheduler does not answer.
_SLOW_REFUSAL_SECONDS = 10.0
_CANNOT_RUN_THE_MODEL = (b'"probe_timeout"', b'"probe_failed"', b'"engine_dead"')
_NO_SUCH_ROUTE = (http.client.NOT_FOUND, http.client.METHOD_NOT_ALLOWED)


class Trouble(Enum):
    """Why there is no usable answer, in words that follow the engine's address."""

    UNREACHABLE = "cannot be dialled; a NetworkPolicy may be in the way"
    SILENT = "takes the connection and does not answer"
    REFUSED = "answers with an error or a redirect; check the path, and that its metrics are switched on"
    TOO_LARGE = f"answers with over 16 MiB, or over {MOST_LINES:,} of the series that lwsctl reads"
    UNKNOWN = "answers with the metrics of no engine that lwsctl knows"


class Answer(Enum):
    """What a probe shows."""

    SERVES = auto()
    RESTS = auto()
    UNANSWERED = auto()
    """It was accepted and not done in time, or the server says that its engine is dead."""
    NOTHING = auto()
    """It was refused, or there is no safe way to ask."""
    UNREACHABLE = auto()


class _Reply(NamedTuple):
    status: int
    body: bytes


def scrape(address: str, port: int, path: str, *, with_traffic: bool, seconds: float) -> Sample | Trouble:
    reply = _ask(address, port, path, None, seconds)
    if isinstance(reply, Trouble):
        return reply
    if reply.status != http.client.OK:
        return Trouble.REFUSED
    try:
        return read_sample(reply.body, with_traffic=with_traffic) or Trouble.UNKNOWN
    except TooManySeries:
        return Trouble.TOO_LARGE


def ask_for_health(address: str, port: int, seconds: float) -> Answer | None:
    """By GET /health_generate, which needs no key. None if it has no such route."""
    began = time.monotonic()
    reply = _ask(address, port, f"/health_generate?timeout_s={seconds:g}", None, seconds + _REPLY_SECONDS)
    if isinstance(reply, Trouble) or reply.status == http.client.OK:
        return _answer_from(reply)
    if reply.status in _NO_SUCH_ROUTE:
        return None
    if b'"sleeping"' in reply.body:
        return Answer.RESTS
    has_failed = any(reason in reply.body for reason in _CANNOT_RUN_THE_MODEL)
    has_failed |= time.monotonic() - began >= _SLOW_REFUSAL_SECONDS
    return Answer.UNANSWERED if has_failed and reply.status == http.client.SERVICE_UNAVAILABLE else Answer.NOTHING


def ask_for_a_token(address: str, port: int, seconds: float) -> Answer:
    """A completion kills some engines, so the caller must know that this one is safe."""
    models = _ask(address, port, "/v1/models", None, seconds)
    if isinstance(models, Trouble) or models.status != http.client.OK:
        return _answer_from(models)
    try:
        model = str(json.loads(models.body)["data"][0]["id"])[:1000]
    except (ValueError, LookupError, TypeError, RecursionError):
        return Answer.NOTHING
    request = json.dumps({"model": model, "prompt": "1", "max_tokens": 1}).encode()
    return _answer_from(_ask(address, port, "/v1/completions", request, seconds))


def _answer_from(reply: _Reply | Trouble) -> Answer:
    if isinstance(reply, Trouble):
        return {Trouble.SILENT: Answer.UNANSWERED, Trouble.UNREACHABLE: Answer.UNREACHABLE}.get(reply, Answer.NOTHING)
    return Answer.SERVES if reply.status == http.client.OK else Answer.NOTHING


def _ask(address: str, port: int, path: str, body: bytes | None, seconds: float) -> _Reply | Trouble:
    """A GET, or with a `body` a POST."""
    if not _is_a_pod_s(address):
        return Trouble.UNREACHABLE
    with closing(HTTPConnection(address, port, timeout=_CONNECT_SECONDS)) as connection:
        try:
            connection.connect()
        except (urllib3.exceptions.HTTPError, OSError):
            return Trouble.UNREACHABLE
        # A timeout bounds each silence, and not a reply that drips. So the connection is cut when the time is up.
        is_late, sock = threading.Event(), connection.sock
        cutter = threading.Timer(seconds, _cut, (sock, is_late))
        cutter.daemon, connection.timeout = True, None
        cutter.start()
        try:
            reply = _exchange(connection, path, body)
        finally:
            cutter.cancel()
    return Trouble.SILENT if is_late.is_set() else reply


def _exchange(connection: HTTPConnection, path: str, body: bytes | None) -> _Reply | Trouble:
    headers = {"User-Agent": "lwsctl"} | ({"Content-Type": "application/json"} if body else {})
    try:
        connection.request("POST" if body else "GET", path, body, headers, preload_content=False, decode_content=False)
        with connection.getresponse() as response:
            content = response.read(_MOST_BYTES + 1)
            if len(content) > _MOST_BYTES:
                return Trouble.TOO_LARGE
            return Trouble.REFUSED if response.length_remaining else _Reply(response.status, content)
    except OSError:
        return Trouble.UNREACHABLE
    except (urllib3.exceptions.HTTPError, http.client.HTTPException, ValueError):
        return Trouble.REFUSED


def _cut(sock: socket.socket, is_late: threading.Event) -> None:
    is_late.set()
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def _is_a_pod_s(address: str) -> bool:
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return not (ip.is_link_local or ip.is_unspecified or ip.is_multicast)
