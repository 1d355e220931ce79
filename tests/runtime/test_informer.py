import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from lwsctl.kube import Resource, meta_of
from lwsctl.kube.resources import PODS
from lwsctl.runtime import InformerFactory, SharedInformer
from lwsctl.runtime.fakes import FakeClock
from tests.support.scripted import Stream, event, listing, refusal, status, thing
from tests.support.waiting import eventually

EXPIRED = event("ERROR", status(410))


class Heard(list):
    def __call__(self, change):
        verb = "add" if not change.old else "update" if change.new else "tombstone" if change.tombstone else "delete"
        meta = meta_of(change.sides[-1])
        self.append(f"{verb} {meta.name}@{meta.resource_version}")


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def informer(server, clock):
    return SharedInformer(server.client(), PODS, clock=clock)


def listen(informer, **options):
    heard = Heard()
    heard.registration = informer.add_handler(heard, **options)
    return heard


def test_adds_and_updates_are_told_apart_by_the_cache_not_the_wire(server, informer, group):
    heard = listen(informer)
    changes = [("MODIFIED", "b", 6), ("ADDED", "a", 7), ("DELETED", "never", 8), ("DELETED", "a", 9)]
    bookmark = event("BOOKMARK", {"metadata": {"resourceVersion": "50"}})
    server.script(listing(5, thing("a", 1)), Stream(*(event(kind, thing(*rest)) for kind, *rest in changes), bookmark))
    informer.start(group)
    eventually(lambda: informer.lister.resource_version == "50")
    eventually(lambda: heard == ["add a@1", "add b@6", "update a@7", "delete a@9"])


def test_a_relist_tells_only_what_changed_in_the_gap_and_each_delete_once(server, group):
    informer = SharedInformer(server.client(), PODS, clock=FakeClock(auto_advance=True))
    heard = listen(informer)
    after = [thing("same", 1), thing("edited", 8), thing("reborn", 9, uid="another")]
    server.script(listing(5, *(thing(name, 1) for name in ("same", "edited", "reborn", "gone"))), Stream(EXPIRED))
    server.script(listing(10, *after), Stream(EXPIRED), listing(11, *after), Stream(event("ADDED", thing("last", 12))))
    informer.start(group)
    eventually(lambda: "add last@12" in heard)
    assert heard[4:] == ["tombstone gone@1", "update edited@8", "tombstone reborn@1", "add reborn@9", "add last@12"]


def test_an_object_that_becomes_unreadable_is_not_taken_for_deleted(server, informer, group, clock):
    heard, garbled = listen(informer), thing("a", 6, spec=3)
    stream = Stream(event("MODIFIED", garbled), event("ERROR", status(410)))
    server.script(listing(5, thing("a", 1)), stream, listing(7, garbled, thing("b", 7)), later_stream := Stream())
    informer.start(group)
    eventually(lambda: clock.advance(1) or heard == ["add a@1", "add b@7"])
    assert [about.name for about, _ in informer.unreadable()] == ["a"]

    later_stream.send(event("DELETED", garbled))
    eventually(lambda: heard[2:] == ["tombstone a@1"])
    assert informer.unreadable() == []


def test_a_handler_is_synced_only_after_its_own_initial_adds_and_holds_up_no_other(server, informer, group):
    release = threading.Event()
    slow, quick = informer.add_handler(lambda _: release.wait()), listen(informer)
    assert not informer.synced.is_set()
    server.script(listing(5, thing("a", 1)), Stream())
    informer.start(group)
    assert quick.registration.synced.wait(30)
    assert quick == ["add a@1"]
    assert not slow.synced.is_set()
    release.set()
    assert slow.synced.wait(30)


def test_handlers_added_during_churn_see_no_gap_and_no_repeat(server, informer, group):
    stream = Stream()
    server.script(listing(0), stream)
    informer.start(group)

    def join_in(number):
        stream.send(*(event("ADDED", thing(f"p{number}-{each}", 1)) for each in range(10)))
        return listen(informer)

    with ThreadPoolExecutor(4) as pool:
        listeners = list(pool.map(join_in, range(20)))
    for heard in listeners:
        eventually(lambda heard=heard: len(heard) == len(set(heard)) == 200)


