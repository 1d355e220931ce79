import json

import pytest

from lwsctl.inputs.times import parse_time
from lwsctl.kube.errors import NotFound
from lwsctl.kube.resources import CONFIG_MAPS
from lwsctl.notices import receivers
from lwsctl.notices.delivery import NotDelivered
from lwsctl.notices.notice import Notice, NoticeKind
from lwsctl.notices.receivers import Alertmanager, Webhook
from lwsctl.notices.sync import Notifier
from lwsctl.runtime.fakes import FakeClock, FakeRecorder, RecordingClient
from tests.support.scripted import Reply


def notice(number, line=None):
    return Notice(
        NoticeKind.INCIDENT, str(number), f"gang {number} failed", "lwsctl status", workload="lws/m", line=line
    )


class Desk:
    def __init__(self, tmp_path, monkeypatch):
        self.api, self.notices, self.messages, self.is_down = RecordingClient(), [], [], False
        (tmp_path / "url").write_text("http://127.0.0.1:1/secret\n")
        self.webhook = Webhook(tmp_path / "url")
        monkeypatch.setattr(receivers, "post", self.post)
        monkeypatch.setattr(self.api, "get", self.stored_mark)
        self.restart()

    def stored_mark(self, resource, *_):
        assert resource is CONFIG_MAPS
        if not self.api.writes:
            raise NotFound("there is no mark")
        return self.api.writes[-1].result

    def post(self, _url, body):
        if self.is_down:
            raise NotDelivered("it is down")
        self.messages.append(json.loads(json.dumps(body)))

    def restart(self):
        self.notifier = Notifier(self.api, "default", self.webhook, lambda _: self.notices, FakeRecorder(), FakeClock())

    def sync(self, times=3):
        for _ in range(times):
            self.notifier.sync_notice("all")


def test_an_outage_and_a_restart_lose_nothing_and_repeat_nothing(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch)
    desk.notices.append(notice(1))
    desk.sync()
    desk.is_down = True
    desk.notices.append(notice(2))
    desk.sync()
    desk.restart()
    desk.is_down = False
    desk.sync()
    assert [message["text"].split()[1] for message in desk.messages] == ["1", "2"]


def test_a_storm_is_one_message(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch)
    desk.notices += map(notice, range(100))
    desk.sync()
    assert [(message["kind"], len(message["notices"])) for message in desk.messages] == [("Digest", 100)]


def test_a_log_line_stays_text():
    text = notice(1, "<!channel> ``` <https://example.com|x> in <module>\n# title").text
    assert text.splitlines()[1] == "```< !channel> ''' < https://example.com|x> in <module> # title```"


def test_an_alert_is_renewed_while_its_trouble_lasts_and_ends_with_it(monkeypatch):
    posts, clock = [], FakeClock()
    monkeypatch.setattr(receivers, "post", lambda _url, alerts, _name: posts.append(alerts))
    monkeypatch.setattr(receivers, "fetch", lambda _url: b"{}")
    alertmanager, loop = Alertmanager("http://127.0.0.1:1"), notice(1)
    for news, standing, seconds in (([loop], [loop], 1), ([], [loop], 60), ([], [loop], 1), ([], [], 60), ([], [], 0)):
        alertmanager.send(news, standing, clock.now())
        clock.advance(seconds)
    start = FakeClock().now()
    assert [(parse_time(alert["endsAt"]) - start).total_seconds() for (alert,) in posts] == [240, 301, 62]
    assert all(parse_time(alert["startsAt"]) <= clock.now() for (alert,) in posts)


def notifying(server, tmp_path, notices):
    (tmp_path / "url").write_text(f"{server.url}/secret")
    recorder = FakeRecorder()
    notifier = Notifier(RecordingClient(), "ns", Webhook(tmp_path / "url"), lambda _: notices, recorder, FakeClock())
    return lambda: notifier.sync_notice("all").seconds, recorder


def test_a_receiver_in_trouble_is_given_longer_each_time_and_as_long_as_it_asks(server, tmp_path):
    sync, _ = notifying(server, tmp_path, [notice(1)])
    server.script(Reply({}, 503), Reply({}, 500), Reply({}, 429, {"Retry-After": "900"}), Reply({}, 408), Reply({}))
    assert [sync() for _ in range(4)] == [10, 20, 900, 80]
    sync(), sync()
    assert len(server.requests) == 5


def test_a_refusal_drops_only_that_notice_and_is_told_once(server, tmp_path):
    sync, recorder = notifying(server, tmp_path, [notice(1), notice(2), notice(3)])
    server.script(Reply({}, 400), Reply({}, 404), Reply({}))
    for _ in range(6):
        sync()
    assert [seen.body["text"].split()[1] for seen in server.requests] == ["1", "2", "3"]
    assert [(note.reason, "secret" in note.message) for note in recorder.notes] == [("NoticeRefused", False)]


@pytest.mark.parametrize(
    ("url", "fields"),
    [
        ("https://discord.com/api/webhooks/1/x", {"content", "allowed_mentions"}),
        ("https://chat.googleapis.com/v1/spaces/x/messages?key=y", {"text"}),
        ("https://hooks.slack.com/services/x", set(notice(1).as_json())),
    ],
)
def test_each_chat_gets_only_the_fields_that_it_knows(url, fields, tmp_path, monkeypatch):
    bodies = []
    monkeypatch.setattr(receivers, "post", lambda _url, body: bodies.append(body))
    (tmp_path / "url").write_text(url)
    Webhook(tmp_path / "url").send([notice(1)], [], FakeClock().now())
    assert set(bodies[0]) == fields
