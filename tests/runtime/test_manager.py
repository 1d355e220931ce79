import threading
from contextlib import ExitStack

import pytest

from lwsctl.kube.resources import CONFIG_MAPS, PODS
from lwsctl.runtime.manager import Manager
from tests.support.scripted import Reply, Stream, listing, refusal, thing
from tests.support.waiting import eventually


@pytest.fixture
def start(server):
    with ExitStack() as running:
        yield lambda manager: running.enter_context(manager.running())


def recording(manager, name="things"):
    keys = []
    return manager.controller(name, keys.append), keys


def test_a_controller_starts_once_its_own_cache_has_synced(server, start):
    manager = Manager(server.client())
    controller, keys = recording(manager)
    controller.watch(manager.informers.informer(PODS))
    assert not controller.is_on
    server.script(listing(1, thing("p", 1)), Stream())
    start(manager)
    assert eventually(lambda: keys) == ["ns/p"]
    assert controller.is_on


def test_a_resource_that_may_not_be_read_switches_off_only_those_that_need_it(server, start, logs):
    manager = Manager(server.client())
    blind, blind_keys = recording(manager, "blind")
    blind.needs(informer := manager.informers.informer(CONFIG_MAPS, optional=True))
    free, free_keys = recording(manager, "free")
    manager.feature("config-maps", lambda: blind.is_on)
    server.script(*[refusal(403)] * 20)
    start(manager)
    eventually(lambda: informer.forbidden)
    for controller in (blind, free):
        controller.queue.add("ns/key")
    assert (eventually(lambda: free_keys), blind_keys, blind.is_on) == (["ns/key"], [], False)
    assert eventually(lambda: [entry for entry in logs if "config-maps" in str(entry)])


def test_a_controller_works_off_the_queue_that_it_was_given(server, start):
    manager, done = Manager(server.client()), threading.Event()
    queue = manager.queue("things")
    manager.controller("things", lambda _: done.set(), queue=queue)
    queue.add("ns/key")
    start(manager)
    assert done.wait(30)


@pytest.mark.parametrize(("namespace", "path"), [(None, "/api/v1/pods"), ("ns", "/api/v1/namespaces/ns/pods")])
def test_it_reads_only_its_namespace_and_a_large_collection_in_pages(server, start, namespace, path):
    manager = Manager(server.client(), namespace=namespace)
    informer = manager.informers.informer(PODS, large=True)
    server.script(Reply({"gitVersion": "v1.34.3"}), listing(1), Stream())
    start(manager)
    assert informer.synced.wait(30)
    assert (server.requests[1].path, set(server.requests[1].query)) == (path, {"limit"})
