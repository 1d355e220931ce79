import json
import os
import threading

import pytest

from lwsctl.kube.resources import PODS
from lwsctl.runtime.fakes import FakeClock
from lwsctl.runtime.reflector import Reflector, WatchTimings
from tests.support.scripted import CUT, END, Reply, ScriptedServer, Stream, event, listing, refusal, status, thing
from tests.support.waiting import ends, eventually, in_background


class Run:
    """A reflector on a scripted server, with a clock that skips every backoff."""

    def __init__(self, server):
        self.server, self.clock, self.seen = server, FakeClock(auto_advance=True), []

    def replace(self, objects, resource_version, unreadable=()):
        self.seen.append([pod.metadata.name for pod in objects])

    def apply(self, change):
        self.seen.append((change.type, change.meta.name))

    def unchanged(self, _obj):
        return None

    def start(self, *replies, client=None, **options):
        self.server.script(*replies)
        self.reflector = Reflector(client or self.server.client(), PODS, self, clock=self.clock, **options)
        self.thread = in_background(self.reflector.run)

    def play(self, *replies, **options):
        """The requests made, as `list V` or `watch V`, up to the one that found the script used up."""
        self.start(*replies, **options)
        eventually(lambda: len(self.server.requests) > len(replies))
        queries = [seen.query for seen in self.server.requests]
        return [f"{verb_of(query)} {query.get('resourceVersion', '-')}" for query in queries]


def verb_of(query):
    return "stream" if "sendInitialEvents" in query else "watch" if "watch" in query else "list"


@pytest.fixture
def run(server):
    running = Run(server)
    yield running
    running.reflector.stop()


def added(name, version):
    return event("ADDED", thing(name, version))


def test_the_watch_starts_at_the_lists_version_and_resumes_at_the_last_events(run):
    bookmark = event("BOOKMARK", {"kind": "Pod", "metadata": {"resourceVersion": "30"}})
    requests = run.play(listing(10, thing("a", 9), thing("b", 2)), Stream(added("c", 11), END), Stream(bookmark, END))
    assert requests == ["list 0", "watch 10", "watch 11", "watch 30"]
    assert run.seen == [["a", "b"], ("ADDED", "c"), ("BOOKMARK", "")]
    assert run.clock.sleeps == []
    for seen in run.server.requests[1:]:
        assert seen.query["allowWatchBookmarks"] == "true"
        assert 30 <= int(seen.query["timeoutSeconds"]) <= 40


@pytest.mark.parametrize(
    "fault",
    [
        refusal(410),
        Stream(event("ERROR", status(410, "Expired"))),
        Stream(event("ERROR", status(500))),
        Stream(END),
        refusal(403),
        refusal(504, message="Too large resource version: 10"),
    ],
)
def test_these_faults_back_off_and_relist_once(run, fault):
    assert run.play(listing(10, thing("a", 1)), fault, listing(20)) == ["list 0", "watch 10", "list 10", "watch 20"]
    assert run.seen == [["a"], []]
    assert len(run.clock.sleeps) == 1


@pytest.mark.parametrize("fault", [refusal(429), Stream(event("ERROR", status(429))), CUT, Stream(CUT)])
def test_these_faults_back_off_and_watch_again_without_a_list(run, fault):
    assert run.play(listing(10), fault) == ["list 0", "watch 10", "watch 10"]
    assert len(run.clock.sleeps) == 1


@pytest.mark.parametrize("fault", [refusal(410), refusal(504, causes=[{"reason": "ResourceVersionTooLarge"}])])
def test_a_relist_at_a_version_that_the_server_lacks_is_repeated_without_one(run, fault):
    requests = run.play(listing(10), refusal(410), fault, listing(20))
    assert requests == ["list 0", "watch 10", "list 10", "list -", "watch 20"]
    assert [run.server.requests[at].query.get("limit") for at in (0, 2, 3)] == ["500", None, "500"]


def test_relists_stay_paged_if_the_server_paged(run):
    run.play(listing(10, thing("a", 1), token="t"), listing(10, thing("b", 1)), refusal(410))
    assert run.seen == [["a", "b"]]
    assert run.server.requests[-1].query["limit"] == "500"


def test_a_line_cut_short_is_dropped_and_delivered_once_by_the_next_watch(run):
    requests = run.play(listing(10), Stream(added("a", 11), b'{"type":"ADDED","obj', CUT), Stream(added("b", 12), END))
    assert requests == ["list 0", "watch 10", "watch 11", "watch 12"]
    assert run.seen == [[], ("ADDED", "a"), ("ADDED", "b")]


