"""Keeps one user's credentials fresh, for any number of threads."""

import base64
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import structlog

from lwsctl.errors import InputError
from lwsctl.inputs.files import MIB, read_file
from lwsctl.kube.errors import CredentialsError
from lwsctl.kube.exec_plugin import run_plugin
from lwsctl.kube.kubeconfig import Target, auth_provider
from lwsctl.kube.oidc import RENEW_EARLY_SECONDS, id_token
from lwsctl.kube.types.meta import Json

if TYPE_CHECKING:
    from lwsctl.kube.pool import Pool

log = structlog.get_logger()

_REREAD_SECONDS = 60.0
_RETRY_FILE_SECONDS = 5.0


@dataclass(frozen=True)
class Session:
    """What a request needs to act as the user, good until `expires` (seconds since the epoch)."""

    pool: "Pool"
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    expires: float


class Credentials:
    """Hands out the current Session. Raises CredentialsError at once if there can be none."""

    def __init__(self, target: Target, now: Callable[[], float] = time.time) -> None:
        self._target = target
        self._now = now
        self._lock = threading.Lock()
        self._pool_user: Json | None = None
        self._last_file_token: str | None = None
        self._session = self._load()

    def session(self) -> Session:
        with self._lock:
            if self._now() >= self._session.expires:
                self._session = self._load()
            return self._session

    def refresh(self, rejected: Session) -> Session:
        """A session to try after a 401. Of many threads that report the same one, only the first reloads."""
        with self._lock:
            if self._session is rejected:
                self._pool_user = None  # certificate files may have been replaced on disk
                self._session = self._load()
            return self._session

    def _file_token(self, path: Path) -> tuple[str, float]:
        """The token and how long to keep it. The last good one outlasts a moment without the file."""
        try:
            self._last_file_token = _read_token(path)
        except CredentialsError as error:
            if self._last_file_token is None:
                raise
            log.warning("keeping the last good token", error=str(error))
            return self._last_file_token, _RETRY_FILE_SECONDS
        return self._last_file_token, _REREAD_SECONDS

    def _provider_token(self, user: Json) -> tuple[str, float]:
        name, config = auth_provider(user)
        if name == "oidc":
            return id_token(config, self._target.origin, self._now())
        # Like kubectl, this runs no cloud's own provider. A token that one has left in the file still serves.
        if token := config.get("access-token"):
            return str(token), math.inf
        raise CredentialsError("the kubeconfig's auth-provider gave no token; use an exec plugin instead")

    def _load(self) -> Session:
        from lwsctl.kube.pool import Pool  # it takes a third of a second, which commands that work offline are spared

        user = dict(self._target.user)
        token_file, plugin = user.pop("tokenFile", None), user.pop("exec", None)
        token, lifetime = user.pop("token", None), math.inf
        # As in client-go, a plugin runs only for a user who has no other credential.
        has_certificate = not user.keys().isdisjoint(("client-certificate", "client-certificate-data"))
        if token_file:
            token, lifetime = self._file_token(Path(token_file))
        elif plugin and not (token or has_certificate or "username" in user):
            issued = run_plugin(plugin, self._target.cluster)
            token = issued.token
            if issued.client_certificate_data:
                user["client-certificate-data"] = base64.b64encode(issued.client_certificate_data.encode()).decode()
                user["client-key-data"] = base64.b64encode(issued.client_key_data.encode()).decode()
            if issued.expiration_timestamp:
                left = issued.expiration_timestamp.timestamp() - self._now()
                # A token that is always about to expire must not run the plugin for every request.
                lifetime = max(left - RENEW_EARLY_SECONDS, left / 2, 1.0)
        elif "auth-provider" in user and not token:
            token, lifetime = self._provider_token(user)
        user.pop("auth-provider", None)
        if user != self._pool_user:
            self._pool = Pool(self._target.cluster, user)
            self._pool_user = user
        authorization = f"Bearer {str(token).strip()}" if token else self._pool.authorization
        headers = _impersonation(user) + ([("Authorization", authorization)] if authorization else [])
        for name, value in headers:
            if not value.isprintable():
                raise CredentialsError(f"the {name} header would hold a line break or a control character")
        # HTTP headers are bytes: Python sends text as Latin-1, and the server reads UTF-8.
        on_the_wire = tuple((name, value.encode().decode("latin-1")) for name, value in headers)
        return Session(self._pool, on_the_wire, self._now() + lifetime)


def _read_token(path: Path) -> str:
    try:
        token = read_file(path, MIB).strip()
    except InputError as error:
        raise CredentialsError(f"token file {path}: {error}") from None
    if not token:
        raise CredentialsError(f"token file {path} is empty")
    return token


def _impersonation(user: Json) -> list[tuple[str, str]]:
    groups, extra = user.get("as-groups", []), user.get("as-user-extra", {})
    if not (isinstance(groups, list) and isinstance(extra, dict) and all(isinstance(v, list) for v in extra.values())):
        raise CredentialsError("the kubeconfig's as-groups, and each value of as-user-extra, must be a list")
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in groups]
    headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for key in extra for value in extra[key]]
    return [(name, str(value)) for name, value in headers if value]
