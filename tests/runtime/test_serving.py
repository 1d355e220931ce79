import threading

import pytest
import structlog
import urllib3

from lwsctl.kube import InputError
from lwsctl.kube.metrics import REGISTRY
from lwsctl.runtime import Controller, ThreadGroup, WorkQueue
from lwsctl.runtime.fakes import FakeClock
from lwsctl.runtime.serving import serve
from tests.support.waiting import eventually


def test_the_probes_follow_the_caches_and_the_threads(group, monkeypatch):
    synced = threading.Event()
    port = serve(group, "127.0.0.1", 0, ready=synced.is_set)

    def codes():
        return [
            urllib3.request("GET", f"http://127.0.0.1:{port}/{path}", retries=False).status
            for path in ("healthz", "readyz", "x")
        ]

    assert codes() == [200, 503, 404]
    synced.set()
    assert codes() == [200, 200, 404]
    monkeypatch.setattr(group, "trouble", lambda: "thread x is wedged")
    assert codes() == [500, 200, 404]
    with pytest.raises(InputError, match="in use"):
        serve(ThreadGroup(), "127.0.0.1", port, ready=synced.is_set)


def test_a_worker_that_never_returns_is_wedged_and_an_idle_one_is_not(group):
    release = threading.Event()
    controller = Controller("slow", lambda _: release.wait() and None)
    controller.start(group)
    controller.queue.add("a")
    eventually(lambda: group.trouble(wedged_after=0) == "thread slow-0 is wedged")
    assert group.trouble() is None
    release.set()
    eventually(lambda: group.trouble(wedged_after=0) is None)


def test_the_queues_metrics():
    def values(*names):
        return [REGISTRY.get_sample_value(f"workqueue_{name}", {"name": "measured"}) for name in names]

    clock = FakeClock()
    queue = WorkQueue("measured", clock=clock)
    for key in "aabc":
        queue.add(key)
    queue.add_after("d", 99)
    for seconds in (2, 3):
        clock.advance(seconds)
        queue.get()
    clock.advance(1)
    assert values("adds_total", "retries_total", "depth", "queue_duration_seconds_sum") == [3, 1, 1, 7]
    assert values("unfinished_work_seconds", "longest_running_processor_seconds") == [5, 4]
    queue.done("a")
    assert values("work_duration_seconds_sum", "unfinished_work_seconds") == [4, 1]


def test_a_thread_that_dies_of_logging_still_fails_the_health_check():
    def broken(*_):
        raise BrokenPipeError

    structlog.configure(processors=[broken])
    threads = ThreadGroup()
    threads.go("watch", lambda: structlog.get_logger().info("hello"))
    assert threads.join(30)
    assert "thread watch died" in threads.trouble()
