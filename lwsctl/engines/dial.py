"""Asks an engine at its pod's address. Whatever it replies costs bounded time and memory, and is never repeated."""

import http.client
import io
import json
import socket
import time
from enum import Enum
from ipaddress import ip_address
from typing import Any

from lwsctl.engines.sample import Sample, read_sample
from lwsctl.inputs.files import MIB

SCRAPE_SECONDS = 5.0
PROBE_SECONDS = 12.0

_CONNECT_SECONDS = 3.0
_MOST_BYTES = 2 * MIB


class Trouble(Enum):
    """Why there is no usable answer, in words that follow the engine's address."""

    UNREACHABLE = "cannot be dialled; a NetworkPolicy may be in the way"
    SILENT = "takes the connection and does not answer"
    REFUSED = "answers with an error or a redirect; check the path, and that its metrics are switched on"
    TOO_LARGE = "answers with over 2 MiB"
    UNKNOWN = "answers with the metrics of no engine that lwsctl knows"


def scrape(
    address: str, port: int, path: str, *, with_traffic: bool, seconds: float = SCRAPE_SECONDS
) -> Sample | Trouble:
    reply = _ask(address, port, f"GET {path}", b"", time.monotonic() + seconds)
    return reply if isinstance(reply, Trouble) else read_sample(reply, with_traffic=with_traffic) or Trouble.UNKNOWN


def probe(address: str, port: int, seconds: float = PROBE_SECONDS) -> Trouble | None:
    """Asks for one token. None means that it came."""
    deadline = time.monotonic() + seconds
    if isinstance(models := _ask(address, port, "GET /v1/models", b"", deadline), Trouble):
        return models
    try:
        model = str(json.loads(models)["data"][0]["id"])[:1000]
    except (ValueError, LookupError, TypeError, RecursionError):
        return Trouble.REFUSED
    request = json.dumps({"model": model, "prompt": "1", "max_tokens": 1}).encode()
    reply = _ask(address, port, "POST /v1/completions", request, deadline)
    return reply if isinstance(reply, Trouble) else None


def _ask(address: str, port: int, request: str, body: bytes, deadline: float) -> bytes | Trouble:
    """HTTP libraries bound each silence, and not a reply that drips. So it is read here, and then parsed by one."""
    try:
        ip = ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        if ip.is_link_local or ip.is_unspecified or ip.is_multicast:
            return Trouble.UNREACHABLE
        connection = socket.create_connection((address, port), _CONNECT_SECONDS)
    except (ValueError, OSError):
        return Trouble.UNREACHABLE
    host = f"[{address}]" if ":" in address else address
    head = f"{request} HTTP/1.1\r\nHost: {host}:{port}\r\nUser-Agent: lwsctl\r\nConnection: close\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n" if body else ""
    received, if_broken = bytearray(), Trouble.REFUSED
    with connection:
        try:
            connection.sendall(f"{head}\r\n".encode() + body)
            while len(received) <= _MOST_BYTES:
                connection.settimeout(max(0.001, deadline - time.monotonic()))
                if not (piece := connection.recv(MIB // 4)):
                    break
                received += piece
                if time.monotonic() > deadline:
                    raise TimeoutError
        except TimeoutError:
            if_broken = Trouble.REFUSED if received else Trouble.SILENT
        except OSError:
            return Trouble.UNREACHABLE
    return Trouble.TOO_LARGE if len(received) > _MOST_BYTES else _body_of(bytes(received), if_broken)


class _Received:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def makefile(self, _mode: str) -> io.BytesIO:
        return io.BytesIO(self._data)


def _body_of(data: bytes, if_broken: Trouble) -> bytes | Trouble:
    source: Any = _Received(data)
    try:
        with http.client.HTTPResponse(source) as reply:
            reply.begin()
            return reply.read() if reply.status == http.client.OK else Trouble.REFUSED
    except (http.client.HTTPException, OSError, ValueError, OverflowError):
        return if_broken