def test_resync_follows_each_handlers_own_period_without_a_request(server, informer, group, clock):
    often, seldom, never = (listen(informer, resync_seconds=seconds) for seconds in (10, 25, 0))
    stream = Stream(event("DELETED", thing("b", 6)))
    server.script(listing(5, thing("a", 1), thing("b", 1)), stream)
    informer.start(group)
    eventually(lambda: len(never) == 3)
    for tick in (1, 2, 3):
        eventually(lambda tick=tick: len(clock.sleeps) == tick)
        clock.advance(10)
    eventually(lambda: (often[3:], seldom[3:]) == (["update a@1"] * 3, ["update a@1"]))
    assert len(never) == 3
    assert len(server.requests) == 2


@pytest.mark.parametrize("inline", [False, True])
def test_a_handler_that_raises_loses_one_notification(server, informer, group, logs, inline):
    heard = Heard()
    informer.add_handler(lambda change: 1 / 0 if change.new.metadata.name == "a" else heard(change), inline=inline)
    server.script(listing(5, thing("a", 1), thing("b", 1)), Stream())
    informer.start(group)
    eventually(lambda: heard == ["add b@1"])
    assert logs[0]["event"] == "an event handler failed"


def test_stopping_ends_every_thread_even_that_of_a_later_handler(server, informer, group):
    heard = listen(informer, resync_seconds=5)
    server.script(listing(5), Stream(event("ADDED", thing("a", 6))))
    informer.start(group)
    eventually(lambda: heard)
    group.stop()
    late = listen(informer)
    assert group.join(30)
    assert late == []


def test_a_handler_without_replay_hears_only_what_follows(server, informer, group):
    server.script(listing(5, thing("old", 4)), stream := Stream())
    informer.start(group)
    informer.synced.wait()
    heard = []
    registration = informer.add_handler(lambda change: heard.append(change.new.metadata.name), replay=False)
    stream.send(event("ADDED", thing("new", 6)))
    assert (eventually(lambda: heard), registration.synced.is_set()) == (["new"], True)


def test_a_mirror_is_never_behind_the_cache(server, informer, group):
    calls = []

    class Mirror:
        def observe(self, pod):
            cached = informer.lister.get("ns", "a")
            calls.append((pod.metadata.resource_version, cached and cached.metadata.resource_version))

        def forget(self, pod):
            calls.append(("forget", informer.lister.get("ns", "a")))

    informer.add_mirror(Mirror())
    server.script(listing(5, thing("a", 1)), Stream(event("MODIFIED", thing("a", 6)), event("DELETED", thing("a", 7))))
    informer.start(group)
    eventually(lambda: calls == [("1", None), ("6", "1"), ("forget", None)])


def test_a_transform_sees_listed_and_watched_objects_first(server, group):
    def mark(pod):
        return msgspec.structs.replace(pod, status="transformed")

    informer = SharedInformer(server.client(), PODS, transform=mark)
    server.script(listing(5, thing("a", 1)), Stream(event("ADDED", thing("b", 6))))
    informer.start(group)
    eventually(lambda: [pod.status for pod in informer.lister.list()] == ["transformed"] * 2)


def test_the_factory_shares_informers_and_one_without_a_type_yields_dicts(server, group):
    widgets = Resource("example.com/v1", "widgets", "Widget")
    factory = InformerFactory(server.client(), namespace="ns")
    informer = factory.informer(widgets, labels="a=b")
    assert factory.informer(widgets, labels="a=b") is informer
    server.script(listing(5, thing("w", 1, anything=[1])), Stream())
    factory.start(group)
    factory.start(group)
    assert factory.wait_for_sync(group.stopping)
    assert informer.lister.get("ns", "w")["anything"] == [1]
    assert server.requests[0].path == "/apis/example.com/v1/namespaces/ns/widgets"
    assert server.requests[0].query["labelSelector"] == "a=b"


def test_an_absent_optional_resource_counts_as_synced(server, group):
    factory = InformerFactory(server.client())
    informer = factory.informer(PODS, optional=True)
    server.script(refusal(404))
    factory.start(group)
    assert factory.wait_for_sync(group.stopping)
    assert not informer.installed
