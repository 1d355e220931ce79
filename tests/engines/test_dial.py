import json
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
import urllib3

from lwsctl.engines import dial
from lwsctl.engines.dial import Answer, Trouble
from lwsctl.sandbox.engines import SimulatedEngine
from lwsctl.sandbox.processes import free_ports
from tests.support import DATA


@contextmanager
def replying(first, again=b""):
    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with suppress(OSError), server.accept()[0] as connection:
                connection.recv(4096)
                connection.sendall(first)
                while (again or not first) and not done.wait(0.001):
                    connection.sendall(again)

        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]
        done.set()


OK = b"HTTP/1.1 200 OK\r\n\r\n"


@pytest.mark.parametrize(
    ("first", "again", "trouble"),
    [
        (OK, b"x" * 500_000, Trouble.TOO_LARGE),
        (b"HTTP/1.1 200 OK\r\nSlow: ", b"x", Trouble.SILENT),
        (OK + b"<html>", b"", Trouble.UNKNOWN),
        (OK + b"vllm:num_requests_running{ 1\n", b"", Trouble.UNKNOWN),
        (b"HTTP/1.1 307 Moved\r\nLocation: http://127.0.0.1:1/\r\n\r\n", b"", Trouble.REFUSED),
        (b"SSH-2.0\r\n", b"", Trouble.REFUSED),
        (b"", b"", Trouble.SILENT),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\nvllm:num_requests_running 1\n", b"", Trouble.REFUSED),
    ],
    ids=["endless", "dripping", "not metrics", "broken metrics", "redirect", "not http", "silent", "cut short"],
)
def test_a_hostile_reply_is_only_a_trouble(first, again, trouble):
    with replying(first, again) as port:
        assert dial.scrape("127.0.0.1", port, "/metrics", with_traffic=True, seconds=0.5) is trouble


@pytest.mark.parametrize("address", ["169.254.0.1", "fe80::1", "::ffff:169.254.0.1", "0.0.0.0", "", "example.com"])
def test_only_a_pod_s_kind_of_address_is_dialled(address, monkeypatch):
    dialled = []
    monkeypatch.setattr(dial, "HTTPConnection", lambda *arguments, **_: dialled.append(arguments))
    assert (dial.ask_for_health(address, 80, 1), dialled) == (Answer.UNREACHABLE, [])


def recorded(state, ask, name="answers-no-key"):
    rows = map(json.loads, (DATA / f"vllm/{name}.jsonl").read_text().splitlines())
    return next(row for row in rows if (row["state"], row["ask"]) == (state, ask))


@pytest.mark.parametrize("name", ["answers-no-key", "answers-api-key"])
@pytest.mark.parametrize(
    ("state", "answer"),
    [
        *((state, Answer.SERVES) for state in ("fresh", "load")),
        *((state, Answer.RESTS) for state in ("asleep", "asleep-level0", "paused", "paused-keep")),
        *((state, Answer.UNANSWERED) for state in ("frozen-idle", "frozen-busy")),
    ],
)
def test_vllm_s_recorded_answers_tell_sleeping_from_frozen(name, state, answer):
    row = recorded(state, "GET /health_generate", name)
    with replying(f"HTTP/1.1 {row['status']} -\r\n\r\n{row['body']}".encode()) as port:
        assert dial.ask_for_health("127.0.0.1", port, 5) is answer


@pytest.mark.parametrize(("status", "answer"), [(404, None), (401, Answer.NOTHING), (503, Answer.NOTHING)])
def test_a_prompt_refusal_shows_nothing(status, answer):
    with replying(f"HTTP/1.1 {status} -\r\n\r\n".encode()) as port:
        assert dial.ask_for_health("127.0.0.1", port, 5) is answer


@pytest.mark.parametrize(
    ("state", "manner"), [("load", ""), ("asleep", "asleep"), ("paused", "paused"), ("frozen-busy", "hang")]
)
def test_the_sandbox_s_engine_answers_as_the_recorded_one(state, manner):
    (port,) = free_ports(1)
    engine = SimulatedEngine("127.0.0.1", port, lambda: manner)
    try:
        for ask in ("GET /health", "GET /v1/models", "GET /metrics", "GET /health_generate", "POST /v1/completions"):
            real, (method, path) = recorded(state, ask), ask.split()
            url, patience = (
                f"http://127.0.0.1:{port}{path}?timeout_s=0.1",
                0.2 if real["status"] == "TimeoutError" else 30,
            )
            try:
                reply = urllib3.request(method, url, timeout=patience, retries=False)
            except urllib3.exceptions.ReadTimeoutError:
                assert real["status"] == "TimeoutError"
            else:
                assert reply.status == real["status"]
                assert path != "/health_generate" or reply.json().get("reason", "") in real["body"]
    finally:
        engine.close()
