"""Alertmanager, and the webhook of a chat or of anything else."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import msgspec
import structlog
from urllib3.util import parse_url

from lwsctl.inputs.files import read_input
from lwsctl.inputs.text import is_ip
from lwsctl.inputs.times import later, timestamp
from lwsctl.kube.types.meta import Json, Slim
from lwsctl.notices.delivery import NotDelivered, Refused, checked_url, fetch, post
from lwsctl.notices.notice import Notice, as_text

log = structlog.get_logger()

_RENEW_SECONDS = 60
_MOST_SINGLY = 3
_SHOWN_IN_A_DIGEST = 5
_MOST_IN_A_DIGEST = 200
_ALERTS = "/api/v2/alerts"
_USUAL_PORT = 9093
_MOST_PEERS = 16
_DISCORD_LIMIT, _GOOGLE_CHAT_LIMIT = 2000, 4000


class Receiver(Protocol):
    name: str
    pause: float
    """The seconds to wait after news, during which more of it gathers."""

    def send(self, news: Sequence[Notice], standing: Sequence[Notice], now: datetime) -> Sequence[Notice]:
        """Sends one message at most, and returns the news that it told. `standing` are all that still last."""


class _Peer(Slim, frozen=True):
    address: str = ""


class _Cluster(Slim, frozen=True):
    peers: tuple[_Peer, ...] | None = None


class _Status(Slim, frozen=True):
    cluster: _Cluster = _Cluster()


class Alertmanager:
    """An alert runs out unless it is renewed, so that none fires for ever once lwsctl is gone.

    Replicas share no alerts, so each gets them all: those that `urls` names with commas, or else the peers of the one.
    """

    name, pause = "alertmanager", 1.0

    def __init__(self, urls: str) -> None:
        given = (checked_url(url.strip(), "--alertmanager-url") for url in urls.split(","))
        self._urls = [url.rstrip("/").removesuffix(_ALERTS) for url in given]
        self._firing: dict[str, Notice] = {}
        self._renew_at: datetime | None = None
        self._missed = 0

    def send(self, news: Sequence[Notice], standing: Sequence[Notice], now: datetime) -> Sequence[Notice]:
        # Labels are an alert's identity, so they stay as they were first sent.
        firing = {notice.key: self._firing.get(notice.key, notice) for notice in standing}
        ended = [notice for key, notice in self._firing.items() if key not in firing]
        is_due = firing.keys() - self._firing.keys() or (firing and self._renew_at and now >= self._renew_at)
        if news or ended or is_due:
            alerts = [_alert(notice, now, 0) for notice in ended]
            alerts += [_alert(notice, now, 2 * _RENEW_SECONDS) for notice in news if notice.key not in firing]
            alerts += [_alert(notice, now, 4 * _RENEW_SECONDS) for notice in firing.values()]
            self._post_to_each(alerts)
            self._firing, self._renew_at = firing, later(now, _RENEW_SECONDS)
        return news

    def _post_to_each(self, alerts: Sequence[Json]) -> None:
        """One that takes them is enough, since the next renewal reaches the rest."""

        def failure_of(url: str, certified_name: str | None) -> NotDelivered | None:
            try:
                post(url + _ALERTS, alerts, certified_name)
            except NotDelivered as error:
                return error
            return None

        replicas: dict[str, str | None] = dict.fromkeys(self._peers(), urlsplit(self._urls[0]).hostname)
        replicas |= dict.fromkeys(self._urls)
        with ThreadPoolExecutor(len(replicas)) as pool:
            failures = list(filter(None, pool.map(failure_of, replicas, replicas.values())))
        if len(failures) == len(replicas):
            raise failures[-1]
        if len(failures) > self._missed:
            way_out = "name each replica in --alertmanager-url, with commas"
            log.warning("a replica of Alertmanager was not reached", why=str(failures[0]), way_out=way_out)
        self._missed = len(failures)

    def _peers(self) -> list[str]:
        """It lists them by their addresses for gossip, so they are taken to serve as it does."""
        if len(self._urls) > 1:
            return []
        peers: Sequence[_Peer] = ()
        with suppress(NotDelivered, msgspec.DecodeError):
            peers = msgspec.json.decode(fetch(self._urls[0] + "/api/v2/status"), type=_Status).cluster.peers or ()
        hosts = [peer.address.rpartition(":")[0] for peer in peers[:_MOST_PEERS]] if len(peers) > 1 else []
        own = parse_url(self._urls[0])
        return [own._replace(host=host, port=own.port or _USUAL_PORT).url for host in hosts if is_ip(host.strip("[]"))]


def _alert(notice: Notice, now: datetime, seconds_left: float) -> Json:
    labels = {name: str(value) for name, value in notice.as_json().items() if value is not None and name != "text"}
    labels |= {"alertname": f"Lwsctl{labels.pop('kind')}Notice", "severity": "warning"}
    annotations = {"summary": as_text(notice.summary), "description": notice.text, "command": notice.command}
    annotations |= {"line": as_text(notice.line)} if notice.line else {}
    times = {"startsAt": timestamp(min(notice.began or now, now)), "endsAt": timestamp(later(now, seconds_left))}
    return {"labels": labels, "annotations": annotations} | times


class Webhook:
    """The file is read for each message, so that a Secret can be rotated."""

    name, pause = "webhook", 10.0

    def __init__(self, url_file: Path) -> None:
        self._url_file = url_file
        self._url()

    def _url(self) -> str:
        return checked_url(read_input(str(self._url_file), 8192, str.strip), "the file of --notify-url-file")

    def send(self, news: Sequence[Notice], standing: Sequence[Notice], now: datetime) -> Sequence[Notice]:
        told = news[:1] if len(news) <= _MOST_SINGLY else news
        if told:
            url, body = self._url(), told[0].as_json() if len(told) == 1 else _digest(told)
            try:
                post(url, _as_taken_at(url, body))
            except Refused as refusal:
                refusal.notices = told
                raise
        return told


def _as_taken_at(url: str, body: Json) -> Json:
    """These two refuse a field that they do not know."""
    parts = urlsplit(url)
    is_discord = f".{parts.hostname}".endswith((".discord.com", ".discordapp.com"))
    if is_discord and not parts.path.endswith("/slack"):
        return {"content": body["text"][:_DISCORD_LIMIT], "allowed_mentions": {"parse": []}}
    return {"text": body["text"][:_GOOGLE_CHAT_LIMIT]} if parts.hostname == "chat.googleapis.com" else body


def _digest(news: Sequence[Notice]) -> Json:
    def commonest(name: str) -> str:
        counts = Counter(filter(None, (getattr(notice, name) for notice in news))).most_common(_SHOWN_IN_A_DIGEST)
        return ", ".join(f"{value} x{count}" for value, count in counts) or "none"

    head = as_text(f"{len(news)} notices. Workloads: {commonest('workload')}. Causes: {commonest('cause')}.")
    text = "\n".join([head, *(notice.text for notice in news[:_SHOWN_IN_A_DIGEST]), "All: `lwsctl gang history -A`"])
    blank = dict.fromkeys(news[0].as_json())
    return blank | {
        "text": text,
        "kind": "Digest",
        "notices": [notice.as_json() for notice in news[:_MOST_IN_A_DIGEST]],
    }
