import subprocess
import sys

import msgspec
import pytest

from lwsctl import kube
from lwsctl.kube.credentials import Credentials
from lwsctl.kube.errors import ResourceVersionTooLarge, Unreachable, error_from_reply
from lwsctl.kube.kubeconfig import Target
from lwsctl.kube.resources import NODES, PODS
from lwsctl.kube.transport import Transport
from lwsctl.kube.types.quantity import parse_quantity
from tests.support.manifests import as_pod
from tests.support.scripted import CUT, Reply, ScriptedServer, Stream, listing, refusal, status, thing

POD = as_pod(thing("p", 7))
OK = Reply(thing("p", 8))
WRITES = {
    "create": lambda client: client.create(PODS, thing("p", "")),
    "patch": lambda client: client.patch(PODS, POD, {}),
    "delete": lambda client: client.delete(PODS, POD),
}


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (status(401), kube.Unauthorized),
        (status(403), kube.Forbidden),
        (status(404), kube.NotFound),
        (status(409, "Conflict"), kube.Conflict),
        (status(409, "AlreadyExists"), kube.AlreadyExists),
        (status(410, "Expired"), kube.Gone),
        (status(422), kube.Invalid),
        (status(422, causes=[{"field": "metadata.uid"}]), kube.Conflict),
        (status(429), kube.TooManyRequests),
        (status(503), kube.ServerError),
        (status(504, causes=[{"reason": "ResourceVersionTooLarge"}]), ResourceVersionTooLarge),
    ],
)
def test_refusals_are_typed(body, kind):
    assert type(error_from_reply(msgspec.json.encode(body))) is kind


def test_a_proxys_page_becomes_one_short_line():
    error = error_from_reply(b"<html>\nBad \xff gateway" + b"x" * 9000, 502)
    assert isinstance(error, kube.ServerError)
    assert str(error).startswith("HTTP 502 <html> Bad")
    assert len(str(error)) < 250


def test_a_read_is_retried_and_honours_retry_after(server):
    sleeps = []
    server.script(CUT, refusal(429, retry_after=3), refusal(500), OK)
    assert server.client(sleep=sleeps.append).get(PODS, "ns", "p").metadata.resource_version == "8"
    assert len(sleeps) == 3
    assert sleeps[1] == 3


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("fault", [CUT, refusal(500), refusal(504)], ids=["cut", "500", "504"])
def test_a_write_that_may_have_been_applied_is_not_repeated(server, write, fault):
    server.script(fault, OK)
    with pytest.raises((kube.TransportError, kube.ServerError)):
        WRITES[write](server.client())
    assert len(server.requests) == 1


@pytest.mark.parametrize("write", WRITES)
def test_a_write_that_was_turned_away_is_repeated(server, write):
    server.script(refusal(429), OK)
    WRITES[write](server.client())
    assert len(server.requests) == 2


@pytest.mark.parametrize("code", [429, 503])
def test_a_reply_with_retry_after_is_retried_ten_times_as_in_client_go(server, code):
    server.script(*[refusal(code, retry_after=1)] * 10, OK, *[refusal(code, retry_after=1)] * 11)
    client = server.client(sleep=lambda _: None)
    WRITES["patch"](client)
    with pytest.raises(kube.ApiError):
        WRITES["patch"](client)
    assert len(server.requests) == 22


def test_retries_end_and_a_long_retry_after_is_left_to_the_caller(server):
    with ScriptedServer() as gone:
        pass
    sleeps = []
    with pytest.raises(Unreachable, match=f"cannot reach the API server at {gone.url}"):
        WRITES["create"](gone.client(sleep=sleeps.append))
    assert len(sleeps) == 3
    server.script(refusal(429, retry_after=600))
    with pytest.raises(kube.TooManyRequests) as caught:
        server.client().get(PODS, "ns", "p")
    assert caught.value.retry_after == 600


def test_a_server_that_never_answers_times_out(server):
    with pytest.raises(kube.TransportError, match="did not answer"):
        WRITES["patch"](server.client().with_timeout(0.05))


@pytest.mark.parametrize(
    ("changes", "kind"), [({"data": {"a": None}}, "strategic-merge"), ({"spec": {"taints": ()}}, "merge")]
)
def test_a_patch_with_a_list_is_never_strategic_since_that_would_merge_the_list(server, changes, kind):
    server.script(OK)
    server.client().patch(PODS, POD, changes)
    assert server.requests[0].headers["Content-Type"] == f"application/{kind}-patch+json"


def test_a_server_with_a_path_and_one_behind_a_proxy_are_reached(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")  # which proxy-url overrules
    behind = "http://127.0.0.1:1"
    for cluster in ({"server": f"{server.url}/k8s/c-1"}, {"server": behind, "proxy-url": server.url}):
        server.script(OK)
        kube.Client(Transport(cluster["server"], Credentials(Target(cluster, {}, "ns")))).get(PODS, "ns", "p")
    assert [seen.path for seen in server.requests] == [
        f"{prefix}/api/v1/namespaces/ns/pods/p" for prefix in ("/k8s/c-1", "")
    ]


@pytest.mark.parametrize(
    ("host", "proxied"), [("127.0.0.1", False), ("localhost", False), ("[::1]", False), ("api.example.com", True)]
)
def test_the_environments_proxy_is_not_for_loopback(monkeypatch, host, proxied):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "other.example.com")
    pool = Credentials(Target({"server": f"https://{host}:6443"}, {}, "ns")).session().pool
    assert (pool.proxy is not None) is proxied


