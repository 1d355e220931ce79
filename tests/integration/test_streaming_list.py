"""The real API server streams a list on etcd 3.5. On the sandbox's 3.4 it answers 200, and then with an error."""

from lwsctl.kube.client import Scope
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.runtime.informer import SharedInformer
from lwsctl.sandbox import Sandbox
from tests.support.debian import binaries_with_etcd_3_5
from tests.support.waiting import eventually


def paged_lists_in_a_list_and_a_relist(sandbox, group, monkeypatch):
    def add(name):
        sandbox.client.create(CONFIG_MAPS, {"metadata": {"name": name, "namespace": "streamed"}})

    sandbox.add_namespace("streamed")
    add("before")
    pages, read = [], sandbox.client.snapshot
    client = sandbox.client.with_timeout(30)
    monkeypatch.setattr(client, "snapshot", lambda *given, **options: pages.append(1) or read(*given, **options))
    informer = SharedInformer(client, CONFIG_MAPS, scope=Scope("streamed"), large=True)
    informer.start(group)
    assert informer.synced.wait(30)
    before = informer.lister.get("streamed", "before")
    add("after")
    eventually(lambda: informer.lister.get("streamed", "after"))
    assert informer.refresh().wait(30)
    assert (before.metadata.name, informer.lister.get("streamed", "before") is before) == ("before", True)
    return len(pages)


def test_a_server_that_can_stream_is_asked_for_no_page_in_a_relist(tmp_path, group, monkeypatch):
    with Sandbox(nodes=0, workloads=False, crds=[], binaries=binaries_with_etcd_3_5(tmp_path)) as sandbox:
        assert paged_lists_in_a_list_and_a_relist(sandbox, group, monkeypatch) == 1


def test_one_that_cannot_is_listed_in_pages(sandbox, group, monkeypatch):
    assert paged_lists_in_a_list_and_a_relist(sandbox, group, monkeypatch) == 2
