import threading

import pytest

from lwsctl.kube import Conflict, TooManyRequests
from lwsctl.kube.resources import PODS
from lwsctl.runtime import Controller, RequeueAfter, SharedInformer, TerminalError, ThreadDied, ThreadGroup
from lwsctl.runtime.fakes import FakeClock
from tests.support.scripted import Stream, listing, thing
from tests.support.waiting import eventually


class Limiter(list):
    def when(self, key):
        self.append(f"when {key}")
        return 10

    def forget(self, key):
        self.append(f"forget {key}")


@pytest.mark.parametrize(
    ("outcome", "limiter_call", "again_after"),
    [
        (None, "forget", None),
        (RequeueAfter(7), "forget", 7),
        (TerminalError("no"), "forget", None),
        (Conflict("stale"), "when", 10),
        (TooManyRequests("slow down", retry_after=40), "when", 40),
        (KeyError("bug"), "when", 10),
    ],
)
def test_each_outcome_maps_to_the_queue(group, outcome, limiter_call, again_after):
    def reconcile(key):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    clock, limiter, passed = FakeClock(), Limiter(), threading.Event()

    def hold_worker():
        passed.set()
        group.stopping.wait()

    controller = Controller(
        "c", lambda key: reconcile(key) if key == "a" else hold_worker(), limiter=limiter, clock=clock
    )
    controller.queue.add("a")
    controller.queue.add("hold")
    controller.start(group)
    assert passed.wait(30)
    assert limiter == [f"{limiter_call} a"]
    clock.advance((again_after or 9999) - 0.5)
    assert len(controller.queue) == 0
    clock.advance(0.5)
    assert len(controller.queue) == (again_after is not None)


def test_one_bad_object_starves_no_other(group):
    done = set()
    controller = Controller("c", lambda key: 1 / 0 if key == "bad" else done.add(key))
    controller.start(group)
    for number in range(200):
        controller.queue.add("bad")
        controller.queue.add(str(number))
    eventually(lambda: len(done) == 200)


def test_workers_wait_for_the_informers(server, group):
    informer, cached = SharedInformer(server.client(), PODS), {}
    controller = Controller("c", lambda key: cached.update({key: len(informer.lister.list())}))
    controller.watch(informer)
    controller.queue.add("early")
    controller.start(group)
    informer.start(group)
    eventually(lambda: server.requests)
    server.script(listing(1, thing("a", 1)), Stream())
    eventually(lambda: cached == {"early": 1, "ns/a": 1})


def test_stopping_finishes_the_key_in_hand_and_starts_no_other(group):
    done = []
    controller = Controller("c", lambda key: group.stop() or done.append(key))
    controller.queue.add("a")
    controller.queue.add("b")
    controller.start(group)
    assert group.join(30)
    assert done == ["a"]


@pytest.mark.parametrize(("run", "why"), [(lambda: 1 / 0, "died: ZeroDivisionError"), (lambda: None, "ended early")])
def test_a_dead_thread_stops_the_group_with_an_error(run, why):
    def main():
        with ThreadGroup() as group:
            group.go("bystander", group.stopping.wait)
            group.go("victim", run)
            group.wait()

    with pytest.raises(ThreadDied, match=f"thread victim {why}"):
        main()