def test_writes_name_the_uid_the_manager_and_the_propagation(server):
    server.script(OK, OK)
    server.client().patch(PODS, POD, {"metadata": {"labels": {"a": None}}}, if_unchanged=True)
    server.client().delete(PODS, POD)
    patch, delete = server.requests
    assert patch.body == {"metadata": {"labels": {"a": None}, "uid": "uid-p", "resourceVersion": "7"}}
    assert patch.query == {"fieldManager": "lwsctl"}
    assert (delete.body["preconditions"], delete.body["propagationPolicy"]) == ({"uid": "uid-p"}, "Background")


@pytest.mark.parametrize("name", ["", "..", "a/b", "a%2Fb"])
def test_a_name_cannot_change_the_path(name):
    with pytest.raises(kube.InputError):
        PODS.path("ns", name)


def test_names_and_selectors_stay_text_in_the_url(server):
    assert NODES.path("ignored", "a?b#c") == "/api/v1/nodes/a%3Fb%23c"
    server.script(listing(1))
    server.client().list_all(PODS, kube.Scope(labels="a in (b,c)&watch=1"))
    assert server.requests[0].query == {"labelSelector": "a in (b,c)&watch=1", "limit": "500"}


@pytest.mark.parametrize("pages", [[[]], [["a"]], [["a"], []], [["a"], ["b"], ["c"]]])
def test_pages_are_joined_and_only_the_first_names_a_version(server, pages):
    for number, names in enumerate(pages, 1):
        server.script(listing(5, *(thing(name, 1) for name in names), token=f"t{number}" * (number < len(pages))))
    snapshot, paged = server.client().snapshot(PODS, resource_version="0")
    assert [pod.metadata.name for pod in snapshot.items] == [name for names in pages for name in names]
    assert paged == (len(pages) > 1)
    assert [(seen.query.get("resourceVersion"), seen.query.get("continue")) for seen in server.requests] == [
        ("0", None),
        (None, "t1"),
        (None, "t2"),
    ][: len(pages)]


def test_an_expired_continue_token_discards_the_pages_for_one_whole_list(server):
    server.script(listing(5, thing("stale", 1), token="t"), refusal(410), listing(9, thing("b", 1)))
    assert [pod.metadata.name for pod in server.client().list_all(PODS)] == ["b"]
    assert server.requests[2].query == {}


def test_closing_the_client_ends_a_list_between_pages(server):
    client = server.client()
    server.script(lambda _: client.close() or listing(5, token="t"))
    with pytest.raises(kube.TransportError, match="closed"):
        client.list_all(PODS)
    assert len(server.requests) == 1


def test_an_unreadable_object_is_skipped_alone_and_null_means_absent(server, logs):
    server.script(listing(1, thing("bad", 1, spec={"containers": 3}), thing("nulls", 1, spec={"containers": None})))
    assert [pod.metadata.name for pod in server.client().list_all(PODS)] == ["nulls"]
    assert [entry["key"] for entry in logs] == ["ns/bad"]


def test_listing_imports_none_of_the_packages_models(server):
    server.script(listing(1, *(thing(f"p{number}", 1) for number in range(5000))))
    source = f"""
import sys
from lwsctl.kube import client, credentials, kubeconfig, resources, transport
login = credentials.Credentials(kubeconfig.Target({{"server": "{server.url}"}}, {{}}, ""))
pods = client.Client(transport.Transport("{server.url}", login)).list_all(resources.PODS)
print(len(pods), [name for name in sys.modules if name.startswith("kubernetes.client.models.v1_pod")])
"""
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "5000 []\n"


@pytest.mark.parametrize(
    ("text", "amount"), [("8", 8), (2, 2), ("500m", 0.5), ("1k", 1000), ("1.5Ki", 1536), ("1e3", 1000), ("x", 0)]
)
def test_quantities(text, amount):
    assert parse_quantity(text) == amount


def test_a_list_that_breaks_off_is_read_again_from_its_start(server):
    items = [thing(f"p{number}", 1, filler="x" * 5000) for number in range(200)]
    whole = listing(9, *items)
    server.script(Stream(msgspec.json.encode(whole.body)[:-9000], CUT), whole)
    assert server.client().list_all(PODS.decoded_as(dict)) == items


def test_lists_alone_ask_for_gzip(server):
    server.script(listing(1, thing("p", 1)), OK)
    server.client().list_all(PODS)
    server.client().get(PODS, "ns", "p")
    assert [seen.headers["Accept-Encoding"] for seen in server.requests] == ["gzip", "identity"]


@pytest.mark.parametrize("arguments", [["--help"], ["manifests"], ["diagnose", "-f", "-"], ["postmortem", "-"]])
def test_commands_that_work_offline_do_not_import_the_package(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "lwsctl", *arguments]
    imports = subprocess.run(command, input="", capture_output=True, text=True).stderr
    assert (" click" in imports, " kubernetes" in imports) == (True, False)