def test_a_line_may_arrive_in_pieces(run):
    run.play(listing(10), Stream(b'{"type":"ADDED","object":{"metad', b'ata":{"name":"a"}}}\n', END))
    assert run.seen[1] == ("ADDED", "a")


def test_a_silent_connection_is_given_up(run):
    timings = WatchTimings(shortest=0, longest=0, slack=0.3)
    run.start(listing(10), Stream(), Stream(added("a", 11)), timings=timings)
    eventually(lambda: run.seen == [[], ("ADDED", "a")])


def test_an_event_of_another_kind_is_skipped(run):
    stream = Stream(event("ADDED", thing("x", 1, kind="Node")), added("a", 11), END)
    assert run.play(listing(10), stream)[-1] == "watch 11"
    assert run.seen == [[], ("ADDED", "a")]


@pytest.mark.parametrize("junk", [b'{"type":"DELETED","obj\n', event("ODD", thing("x", 1)), event("DELETED", {})])
def test_a_garbled_event_may_have_been_a_delete_so_it_lists_again(run, junk):
    assert run.play(listing(10, thing("a", 1)), Stream(junk), listing(12))[-2:] == ["list 10", "watch 12"]
    assert run.seen == [["a"], []]


def test_watches_that_send_one_bookmark_and_close_are_reopened_ever_more_slowly(run):
    streams = [Stream(event("BOOKMARK", {"metadata": {"resourceVersion": str(n)}}), END) for n in range(11, 21)]
    assert run.play(listing(10), *streams)[-1] == "watch 20"
    assert sum(run.clock.sleeps) > 30


@pytest.mark.parametrize("seconds", [1e12, 1e308, -5])
def test_a_wait_that_the_server_asks_for_is_bounded(run, seconds):
    run.play(listing(10), Stream(event("ERROR", status(429, retryAfterSeconds=seconds))))
    assert 0 < run.clock.sleeps[0] <= 120


def test_a_revoked_right_keeps_the_cache_and_is_said_once(run, logs):
    run.play(listing(10, thing("a", 1)), *[refusal(403)] * 3, optional=True)
    assert (run.seen, run.reflector.forbidden, len(logs)) == ([["a"]], True, 1)
    run.server.script(listing(11, thing("a", 1)), Stream())
    eventually(lambda: not run.reflector.forbidden)


def test_a_refresh_lists_past_any_cache_without_waiting_for_the_watch(run):
    run.start(listing(10), Stream(added("a", 11)))
    eventually(lambda: ("ADDED", "a") in run.seen)
    done = run.reflector.refresh()
    run.server.script(listing(12, thing("b", 12)))
    assert done.wait(30)
    assert (run.seen[-1], "resourceVersion" in run.server.requests[2].query) == (["b"], False)


def test_an_object_nested_past_the_stack_costs_only_itself(run):
    deep = json.dumps(thing("deep", 1, spec={"containers": "@"})).replace('"@"', "[" * 5000 + "]" * 5000)
    body = f'{{"metadata":{{"resourceVersion":"10"}},"items":[{deep},{json.dumps(thing("a", 2))}]}}'
    run.play(Reply(body.encode()), Stream(f'{{"type":"MODIFIED","object":{deep}}}\n'.encode(), added("b", 11), END))
    assert run.seen == [["a"], ("MODIFIED", "deep"), ("ADDED", "b")]


def test_refusals_are_logged_by_name_and_retried_for_ever_honouring_retry_after(run, logs):
    faults = [refusal(429, retry_after=77), refusal(401), refusal(401), *[refusal(500, message="no")] * 9, refusal(404)]
    assert run.play(*faults, listing(10, thing("a", 1)))[-1] == "watch 10"
    assert run.clock.sleeps[0] == 77
    assert 0.5 <= run.clock.sleeps[1] <= 1
    assert 30 <= run.clock.sleeps[-1] <= 60
    assert {"resource": "pods", "error": "no", "log_level": "warning"}.items() <= logs[3].items()


def test_backoff_grows_while_connections_are_refused(run):
    with ScriptedServer() as gone:
        pass
    run.start(client=gone.client())
    eventually(lambda: len(run.clock.sleeps) > 5)
    assert run.clock.sleeps[0] <= 0.5
    assert 2 <= run.clock.sleeps[5] <= 4


