"""Alertmanager and a plain webhook. A URL is a secret, so no error here repeats one."""

import os
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

import urllib3

from lwsctl.errors import InputError, LwsctlError
from lwsctl.inputs.files import read_input
from lwsctl.inputs.times import later, timestamp
from lwsctl.kube.proxies import proxy_for
from lwsctl.kube.types.meta import Json
from lwsctl.notices.notice import Notice, as_text

_TIMEOUT_SECONDS = 5.0
_RENEW_SECONDS = 60
_MOST_SINGLY = 3
_SHOWN_IN_A_DIGEST = 5
_MOST_IN_A_DIGEST = 200


class NotDelivered(LwsctlError):
    """Its text holds nothing of the URL."""


class Receiver(Protocol):
    name: str
    pause: float
    """The seconds to wait after news, during which more of it gathers."""

    def send(self, news: Sequence[Notice], standing: Sequence[Notice], now: datetime) -> Sequence[Notice]:
        """Sends one message at most, and returns the news that it told. `standing` are all that still last."""


class Alertmanager:
    """An alert runs out unless it is renewed, so that none fires for ever once lwsctl is gone."""

    name, pause = "alertmanager", 1.0

    def __init__(self, url: str) -> None:
        self._url = _checked(url, "--alertmanager-url").rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        self._firing: dict[str, Notice] = {}
        self._renew_at: datetime | None = None

    def send(self, news: Sequence[Notice], standing: Sequence[Notice], now: datetime) -> Sequence[Notice]:
        # Labels are an alert's identity, so they stay as they were first sent.
        firing = {notice.key: self._firing.get(notice.key, notice) for notice in standing}
        ended = [notice for key, notice in self._firing.items() if key not in firing]
        is_due = firing.keys() - self._firing.keys() or (firing and self._renew_at and now >= self._renew_at)
        if news or ended or is_due:
            alerts = [_alert(notice, now) for notice in ended]
            alerts += [_alert(notice, later(now, 2 * _RENEW_SECONDS)) for notice in news if notice.key not in firing]
            alerts += [_alert(notice, later(now, 4 * _RENEW_SECONDS)) for notice in firing.values()]
            _post(self._url, alerts)
            self._firing, self._renew_at = firing, later(now, _RENEW_SECONDS)
        return news


def _alert(notice: Notice, ends: datetime) -> Json:
    labels = {name: str(value) for name, value in notice.as_json().items() if value is not None and name != "text"}
    labels |= {"alertname": f"Lwsctl{labels.pop('kind')}Notice", "severity": "warning"}
    annotations = {"summary": as_text(notice.summary), "description": notice.text, "command": notice.command}
    annotations |= {"line": as_text(notice.line)} if notice.line else {}
    return {"labels": labels, "annotations": annotations, "endsAt": timestamp(ends)}


class Webhook:
    """The file is read for each message, so that a Secret can be rotated."""

    name, pause = "webhook", 10.0

    def __init__(self, url_file: Path) -> None:
        self._url_file = url_file
        self._url()

    def _url(self) -> str:
        return _checked(read_input(str(self._url_file), 8192, str.strip), "the file of --notify-url-file")

    def send(self, news: Sequence[Notice], standing: Sequence[Notice], now: datetime) -> Sequence[Notice]:
        told = news[:1] if len(news) <= _MOST_SINGLY else news
        if told:
            _post(self._url(), told[0].as_json() if len(told) == 1 else _digest(told))
        return told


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


def _checked(url: str, what: str) -> str:
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host or not url.isprintable():
        raise InputError(f"{what} does not hold an http or https URL")
    return url


def _post(url: str, body: object) -> None:
    parts, proxy = urlsplit(url), proxy_for(url, None, os.environ)
    login = parts.username and f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    headers = urllib3.make_headers(basic_auth=login or None, user_agent="lwsctl")
    try:
        with urllib3.ProxyManager(proxy.geturl()) if proxy else urllib3.PoolManager() as pool:
            reply = pool.request(
                "POST", url, json=body, headers=headers, timeout=_TIMEOUT_SECONDS, retries=False, preload_content=False
            )
            reply.close()
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise NotDelivered(f"it could not be reached ({type(error).__name__})") from None
    if reply.status // 100 != 2:
        raise NotDelivered(f"it answered with status {reply.status}")
