"""One HTTP request to a receiver. A URL is a secret, so no error here repeats one."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.parse import unquote, urlsplit

import urllib3

from lwsctl.errors import InputError, LwsctlError
from lwsctl.inputs.files import MIB
from lwsctl.kube.proxies import proxy_for
from lwsctl.notices.notice import Notice

# One that is slow to answer has probably taken the message, and would get it again.
_TIMEOUT = urllib3.Timeout(connect=3, read=60)
_WORTH_ANOTHER_TRY = (408, 425, 429)


class NotDelivered(LwsctlError):
    """`retry_after` is the seconds that the receiver asked for."""

    retry_after = 0.0


class Refused(NotDelivered):
    """The same message would be refused again. It held the `notices`, where it was not all that were due."""

    notices: Sequence[Notice] = ()


def checked_url(url: str, what: str) -> str:
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host or not url.isprintable():
        raise InputError(f"{what} does not hold an http or https URL")
    return url


def post(url: str, body: object, certified_name: str | None = None) -> None:
    """`certified_name` is that on the server's certificate, where the URL has its address."""
    _request("POST", url, body, certified_name)


def fetch(url: str) -> bytes:
    return _request("GET", url, None, None)


def _request(method: str, url: str, body: object, certified_name: str | None) -> bytes:
    parts, proxy = urlsplit(url), proxy_for(url, None, os.environ)
    login = parts.username and f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    headers = urllib3.make_headers(basic_auth=login or None, user_agent="lwsctl")
    pool = urllib3.ProxyManager(proxy.geturl()) if proxy else urllib3.PoolManager(server_hostname=certified_name)
    try:
        with pool:
            reply = pool.request(
                method, url, json=body, headers=headers, timeout=_TIMEOUT, retries=False, preload_content=False
            )
            with closing(reply):
                answer = reply.read(MIB) if method == "GET" else b""
    except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
        raise NotDelivered(f"it could not be reached ({type(error).__name__})") from None
    if reply.status // 100 == 2:
        return answer
    if reply.status < 500 and reply.status not in _WORTH_ANOTHER_TRY:
        raise Refused(f"it answered with status {reply.status}")
    failure = NotDelivered(f"it answered with status {reply.status}")
    with suppress(urllib3.exceptions.InvalidHeader):
        failure.retry_after = urllib3.Retry().get_retry_after(reply) or 0.0
    raise failure