def test_a_token_that_is_rotated_during_a_watch_is_picked_up(run, tmp_path):
    (token := tmp_path / "token").write_text("old")
    first = Stream(added("a", 11))
    run.start(listing(10), first, refusal(401), Stream(added("b", 12)), client=run.server.client({"tokenFile": token}))
    eventually(lambda: len(run.seen) == 2)
    token.write_text("new")
    first.send(END)
    eventually(lambda: run.seen == [[], ("ADDED", "a"), ("ADDED", "b")])
    assert run.server.requests[-1].headers["Authorization"] == "Bearer new"


def test_an_optional_resource_is_empty_until_installed_and_says_so_once(run, logs):
    assert run.play(refusal(404), refusal(404), listing(5, thing("a", 1)), optional=True)[-1] == "watch 5"
    assert run.seen == [[], ["a"]]
    assert [entry["log_level"] for entry in logs] == ["info", "info"]
    assert run.reflector.installed


def test_stop_ends_a_quiet_watch(run):
    run.start(listing(1), Stream(added("a", 2)), timings=WatchTimings(shortest=900, longest=900))
    eventually(lambda: len(run.seen) == 2)
    run.reflector.stop()
    assert ends(run.thread)


def test_stop_while_the_watch_is_opening_ends_it_too(run):
    run.start(listing(1), lambda _: run.reflector.stop() or Stream(), timings=WatchTimings(shortest=900, longest=900))
    assert ends(run.thread)


def test_a_stopped_reflector_asks_for_nothing(run):
    run.reflector = Reflector(run.server.client(), PODS, run)
    run.reflector.stop()
    run.reflector.run()
    assert run.server.requests == []


def test_500_reconnects_leak_neither_threads_nor_descriptors(run):
    def usage():
        return threading.active_count() + len(os.listdir("/dev/fd"))  # noqa: PTH208

    before = usage()
    run.play(listing(1), *(Stream(added("a", 2 + number), CUT if number % 2 else END) for number in range(500)))
    eventually(lambda: usage() <= before + 6)


def served_by(server, version):
    """A client whose question for the server's version is not among the scripted requests."""
    client = server.client()
    client.version = lambda: version
    return client


def end_of_initial_events(version):
    annotations = {"k8s.io/initial-events-end": "true"}
    return event("BOOKMARK", {"metadata": {"resourceVersion": str(version), "annotations": annotations}})


def test_a_streamed_list_reaches_the_sink_only_whole(run):
    changes = (event("MODIFIED", thing("a", 7)), event("DELETED", thing("b", 8)))
    first = Stream(added("a", 5), added("b", 2), added("c", 3), *changes, end_of_initial_events(10))
    requests = run.play(
        first,
        refusal(410),
        Stream(added("c", 3), end_of_initial_events(20)),
        large=True,
        client=served_by(run.server, "v1.32.4"),
    )
    assert requests == ["stream -", "watch 10", "stream 10", "watch 20"]
    assert [sorted(names) for names in run.seen] == [["a", "c"], ["c"]]
    assert run.server.requests[0].query["resourceVersionMatch"] == "NotOlderThan"


@pytest.mark.parametrize(
    "fault",
    [
        refusal(422),
        Stream(event("ERROR", status(500))),
        Stream(added("partial", 1), END),
        Stream(added("partial", 1), CUT),
        Stream(added("partial", 1), event("BOOKMARK", {"metadata": {"resourceVersion": "5"}})),
    ],
)
def test_a_stream_that_fails_falls_back_to_pages_at_once_and_for_that_time_only(run, fault):
    requests = run.play(
        fault, listing(10, thing("a", 1)), refusal(410), large=True, client=served_by(run.server, "v1.32.4")
    )
    assert (requests, run.seen, len(run.clock.sleeps)) == (["stream -", "list -", "watch 10", "stream 10"], [["a"]], 1)
    assert "limit" in run.server.requests[1].query


def test_a_busy_server_is_asked_for_no_pages_and_an_expired_version_is_dropped(run):
    replies = (refusal(429), Stream(end_of_initial_events(10)), refusal(410), refusal(410))
    assert run.play(*replies, large=True, client=served_by(run.server, "v1.32.4")) == [
        "stream -",
        "stream -",
        "watch 10",
        "stream 10",
        "stream -",
    ]


def test_a_server_that_pages_from_its_cache_is_first_listed_so_and_streamed_from_then_on(run):
    requests = run.play(listing(10), refusal(410), large=True, client=served_by(run.server, "v1.34.3-eks-1"))
    assert requests == ["list -", "watch 10", "stream 10"]
